"""What a step will write, as far as its settings tell, and whether a later step can read that."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from geobatch.encoders import Encoder
from geobatch.errors import SettingsError, suggest
from geobatch.jobs.base import Job
from geobatch.jobs.derive import DeriveJob
from geobatch.pipeline.files import reads

_WRITES_RASTER = {"grid": True, "table": False, "tiles": False}


@dataclass(frozen=True)
class Outline:
    number: int
    url: str
    is_raster: bool | None
    widths: Mapping[str, int | None]
    """Each feature's. Here and above, None stands for what only the data can tell."""
    vectors: tuple[str, ...]
    """The features that hold no classes or ids."""


def outline(
    number: int, job: Job, encoders: Mapping[str, Encoder | None], source: Outline | None
) -> Outline:
    """Describe a job's store. An encoder is None if it cannot be loaded yet."""
    widths: dict[str, int | None] = dict.fromkeys(encoders)
    vectors = []
    for name, encoder in encoders.items():
        if encoder and (encoder.takes_vectors or not encoder.needs_fit):
            with suppress(SettingsError):  # a model may have to be tried on its input first
                widths[name] = encoder.width
                vectors += [] if encoder.discrete else [name]
    is_raster = _WRITES_RASTER.get(job.kind, source.is_raster if source else None)
    return Outline(number, job.target(None).url, is_raster, widths, tuple(vectors))


def check_samples(encoders: Mapping[str, Encoder], source: Outline) -> None:
    for name, encoder in encoders.items():
        if not (encoder.label() == "raster_sample" and reads(encoder, source.url)):
            continue
        if source.is_raster is False:
            raise SettingsError(
                f"Feature {name!r} samples a map, but step {source.number} writes no raster."
            )
        if (variable := getattr(encoder, "variable", None)) and variable not in source.widths:
            raise SettingsError(
                f"Feature {name!r} samples {variable!r}, which step {source.number} does not "
                f"write. {suggest(variable, source.widths)}"
            )


def settled_encoders(job: Job, source: Outline) -> dict[str, Encoder]:
    """Return the encoders as they will be once the source is built. Raise if they cannot be."""
    if not (isinstance(job, DeriveJob) and reads(job.path, source.url)):
        raise SettingsError(
            f"A {job.kind} job cannot read the store of step {source.number} in this way. Give it "
            "as the path of a derive job, or of a raster_sample."
        )
    if job.mask and source.is_raster is False:
        raise SettingsError(f"A mask picks cells, but step {source.number} writes no raster.")
    if job.decode or job.crs or job.override_crs:
        raise SettingsError(f"The store of step {source.number} needs no decode and no crs.")
    for encoder in job.features.values():
        if source.is_raster and not encoder.takes_vectors:
            encoder.require_fitted()
    known = {name: width for name, width in source.widths.items() if width}
    if len(known) == len(source.widths):
        vectors = source.vectors or [*known]
        return job.check_source(known, columns=not source.is_raster, vectors=vectors)
    named = {name: one for name, one in job.features.items() if getattr(one, "input", True)}
    certain = job.model_copy(update={"features": named})
    return job.features | certain.check_source(known, columns=True)
