"""Columns in memory, read by the same rules as those of a table job."""

import datetime as dt
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from geobatch.coordinates import Floats, as_floats
from geobatch.errors import InputError
from geobatch.readers.base import FileError
from geobatch.readers.columns import facts, hemispheres, names, times, values


def as_numbers(name: str, data: Any, *, unit: str | None = None) -> Floats:
    """Convert numbers, or times to seconds. With a `unit`, numbers are times too."""
    if np.ndim(data) > 1:
        return np.column_stack(
            [as_numbers(name, column) for column in _columns(name, data).values()]
        )
    try:
        array = _to_arrow(data)
        faults = values.RowFaults(len(array))
        numbers = values.encoder_input(array, name, faults, unit=unit)
    except FileError, pa.ArrowException:
        raise InputError(f"{name} must be numbers or times.") from None
    return _checked(numbers, faults)


def with_time_unit(inputs: Mapping[str, Any], unit: Any) -> dict[str, Any]:
    """Return an encoder's inputs, with the numbers that count `unit` turned into seconds."""
    if unit not in facts.PER_SECOND:
        raise InputError(f"time_unit cannot be {unit!r}. Give 's', 'ms', 'us' or 'ns'.")
    columns = {name: _columns(name, data) for name, data in inputs.items()}
    counted = times.counted_columns({name: list(own) for name, own in columns.items()})
    converted = dict(inputs)
    for name, own in columns.items():
        if not own.keys().isdisjoint(counted):
            parts = [as_numbers(k, own[k], unit=unit if k in counted else None) for k in own]
            converted[name] = np.column_stack(parts) if np.ndim(inputs[name]) > 1 else parts[0]
    return converted


def signed_pair(
    header: list[str], pair: tuple[str, str], column: Callable[[str], Any]
) -> list[Floats]:
    """Return a frame's longitudes and latitudes, with their hemispheres applied."""
    axes = [as_floats(name, column(name)) for name in pair]
    faults = values.RowFaults(len(axes[0]))
    for axis, name, tied in names.hemisphere_columns(pair, header):
        cells = _to_arrow(np.asarray(column(name)))
        axes[axis] = hemispheres.signed(axes[axis], axis, cells, name, faults, tied=tied)
    return [_checked(axis, faults) for axis in axes]


def _columns(name: str, data: Any) -> dict[str, Any]:
    if np.ndim(data) < 2:
        return {name: data}
    if hasattr(data, "iloc"):
        labels = names.distinct(map(str, data.columns))
        return {label: data.iloc[:, at] for at, label in enumerate(labels)}
    table = np.asanyarray(data, None if hasattr(data, "dtype") else object)
    if table.ndim > 2:
        raise InputError(f"{name} has too many dimensions: its shape is {table.shape}.")
    return {f"{name}[:, {at}]": column for at, column in enumerate(table.T)}


def _to_arrow(data: Any) -> pa.Array:
    if isinstance(data, pa.Array | pa.ChunkedArray):
        return data if isinstance(data, pa.Array) else data.combine_chunks()
    if getattr(getattr(data, "dtype", None), "tz", None):
        return pa.array(data)
    array = np.atleast_1d(data)
    if array.dtype.kind in "mM" and np.datetime_data(array.dtype)[0] not in facts.PER_SECOND:
        array = array.astype(f"{array.dtype.kind}8[s]")
    if array.dtype != object:
        return pa.array(array)
    cells = array.tolist()
    if any(isinstance(cell, dt.timedelta | np.timedelta64 | dt.time) for cell in cells):
        return pa.array(cells, from_pandas=True)
    # Arrow would give every datetime the zone of the first, or none. As text, each keeps its own.
    return pa.array([_as_text(cell) for cell in cells], pa.string())


def _as_text(cell: Any) -> str | None:
    if isinstance(cell, np.datetime64):
        return str(cell.astype(np.promote_types(cell.dtype, "M8[s]")))
    if isinstance(cell, dt.datetime) and cell.tzinfo:
        return cell.astimezone(dt.UTC).isoformat()
    return None if cell is None else str(int(cell) if isinstance(cell, bool | np.bool_) else cell)


def _checked(numbers: Floats, faults: values.RowFaults) -> Floats:
    if faults.first:
        raise InputError("Point {}: {}".format(*faults.first))
    return numbers
