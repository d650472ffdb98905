"""Samples, zones, rows or tiles as a wide table, with a column for each feature."""

import json
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr
from dask.base import compute
from numpy.typing import NDArray

from geobatch.coordinates import WGS84
from geobatch.errors import InputError, SettingsError, suggest
from geobatch.places import Places
from geobatch.query.classes import Classes
from geobatch.query.direct import spans_in
from geobatch.query.origin import Origin
from geobatch.query.points import INDEX_NAMES
from geobatch.query.view import Names, feature_labels
from geobatch.readers.columns import frame_index, stored
from geobatch.readers.columns.names import distinct
from geobatch.readers.rasters.grids import raster_dims
from geobatch.store.layout import BLOCK_BYTES, ShardedArray
from geobatch.store.reading import Store


def tables(dataset: xr.Dataset, variables: Names = None) -> Iterator[pa.Table]:
    """Yield all rows in order, in one table or more."""
    dim = _row_dim(dataset)
    names = _columns(dataset, dim, variables)
    origin, kept = Origin.of(dataset), []
    if origin and all(origin.shows(dataset, name) for name in names):
        # The store knows each column's first name and type, which xarray's decoding loses.
        kept = _stored_columns(origin, dim, {*names, "valid"})
        done = {name for column in kept for name in column.variables}
        names = [name for name in names if name not in done]
    others = [dataset.variables[name].transpose(dim, ...) for name in names]
    made = [column for name in names for column in _column_names(dataset[name], dim)]
    firsts = [column.arrays[0] for column in kept]
    (header, metadata), schema = table_header(firsts, made), None

    step = firsts[0].shards[0] if kept else max(BLOCK_BYTES // (4 * max(len(header), 1)), 1)
    if kept and len(kept[0].stores) > 1:  # a small first store has small shards
        step = max(array.shards[0] for array in kept[0].arrays)
    for start in range(0, max(dataset.sizes[dim], 1), step):
        rows = slice(start, start + step)
        columns = [column.read(rows) for column in kept]
        parts = [variable[rows] for variable in others]
        # Dask keeps its arguments in a cycle, so values in memory would pile up until collected.
        for part in compute(*parts) if any(part.chunks for part in parts) else parts:
            values = (
                part.values.reshape(len(part), math.prod(part.shape[1:]))
                if part.ndim > 2
                else part.values
            )
            classes = Classes.of(part.attrs) if values.dtype.kind in "iuf" else None
            columns += arrow_columns(values, classes)
        table = pa.Table.from_arrays(columns, header, metadata=metadata)
        schema = schema or table.schema
        yield table.cast(schema)


def table_header(
    kept: Sequence[ShardedArray], made: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    """Return the names of the kept columns and then of the others, and the table's metadata."""
    taken = {*made, *(array.name for array in kept if "original_name" not in array.attributes)}
    own = [_exported_name(array, taken) for array in kept]
    return distinct([*own, *made]), _geoparquet(kept, own)


def to_frame(dataset: xr.Dataset, variables: Names) -> pd.DataFrame:
    if levels := frame_index.levels(dataset.variables):
        asked = [variables] if isinstance(variables, str) else variables or ()
        flags = [dataset[name].attrs.get("missing_flags") for name in levels]
        rest = dataset.drop_vars({*levels, *flags} - {*asked}, errors="ignore")
        labels = [_level(dataset, name) for name in levels]
        frame = pa.concat_tables(tables(rest, variables)).to_pandas()
        return frame.set_axis(pd.MultiIndex.from_arrays(labels) if labels[1:] else labels[0])
    frame = pa.concat_tables(tables(dataset, variables)).to_pandas()
    dim = _row_dim(dataset)
    if dim in dataset.indexes:  # as it is, so that the frame joins the one that was sampled
        index, names = dataset.indexes[dim], dataset[dim].attrs.get(INDEX_NAMES, [dim])
        index = pd.MultiIndex.from_tuples(index, names=names) if names[1:] else index
        frame = frame.drop(columns=dim).set_axis(index.set_names(names))
    return frame


def _row_dim(dataset: xr.Dataset) -> str:
    """Return the dimension of zones, of the places in a list, or else of the first variable."""
    names = ["polygon", *(kind.lonlat[0] for kind in Places.kinds.values()), *dataset.data_vars]
    variables = (dataset[name] for name in names if name in {*dataset.variables, *dataset.dims})
    if raster_dims(dataset) or not (dims := next((v.dims for v in variables if v.dims), ())):
        raise InputError(
            "This Dataset has no rows. Export a raster as .tif, or take a geobatch.sample of it."
        )
    return str(dims[0])


def _level(dataset: xr.Dataset, name: str) -> pd.Index:
    """Return a level of a frame's index, with the gaps and the type that xarray does not show."""
    values, attributes = dataset[name].to_numpy(), dataset[name].attrs
    missing = values == "" if "missing_as" in attributes else pd.isna(values)
    if (flags := attributes.get("missing_flags")) in dataset.variables:
        missing = dataset[flags].to_numpy().astype(bool)
    labels = pa.array(values, mask=missing)
    with suppress(pa.ArrowNotImplementedError):  # such as times of day, which stay durations
        labels = labels.cast(stored.read_type(attributes["arrow_type"]))
    exact = labels.to_pandas(integer_object_nulls=True)
    return pd.Index(exact).rename(attributes.get(frame_index.NAME))


def beside(points: pa.Table, samples: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Put the columns that `read_points` kept, under their own names, before their samples."""
    start = 0
    for table in samples:
        taken = set(table.column_names)
        kept = (field.metadata[b"original_name"].decode() or field.name for field in points.schema)
        names = [f"{name}_input" if name in taken else name for name in kept]
        columns = [column[start : start + len(table)] for column in points.columns]
        yield pa.Table.from_arrays(columns + table.columns, distinct(names + table.column_names))
        start += len(table)


def _columns(dataset: xr.Dataset, dim: str, variables: Names) -> list[str]:
    coordinates, known = (
        [str(name) for name, variable in group.variables.items() if dim in variable.dims]
        for group in (dataset.coords, dataset.data_vars)
    )
    wanted: Sequence[str] = [variables] if isinstance(variables, str) else variables or known
    for name in wanted:
        if name not in (*known, *coordinates):
            raise SettingsError(f"There is no variable {name!r}. {suggest(name, known)}")
    return sorted(dict.fromkeys([*coordinates, *wanted]), key=lambda name: dataset[name].ndim)


def _column_names(array: xr.DataArray, dim: str) -> list[str]:
    others = [other for other in array.dims if other != dim]
    labels = feature_labels(array, others)
    return [f"{array.name}_{label}" for label in labels] if others else [str(array.name)]


class _StoredColumn:
    """A column in the type that it was given in, from the stores that hold its rows in turn."""

    def __init__(self, name: str, stores: Sequence[Store]) -> None:
        self.stores, self.arrays = stores, [store.layout.arrays[name] for store in stores]
        self.starts = np.cumsum([0, *(array.shape[0] for array in self.arrays)])
        self.variables = {name, *(array.attributes.get("missing_flags") for array in self.arrays)}
        kinds = (self._part(number, slice(0, 0)).type for number in range(len(stores)))
        schemas = [pa.schema([("", kind)]) for kind in kinds]
        self.kind = pa.unify_schemas(schemas, promote_options="permissive")[0].type

    def read(self, rows: slice) -> pa.ChunkedArray:
        spans = spans_in(range(self.starts[-1])[rows], self.starts)
        return pa.chunked_array([self._part(*span).cast(self.kind, safe=False) for span in spans])

    def _part(self, number: int, rows: slice) -> pa.Array:
        array = self.arrays[number]
        return restored(array, partial(self.stores[number].window, region={array.dims[0]: rows}))


def _stored_columns(origin: Origin, dim: str, names: Collection[str]) -> list[_StoredColumn]:
    """Return the named arrays that are one column each, less those that flag another's gaps."""
    variables, columns = origin.opened.variables, []
    flags = {variable.attrs.get("missing_flags") for variable in variables.values()}
    for name, stores in origin.stores.items():
        if (
            name in names
            and name not in flags
            and name in variables
            and variables[name].dims == (dim,)
        ):
            with suppress(pa.ArrowTypeError):  # dates beside times, which xarray has joined
                columns.append(_StoredColumn(name, stores))
    return columns


def _exported_name(array: ShardedArray, taken: Collection[str]) -> str:
    original: str = array.attributes.get("original_name", array.name)
    return original if original and original not in taken else array.name


def restored(array: ShardedArray, read: Callable[[str], NDArray[Any]]) -> pa.Array:
    """Give a column the type that it came in. `read` gives the same rows of any stored array."""
    values, flags = read(array.name), array.attributes.get("missing_flags")
    kinds = {stored.TEXT: "string", stored.BYTES: "binary"}
    kind = kinds.get(array.dtype) or str(pa.from_numpy_dtype(values.dtype))
    missing = read(flags) if flags else None
    return stored.from_stored(values, {"arrow_type": kind} | array.attributes, missing=missing)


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


def arrow_columns(values: NDArray[Any], classes: Classes | None) -> list[pa.Array]:
    return _named(values, classes) if classes else _arrow(values)


def _named(values: NDArray[Any], classes: Classes) -> list[pa.Array]:
    """Split classes into columns of their names."""
    positions, names = classes.found_in(np.atleast_2d(values.T))
    codes = (pa.array(column, pa.int32(), mask=column < 0) for column in positions)
    return [pa.DictionaryArray.from_arrays(one, pa.array(names, pa.string())) for one in codes]


def _arrow(values: NDArray[Any]) -> list[pa.Array]:
    """Split `(rows,)` or `(rows, features)` values into columns."""
    if values.dtype.kind in "biuf":
        dtype = np.float32 if values.dtype == np.float16 else None  # few Parquet readers know it
        return list(map(pa.array, np.ascontiguousarray(np.atleast_2d(values.T), dtype)))
    if values.ndim == 2:
        return [column for one in values.T for column in _arrow(one)]
    try:
        column = pa.array(values, from_pandas=True)
    except pa.ArrowException:  # labels of mixed types, or tuples from a MultiIndex
        column = pa.array(map(str, values))
    return [column.cast(pa.string()) if pa.types.is_null(column.type) else column]
