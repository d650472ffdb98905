"""What each step of a pipeline has to do, and all that can be checked before any of them runs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal, cast

from geobatch.encoders import Encoder
from geobatch.errors import GeobatchError, StoreError
from geobatch.io import Location, StorageOptions
from geobatch.jobs.base import Job
from geobatch.jobs.code import own_code
from geobatch.jobs.features import FeatureJob
from geobatch.jobs.identity import Rerun
from geobatch.jobs.masked import MaskedJob
from geobatch.pipeline.files import reads
from geobatch.pipeline.sources import Outline, check_samples, outline, settled_encoders
from geobatch.store.claim import holds_refused
from geobatch.store.recipe import Recipe
from geobatch.store.replacing import check_replaceable, holder_of
from geobatch.store.run import Run

Action = Literal["keep", "build", "resume", "rebuild", "overwrite"]
"""A step is rebuilt if an earlier one that it reads was, and overwritten if the user says so."""


@dataclass(frozen=True)
class Step:
    number: int
    target: Location
    sources: tuple[str, ...]
    """The outputs of the earlier steps that it reads."""
    replaces: str | None
    """If it is to be overwritten, the build that must go, or else no text."""

    def __str__(self) -> str:
        return f"Step {self.number} ({self.target})"

    def action(self, rerun: Rerun, *, waits: bool = False) -> Action:
        """Compare the job with what is at the output, and raise if that must not be replaced.

        If the step `waits` for a source, the recipe has nothing of that source in it yet.
        """
        target = self.target.resolved()
        target.require_writable()
        if not (holder := holder_of(target)):
            check_replaceable(target)
            return "build"
        if holds_refused(target):
            return "build"
        action = self._beside(Run(target, target, holder), rerun, waits)
        if action in ("rebuild", "overwrite"):
            check_replaceable(target)
        return action

    def _beside(self, standing: Run, rerun: Rerun, waits: bool) -> Action:
        finished = standing.committed
        if finished and standing.fingerprint == self.replaces:
            return "overwrite"
        lenient = replace(rerun, may_change=lambda url: any(reads(url, s) for s in self.sources))
        if reason := lenient.other_request(standing):
            reason = f"a different job: {reason}"
        elif waits or rerun.other_request(standing):
            return "rebuild"
        elif not finished:
            return "resume"
        elif difference := rerun.difference(standing):
            reason = f"an outdated store of this job: {difference.reason}"
        else:
            return "keep"
        if self.replaces is not None:
            return "overwrite"
        raise StoreError(
            f"The output holds {reason}. Choose another, or replace it and the stores of the "
            f"steps after it with --overwrite-from {self.number} (overwrite_from={self.number})."
        )

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except GeobatchError as error:
            error.args = (f"{self}: {error}",)
            raise


@dataclass(frozen=True)
class CheckedStep:
    step: Step
    job: Job
    """With all that it names read in, but for what the steps that it waits for will write."""
    recipe: Recipe
    action: Action
    waits_for: tuple[int, ...]
    unready: tuple[str, ...]
    """The features that read those steps."""
    writes: Outline


def check_steps(
    jobs: Sequence[Job], replacing: Mapping[str, str], storage_options: StorageOptions
) -> list[CheckedStep]:
    checked: list[CheckedStep] = []
    for number, job in enumerate(jobs, 1):
        sources = [one for one in checked if reads(job, one.writes.url)]
        target = job.target(None, storage_options)
        urls = tuple(one.writes.url for one in sources)
        step = Step(number, target, urls, replacing.get(target.url))
        with step.blamed():
            checked.append(_check(step, job, sources, storage_options))
    return checked


def _check(
    step: Step, job: Job, sources: Sequence[CheckedStep], storage_options: StorageOptions
) -> CheckedStep:
    encoders, unbuilt = job.encoders(), [one.writes for one in sources if one.action != "keep"]
    for one in sources:
        check_samples(encoders, one.writes)
    unready = {
        name: encoder
        for name, encoder in encoders.items()
        if any(reads(encoder, one.url) for one in unbuilt)
    }
    # The part of the job that can be looked at now.
    part = _with(job, {name: one for name, one in encoders.items() if name not in unready})
    source = next((one.writes for one in sources if reads(_with(job, {}), one.writes.url)), None)
    lacks_source = source in unbuilt
    if source and lacks_source:
        part = _with(part, {name: e.loaded(storage_options) for name, e in part.encoders().items()})
        settled = settled_encoders(part, source)
        inputs = MaskedJob.input_files(cast(MaskedJob, part), storage_options)
    else:
        part = part.loaded(storage_options)
        settled, inputs = part.encoders(), part.input_files(storage_options)
    job = _with(part, encoders | part.encoders())
    recipe = Recipe.of(job.kind, job, inputs, own_code(job.encoders().values()))
    rerun = Rerun(job, recipe, storage_options, unsettled=lacks_source)
    action = step.action(rerun, waits=bool(unbuilt))
    if action != "keep" and not lacks_source:
        if settled:
            part.require_feasible(storage_options)
        part.glance_at_input(storage_options)
    writes = outline(step.number, job, dict.fromkeys(encoders) | settled, source)
    waits_for = tuple(one.number for one in unbuilt)
    return CheckedStep(step, job, recipe, action, waits_for, tuple(unready), writes)


def _with(job: Job, features: dict[str, Encoder]) -> Job:
    """A tile job, whose one encoder is no setting, stays as it is."""
    return job.model_copy(update={"features": features}) if isinstance(job, FeatureJob) else job
