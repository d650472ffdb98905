"""Running a job: from a pipeline file, or from options that its own fields declare."""

import inspect
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cyclopts import Parameter

from geobatch.cli.fields import with_options
from geobatch.cli.options import AsJson, Cluster, Flag, Output, Overwrite, OverwriteFrom, show
from geobatch.jobs import KINDS, job_type
from geobatch.jobs.base import Job
from geobatch.pipeline import load_pipeline, refuse_step_number


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class RunOptions(Cluster):
    output: Output = None
    overwrite: Overwrite = False
    dry_run: Flag = False
    """Describe the store and estimate its size and time. Write nothing."""
    as_json: AsJson = False


def run(
    pipeline: str, /, *, options: RunOptions = RunOptions(), overwrite_from: OverwriteFrom = None
) -> None:
    """Run a pipeline file. If it is interrupted, the same command resumes it.

    Parameters
    ----------
    pipeline
        A TOML file. If it has steps, --output is the folder for their stores.
    """
    start, loaded = time.monotonic(), load_pipeline(pipeline)
    if isinstance(loaded, Job):
        refuse_step_number(overwrite_from)
        execute(loaded, options)
        return
    replacing: dict[str, Any] = {"overwrite": options.overwrite, "overwrite_from": overwrite_from}
    if options.dry_run:
        report = loaded.plan(options.output, measure=True, **replacing)
    else:
        with options.connected() as client:
            report = loaded.write(
                options.output, client, options.workers, progress=True, **replacing
            )
        print(f"Every step is complete ({time.monotonic() - start:.1f} s).", file=sys.stderr)
    show(report, report.to_dict(), as_json=options.as_json)


def execute(job: Job, options: RunOptions) -> None:
    start = time.monotonic()
    if options.dry_run:
        report = job.plan(measure=True)
    else:
        target = (file := job.parquet_target(options.output)) or job.target(options.output)
        with options.connected() as client:
            how = client, options.workers, options.overwrite
            if file:
                from geobatch.jobs.parquet import write_parquet

                report, _ = write_parquet(job, file, *how, progress=True)
            else:
                report = job.write(target, *how, progress=True).report()
        print(f"{target} is complete ({time.monotonic() - start:.1f} s).", file=sys.stderr)
    show(report, report.to_dict(), as_json=options.as_json)


def __getattr__(kind: str) -> Callable[..., None]:
    """Give each kind of job its one-line command, with an option for each of its fields."""
    if kind not in KINDS:
        raise AttributeError(kind)
    job = job_type(kind)

    @with_options(job.model_fields, omit=["output"])
    def command(*path: str, how: RunOptions = RunOptions(), **settings: Any) -> None:
        if path:
            settings["path"] = path[0] if len(path) == 1 else path
        execute(job(**settings), how)

    command.__doc__ = inspect.cleandoc(job.__doc__ or "").partition("\n")[0]
    return command
