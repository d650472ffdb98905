"""Feeding tasks to Dask through a bounded window, so that no graph of the whole job exists."""

import math
import pickle
import queue
import re
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import cloudpickle
from distributed import Future, KilledWorker

from geobatch.errors import GeobatchError, ResourceError
from geobatch.runtime.bundles import (
    BUNDLE_SECONDS,
    Call,
    explained,
    halt,
    pickle_call,
    run_bundle,
    run_everywhere,
)
from geobatch.runtime.workers import POLL_SECONDS, ClusterLostError, Workers, reaching

ATTEMPTS = 3
MOST_CALLS = 512
_FETCH_SECONDS = 5.0
# An adaptive cluster grows when it has more than 5 s of work for each thread in sight.
_BACKLOG_SECONDS = 12.0
_BUNDLES_PER_THREAD = (3, math.ceil(_BACKLOG_SECONDS / BUNDLE_SECONDS))

Bundle = list[tuple[int, Call]]


def run_tasks(
    pool: Workers, name: str, task: Callable[..., Any], calls: Iterable[Call], count: int
) -> Iterator[Any]:
    """Run `task(*call)` for each of `count` calls, and yield the results as they come.

    A call that fails is tried again, unless the user's input or settings are at fault. After a
    final failure the window drains, so that nothing is still writing when the error is raised, and
    the error is that of the earliest call, whatever order they ran in.
    """
    window = _Window(pool, name, task, calls, count)
    try:
        with reaching(pool.client):
            while window.fill():
                yield from window.collect()
    finally:
        window.close()
    if window.failure:
        raise window.failure


class _Window:
    def __init__(
        self, pool: Workers, name: str, task: Callable[..., Any], calls: Iterable[Call], count: int
    ) -> None:
        self.failure: BaseException | None = None
        self._pool, self._task, self._id = pool, cloudpickle.dumps(task), uuid.uuid4().hex
        self._label = "geobatch_" + re.sub(r"\W+", "_", name.lower())
        self._fresh, self._unsent = enumerate(calls), count
        self._returned: deque[tuple[int, Call]] = deque()
        self._running: dict[Future[Any], Bundle] = {}
        self._finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        self._reported: list[Future[Any]] = []
        """Ended, but not yet collected. A result may be lost with its worker, and made again."""
        self._attempts: Counter[int] = Counter()
        self._stop_at = count
        """The number of the first call that is not to run."""
        self._recent_seconds = self._recent_calls = 0.0

    def fill(self) -> bool:
        """Top the window up, and tell whether anything is still running."""
        try:
            threads = self._pool.count()
            reason = self._pool.interruption()
        except ClusterLostError:
            raise
        except ResourceError as error:
            threads, reason = sum(self._pool.threads.values()), error
        if reason:
            self._fail(-1, reason)
        if self.failure and not threads:
            return False
        size, room = self._shape(max(threads, 2))
        bundles: list[Bundle] = []
        while len(self._running) + len(bundles) < room and (bundle := self._take(size())):
            bundles.append(bundle)
        if bundles:
            self._submit(bundles)
        return bool(self._running)

    def collect(self) -> Iterator[Any]:
        with suppress(queue.Empty):
            self._reported.append(self._finished.get(timeout=POLL_SECONDS))
            while True:
                self._reported.append(self._finished.get_nowait())
        outcomes = self._outcomes(self._reported)
        self._reported = [future for future in self._reported if future not in outcomes]
        for future, outcome in outcomes.items():
            bundle = self._running.pop(future)
            if isinstance(outcome, BaseException):
                self._retry(bundle, outcome)
                continue
            results, seconds = outcome
            self._recent_seconds = 0.8 * self._recent_seconds + seconds
            self._recent_calls = 0.8 * self._recent_calls + len(results)
            self._put_back(bundle[len(results) :])
            yield from results

    def close(self) -> None:
        if self._running and self._pool.client.status == "running":
            self._halt(-1)
            with suppress(OSError, ClusterLostError), reaching(self._pool.client):
                self._pool.client.cancel(list(self._running))

    def _shape(self, threads: int) -> tuple[Callable[[], int], int]:
        """Return how many calls go into the next bundle, and how many bundles may be out."""
        fewest, most = _BUNDLES_PER_THREAD
        if not (self._recent_calls and self._recent_seconds):
            return lambda: 1, fewest * threads
        seconds = self._recent_seconds / self._recent_calls
        calls = min(int(BUNDLE_SECONDS / seconds), MOST_CALLS)
        room = threads * min(max(math.ceil(_BACKLOG_SECONDS / seconds), fewest), most)
        # Bundles shrink toward the end, so that the threads finish together.
        return lambda: max(min(calls, self._unsent // (4 * threads)), 1), room

    def _take(self, size: int) -> Bundle:
        bundle: Bundle = []
        while self._returned and len(bundle) < size:
            if (call := self._returned.popleft())[0] < self._stop_at:
                bundle.append(call)
        if not self.failure:
            bundle += islice(self._fresh, size - len(bundle))
        self._unsent -= len(bundle)
        return sorted(bundle, key=lambda call: call[0])

    def _put_back(self, calls: Bundle) -> None:
        self._returned.extend(calls)
        self._unsent += len(calls)

    def _submit(self, bundles: list[Bundle]) -> None:
        check = self._pool.requirements and self._pool.requirements.check
        pickled = [
            pickle_call(run_bundle, self._id, check, self._task, bundle) for bundle in bundles
        ]
        # Dask's logs leave out the arguments of a task whose key is this long.
        keys = [f"{self._label}-{uuid.uuid4().hex}" for _ in bundles]
        futures = self._pool.client.map(pickle.loads, pickled, key=keys, pure=False)
        for future, bundle in zip(futures, bundles, strict=True):
            self._running[future] = bundle
            future.add_done_callback(self._finished.put)

    def _outcomes(self, futures: list[Future[Any]]) -> dict[Future[Any], Any]:
        client = self._pool.client
        outcomes = {f: _error(f) for f in futures if f.status in ("error", "cancelled")}
        if finished := [future for future in futures if future.status == "finished"]:
            fetch = partial(client.gather, finished, asynchronous=True)
            try:
                results = client.sync(fetch, callback_timeout=_FETCH_SECONDS)
                outcomes.update(zip(finished, results, strict=True))
            except OSError:  # too slow, or cut off: the next turn tells whether the cluster is left
                pass
            except Exception:
                if all(future.status == "finished" for future in finished):
                    raise
        return outcomes

    def _retry(self, bundle: Bundle, error: BaseException) -> None:
        number = bundle[0][0]
        self._attempts[number] += 1
        if isinstance(error, GeobatchError) or self._attempts[number] >= ATTEMPTS:
            self._fail(number, error)
        else:
            self._put_back(bundle)

    def _fail(self, number: int, error: BaseException) -> None:
        if number < self._stop_at:
            self._stop_at, self.failure = number, error
            self._halt(number)

    def _halt(self, number: int) -> None:
        """If the cluster has gone, the next count tells."""
        with suppress(OSError, ClusterLostError), reaching(self._pool.client):
            run_everywhere(self._pool.client, pickle_call(halt, self._id, number))


def _error(future: Future[Any]) -> BaseException:
    if future.status == "cancelled":
        raise ClusterLostError
    error = future.exception()
    if isinstance(error, KilledWorker):
        return ResourceError(
            "Several workers died under one task. Unless their machines were taken away, give "
            "each thread more memory. Then run the same job again to resume."
        )
    return explained(error)
