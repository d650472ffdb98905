"""Feeding tasks to Dask through a bounded window, so that no graph of the whole job exists."""

import queue
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from distributed import Client, Future, KilledWorker

from geobatch.errors import GeobatchError, ResourceError

ATTEMPTS = 3
_TASKS_PER_THREAD = 3
_POLL_SECONDS = 1.0


def run_tasks(
    client: Client, name: str, task: Callable[..., Any], calls: Iterable[tuple[Any, ...]]
) -> Iterator[Future[Any]]:
    """Run `task(*call)` for each call, and yield the futures as they succeed.

    A task that fails is tried again, unless the user's input or settings are at fault. After a
    final failure the window drains, so that nothing is still writing when the error is raised, and
    the error is that of the earliest call, whatever order they ran in.
    """
    waiting = enumerate(calls)
    running: dict[Future[Any], tuple[int, tuple[Any, ...], int]] = {}
    finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
    failures: dict[int, BaseException] = {}
    prefix = name.replace(" ", "_")

    def submit(number: int, call: tuple[Any, ...], attempt: int) -> None:
        future = client.submit(task, *call, key=f"geobatch_{prefix}-{uuid.uuid4().hex}")
        running[future] = number, call, attempt
        future.add_done_callback(finished.put)

    window, polled = 0, -_POLL_SECONDS
    try:
        while True:
            if time.monotonic() - polled >= _POLL_SECONDS:  # workers come and go
                window, polled = _window(client), time.monotonic()
            if not failures:
                for number, call in islice(waiting, max(window - len(running), 0)):
                    submit(number, call, 1)
            if not running:
                break
            try:
                future = finished.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            number, call, attempt = running.pop(future)
            if (error := _error(future)) is None:
                yield future
            elif attempt < ATTEMPTS and not failures and not isinstance(error, GeobatchError):
                submit(number, call, attempt + 1)
            else:
                failures[number] = error
    finally:
        if running and client.status == "running":
            client.cancel(list(running))
    if failures:
        raise failures[min(failures)]


def _window(client: Client) -> int:
    try:
        if client.status == "running":
            return _TASKS_PER_THREAD * max(sum(client.nthreads().values()), 2)
    except OSError:
        pass
    raise _cluster_lost()


def _error(future: Future[Any]) -> BaseException | None:
    if future.status == "cancelled":
        return _cluster_lost()
    error: BaseException | None = future.exception() if future.status == "error" else None
    if isinstance(error, KilledWorker):
        return ResourceError(
            "One task killed several workers, most likely by running out of memory. "
            "Give each thread more memory, then run the same job again to resume."
        )
    return error


def _cluster_lost() -> ResourceError:
    return ResourceError("The Dask cluster went away. Run the same job again to resume.")
