"""A table store as Arrow, with each kept column under its own name and in its own type."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from geobatch.coordinates import WGS84
from geobatch.quantise import SCALE_ATTRIBUTE, dequantise
from geobatch.readers.columns import stored
from geobatch.readers.columns.names import distinct
from geobatch.store.layout import ShardedArray
from geobatch.store.reading import Store

Columns = Mapping[str, NDArray[Any]]


def table_rows(store: Store, variables: Collection[str] | None = None) -> Iterator[pa.Table]:
    """Yield all rows in order, a block at a time: the table's columns, then the features.

    `variables` chooses among the features and the kept columns, by their names in the store.
    """
    group = store.layout.groups[-1]
    helpers = {name for array in group.arrays for name in _helpers(array)}
    wanted = [
        array
        for array in group.arrays
        if array.name not in helpers
        and (variables is None or array.name in (*variables, "lon", "lat", "valid"))
    ]
    columns = [array for array in wanted if not array.feature]
    features = [array for array in wanted if array.feature]
    made = [f"{a.name}_{name}" for a in features for name in store.window(a.dims[1], {})]
    taken = {*made, *(array.name for array in columns if "original_name" not in array.attributes)}
    own = [_exported_name(array, taken) for array in columns]
    names, metadata = distinct([*own, *made]), _geoparquet(columns, own)

    needed = [name for array in wanted for name in (array.name, *_helpers(array))]
    for number in range(group.tasks):
        block = store.read(needed, group.region(number))
        values = [_column(array, block) for array in columns]
        values += [column for array in features for column in _feature(array, block)]
        yield pa.Table.from_arrays(values, names, metadata=metadata)


def _helpers(array: ShardedArray) -> list[str]:
    """Name the arrays that only serve to decode this one."""
    return [
        array.attributes[k] for k in (SCALE_ATTRIBUTE, "missing_flags") if k in array.attributes
    ]


def _exported_name(array: ShardedArray, taken: Collection[str]) -> str:
    original: str = array.attributes.get("original_name", array.name)
    return original if original and original not in taken else array.name


def _column(array: ShardedArray, block: Columns) -> pa.Array:
    values = block[array.name]
    kind = "binary" if values.dtype == object else str(pa.from_numpy_dtype(values.dtype))
    missing = block.get(array.attributes.get("missing_flags", ""))
    return stored.from_stored(values, {"arrow_type": kind} | array.attributes, missing=missing)


def _feature(array: ShardedArray, block: Columns) -> list[pa.Array]:
    scales = block.get(array.attributes.get(SCALE_ATTRIBUTE, ""))
    return arrow_columns(dequantise(block[array.name], scales))


def arrow_columns(values: NDArray[Any]) -> list[pa.Array]:
    """Split `(rows, features)` numbers into a column for each feature."""
    dtype = np.float32 if values.dtype == np.float16 else None  # few readers of Parquet know it
    return [pa.array(column) for column in np.ascontiguousarray(values.T, dtype)]


def _geoparquet(columns: Sequence[ShardedArray], names: Sequence[str]) -> dict[str, str]:
    found = {
        name: array.attributes
        for name, array in zip(names, columns, strict=True)
        if "geometry_crs" in array.attributes
    }
    if not found:
        return {}
    shapes = {
        name: {"encoding": "WKB", "geometry_types": [], **_crs(facts["geometry_crs"])}
        | {key: facts[own] for key in ("edges", "epoch") if (own := f"geometry_{key}") in facts}
        for name, facts in found.items()
    }
    primary = max(found, key=lambda name: "geometry_primary" in found[name])
    return {"geo": json.dumps({"version": "1.1.0", "primary_column": primary, "columns": shapes})}


def _crs(crs: Any) -> dict[str, Any]:
    """GeoParquet reads no `crs` as WGS84, and null as unknown."""
    if crs == WGS84:
        return {}
    import pyproj

    return {"crs": crs and pyproj.CRS.from_user_input(crs).to_json_dict()}
