"""Keeping several pieces of work under way, on threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

SMALL_FILES = 16
"""How many small files to have under way. They wait on a disk as they do on a network."""


def map_ahead[Item, Result](
    work: Callable[[Item], Result],
    items: Iterable[Item],
    ahead: int,
    *,
    writes: bool = False,
    threads: int | None = None,
) -> Iterator[Result]:
    """Like `map`, with the next few items under way. Each has a thread, up to `threads`.

    If the work `writes`, an early end waits for what is under way.
    """
    if (threads := min(threads or ahead, ahead)) <= 1:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(threads, thread_name_prefix="geobatch")
    waiting = (pool.submit(work, item) for item in items)
    try:
        running = deque(islice(waiting, ahead))
        while running:
            result = running.popleft().result()
            running.extend(islice(waiting, 1))
            yield result
    finally:
        pool.shutdown(wait=writes, cancel_futures=True)


def map_all[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """Return every result. A slow item holds up no other, and nothing is left running."""
    return list(map_ahead(work, items, len(items), writes=True, threads=threads))
