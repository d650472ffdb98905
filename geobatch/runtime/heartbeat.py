"""A driver's line to the store: it says how the run is going, and hears when to stop."""

import threading
import traceback
from contextlib import suppress
from dataclasses import replace

from geobatch.errors import GeobatchError, StoreError
from geobatch.io import Credentials
from geobatch.runtime.workers import Workers
from geobatch.store.run import Run
from geobatch.store.status import CANCEL, Status, read_order, write_status

BEAT_SECONDS = 2.0


class CancelledError(GeobatchError):
    """The run was cancelled."""


class RelievedError(GeobatchError):
    """Another driver of the same job has taken over, or has finished it."""


def interruption(run: Run, submission: str | None) -> Exception | None:
    """Return the reason why this driver should stop, if there is one."""
    order = read_order(run)
    if order == CANCEL:
        return CancelledError(
            f"The run into {run.target} was cancelled. Run the same job again to resume."
        )
    if run.committed or (submission and order not in (submission, None)):
        return RelievedError("Another run of the same job has taken over.")
    # Until it has a plan, a job may be a guest in the store that it will replace.
    if (run.planned and not run.holds_store) or not run.has_recipe:
        return run.displaced()
    return None


class Heartbeat:
    def __init__(self, run: Run, pool: Workers, submission: str | None, driver: str | None) -> None:
        self.interruption: Exception | None = None
        self._run, self._pool, self._submission, self._driver = run, pool, submission, driver
        self._status = Status("running", "preparing")
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="geobatch-heartbeat", daemon=True)

    def start(self) -> None:
        self._write()
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join()

    def note(self, status: Status) -> None:
        self._status = status

    def record(self, error: BaseException, credentials: Credentials) -> None:
        """Leave word of how the run ended, if the store is still there to take it."""

        def concealed(lines: list[str]) -> str:
            return credentials.conceal("".join(lines).strip())

        self._status = replace(self._status, state="failed")
        if isinstance(error, CancelledError | KeyboardInterrupt):
            self._status = replace(self._status, state="cancelled")
        elif isinstance(error, GeobatchError):
            self._status = replace(self._status, error=concealed([str(error)]))
        else:
            summary = concealed(traceback.format_exception_only(error))
            details = concealed(traceback.format_exception(error))
            self._status = replace(self._status, error=summary, traceback=details)
        with suppress(GeobatchError, OSError):  # the error at hand matters more
            if self._run.has_recipe:
                self._write()

    def _beat(self) -> None:
        while not self._stopped.wait(BEAT_SECONDS):
            with suppress(GeobatchError, OSError):  # the tasks tell if the storage is failing
                self.interruption = self.interruption or interruption(self._run, self._submission)
                if not isinstance(self.interruption, RelievedError | StoreError):
                    self._write()

    def _write(self) -> None:
        workers = len(self._pool.threads)
        write_status(self._run, replace(self._status, workers=workers, driver=self._driver))


class StepsHeartbeat(Heartbeat):
    """That of a whole pipeline, which also says what step it has come to."""

    def enter(self, step: int, steps: int, output: str) -> None:
        """Begin a step, unless the pipeline was told to stop."""
        self._status = Status("running", "preparing", step=step, steps=steps, output=output)
        if reason := interruption(self._run, self._submission):
            raise reason
        if not self._thread.is_alive():
            self.start()

    def note(self, status: Status) -> None:
        last = self._status
        self._status = replace(status, step=last.step, steps=last.steps, output=last.output)

    def _write(self) -> None:
        if self._status.state == "running":
            self._pool.count()
        super()._write()
