"""Reading ahead, on threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Result = TypeVar("Result")


def prefetched(reads: Iterable[Callable[[], Result]], ahead: int) -> Iterator[Result]:
    """Yield the result of each read in order, while the next few are under way."""
    waiting = iter(reads)
    pool = ThreadPoolExecutor(ahead, thread_name_prefix="geobatch-prefetch")
    try:
        running = deque(map(pool.submit, islice(waiting, ahead)))
        while running:
            result = running.popleft().result()
            running.extend(map(pool.submit, islice(waiting, 1)))
            yield result
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
