"""Every path and URL. The one package that knows local from remote."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from geobatch.errors import InputError
from geobatch.io.local import LocalLocation
from geobatch.io.location import FileInfo, Location

__all__ = ["FileInfo", "Location", "PathLike", "StorageOptions", "find_files", "locate"]

PathLike = str | os.PathLike[str]
StorageOptions = Mapping[str, Any] | None


def locate(
    path: PathLike, storage_options: StorageOptions = None, *, relative_to: PathLike = "."
) -> Location:
    """Return the location of a path or URL."""
    text = os.fspath(path).removeprefix("file://")
    if "://" in text:
        raise InputError(f"{text.partition('://')[0]}:// is not supported. Give a local path.")
    # Not `resolve`: a link's own name, such as points.csv, tells the format of what it points at.
    absolute = os.path.abspath(Path(relative_to, Path(text).expanduser()))  # noqa: PTH100
    return LocalLocation(Path(absolute).as_posix())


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
