"""A TOML file as a job."""

import tomllib
from typing import TYPE_CHECKING, Any

from geobatch.errors import SettingsError, suggest
from geobatch.io import PathLike, locate, paths_relative_to
from geobatch.jobs import KINDS, job_type

if TYPE_CHECKING:
    from geobatch.jobs.base import Job

_SHARED = ("output", "features")


def load_pipeline(path: PathLike) -> "Job":
    """Read a pipeline file. Its input paths are relative to it, and its `output` to the caller."""
    file = locate(path)
    try:
        document = tomllib.loads(file.read().decode("utf-8-sig"))
    except FileNotFoundError, IsADirectoryError, NotADirectoryError:
        raise SettingsError(f"There is no pipeline file at {file}. Check the path.") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{file} is not UTF-8 text, as TOML must be. Save it so.") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{file} is not valid TOML: {error}.") from None
    try:
        with paths_relative_to(file.url.rpartition("/")[0]):
            return _job(document)
    except SettingsError as error:
        raise SettingsError(f"{file.name}: {error}") from None


def _job(document: dict[str, Any]) -> "Job":
    known = (*_SHARED, *KINDS)
    for key in document:
        if key not in known:
            raise SettingsError(f"{key!r} is no key of a pipeline. {suggest(key, known)}")
    kinds = [kind for kind in KINDS if kind in document]
    if len(kinds) != 1 or not isinstance(document[kinds[0]], dict):
        tables = ", ".join(f"[{kind}]" for kind in KINDS)
        raise SettingsError(f"A pipeline has exactly one of the tables {tables}.")
    shared = {key: document[key] for key in _SHARED if key in document}
    if twice := shared.keys() & document[kinds[0]].keys():
        raise SettingsError(f"{min(twice)} is given twice. Keep the one at the top level.")
    return job_type(kinds[0])(**document[kinds[0]], **shared)
