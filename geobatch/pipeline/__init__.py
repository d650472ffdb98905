"""A TOML file as a job, or as several jobs that run in order."""

from typing import TYPE_CHECKING

from geobatch.errors import SettingsError
from geobatch.io import PathLike
from geobatch.pipeline.files import PipelineFile

if TYPE_CHECKING:
    from geobatch.jobs.base import Job
    from geobatch.pipeline.running import Pipeline


def load_pipeline(path: PathLike) -> "Job | Pipeline":
    """Read a pipeline file. Its input paths are relative to it, and its `output` to the caller.

    A file with `[[steps]]` gives a `Pipeline`, which has a job's `run`, `submit` and `plan`.
    """
    file = PipelineFile.read(path)
    jobs = file.jobs()
    if not file.has_steps:
        return jobs[0]
    from geobatch.pipeline.running import Pipeline

    return Pipeline(file)


def refuse_step_number(overwrite_from: int | None) -> None:
    if overwrite_from is not None:
        raise SettingsError("This pipeline has no [[steps]] to count. Use --overwrite.")
