"""A setting that names a user's data: paths, or a frame in memory that stands in for them."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, SerializationInfo

from geobatch.errors import InputError, SettingsError
from geobatch.io import FileInfo, Location, StorageOptions, absolute, locate

DIGEST = "data_frame"
"""The key under which stored settings hold a frame's digest."""


@dataclass(frozen=True, eq=False, repr=False)
class Frame:
    """Data in memory, or only its digest where the settings were read from a store."""

    data: Any = None
    """A pandas, GeoPandas or Dask frame, a GeoSeries, a shapely geometry, or an Arrow table."""
    digest: str | None = None

    def __repr__(self) -> str:
        return "the data frame"


def as_data(value: Any) -> Any:
    if isinstance(value, list | tuple) and value:
        return tuple(map(_as_item, value))
    return _as_item(value)


def as_reference(value: Any) -> str | Frame | None:
    """Take a path, or data in memory as a setting already holds it. Anything else gives None."""
    if isinstance(value, str | os.PathLike):
        return absolute(value)
    if isinstance(value, Frame):
        return value
    if isinstance(value, Mapping) and set(value) == {DIGEST}:
        return Frame(digest=value[DIGEST])
    return None


def _as_item(value: Any) -> str | Frame:
    if reference := as_reference(value):
        return reference
    # Asked of the type, since a frame also gives its columns as attributes.
    kind = type(value)
    if hasattr(kind, "geom_type") or (hasattr(kind, "iloc") and hasattr(kind, "columns")):
        return Frame(value)
    if hasattr(kind, "__arrow_c_stream__"):
        from geobatch.readers.frame import read_stream

        return Frame(read_stream(value))
    raise SettingsError(
        f"The data cannot be a {kind.__name__}. Give paths, or a frame of pandas, GeoPandas, Dask, "
        "polars, Arrow or DuckDB. Collect a lazy polars frame first."
    )


def _as_setting(value: Any, info: SerializationInfo) -> Any:
    if isinstance(value, tuple):
        return tuple(_as_setting(item, info) for item in value)
    if info.mode == "python" or not isinstance(value, Frame):
        return value
    from geobatch.readers.frame import frame_digest

    return {DIGEST: value.digest or frame_digest(value.data)}


# A field for a file, a folder, a pattern, a URL or a frame, or a list of them.
Data = Annotated[
    str | Frame | tuple[str | Frame, ...], PlainValidator(as_data), PlainSerializer(_as_setting)
]


def items(data: Data | None) -> tuple[str | Frame, ...]:
    return data if isinstance(data, tuple) else (data,) if data else ()


def narrowed(data: Any, columns: Sequence[str]) -> Any:
    """Cut GeoDataFrames down to their shapes and these columns, so that no other is converted."""
    if isinstance(data, list | tuple):
        return [narrowed(item, columns) for item in data]
    if isinstance(data, Frame):
        return replace(data, data=narrowed(data.data, columns))
    if type(data).__name__ != "GeoDataFrame" or hasattr(data, "to_delayed"):
        return data
    wanted = [*columns, data.active_geometry_name]
    if not all(name in list(data.columns) for name in wanted):  # the reader will find or miss it
        return data
    return data[list(dict.fromkeys(wanted))].reset_index(drop=True)


def input_files(
    data: Data | None, storage_options: StorageOptions, find: Callable[[Location], list[FileInfo]]
) -> list[FileInfo]:
    """List the files that `find` picks under each path, and the others that a shapefile has."""
    from geobatch.readers.formats import sidecars

    paths = (locate(item, storage_options) for item in items(data) if isinstance(item, str))
    files = ((root.at(file.url), file) for root in paths for file in find(root))
    return [info for place, file in files for info in (file, *sidecars(place))]


def roots(data: Data | None, scratch: Location, storage_options: StorageOptions) -> list[Location]:
    """Locate each item. A frame is the folder in `scratch` that `spill` has written it to."""
    return [
        scratch / f"frames/{n}/frame" if isinstance(item, Frame) else locate(item, storage_options)
        for n, item in enumerate(items(data))
    ]


def spill(data: Data | None, scratch: Location) -> None:
    """Write each frame as files, so that workers read it as they read any other input."""
    for number, item in enumerate(items(data)):
        if isinstance(item, Frame):
            if item.data is None:
                raise InputError("The input was a data frame, which no store keeps. Give it again.")
            from geobatch.readers.frame import spill_frame

            spill_frame(item.data, scratch / f"frames/{number}/frame")


@contextmanager
def spilled(data: Data) -> Iterator[Location]:
    """Lend a scratch folder that holds the data's frames, to read them outside a job."""
    with tempfile.TemporaryDirectory(prefix="geobatch-") as folder:
        spill(data, scratch := locate(folder))
        yield scratch
