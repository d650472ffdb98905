"""What each step of a pipeline has to do, and all that can be checked before any of them runs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

from geobatch.encoders import Encoder
from geobatch.errors import GeobatchError, SettingsError, StoreError, suggest
from geobatch.io import Location, StorageOptions
from geobatch.jobs.base import Job
from geobatch.jobs.code import own_code
from geobatch.jobs.identity import Rerun
from geobatch.pipeline.files import reads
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
    widths: Mapping[str, int | None]
    """Each feature's, unless only the data can tell."""


def check_steps(
    jobs: Sequence[Job], replacing: Mapping[str, str], storage_options: StorageOptions
) -> list[CheckedStep]:
    checked: list[CheckedStep] = []
    for number, job in enumerate(jobs, 1):
        sources = [one for one in checked if reads(job, one.step.target.url)]
        target = job.target(None, storage_options)
        urls = tuple(one.step.target.url for one in sources)
        step = Step(number, target, urls, replacing.get(target.url))
        with step.blamed():
            checked.append(_check(step, job, sources, storage_options))
    return checked


def _check(
    step: Step, job: Job, sources: Sequence[CheckedStep], storage_options: StorageOptions
) -> CheckedStep:
    unbuilt = [one for one in sources if one.action != "keep"]
    early = {
        name: encoder
        for name, encoder in job.encoders().items()
        if any(reads(encoder, one.step.target.url) for one in unbuilt)
    }
    # The part of the job that can be looked at now.
    ready = _with(job, {name: one for name, one in job.encoders().items() if name not in early})
    own_source = next((one for one in unbuilt if reads(ready, one.step.target.url)), None)
    for source in sources:
        _check_use_of(source, job)
    if own_source:
        ready = _with(job, {n: e.loaded(storage_options) for n, e in ready.encoders().items()})
        inputs = [f for one in ready.encoders().values() for f in one.input_files(storage_options)]
    else:
        ready = ready.loaded(storage_options)
        inputs = ready.input_files(storage_options)
    loaded = ready.encoders()
    job = _with(ready, {name: (loaded | early)[name] for name in job.encoders()})
    recipe = Recipe.of(job.kind, job, inputs, own_code(job.encoders().values()))
    action = step.action(Rerun(job, recipe, storage_options), waits=bool(unbuilt))
    if action != "keep" and not own_source:
        if loaded:
            ready.require_feasible(storage_options)
        ready.glance_at_input(storage_options)
    widths = {name: _width(loaded.get(name)) for name in job.encoders()}
    waits_for = tuple(one.step.number for one in unbuilt)
    return CheckedStep(step, job, recipe, action, waits_for, tuple(early), widths)


def _with(job: Job, features: dict[str, Encoder]) -> Job:
    """A tile job, whose one encoder is no setting, stays as it is."""
    has_features = "features" in type(job).model_fields
    return job.model_copy(update={"features": features}) if has_features else job


def _width(encoder: Encoder | None) -> int | None:
    return None if encoder is None or encoder.needs_fit else encoder.width


def _check_use_of(source: CheckedStep, job: Job) -> None:
    """Refuse a job that could not read what an earlier step writes."""
    url, earlier = source.step.target.url, f"step {source.step.number}"
    if job.kind in ("table", "tiles") and reads(_with(job, {}), url):
        raise SettingsError(
            f"A {job.kind} job cannot read the store of {earlier}. Use a derive job for that."
        )
    for name, encoder in job.encoders().items():
        if not (encoder.label() == "raster_sample" and reads(encoder, url)):
            continue
        if source.job.kind in ("table", "tiles"):
            raise SettingsError(f"Feature {name!r} samples a map, but {earlier} writes no raster.")
        if (variable := getattr(encoder, "variable", None)) and variable not in source.widths:
            raise SettingsError(
                f"Feature {name!r} samples {variable!r}, which {earlier} does not write. "
                f"{suggest(variable, source.widths)}"
            )
