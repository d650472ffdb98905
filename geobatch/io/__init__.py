"""Every path and URL. The one package that knows local from remote."""

import os
import posixpath
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from geobatch.errors import InputError
from geobatch.io.credentials import Credentials, public_url
from geobatch.io.local import LocalLocation
from geobatch.io.location import FileInfo, Location

__all__ = [
    "Credentials",
    "FileInfo",
    "InputPath",
    "Location",
    "PathLike",
    "StorageOptions",
    "absolute",
    "find_files",
    "locate",
    "paths_relative_to",
]

PathLike = str | os.PathLike[str]
StorageOptions = Mapping[str, Any] | None

_base_folder: ContextVar[Callable[[str], str]] = ContextVar("base_folder", default=lambda _: ".")


@contextmanager
def paths_relative_to(folder: PathLike | Callable[[str], str]) -> Iterator[None]:
    """Read the relative paths of a pipeline file from a folder, which may depend on the path."""
    token = _base_folder.set(folder if callable(folder) else lambda _: os.fspath(folder))
    try:
        yield
    finally:
        _base_folder.reset(token)


def absolute(path: PathLike) -> str:
    """Return a URL without its secrets, or a path that does not depend on the working folder."""
    text = os.fspath(path).removeprefix("file://")
    if "://" in text:
        return public_url(text)
    if "://" in (base := _base_folder.get()(text)) and not text.startswith(("/", "~")):
        scheme, _, place = base.partition("://")
        return f"{scheme}://{posixpath.normpath(f'{place}/{text}')}"
    # Not `resolve`: a link's own name, such as points.csv, tells the format of what it points at.
    joined = Path(base, Path(text).expanduser())
    return Path(os.path.abspath(joined)).as_posix()  # noqa: PTH100


def _absolute_if_path(value: Any) -> Any:
    return absolute(value) if isinstance(value, str | os.PathLike) else value


# A field for a file, folder, pattern or URL to read.
InputPath = Annotated[str, BeforeValidator(_absolute_if_path)]


def locate(path: PathLike, storage_options: StorageOptions = None) -> Location:
    """Return the location of a path or URL."""
    text = absolute(path)
    if "://" not in text:
        return LocalLocation(text)
    from geobatch.io.remote import locate_url

    return locate_url(text, Credentials(storage_options))


def find_files(location: Location) -> list[FileInfo]:
    """Return the file, the folder's files or the pattern's matches, in no particular order.

    As in Spark and Arrow, names inside a folder that start with `.` or `_` are not data.
    """
    if file := location.stat():
        return [file]
    files = [
        file
        for file in location.walk()
        if not any(part.startswith((".", "_")) for part in file.url[len(location.url) :].split("/"))
    ]
    if files := files or list(location.glob()):
        return files
    raise InputError(f"There is no file at {location}. Check the path.")
