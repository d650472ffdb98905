"""Jobs join a source, encoders and a layout into a plan."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from geobatch.jobs.base import Job

# By name, so that running one kind never imports the libraries of another.
KINDS = {"grid": "GridJob", "table": "TableJob", "tiles": "TileJob"}


def job_type(kind: str) -> type["Job"]:
    found: type[Job] = getattr(import_module(f"{__name__}.{kind}"), KINDS[kind])
    return found
