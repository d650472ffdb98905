"""The workers that a job runs on, however they come and go."""

import math
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from distributed import Client, Status, get_worker

from geobatch.errors import ResourceError
from geobatch.runtime.budget import check_memory
from geobatch.runtime.bundles import pickle_call, run_everywhere
from geobatch.runtime.checks import Requirements, some_of
from geobatch.runtime.cluster import in_this_process
from geobatch.runtime.payload import WorkerPayload
from geobatch.store.metadata import RECIPE
from geobatch.store.run import Run

POLL_SECONDS = 0.5
PAUSED_SECONDS = 120.0


class ClusterLostError(ResourceError):
    def __init__(
        self, message: str = "The Dask cluster went away. Run the same job again to resume."
    ) -> None:
        super().__init__(message)


@contextmanager
def reaching(client: Client) -> Iterator[None]:
    """A client that closes or loses its scheduler raises all sorts of errors. Name the cause."""
    try:
        yield
    except Exception as error:
        if client.status != "running" or _on_closing_worker():
            raise ClusterLostError from error
        raise


def _on_closing_worker() -> bool:
    """A worker that shuts down may cancel its client's calls before that client says it closes."""
    with suppress(ValueError):  # this is no worker's task
        return get_worker().status in (Status.closing, Status.closed)
    return False


@dataclass
class Workers:
    client: Client
    requirements: Requirements | None = None
    """None where the workers are threads of this process, which need no checking."""
    task_bytes: int = 0
    shared_bytes: int = 0
    interruption: Callable[[], Exception | None] = lambda: None
    """Gives the reason to stop, once there is one."""
    threads: dict[str, int] = field(default_factory=dict)
    """Each worker's, as last counted. One that Dask has paused has none."""
    _counted: float = -POLL_SECONDS
    _paused_since: float = math.inf

    def enlist(
        self,
        run: Run,
        payload: WorkerPayload,
        *,
        inputs: Mapping[str, Any],
        read_only: bool = False,
        unready: tuple[str, ...] = (),
    ) -> None:
        """Check the workers there are now. One that joins later does so before its first task."""
        if in_this_process(self.client):
            return
        witness = run.folder / RECIPE
        if not read_only:
            (witness := run.work / f"witness-{uuid.uuid4().hex}").write(b"written by the client")
        self.requirements = Requirements(
            run, payload, witness, some_of(inputs), encodes=not read_only, unready=unready
        )
        for error in run_everywhere(self.client, pickle_call(self.requirements.check)):
            raise error

    def require_memory(self, task_bytes: int, shared_bytes: int) -> None:
        self.task_bytes, self.shared_bytes = task_bytes, shared_bytes
        check_memory(task_bytes, self._workers(), shared_bytes)

    def count(self) -> int:
        """Return how many threads can work. Raise if a worker lacks the memory, or all do."""
        if self.client.status != "running":
            raise ClusterLostError
        # The scheduler's answer grows with the cluster, so a large one is asked less often.
        if (now := time.monotonic()) - self._counted >= POLL_SECONDS * (1 + len(self.threads) / 50):
            workers, self._counted = self._workers(), now
            self.threads = {
                address: 0 if worker["status"] == "paused" else worker["nthreads"]
                for address, worker in workers.items()
            }
            check_memory(self.task_bytes, workers, self.shared_bytes)
        paused = self.threads and not any(self.threads.values())
        self._paused_since = min(self._paused_since, now) if paused else math.inf
        if now - self._paused_since > PAUSED_SECONDS:
            raise ResourceError(
                "Dask has paused every worker, for holding too much memory. Restart them or give "
                "them more, then run the same job again to resume."
            )
        return sum(self.threads.values())

    def _workers(self) -> dict[str, Any]:
        # Dask's docs give this call for a fresh answer. `scheduler_info` may repeat an old one.
        scheduler: Any = self.client.scheduler
        with reaching(self.client), suppress(OSError):
            return dict(self.client.sync(scheduler.identity, n_workers=-1)["workers"])
        raise ClusterLostError
