"""Takes a claimed store to its commit. It works from what is stored, so it can run anywhere."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Protocol

from distributed import Client

from geobatch.errors import DamagedStoreError, InputError, ResourceError, SettingsError
from geobatch.io import FileInfo, StorageOptions
from geobatch.runtime.budget import check_disk, check_memory
from geobatch.runtime.progress import track
from geobatch.runtime.window import run_tasks
from geobatch.store import writing
from geobatch.store.claim import abandon, begin_writing
from geobatch.store.plan import Plan
from geobatch.store.recipe import changed_input, describe_inputs
from geobatch.store.run import RECIPE, WRITE_STAGE, Run, StoredPlan
from geobatch.workspace import Item, Workspace


class Planner(Protocol):
    """All that the driver knows of a job."""

    plan_type: ClassVar[type[Plan]]

    def prepare(self, workspace: Workspace) -> Plan: ...

    def input_files(self, storage_options: StorageOptions = None) -> list[FileInfo]: ...


@dataclass(frozen=True, kw_only=True)
class ClusterWorkspace(Workspace):
    """Runs each stage on the cluster, leaving out the tasks that have a receipt."""

    run: Run
    client: Client
    progress: bool

    def map(self, stage: str, task: Callable[[Item], Any], items: Sequence[Item]) -> list[Any]:
        self.complete(stage, task, items)
        return self.run.load_receipts(stage, range(len(items)))

    def complete(
        self, stage: str, task: Callable[[Item], Any], items: Sequence[Item], task_bytes: float = 0
    ) -> None:
        done = self.run.done(stage, len(items))
        if all(done):
            return
        # Wrapped, because Dask would search a bare list or tuple for tasks and keys.
        calls = (
            (index, partial(task, items[index])) for index, skip in enumerate(done) if not skip
        )
        finished = run_tasks(self.client, stage, partial(_with_receipt, self.run, stage), calls)
        if self.progress:
            total, already = len(done), done.count(True)
            finished = track(finished, stage, total=total, done=already, task_bytes=task_bytes)
        for _ in finished:
            pass


def drive(
    run: Run,
    job_type: type[Planner],
    client: Client,
    *,
    storage_options: StorageOptions = None,
    progress: bool = False,
) -> None:
    """Do whatever is still missing: prepare, check, write the blocks, commit."""
    workspace = ClusterWorkspace(
        run.scratch, storage_options, run=run, client=client, progress=progress
    )
    try:
        if not run.committed:
            _write(workspace, job_type, _checked_plan(workspace, job_type))
    except Exception:
        # A twin of this job may have committed first, and cleared the scratch from under it.
        if not run.committed:
            raise
    writing.finish(run)


def prepare(workspace: ClusterWorkspace, job_type: type[Planner]) -> Plan:
    """Run the stored job's stages, on the very input files that its recipe describes."""
    recipe = workspace.run.load(RECIPE)
    job = job_type(**recipe["settings"])

    def check_inputs() -> None:
        now = describe_inputs(job.input_files(workspace.storage_options))
        if change := changed_input(recipe["inputs"], now):
            raise InputError(f"Since this job was started, {change}. Run it afresh.")

    check_inputs()
    plan = job.prepare(workspace)
    check_inputs()
    return plan


def _checked_plan(workspace: ClusterWorkspace, job_type: type[Planner]) -> Plan:
    run = workspace.run
    try:
        plan = run.load_plan(job_type.plan_type) if run.planned else prepare(workspace, job_type)
    except (InputError, SettingsError):
        abandon(run)
        raise
    try:
        check_memory(plan, workspace.client)
        share_left = run.done(WRITE_STAGE, plan.layout.tasks).count(False) / plan.layout.tasks
        check_disk(plan, run.store, run.scratch, share_left=share_left)
    except ResourceError:
        abandon(run)
        raise
    if not run.planned:
        begin_writing(run, plan)
    return plan


def _write(workspace: ClusterWorkspace, job_type: type[Planner], plan: Plan) -> None:
    run, layout = workspace.run, plan.layout
    task = partial(_write_block, run, StoredPlan.of(run, job_type.plan_type))
    for _ in range(2):
        workspace.complete(WRITE_STAGE, task, range(layout.tasks), layout.nbytes / layout.tasks)
        receipts = writing.gather_receipts(run, layout)
        lost = writing.tasks_with_lost_shards(run.store, layout, receipts)
        if not lost:
            writing.commit(run, layout, receipts)
            return
        for index in lost:
            run.receipt(WRITE_STAGE, index).delete()
    raise DamagedStoreError(
        f"Shards keep vanishing from {run.store}. Check that nothing else writes there."
    )


def _with_receipt(run: Run, stage: str, index: int, work: Callable[[], Any]) -> None:
    run.save_receipt(stage, index, work())


def _write_block(run: Run, stored: StoredPlan, index: int) -> dict[str, writing.Receipt]:
    plan = stored.load()
    task = plan.layout.task(index)
    return writing.write_block(run, plan, task.arrays, task.region, partial(plan.read, run.scratch))
