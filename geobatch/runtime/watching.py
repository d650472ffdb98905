"""Following and cancelling a run, from any machine that can reach its store."""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace

from geobatch.errors import GeobatchError, StoreError
from geobatch.io import Location, PathLike, StorageOptions, locate
from geobatch.runtime.progress import bars
from geobatch.store.claim import runs_at
from geobatch.store.metadata import Root
from geobatch.store.replacing import STEPS
from geobatch.store.run import Run
from geobatch.store.status import CANCEL, Status, read_status, write_order
from geobatch.store.steps import StepsRecord

_LONGEST_POLL_SECONDS = 1.0


class RunError(GeobatchError):
    """A run that was waited for has failed, has stalled or was cancelled."""


def status(output: PathLike, *, storage_options: StorageOptions = None) -> Status:
    """Tell how the run into `output` is going. It takes only the right to read the store.

    A pipeline of several jobs is followed, and cancelled, by the output of its last step.
    """
    return Submitted(locate(output, storage_options)).status()


def cancel(output: PathLike, *, storage_options: StorageOptions = None) -> Status:
    """Stop the run into `output`, and return once it has stopped. Its finished work is kept."""
    return Submitted(locate(output, storage_options)).cancel()


@dataclass(frozen=True, repr=False)
class Submitted:
    """A run on a cluster. All that it knows comes from the store."""

    output: Location
    fingerprint: str | None = None
    """The job, or None for whichever is the latest there."""
    _endings: list[Status] = field(default_factory=list, compare=False)

    def __repr__(self) -> str:
        return f"{self.output}: {self.status()}"

    def status(self) -> Status:
        _, status = self._latest()
        # Only the client hears of a driver that never reached the store.
        return self._endings[0] if status.state == "queued" and self._endings else status

    def wait(self, timeout: float | None = None, *, progress: bool = True) -> Status:
        """Return when the store is finished. Raise `RunError` if the run ends otherwise."""
        status = self.watch(timeout, progress=progress)
        if status.state != "finished":
            error = RunError(f"The run into {self.output} is not finished: {status}")
            if status.traceback:
                error.add_note(status.traceback)
            raise error
        return status

    def watch(self, timeout: float | None = None, *, progress: bool = True) -> Status:
        """Return the status with which the run ends."""
        start, counted = time.monotonic(), None
        with bars(progress) as show:
            while (status := self.status()).active:
                show(status)
                counted = status if status.total else counted
                waited = time.monotonic() - start
                if timeout is not None and waited >= timeout:
                    raise TimeoutError(
                        f"After {timeout:g} s the run into {self.output} is {status}"
                    )
                time.sleep(min(0.05 + waited / 20, _LONGEST_POLL_SECONDS))
            if counted and status.state == "finished":
                show(replace(counted, done=counted.total))
        return status

    def cancel(self) -> Status:
        run, status = self._latest()
        if status.state not in ("queued", "running", "stalled"):
            return status
        write_order(run, CANCEL)
        status = self.watch(progress=False)
        if status.state == "finished":  # it came too late, and after the clearing up
            (run.store if run.store.url.endswith(STEPS) else run.work).delete()
        return status

    def _latest(self) -> tuple[Run, Status]:
        if not self.fingerprint:
            # One who may read only the store itself is denied what lies beside it.
            with suppress(GeobatchError, OSError):
                record = StepsRecord.at(self.output)
                if status := record.status():
                    return record.run, status
        for _ in range(2):  # a replacement is out of sight in the instant that it moves in
            runs = [
                run for run in runs_at(self.output) if self.fingerprint in (None, run.fingerprint)
            ]
            if runs:
                return max(
                    ((run, _status(run)) for run in runs), key=lambda found: found[1].updated
                )
            time.sleep(0.1)
        if self.fingerprint:
            raise StoreError(f"{self.output} was removed or taken over by another job.")
        raise StoreError(f"There is no geobatch store or run at {self.output}. Check the path.")


class SubmittedSteps(Submitted):
    """The run of a pipeline of several jobs. Its `output` is that of the last."""

    def _latest(self) -> tuple[Run, Status]:
        record = StepsRecord.at(self.output)
        if status := record.status():
            return record.run, status
        if (root := Root.read(self.output)) and root.finished:
            return record.run, Status("finished", updated=0)
        return super()._latest()


def _status(run: Run) -> Status:
    status = read_status(run)
    if Root.read(run.target) != Root(run.fingerprint, finished=True):
        return status or Status("stalled", updated=0)
    clearing_up = status and status.state == "running"
    return Status("running", "clearing up") if clearing_up else Status("finished", updated=0)
