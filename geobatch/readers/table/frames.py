"""Encoder inputs from a frame in memory, found and checked by the code of a table job."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from geobatch.coordinates import WGS84, Floats, all_within
from geobatch.errors import InputError, SettingsError, suggest
from geobatch.readers import base, frame
from geobatch.readers.base import FileError, RowBatch, RowError
from geobatch.readers.columns.names import distinct
from geobatch.readers.columns.stored import as_input
from geobatch.readers.columns.values import check_one_kind
from geobatch.readers.geoparquet import shape_columns
from geobatch.readers.options import ENCODER_OPTIONS, TableOptions
from geobatch.readers.table.checking import Checked, check, input_key
from geobatch.readers.table.roles import Roles, assign_roles
from geobatch.readers.table.tracks import speeds_along

PLACE_OPTIONS = ("lon", "lat", "geometry", "crs", "override_crs")
FRAME_OPTIONS = (*PLACE_OPTIONS, "centroids", "on_invalid", *ENCODER_OPTIONS)
"""The options of a table job that mean something for a frame whose columns all stay."""

_WHOSE: Any = "The data frame"


def frame_options(given: Mapping[str, Any]) -> TableOptions:
    if unknown := sorted(given.keys() - set(FRAME_OPTIONS)):
        raise SettingsError(
            f"There is no option {unknown[0]!r} for a frame. {suggest(unknown[0], FRAME_OPTIONS)}"
        )
    return TableOptions(**{name: one for name, one in given.items() if one is not None}, keep=())


@dataclass(frozen=True)
class FrameColumns:
    """A frame's header. A column is converted only when it is read."""

    rows: int
    names: list[str]
    """As a job has them, with the levels of an index."""
    own_names: list[str]
    """Those of its columns alone."""
    shapes: dict[str, dict[str, Any]]
    """As a reader has them, with the primary one first."""
    read: Callable[[str], pa.Array | Floats]
    """Gives a column in Arrow, unless it is float64 in NumPy already."""

    @classmethod
    def of(cls, data: Any, names: Sequence[str] | None = None) -> Self:
        """Take a frame of pandas, or one with the Arrow stream interface, perhaps renamed."""
        if is_pandas(data):
            return cls._of_pandas(data, names)
        table = as_table(data)
        header = distinct(names or table.column_names)
        table = table.rename_columns(header).replace_schema_metadata(table.schema.metadata)

        def read(name: str) -> pa.Array:
            is_simple = pa.types.is_primitive(table.field(name).type)
            held = table if is_simple else frame.read_stream(table.select([name]))
            return base.whole(held[name])

        return cls(len(table), header, header, shape_columns(table.schema, _WHOSE), read)

    @classmethod
    def _of_pandas(cls, data: Any, names: Sequence[str] | None) -> Self:
        data = data.set_axis(names, axis=1) if names else data
        labels = data.columns.tolist()
        positions, _ = frame.column_positions(labels, data.index)
        own = [name for name, position in positions.items() if position < len(labels)]
        by_label = len(set(labels)) == len(labels) and data.columns.nlevels == 1  # which is faster

        def column(name: str) -> Any:
            if (position := positions[name]) >= len(labels):
                return data.index.get_level_values(position - len(labels))
            return data[labels[position]] if by_label else data.iloc[:, position]

        def read(name: str) -> pa.Array | Floats:
            if (series := column(name)).dtype == np.float64:
                return np.asarray(series.values)
            values = frame.to_array(series)
            return base.whole(values) if isinstance(values, pa.ChunkedArray) else values

        # Listing the types takes as long as encoding a row, and only GeoPandas has one for shapes.
        kinds = zip(own, data.dtypes, strict=True) if "geopandas" in sys.modules else ()
        shaped = [name for name, dtype in kinds if dtype.kind == "O" and dtype.name == "geometry"]
        active = getattr(type(data), "active_geometry_name", None) and data.active_geometry_name
        shapes = {
            name: {"encoding": "WKB", "crs": (crs := column(name).array.crs) and _crs_name(crs.srs)}
            for name in sorted(shaped, key=lambda name: name != active)
        }
        return cls(len(data), list(positions), own, shapes, read)


def is_pandas(data: Any) -> bool:
    kind = type(data)  # a frame also gives its columns as attributes
    return hasattr(kind, "iloc") and hasattr(kind, "columns") and not hasattr(kind, "to_delayed")


def as_table(data: Any) -> pa.Table:
    if isinstance(data, pa.Table):
        return data
    if not hasattr(type(data), "__arrow_c_stream__"):
        raise InputError(
            f"The data cannot be a {type(data).__name__}. Give a frame of pandas, GeoPandas, "
            "polars or Arrow. Collect a lazy frame first, or give it or a path to a table job."
        )
    return frame.stream_as_table(data)


@lru_cache(maxsize=64)
def _crs_name(definition: str) -> str:
    from pyproj import CRS

    return CRS(definition).to_string()


class Inputs(NamedTuple):
    values: dict[str, Any]
    """The keywords of `Encoder.encode`."""
    roles: Roles
    signed: bool
    """Whether a hemisphere column made some coordinate negative."""
    placed: bool = False
    """Whether they are known to be only `lon` and `lat`, as `Encoder.encode_placed` takes them."""


class FrameInputs:
    """Reads the inputs that `needs` names. Frames with the same header share one search of it.

    `signed_axes` is how many of the coordinates must come with a hemisphere column.
    """

    def __init__(self, options: TableOptions, needs: Sequence[str], signed_axes: int = 0) -> None:
        self.options, self.needs, self.signed_axes = options, tuple(needs), signed_axes
        self._latest: tuple[frame.FrameReader, Roles] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.options, self.needs, self.signed_axes)

    def read(self, columns: FrameColumns) -> Inputs:
        reader, roles = self._roles(columns)
        whole = {name: columns.read(name) for name in roles.columns}
        if self.needs == ("lon", "lat") and (degrees := _beyond_doubt(whole, roles)):
            return Inputs(degrees, roles, signed=False, placed=True)
        try:
            batches = self._checked(whole, columns.rows, reader, roles)
        except RowError as error:
            raise reader.error_at(_WHOSE, error.position, error.cause) from None
        except (FileError, pa.ArrowInvalid) as error:
            raise InputError(f"{_WHOSE} cannot be used. {error}") from None
        if batches[1:]:
            check_one_kind({kind for batch in batches for kind in batch.counts})

        def joined(key: str) -> Any:
            parts = [batch.columns[key] for batch in batches]
            if key == input_key("geometry"):
                return pa.concat_arrays([part.cast(pa.large_binary()) for part in parts])
            return np.concatenate(parts) if parts[1:] else np.asarray(parts[0])

        values: dict[str, Any] = {
            name: joined(name) for name in self.needs if name in ("lon", "lat")
        }
        sources = roles.inputs | ({"geometry": ("",)} if "geometry" in self.needs else {})
        for need, own in sources.items():
            values[need] = as_input([joined(input_key(need, at)) for at in range(len(own))])
        if roles.time:
            speeds = speeds_along(lambda: (batch.columns for batch in batches))
            values["speed"] = np.concatenate(list(speeds))
        return Inputs(values, roles, any(batch.counts["signed"] for batch in batches))

    def like(self, found: Inputs, needs: Sequence[str]) -> Self:
        """Return a reader that takes some of the inputs from the very columns that gave these."""
        roles = found.roles
        derives = bool(roles.time) and "speed" in needs
        located = derives or "lon" in needs
        columns = {need: own for need, own in roles.inputs.items() if need in needs}
        counted = [name for own in columns.values() for name in own if name in roles.counted]
        lon, lat = (located and roles.pair) or (None, None)
        named = {
            "lon": lon,
            "lat": lat,
            "geometry": roles.geometry if located or "geometry" in needs else None,
            "columns": columns,
            "time": roles.time if derives else counted[0] if len(counted) == 1 else None,
            "time_unit": self.options.time_unit if derives or counted else None,
            "track": roles.track,
        }
        if "geometry" in needs and roles.crs_stated:  # shapes are encoded in their own coordinates
            named["crs"] = roles.crs
        signed_axes = _signed_axes(roles) * (found.signed and located)
        return type(self)(self.options.model_copy(update=named), needs, signed_axes)

    def _roles(self, columns: FrameColumns) -> tuple[frame.FrameReader, Roles]:
        latest = self._latest
        header = columns.names, list(columns.shapes.items())
        if latest and (latest[0].names, list(latest[0].shapes.items())) == header:
            return latest
        reader = frame.FrameReader(
            names=columns.names,
            shapes=columns.shapes,
            geometry=next(iter(columns.shapes), None),
            whose=_WHOSE,
        )
        roles = assign_roles(reader, columns.names, self.options, self.needs, _WHOSE)
        if _signed_axes(roles) < self.signed_axes:
            raise InputError(
                "In training, hemisphere columns such as N/S gave the coordinates their signs. "
                "Give this frame those columns too."
            )
        self._latest = reader, roles
        return reader, roles

    def _checked(
        self, whole: Mapping[str, Any], rows: int, reader: frame.FrameReader, roles: Roles
    ) -> list[Checked]:
        arrays, checked = {name: _as_arrow(one) for name, one in whole.items()}, []
        for start in range(0, rows or 1, base.BATCH_ROWS):
            stop = min(start + base.BATCH_ROWS, rows)
            some = {name: one[start:stop] for name, one in arrays.items()}
            batch = RowBatch(stop - start, some, start.__add__)
            checked.append(check(batch, reader, roles, self.options))
        return checked


def _as_arrow(column: Any) -> pa.Array:
    return pa.array(column, from_pandas=True) if isinstance(column, np.ndarray) else column


def _beyond_doubt(whole: Mapping[str, Any], roles: Roles) -> dict[str, Floats] | None:
    """Return coordinates that `check` would pass unchanged. For one row it is most of the work."""
    if not roles.pair or roles.crs != WGS84 or roles.hemispheres:
        return None
    x, y = (whole[name] for name in roles.pair)
    if not all(isinstance(one, np.ndarray) or one.type == pa.float64() for one in (x, y)):
        return None
    x, y = np.ascontiguousarray(x), np.ascontiguousarray(y)
    return {"lon": x, "lat": y} if all_within(x, 180) and all_within(y, 90) else None


def _signed_axes(roles: Roles) -> int:
    return len({axis for axis, _, tied in roles.hemispheres if tied != "unsure"})
