"""Commands that hand a job to a cluster, follow it and stop it."""

import shlex
import sys
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from geobatch.cli.options import (
    AsJson,
    Flag,
    Overwrite,
    OverwriteFrom,
    PipelineOutput,
    Scheduler,
    show,
)
from geobatch.errors import SettingsError
from geobatch.io import locate

if TYPE_CHECKING:
    from geobatch.runtime.watching import Submitted

Followed = Annotated[str, Parameter(help="A store's path or URL, or a pipeline file.")]


def submit(
    pipeline: str,
    /,
    *,
    output: PipelineOutput = None,
    overwrite: Overwrite = False,
    overwrite_from: OverwriteFrom = None,
    wait: Flag = False,
    cluster: Scheduler = Scheduler(),  # noqa: B008
    as_json: AsJson = False,
) -> None:
    """Hand a pipeline to a running cluster, where it carries on after this command has ended.

    Parameters
    ----------
    pipeline
        A TOML file.
    wait
        Show the progress until the run ends. Ctrl-C stops only the waiting.
    """
    from geobatch.jobs.base import Job
    from geobatch.pipeline import load_pipeline, refuse_step_number

    loaded = load_pipeline(pipeline)
    with cluster.connected() as client:
        if isinstance(loaded, Job):
            refuse_step_number(overwrite_from)
            run = loaded.submit(output, client=client, overwrite=overwrite)
        else:
            run = loaded.submit(
                output, client=client, overwrite=overwrite, overwrite_from=overwrite_from
            )
        place = shlex.quote(run.output.url)
        print(f"Submitted. Follow it with: geobatch status --watch {place}", file=sys.stderr)
        _report(run, wait=wait, as_json=as_json)


def status(
    store: Followed,
    /,
    *,
    output: PipelineOutput = None,
    watch: Flag = False,
    as_json: AsJson = False,
) -> None:
    """Tell how a run is going. One that has failed, stalled or been cancelled gives status 1.

    Parameters
    ----------
    watch
        Show the progress until the run ends.
    """
    _report(_run_at(store, output), wait=watch, as_json=as_json)


def cancel(store: Followed, /, *, output: PipelineOutput = None, as_json: AsJson = False) -> None:
    """Stop a run, and wait for its last tasks. The same job again resumes it."""
    found = _run_at(store, output).cancel()
    show(found, found.to_dict(), as_json=as_json)


def _run_at(path: str, output: str | None) -> "Submitted":
    from geobatch.pipeline.following import run_of
    from geobatch.runtime.watching import Submitted

    place = locate(path)
    if place.name.lower().endswith(".toml") and not place.children():
        return run_of(path, output)
    if output:
        raise SettingsError("--output goes with a pipeline file, whose name ends in .toml.")
    return Submitted(place)


def _report(run: "Submitted", *, wait: bool, as_json: bool) -> None:
    try:
        found = run.watch() if wait else run.status()
    except KeyboardInterrupt as interrupt:
        interrupt.add_note("The run carries on. Stop it with `geobatch cancel`.")
        raise
    show(found, found.to_dict(), as_json=as_json)
    if not (found.active or found.state == "finished"):
        sys.exit(1)
