"""Samples, zones, rows or tiles as a wide table, with a column for each feature."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd
import pyarrow as pa
import xarray as xr
from numpy.typing import NDArray

from geobatch.errors import InputError, SettingsError, suggest
from geobatch.places import Places
from geobatch.query.export_table import arrow_columns, table_rows
from geobatch.query.opening import Origin
from geobatch.query.points import INDEX_NAMES
from geobatch.query.view import Names
from geobatch.readers.columns import frame_index, stored
from geobatch.readers.columns.names import distinct
from geobatch.readers.rasters.grids import raster_dims
from geobatch.store.layout import BLOCK_BYTES


def tables(dataset: xr.Dataset, variables: Names = None) -> Iterator[pa.Table]:
    """Yield all rows in order, in one table or more."""
    dim = _row_dim(dataset)
    names = _columns(dataset, dim, variables)
    origin = Origin.of(dataset)
    if origin and dim == "row" and all(origin.shows(dataset, name) for name in names):
        # The store knows each column's first name and type, which xarray's decoding loses.
        return table_rows(origin.store, names)
    return _slices(dataset, dim, names)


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
        if dataset.variables[name].ndim > 2:
            raise InputError(f"{name} has more than two dimensions. Select from the others.")
    return sorted(dict.fromkeys([*coordinates, *wanted]), key=lambda name: dataset[name].ndim)


def _slices(dataset: xr.Dataset, dim: str, names: list[str]) -> Iterator[pa.Table]:
    variables = {name: dataset.variables[name].transpose(dim, ...) for name in names}
    header = [
        column
        for name, variable in variables.items()
        for column in (
            [f"{name}_{feature}" for feature in dataset[variable.dims[1]].values]
            if variable.ndim == 2
            else [name]
        )
    ]
    size, step = dataset.sizes[dim], max(BLOCK_BYTES // (4 * max(len(header), 1)), 1)
    plain = xr.Dataset({str(number): value for number, value in enumerate(variables.values())})
    schema = None
    for start in range(0, max(size, 1), step):
        part = plain.isel({dim: slice(start, start + step)}).compute()
        columns = [column for value in part.variables.values() for column in _arrow(value.values)]
        table = pa.Table.from_arrays(columns, distinct(header))
        schema = schema or table.schema
        yield table.cast(schema)


def _arrow(values: NDArray[Any]) -> list[pa.Array]:
    if values.dtype.kind in "biuf":
        return arrow_columns(values if values.ndim == 2 else values[:, None])
    if values.ndim == 2:
        return [column for one in values.T for column in _arrow(one)]
    try:
        column = pa.array(values, from_pandas=True)
    except pa.ArrowException:  # labels of mixed types, or tuples from a MultiIndex
        column = pa.array(map(str, values))
    return [column.cast(pa.string()) if pa.types.is_null(column.type) else column]
