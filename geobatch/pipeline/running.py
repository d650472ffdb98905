"""Running a pipeline's steps in order, from the client or from a task on the cluster."""

import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from distributed import Client

from geobatch.errors import GeobatchError, SettingsError
from geobatch.io import Credentials, Location, PathLike, StorageOptions
from geobatch.jobs.base import Job, warn_of_empty_features
from geobatch.jobs.identity import Rerun
from geobatch.pipeline.files import PipelineFile
from geobatch.pipeline.report import INTENTIONS, StepsReport
from geobatch.pipeline.steps import CheckedStep, Step, check_steps
from geobatch.runtime.checks import Requirements
from geobatch.runtime.cluster import ClientLike, connect, lasting
from geobatch.runtime.driver import Driver
from geobatch.runtime.heartbeat import RelievedError, StepsHeartbeat
from geobatch.runtime.payload import WorkerPayload
from geobatch.runtime.submission import submit_driver
from geobatch.runtime.watching import Submitted, SubmittedSteps
from geobatch.runtime.workers import ClusterLostError, Workers
from geobatch.store.documents import with_state
from geobatch.store.metadata import Root
from geobatch.store.reading import Store
from geobatch.store.recipe import Recipe
from geobatch.store.replacing import holder_of
from geobatch.store.report import Report
from geobatch.store.run import Run
from geobatch.store.status import CANCEL, read_order, write_order
from geobatch.store.steps import Attempt, StepsRecord
from geobatch.store.writing import finish

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, repr=False)
class Pipeline:
    """Jobs that run in order, each perhaps on the stores of those before it.

    Its methods take the parameters of `Job.run`, with two differences. `output` is the folder that
    the steps' relative outputs are put in, and `overwrite_from=3` overwrites only from step 3 on.
    """

    file: PipelineFile

    @property
    def steps(self) -> list[Job]:
        return self.file.jobs()

    def __repr__(self) -> str:
        return f"The pipeline {self.file.file}, which writes {', '.join(self.file.outputs())}"

    def plan(
        self,
        output: PathLike | None = None,
        *,
        measure: bool = False,
        overwrite: bool = False,
        overwrite_from: int | None = None,
        storage_options: StorageOptions = None,
    ) -> StepsReport:
        """Say what `run` would do, and describe each store whose input exists. Write nothing."""
        checked = self._checked(output, overwrite, overwrite_from, storage_options)

        def report(one: CheckedStep) -> Report | None:
            with one.step.blamed():
                if one.action == "keep":
                    return Store.open(one.step.target).report()
                if one.waits_for:
                    return None
                return one.job.plan(measure=measure, storage_options=storage_options)

        return StepsReport(checked.steps, [*map(report, checked.steps)], done=False)

    def run(
        self,
        output: PathLike | None = None,
        *,
        client: ClientLike = None,
        workers: int | None = None,
        overwrite: bool = False,
        overwrite_from: int | None = None,
        storage_options: StorageOptions = None,
        progress: bool = True,
    ) -> "xr.Dataset":
        """Do the steps that are unfinished or stale, and return the last one's store opened."""
        from geobatch.query import open

        written = self.write(
            output, client, workers, overwrite, overwrite_from, storage_options, progress
        )
        for one in written.steps:
            warn_of_empty_features(Store.open(one.step.target).missing())
        return open(written.steps[-1].step.target.url, storage_options=storage_options)

    def submit(
        self,
        output: PathLike | None = None,
        *,
        client: ClientLike = None,
        overwrite: bool = False,
        overwrite_from: int | None = None,
        storage_options: StorageOptions = None,
    ) -> Submitted:
        """Hand all steps to a cluster, where they carry on after this process has ended."""
        cluster = lasting(client)
        checked = self._checked(output, overwrite, overwrite_from, storage_options)
        if not checked.left:
            checked.tidy()
            return SubmittedSteps(checked.record.last)
        with connect(cluster) as connected:
            chain, pool = checked.start(connected)
            endings = submit_driver(checked.record.run, chain.drive, pool)
        return SubmittedSteps(checked.record.last, None, endings)

    def write(
        self,
        output: PathLike | None = None,
        client: ClientLike = None,
        workers: int | None = None,
        overwrite: bool = False,
        overwrite_from: int | None = None,
        storage_options: StorageOptions = None,
        progress: bool = False,
    ) -> StepsReport:
        """Do all of `run` but the opening."""
        checked = self._checked(output, overwrite, overwrite_from, storage_options)
        if checked.left:
            urls = [url for one in checked.left for url in one.recipe.document["inputs"]]
            urls += [output.url for output in checked.outputs]
            with connect(client, workers, urls=urls) as connected:
                chain, pool = checked.start(connected)
                write_order(checked.record.run, token := uuid.uuid4().hex)
                try:
                    chain.drive(pool, token, progress=progress)
                except KeyboardInterrupt as interrupt:
                    interrupt.add_note("Finished work is kept: run the same command to resume.")
                    raise
        else:
            checked.tidy()
        reports = [Store.open(output).report() for output in checked.outputs]
        return StepsReport(checked.steps, reports, done=True)

    def _checked(
        self,
        output: PathLike | None,
        overwrite: bool,
        overwrite_from: int | None,
        storage_options: StorageOptions,
    ) -> "_CheckedPipeline":
        jobs = self.file.jobs(output)
        if overwrite_from is not None and (overwrite or not 1 <= overwrite_from <= len(jobs)):
            raise SettingsError(
                "Either overwrite every step, or give the step to overwrite from as a number "
                f"from 1 to {len(jobs)}."
            )
        targets = [job.target(None, storage_options) for job in jobs]
        record = StepsRecord.at(targets[-1])
        # An overwrite that was interrupted goes on, and keeps the steps that it has rebuilt.
        begun = earlier.replacing if (earlier := record.read()) else {}
        first = 1 if overwrite else overwrite_from or len(jobs) + 1
        replacing = {
            target.url: begun.get(target.url, holder_of(target) or "")
            for target in targets[first - 1 :]
        }
        steps = check_steps(jobs, replacing, storage_options)
        return _CheckedPipeline(steps, record, replacing, storage_options)


@dataclass(frozen=True)
class _CheckedPipeline:
    steps: list[CheckedStep]
    record: StepsRecord
    replacing: dict[str, str]
    storage_options: StorageOptions

    @property
    def left(self) -> list[CheckedStep]:
        return [one for one in self.steps if one.action != "keep"]

    @property
    def outputs(self) -> list[Location]:
        return [one.step.target for one in self.steps]

    def tidy(self) -> None:
        """Clear up after a run that ended in the instant after a step's commit."""
        for one in self.steps:
            if one.action == "keep":
                finish(Store.open(one.step.target.resolved()).run)
        if not self.left and self.record.read():
            self.record.clear(self.outputs)

    def start(self, client: Client) -> tuple["_Chain", Workers]:
        """Put beside the outputs all that a driver needs, and check the workers for every step."""
        self.tidy()
        record, pool = self.record, Workers(client)
        credentials = Credentials(self.storage_options)
        untouched = not record.read()
        try:
            queue = [self._queued(one, client) for one in self.left]
        except Exception:
            if untouched and not record.read():
                with suppress(GeobatchError, OSError):  # the error at hand matters more
                    record.clear(self.outputs)
            raise
        root = Root.read(record.last)
        last_build = root.fingerprint if root and root.finished else None
        record.write(Attempt(last_build=last_build, replacing=self.replacing))
        pool.enlist(record.run, WorkerPayload(credentials), inputs={}, read_only=True)
        return _Chain(record, self.outputs, queue), pool

    def _queued(self, one: CheckedStep, client: Client) -> "_Queued":
        document, pool = one.recipe.document, Workers(client)
        with one.step.blamed():
            payload = WorkerPayload.pack(document, self.storage_options, client)
            waiting = self.record.waiting(one.step.target, one.recipe.fingerprint)
            waiting.save_recipe(one.recipe)
            pool.enlist(waiting, payload, inputs=document["inputs"], unready=one.unready)
        return _Queued(one.step, type(one.job), waiting, payload, pool.requirements)


@dataclass(frozen=True)
class _Queued:
    """A step as it travels to the driver. Its settings and weights wait in storage."""

    step: Step
    job_type: type[Job]
    waiting: Run
    payload: WorkerPayload
    requirements: Requirements | None

    def start(self, client: Client, progress: bool) -> tuple[Run, WorkerPayload, Workers]:
        """Claim the output, now that the steps before it are finished."""
        options, stored = self.payload.credentials, self.waiting.recipe()
        settings = with_state(stored["settings"], self.waiting.folder)
        job = self.payload.build(self.job_type, **settings).loaded(options)
        recipe = Recipe.of(job.kind, job, job.input_files(options), stored["code"])
        action = self.step.action(Rerun(job, recipe, options))
        if progress:
            print(f"{self.step} {INTENTIONS[action]}.", file=sys.stderr)
        job.require_feasible(options)
        overwrite = action in ("rebuild", "overwrite")
        return job.start(self.step.target, recipe, client, overwrite, options)


@dataclass(frozen=True)
class _Chain:
    record: StepsRecord
    outputs: list[Location]
    queue: Sequence[_Queued]

    def drive(
        self, pool: Workers, token: str, key: str | None = None, *, progress: bool = False
    ) -> None:
        """Do the steps that this submission has not done yet. `key` is the task that does so."""
        run = self.record.run
        done = run.done(token, len(self.outputs) + 1)
        left = [queued for queued in self.queue if not done[queued.step.number]]
        heart = StepsHeartbeat(run, pool, token, key)
        for queued in left:
            step = queued.step
            with step.blamed(), _reported(heart, queued.payload.credentials, submitted=bool(key)):
                heart.enter(step.number, len(self.outputs), step.target.url)
                if key and queued.requirements:  # this worker may have joined since the checks
                    queued.requirements.check()
                job_run, payload, workers = queued.start(pool.client, progress)
                driver = Driver(job_run, queued.job_type, payload, workers, key=key, within=heart)
                driver.drive(progress=progress)
                run.receipt(token, step.number).write(b"")
        heart.stop()
        if read_order(run) in (token, CANCEL, None):  # or a later submission needs the record
            self.record.clear(self.outputs)


@contextmanager
def _reported(heart: StepsHeartbeat, credentials: Credentials, submitted: bool) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        heart.stop()
        # Dask starts a submitted pipeline's driver again elsewhere, when its worker leaves.
        moving = submitted and isinstance(error, ClusterLostError)
        if not (moving or isinstance(error, RelievedError)):
            heart.record(error, credentials)
        raise
