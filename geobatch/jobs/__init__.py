"""A job is places × encoders. Its class declares the settings, and makes the places."""

from importlib import import_module
from typing import TYPE_CHECKING

from geobatch.errors import SettingsError

if TYPE_CHECKING:
    from geobatch.jobs.base import Job

# By name, so that running one kind never imports the libraries of another.
KINDS = ("grid", "table", "tiles", "derive")
registry: dict[str, type["Job"]] = {}


def job_type(kind: str) -> type["Job"]:
    if kind in KINDS:
        import_module(f"{__name__}.{kind}")
    if kind not in registry:
        raise SettingsError(f"There is no job of the kind {kind!r}. Import its class.")
    return registry[kind]
