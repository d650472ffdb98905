"""What a job may use while it looks at its input: a scratch folder and a resumable `map`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from dask.system import CPU_COUNT

from geobatch.io import Location, StorageOptions
from geobatch.io.ahead import map_all


@dataclass(frozen=True)
class Workspace:
    """Runs stages on this machine's threads. The runtime's subclass runs them on a cluster."""

    folder: Location
    """Scratch space that every worker sees. It is removed once the store is finished."""

    storage_options: StorageOptions = field(default=None, repr=False)
    """How to reach remote input."""

    def map[Item](
        self, stage: str, task: Callable[[Item], Any], items: Sequence[Item]
    ) -> list[Any]:
        """Run `task` on each item, and return the results in order.

        `stage` is a short phrase for the progress bar, unique within the job. The task and each
        item are pickled, so keep them small. A result is a small JSON value: bulk data goes into
        `folder`. A task may run twice, or not at all if an earlier attempt left its result, so the
        same input must always give the same items, results and files.
        """
        return map_all(task, items, CPU_COUNT)
