"""How a column of any Arrow type is held in Zarr, and how it is given back."""

import base64
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import JsonValue

from geobatch.readers.columns import arrays
from geobatch.readers.columns.facts import Facts

TEXT, BYTES = "string", "variable_length_bytes"
_SCHEMA = "schema:"
_NO_INTEGER = int(np.iinfo(np.int64).min)  # also what xarray reads as NaT
_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


def spell_type(kind: pa.DataType) -> str:
    """Return a type's name if Arrow can read that back, or else its schema in Base64."""
    with suppress(ValueError):
        if pa.type_for_alias(str(kind)) == kind:
            return str(kind)
    return _SCHEMA + base64.b64encode(pa.schema([("", kind)]).serialize()).decode()


def read_type(spelt: str) -> pa.DataType:
    if not spelt.startswith(_SCHEMA):
        return pa.type_for_alias(spelt)
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(spelt.removeprefix(_SCHEMA))))[0].type


def type_attributes(kind: pa.DataType) -> dict[str, JsonValue]:
    """Record the type that a kept column is given back in."""
    return {"arrow_type": "string" if pa.types.is_nested(kind) else spell_type(kind)}


def layout(kind: pa.DataType, facts: Facts) -> tuple[str, dict[str, JsonValue], bool]:
    """Return a column's data type and attributes, and whether its gaps need a variable of flags.

    No `_FillValue` goes on integers that xarray would round when it turns them into floats.
    """
    gaps = bool(facts & Facts.GAP)
    if pa.types.is_boolean(kind):
        return ("int8", {"_FillValue": -1}, False) if gaps else ("bool", {}, False)
    if pa.types.is_integer(kind):
        if gaps and not facts & Facts.BEYOND_FLOAT:
            return "int64", {"_FillValue": _NO_INTEGER}, False
        return str(kind), {}, gaps
    if pa.types.is_floating(kind):
        return f"float{kind.bit_width}", {}, False
    if pa.types.is_decimal(kind) and kind.precision <= 15:
        return "float64", {}, False
    if pa.types.is_temporal(kind) and not facts & Facts.FAR_TIME:
        if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
            unit = "days" if pa.types.is_date(kind) else _UNITS[kind.unit]
            units = f"{unit} since 1970-01-01"
            return "int64", {"units": units, "calendar": "proleptic_gregorian"}, False
        return "int64", {"units": _UNITS[kind.unit], "dtype": f"timedelta64[{kind.unit}]"}, False
    dtype = BYTES if arrays.is_bytes(kind) else TEXT
    if gaps and not facts & Facts.EMPTY:
        return dtype, {"missing_as": "empty"}, False
    return dtype, {}, gaps


def to_stored(values: pa.Array, dtype: str, attributes: Mapping[str, Any]) -> Any:
    """Return the values as the store holds them: an Arrow array of text or bytes, else NumPy."""
    kind = values.type
    if dtype in (TEXT, BYTES):
        if pa.types.is_nested(kind):
            values = _to_json(values)
        values = values.cast(pa.large_string() if dtype == TEXT else pa.large_binary())
        return values.fill_null("") if values.null_count else values
    if pa.types.is_temporal(kind):
        values = values.cast(pa.date32()) if pa.types.is_date(kind) else values
        values = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    elif pa.types.is_decimal(kind):
        values = values.cast(pa.string())  # Arrow's direct cast misses the nearest float
    values = values.cast(pa.from_numpy_dtype(np.dtype(dtype)))
    if values.null_count and not pa.types.is_floating(values.type):
        values = values.fill_null(_gap(attributes))
    return np.asarray(values)


def _gap(attributes: Mapping[str, Any]) -> Any:
    return _NO_INTEGER if "units" in attributes else attributes.get("_FillValue", 0)


def from_stored(stored: Any, attributes: Mapping[str, Any], *, missing: Any = None) -> pa.Array:
    """Undo `to_stored` for a kept column. `missing` holds its flags, if it has any."""
    kind = read_type(attributes["arrow_type"])
    if pa.types.is_null(kind):
        return pa.nulls(len(stored))
    if stored.dtype == object:
        values = pa.array(stored, pa.large_binary() if arrays.is_bytes(kind) else pa.large_string())
        if "missing_as" in attributes:
            values = arrays.empty_as_null(values)
        values = values if missing is None else arrays.nullify(values, missing)
        if pa.types.is_duration(kind):
            values = values.cast(pa.int64())
    else:
        if stored.dtype.kind == "f":
            missing = np.isnan(stored)
        elif {"units", "_FillValue"} & set(attributes):
            missing = stored == _gap(attributes)
        values = pa.array(stored, mask=missing)
        if pa.types.is_date(kind):
            values = values.cast(pa.int32()).cast(pa.date32())
        elif pa.types.is_time32(kind):
            values = values.cast(pa.int32())
    return values.cast(kind)


def as_input(columns: list[Any]) -> Any:
    """Put stored columns together as one keyword of `Encoder.encode`."""
    if len(columns) > 1:
        return np.column_stack(columns)
    [column] = columns
    if isinstance(column, np.ndarray) and column.dtype != object:
        return column
    wkb = column if isinstance(column, pa.Array) else pa.array(column, pa.large_binary())
    return arrays.empty_as_null(wkb)


def _to_json(values: pa.Array) -> pa.Array:
    def spell(leaf: Any) -> str:
        return leaf.hex() if isinstance(leaf, bytes) else str(leaf)

    lines = [
        row if row is None else json.dumps(row, default=spell, ensure_ascii=False)
        for row in values.to_pylist()
    ]
    return pa.array(lines, pa.large_string())
