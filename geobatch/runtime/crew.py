"""The workers that a job runs on, however they come and go."""

import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from distributed import Client

from geobatch.errors import ResourceError
from geobatch.runtime.budget import check_memory
from geobatch.runtime.bundles import run_everywhere, seal
from geobatch.runtime.checks import Requirements, some_of
from geobatch.runtime.cluster import in_this_process
from geobatch.runtime.kit import Kit
from geobatch.store.metadata import RECIPE
from geobatch.store.run import Run

POLL_SECONDS = 0.5


class ClusterLostError(ResourceError):
    def __init__(
        self, message: str = "The Dask cluster went away. Run the same job again to resume."
    ) -> None:
        super().__init__(message)


@dataclass
class Crew:
    client: Client
    requirements: Requirements | None = None
    """None where the workers are threads of this process, which need no checking."""
    task_bytes: int = 0
    interruption: Callable[[], Exception | None] = lambda: None
    """Gives the reason to stop, once there is one."""
    threads: dict[str, int] = field(default_factory=dict)
    """Each worker's, as last counted."""
    _counted: float = -POLL_SECONDS

    def enlist(
        self, run: Run, kit: Kit, *, inputs: Mapping[str, Any], read_only: bool = False
    ) -> None:
        """Check the workers there are now. One that joins later does so before its first task."""
        if in_this_process(self.client):
            return
        witness = run.folder / RECIPE
        if not read_only:
            (witness := run.work / f"witness-{uuid.uuid4().hex}").write(b"written by the client")
        self.requirements = Requirements(run, kit, witness, some_of(inputs), encodes=not read_only)
        for error in run_everywhere(self.client, seal(self.requirements.check)):
            raise error

    def require_memory(self, task_bytes: int) -> None:
        self.task_bytes = task_bytes
        check_memory(task_bytes, self.client)

    def count(self) -> int:
        """Return how many threads there are, and check the memory of any new worker."""
        if self.client.status != "running":
            raise ClusterLostError
        if time.monotonic() - self._counted >= POLL_SECONDS:
            known = set(self.threads)
            try:
                self.threads, self._counted = self.client.nthreads(), time.monotonic()
                if self.task_bytes and set(self.threads) - known:
                    check_memory(self.task_bytes, self.client)
            except OSError as error:
                raise ClusterLostError from error
        return sum(self.threads.values())
