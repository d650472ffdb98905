"""Commands that hand a job to a cluster, follow it and stop it."""

import shlex
import sys
from typing import TYPE_CHECKING

from geobatch.cli.options import AsJson, Flag, Output, Overwrite, Scheduler, StorePath, show
from geobatch.io import locate

if TYPE_CHECKING:
    from geobatch.runtime.watching import Submitted


def submit(
    pipeline: str,
    /,
    *,
    output: Output = None,
    overwrite: Overwrite = False,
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
    from geobatch.pipeline import load_pipeline

    job = load_pipeline(pipeline)
    with cluster.connected() as client:
        run = job.submit(output, client=client, overwrite=overwrite)
        place = shlex.quote(run.output.url)
        print(f"Submitted. Follow it with: geobatch status --watch {place}", file=sys.stderr)
        _report(run, wait=wait, as_json=as_json)


def status(store: StorePath, /, *, watch: Flag = False, as_json: AsJson = False) -> None:
    """Tell how a run is going. One that has failed, stalled or been cancelled gives status 1.

    Parameters
    ----------
    watch
        Show the progress until the run ends.
    """
    from geobatch.runtime.watching import Submitted

    _report(Submitted(locate(store)), wait=watch, as_json=as_json)


def cancel(store: StorePath, /, *, as_json: AsJson = False) -> None:
    """Stop a run, and wait for its last tasks. The same job again resumes it."""
    from geobatch.runtime.watching import Submitted

    found = Submitted(locate(store)).cancel()
    show(found, found.to_dict(), as_json=as_json)


def _report(run: "Submitted", *, wait: bool, as_json: bool) -> None:
    try:
        found = run.watch() if wait else run.status()
    except KeyboardInterrupt as interrupt:
        interrupt.add_note("The run carries on. Stop it with `geobatch cancel`.")
        raise
    show(found, found.to_dict(), as_json=as_json)
    if not (found.active or found.state == "finished"):
        sys.exit(1)
