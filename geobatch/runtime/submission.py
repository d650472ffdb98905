"""A run whose driver is itself a task on the cluster, so that it outlives its client."""

import pickle
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from distributed import Client, Future, Reschedule, fire_and_forget, worker_client

from geobatch.runtime.bundles import explained, pickle_call
from geobatch.runtime.checks import Requirements
from geobatch.runtime.driver import Driver, Planner
from geobatch.runtime.heartbeat import CancelledError, RelievedError, interruption
from geobatch.runtime.payload import WorkerPayload
from geobatch.runtime.workers import ClusterLostError, Workers, reaching
from geobatch.store.run import Run
from geobatch.store.status import Status, read_status, write_order, write_status

_ANSWER_SECONDS = 5

Drive = Callable[[Workers, str, str], None]
"""Takes a run to its end, given the workers, the submission's token and the key of its task."""


@dataclass(frozen=True)
class _Submission:
    run: Run
    work: Drive
    requirements: Requirements | None
    token: str
    began_at: tuple[int, str | None, int] = (0, None, 0)
    """The step, the stage and its tasks done, when this driver task was sent."""

    def send(self, client: Client) -> Future[None]:
        key = f"geobatch_driver-{uuid.uuid4().hex}"
        future: Future[None] = client.submit(
            pickle.loads, pickle_call(self.drive, key), key=key, priority=1
        )
        fire_and_forget(future)
        _flush(client)
        return future

    def drive(self, key: str) -> None:
        run = self.run
        if not run.committed:
            if self.requirements:
                self._check(self.requirements)
            if interruption(run, self.token):
                return
        with worker_client() as client, suppress(CancelledError, RelievedError):
            last = read_status(run)
            reached = (last.step, last.stage, last.done) if last and last.total else self.began_at
            if last and last.driver == key and reached != self.began_at:
                # Dask drops a task that has lost a few workers, as on spot machines it will.
                # So long as the job advances, a new task takes over with a clean record.
                replace(self, began_at=reached).send(client)
                return
            try:
                self.work(Workers(client, self.requirements), self.token, key)
            except ClusterLostError:
                raise Reschedule from None

    def _check(self, requirements: Requirements) -> None:
        try:
            requirements.check()
        except Exception as error:
            if self.run.committed:
                return
            if requirements.witness.stat():  # or this worker would write to a disk of its own
                write_status(self.run, Status("failed", error=str(error)))
            raise


def submit(
    run: Run, job_type: type[Planner], payload: WorkerPayload, pool: Workers
) -> list[Status]:
    return submit_driver(run, partial(_drive_job, run, job_type, payload), pool)


def _drive_job(
    run: Run, job_type: type[Planner], payload: WorkerPayload, pool: Workers, token: str, key: str
) -> None:
    Driver(run, job_type, payload, pool, submission=token, key=key).drive()


def submit_driver(run: Run, work: Drive, pool: Workers) -> list[Status]:
    """Send the driver. It relieves that of any earlier submission of the same job.

    The list that is returned gains a status if the driver ends in a way that only Dask knows of.
    """
    token = uuid.uuid4().hex
    write_order(run, token)
    write_status(run, Status("queued"))
    driver = _Submission(run, work, pool.requirements, token).send(pool.client)
    # The future is not kept: Dask would hold on to a worker for it, and run it again if that left.
    endings: list[Status] = []
    driver.add_done_callback(partial(_note_ending, endings))
    return endings


def _note_ending(endings: list[Status], driver: Future[None]) -> None:
    """Never wait for long: all of a process's callbacks share one thread, and clients close."""
    if driver.status == "error":
        with suppress(TimeoutError, RuntimeError):
            error = explained(driver.exception(_ANSWER_SECONDS))
            endings.append(Status("failed", error=str(error)))
    elif driver.status == "cancelled" and driver.client.status in ("running", "connecting"):
        endings.append(Status("stalled"))


def _flush(client: Client) -> None:
    """Wait until the scheduler has had all that this client sent, so that the caller may exit."""
    name = f"geobatch_marker-{uuid.uuid4().hex}"
    with reaching(client):
        # Tasks arrive in order, and the scheduler must know of one to publish it.
        client.publish_dataset(client.submit(int, key=name), name=name)
        client.unpublish_dataset(name)
