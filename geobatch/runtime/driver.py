"""Takes a claimed store to its commit. It works from what is stored, so it can run anywhere."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Protocol

from geobatch.errors import DamagedStoreError, InputError, ResourceError, SettingsError
from geobatch.io import FileInfo, StorageOptions
from geobatch.places import Places
from geobatch.places.plan import Plan
from geobatch.runtime import blocks
from geobatch.runtime.budget import check_disk
from geobatch.runtime.cluster import in_this_process
from geobatch.runtime.heartbeat import Heartbeat, RelievedError
from geobatch.runtime.lookups import look_up
from geobatch.runtime.memories import SharedMemories
from geobatch.runtime.payload import StoredPlan, WorkerPayload
from geobatch.runtime.progress import Show, bars, track
from geobatch.runtime.window import run_tasks
from geobatch.runtime.workers import ClusterLostError, Workers
from geobatch.store import writing
from geobatch.store.claim import abandon, begin_writing, withdraw
from geobatch.store.documents import with_state
from geobatch.store.receipts import ReceiptTable
from geobatch.store.recipe import changed_input, describe_inputs
from geobatch.store.run import WRITE_STAGE, Run
from geobatch.store.status import Status
from geobatch.workspace import Workspace


class Planner(Protocol):
    """All that the driver knows of a job."""

    places_type: ClassVar[type[Places]]

    def prepare(self, workspace: Workspace) -> Plan: ...

    def input_files(self, storage_options: StorageOptions = None) -> list[FileInfo]: ...


@dataclass(frozen=True, kw_only=True)
class ClusterWorkspace(Workspace):
    """Runs each stage on the cluster, leaving out the tasks that have a receipt."""

    run: Run
    pool: Workers
    shows: tuple[Show, ...]

    def map[Item](
        self, stage: str, task: Callable[[Item], Any], items: Sequence[Item]
    ) -> list[Any]:
        results = dict(self.complete(stage, task, items, self.run.done(stage, len(items))))
        earlier = [index for index in range(len(items)) if index not in results]
        results.update(zip(earlier, self.run.load_receipts(stage, earlier), strict=True))
        return [results[index] for index in range(len(items))]

    def complete[Item](
        self,
        stage: str,
        task: Callable[[Item], Any],
        items: Sequence[Item],
        done: bytearray,
        task_bytes: float = 0,
    ) -> Iterator[tuple[int, Any]]:
        """Run the tasks that are not `done`, and yield the index and the receipt of each."""
        if not (left := done.count(False)):
            return iter(())
        calls = ((index, items[index]) for index, skip in enumerate(done) if not skip)
        work = partial(_with_receipt, self.run, stage, task)
        start = Status("running", stage, len(done) - left, len(done), task_bytes=task_bytes)
        return track(run_tasks(self.pool, stage, work, calls, left), start, *self.shows)


def prepare(workspace: ClusterWorkspace, job_type: type[Planner], payload: WorkerPayload) -> Plan:
    """Run the stored job's stages, on the very input files that its recipe describes."""
    recipe = with_state(workspace.run.recipe(), workspace.run.folder)
    job = payload.build(job_type, **recipe["settings"])

    def check_inputs() -> None:
        now = describe_inputs(job.input_files(workspace.storage_options))
        if change := changed_input(recipe["inputs"], now):
            raise InputError(f"Since this job was started, {change}. Run it afresh.")

    check_inputs()
    plan = job.prepare(workspace)
    check_inputs()
    return plan


class Driver:
    def __init__(
        self,
        run: Run,
        job_type: type[Planner],
        payload: WorkerPayload,
        pool: Workers,
        *,
        submission: str | None = None,
        key: str | None = None,
        within: Heartbeat | None = None,
    ) -> None:
        """`within` is the heartbeat of the pipeline of which this job is a step."""
        self._run, self._job_type, self._payload, self._pool = run, job_type, payload, pool
        self._submitted, self._refused = submission is not None, False
        self._arrays: list[str] = []
        self._heart = Heartbeat(run, pool, submission, key)
        self._key, self._hearts = key, [within, self._heart] if within else [self._heart]
        pool.interruption = lambda: next(
            (heart.interruption for heart in self._hearts if heart.interruption), None
        )

    def drive(self, *, progress: bool = False) -> None:
        """Do whatever is still missing: prepare, check, write the blocks, commit."""
        run, moving = self._run, False
        try:
            if not run.committed:
                self._work(progress)
        except BaseException as error:
            # Dask starts a submitted run's driver again elsewhere, when its worker leaves.
            moving = bool(self._key) and isinstance(error, ClusterLostError)
            # A concurrent run may have committed first, and cleared the scratch from under it.
            if not (isinstance(error, Exception) and run.committed):
                if not moving:
                    self._give_up(error)
                raise
        finally:
            if not moving:
                self._payload.withdraw(self._pool.client)
        writing.finish(run)

    def _work(self, progress: bool) -> None:
        run, heart = self._run, self._heart
        try:
            self._pool.count()
            heart.start()
            with bars(progress) as bar:
                workspace = ClusterWorkspace(
                    run.scratch,
                    self._payload.credentials,
                    run=run,
                    pool=self._pool,
                    shows=(self._note, bar),
                )
                self._write(workspace, *self._checked_plan(workspace))
        finally:
            heart.stop()

    def _note(self, status: Status) -> None:
        for heart in self._hearts:
            heart.note(status)

    def _checked_plan(self, workspace: ClusterWorkspace) -> tuple[Plan, bytearray]:
        run, job_type, payload = self._run, self._job_type, self._payload
        planned = run.planned
        try:
            plan = (
                payload.build(Plan.load, run, job_type.places_type)
                if planned
                else prepare(workspace, job_type, payload)
            )
        except InputError, SettingsError:
            self._refused = True
            raise
        plan = plan.bound(payload.credentials)
        done = run.done(WRITE_STAGE, plan.layout.tasks)
        try:
            self._pool.require_memory(plan.task_bytes, plan.shared_bytes)
            check_disk(plan, run.store, run.scratch, done)
        except ResourceError:
            self._refused = True
            raise
        if not run.planned:
            begin_writing(run)
            plan.save(run)
        return plan, done

    def _write(self, workspace: ClusterWorkspace, plan: Plan, done: bytearray) -> None:
        run, layout = self._run, plan.layout
        self._arrays = list(layout.arrays)
        stored = StoredPlan.of(run, self._job_type.places_type, self._payload)
        shared = SharedMemories(lingers=not in_this_process(self._pool.client))
        task = partial(_write_block, run, stored, shared, look_up(workspace, plan, stored))
        receipts, indices = ReceiptTable(run, layout), range(layout.tasks)
        for _ in range(2):
            task_bytes = layout.nbytes / layout.tasks
            with shared.borrowed():
                written = workspace.complete(WRITE_STAGE, task, indices, done, task_bytes)
                for index, receipt in written:
                    receipts.add(index, receipt)
            self._note(Status("running", "committing"))
            receipts.complete(indices)
            if not receipts.void_lost():
                plan.places.require_unchanged()
                writing.commit(run, layout, receipts)
                return
            done = run.done(WRITE_STAGE, layout.tasks)
        raise DamagedStoreError(
            f"Shards keep vanishing from {run.store}. Check that nothing else writes there."
        )

    def _give_up(self, error: BaseException) -> None:
        run = self._run
        if isinstance(error, RelievedError) or withdraw(run, self._arrays):
            return
        if self._refused and not run.planned:
            if not self._submitted:
                abandon(run)
                return
            run.work.delete()  # and the store stays, for `status` to show the error
        self._heart.record(error, self._payload.credentials)


def _with_receipt[Item](
    run: Run, stage: str, task: Callable[[Item], Any], index: int, item: Item
) -> tuple[int, Any]:
    receipt = json.dumps(task(item), allow_nan=False)
    run.receipt(stage, index).write(receipt.encode())
    return index, json.loads(receipt)  # just as a resumed run will read it


def _write_block(
    run: Run, stored: StoredPlan, shared: SharedMemories, looked_up: dict[str, Any], index: int
) -> dict[str, tuple[float, ...]]:
    plan = replace(stored.load(), looked_up=looked_up)
    task = plan.layout.task(index)
    read = partial(plan.places.read, run.scratch)
    with shared.borrowed() as memories:
        return blocks.write_block(
            run, replace(plan, memories=memories), task.arrays, task.region, read
        )
