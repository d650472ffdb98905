"""What a pipeline of several jobs keeps beside its last store, until every step is finished."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from geobatch.errors import SettingsError
from geobatch.io import Location
from geobatch.settings import Value
from geobatch.store.claim import runs_at
from geobatch.store.documents import write_json
from geobatch.store.metadata import RECIPE, Root
from geobatch.store.replacing import STEPS
from geobatch.store.run import Run
from geobatch.store.status import Status, read_status


class Attempt(Value):
    """How things stood when the pipeline was last started."""

    last_build: str | None
    """The finished build that was at the last output then."""
    replacing: dict[str, str]
    """For each output that is to be overwritten, the build that must go, or else no text."""


@dataclass(frozen=True)
class StepsRecord:
    last: Location
    """The last step's output, by which the whole pipeline is followed."""

    @classmethod
    def at(cls, last: Location) -> Self:
        return cls(last.resolved())

    @property
    def run(self) -> Run:
        """Holds the pipeline's status and orders, as the run of a job does."""
        return Run(self.last, self._folder_beside(self.last), "pipeline")

    def waiting(self, output: Location, fingerprint: str) -> Run:
        """Return where a step's job waits for its turn. A worker that sees it sees the output."""
        return Run(output, self._folder_beside(output.resolved()), fingerprint)

    def read(self) -> Attempt | None:
        try:
            return Attempt(**json.loads((self.run.folder / RECIPE).read()))
        except FileNotFoundError, NotADirectoryError:
            return None

    def write(self, attempt: Attempt) -> None:
        write_json(self.run.folder / RECIPE, attempt.model_dump())

    def status(self) -> Status | None:
        """Return None if the pipeline is finished, or its last output has had another run since."""
        if not (attempt := self.read()):
            return None
        status = read_status(self.run) or Status("stalled", updated=0)
        if not status.active:
            root = Root.read(self.last)
            if root and root.finished and root.fingerprint != attempt.last_build:
                return None
            others = filter(None, map(read_status, runs_at(self.last)))
            if any(other.active and other.updated > status.updated for other in others):
                return None
        return status

    def clear(self, outputs: Iterable[Location]) -> None:
        (self.run.folder / RECIPE).delete()  # first, since the rest means nothing without it
        folders = (self._folder_beside(output.resolved()) for output in outputs)
        for folder in {folder.url: folder for folder in folders}.values():
            folder.delete()

    def _folder_beside(self, output: Location) -> Location:
        name, parent = self.last.name, _parent(output)
        if parent != _parent(self.last):  # other pipelines may share that step
            name += "-" + hashlib.sha256(self.last.url.encode()).hexdigest()[:8]
        return output.at(f"{parent}/{name}{STEPS}")


def _parent(output: Location) -> str:
    if (parent := output.url.rpartition("/")[0]).endswith(":/"):
        raise SettingsError(
            f"A step's output cannot be a whole bucket. Write, for example, {output}/out.zarr."
        )
    return parent
