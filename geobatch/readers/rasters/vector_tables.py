"""A table with a list column of vectors, as Clay and Major TOM publish them, as a Dataset."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xarray as xr
from numpy.typing import NDArray

from geobatch.coordinates import WGS84
from geobatch.errors import InputError
from geobatch.io import Location
from geobatch.io.ahead import map_all
from geobatch.readers import formats
from geobatch.readers.base import BATCH_BYTES, Reader, RowBatch, RowError, reading
from geobatch.readers.columns import arrays
from geobatch.readers.options import TableOptions
from geobatch.readers.partitions import partition_values
from geobatch.readers.rasters.lazy import Key, Variable, lazy_variable, positions
from geobatch.readers.table.checking import check
from geobatch.readers.table.roles import Roles, assign_roles

ROW = "row"

_PLACE = ("lon", "lat")
_CURSORS = 8
_TEXT = np.dtype(object)


@dataclass(frozen=True)
class _File:
    location: Location
    reader: Reader
    roles: Roles
    schema: pa.Schema
    starts: NDArray[np.intp]
    """The first row of each row group, and then the number of rows."""
    whole: frozenset[str]
    """The columns that are known to have no gaps."""

    @classmethod
    def open(cls, options: TableOptions, location: Location) -> "_File":
        with reading(location):
            kind, reader = formats.open_reader(location, options)
            roles = assign_roles(reader, reader.names, options, _PLACE, str(location))
            with location.open() as raw:
                if kind == "parquet":
                    parquet = pq.ParquetFile(raw)
                    schema, (rows, whole) = parquet.schema_arrow, _row_groups(parquet.metadata)
                else:
                    feather = pa.ipc.open_file(raw)
                    schema, rows, whole = feather.schema, [feather.count_rows()], frozenset()
        return cls(location, reader, roles, schema, np.cumsum([0, *rows]), whole)

    def batches(self, names: Sequence[str], group: int = 0) -> Iterator[RowBatch]:
        with reading(self.location):
            yield from self.reader.batches(self.location, names, group, len(self.starts) - 1)


def _row_groups(metadata: pq.FileMetaData) -> tuple[list[int], frozenset[str]]:
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    whole = (
        metadata.schema.column(number).path
        for number in range(metadata.num_columns)
        if all((of := one.column(number).statistics) and of.null_count == 0 for one in groups)
    )
    return [group.num_rows for group in groups], frozenset(whole)


@dataclass
class _Cursor:
    """A row group can only be read from its start, so a read goes on where an earlier one ended."""

    file: int
    name: str | None
    start: int
    rest: Iterator[RowBatch]
    batch: RowBatch | None = None
    values: Any = None


class _Table:
    def __init__(self, files: Sequence[_File], options: TableOptions) -> None:
        self.files, self.options = files, options
        self.starts = np.cumsum([0, *(file.starts[-1] for file in files)])
        self._cursors: deque[_Cursor] = deque(maxlen=_CURSORS)
        self._lock = threading.Lock()

    def __reduce__(self) -> Any:
        return _Table, (self.files, self.options)

    def read(
        self, name: str | None, dtype: np.dtype[Any], width: int | None, key: Key
    ) -> NDArray[Any]:
        """Return rows of a column. The column None has the longitude and the latitude."""
        rows = np.asarray(positions(key[0]))
        out = np.empty([len(rows), *(len(positions(part)) for part in key[1:])], dtype)
        done = 0
        while done < len(rows):
            number = int(self.starts.searchsorted(rows[done], "right")) - 1
            cursor = self._cursor(number, name, int(rows[done] - self.starts[number]))
            if cursor.values is None:
                cursor.values = self._converted(cursor, dtype, width)
            first = self.starts[number] + cursor.start
            stop = int(rows.searchsorted(first + len(cursor.values)))
            out[done:stop] = cursor.values[rows[done:stop] - first][(slice(None), *key[1:])]
            done = stop
            with self._lock:
                self._cursors.append(cursor)
        return out

    def _cursor(self, number: int, name: str | None, row: int) -> _Cursor:
        """Return a cursor, for this thread alone, at the batch that holds a row of a file."""
        file = self.files[number]
        group = int(file.starts.searchsorted(row, "right")) - 1
        with self._lock:
            usable = [
                one
                for one in self._cursors
                if (one.file, one.name) == (number, name)
                and one.batch
                and one.start <= row
                and one.start + one.batch.rows >= file.starts[group]
            ]
            if cursor := max(usable, key=lambda one: one.start, default=None):
                others = (one for one in self._cursors if one is not cursor)
                self._cursors = deque(others, _CURSORS)
        if not cursor:
            batches = file.batches(file.roles.columns if name is None else [name], group)
            cursor = _Cursor(number, name, int(file.starts[group]), batches)
        while row >= cursor.start + (rows := cursor.batch.rows if cursor.batch else 0):
            cursor.start, cursor.batch = cursor.start + rows, next(cursor.rest, None)
            cursor.values = None
            if cursor.batch is None:
                raise InputError(f"{file.location} changed after it was opened. Open it again.")
        return cursor

    def _converted(self, cursor: _Cursor, dtype: np.dtype[Any], width: int | None) -> NDArray[Any]:
        file, batch, name = self.files[cursor.file], cursor.batch, cursor.name
        assert batch
        try:
            if name is None:
                placed = check(batch, file.reader, file.roles, self.options).columns
                return np.column_stack([placed[axis] for axis in _PLACE])
            column = arrays.plain(batch.columns[name])
            return _vectors(column, name, batch, dtype, width) if width else _scalars(column, dtype)
        except RowError as error:
            raise file.reader.error_at(file.location, error.position, error.cause) from None


def _vectors(
    column: pa.Array, name: str, batch: RowBatch, dtype: np.dtype[Any], width: int
) -> NDArray[Any]:
    lengths = _lengths(column)
    if (odd := (lengths != width) & (lengths > 0)).any():
        cause = f"{name} has {lengths[odd][0]:,} values, where the first vector has {width:,}."
        raise RowError(batch.position(int(odd.argmax())), cause)
    present = column.flatten().to_numpy(zero_copy_only=False).reshape(-1, width)
    if lengths.all():
        return np.asarray(present, dtype)
    values = np.full((len(column), width), np.nan, dtype)
    values[lengths > 0] = present
    return values


def _lengths(column: pa.Array) -> NDArray[Any]:
    return np.asarray(pc.list_value_length(column).fill_null(0))


def _scalars(column: pa.Array, dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype == _TEXT:
        column = column if arrays.is_bytes(column.type) else column.cast(pa.large_string())
        column = column.fill_null("")
    elif dtype.kind == "f":
        column = column.cast(pa.float64(), safe=False)
    return np.asarray(column.to_numpy(zero_copy_only=False), dtype)


def _width(files: Sequence[_File], name: str, kind: pa.DataType) -> int | None:
    """Return the length of a column's vectors, or None if it holds something else."""
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    if not (is_list or pa.types.is_fixed_size_list(kind)) or name == "bbox":
        return None
    if not (pa.types.is_floating(kind.value_type) or kind.value_type in (pa.int8(), pa.uint8())):
        return None
    if not is_list:
        return int(kind.list_size)
    lengths = (_lengths(batch.columns[name]) for file in files for batch in file.batches([name]))
    return next((int(some[some > 0][0]) for some in lengths if some.any()), None)


def _scalar_type(files: Sequence[_File], name: str, kind: pa.DataType) -> np.dtype[Any] | None:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        unsure = (file for file in files if name not in file.whole)
        if not any(one.columns[name].null_count for file in unsure for one in file.batches([name])):
            return np.dtype(str(kind))
        # A float would round a long id, and an integer has no room for a gap.
        columns = (one.columns[name] for file in files for one in file.batches([name]))
        ends = (end.as_py() or 0 for column in columns for end in pc.min_max(column).values())
        return _TEXT if max(map(abs, ends)) > 2**53 else np.dtype(np.float64)
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return np.dtype(np.float32 if kind in (pa.float16(), pa.float32()) else np.float64)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return np.dtype(f"M8[{getattr(kind, 'unit', 's')}]")
    return _TEXT if arrays.is_text(kind) or arrays.is_bytes(kind) else None


def open_vector_table(location: Location, crs: str | None, override_crs: bool) -> xr.Dataset:
    """A chip is placed at its centroid. Columns that are nested in other ways are left out."""
    given: dict[str, Any] = {"crs": crs, "override_crs": override_crs}
    options = TableOptions(**given, centroids=True, keep=())
    found = [location.at(file.url) for file in formats.table_files(location)[0]]
    files = map_all(partial(_File.open, options), found, location.requests_at_once)
    table, first = _Table(files, options), files[0]
    sizes: dict[Any, int] = {ROW: int(table.starts[-1])}
    pair = lazy_variable(partial(table.read, None, np.dtype(float), 2), sizes | {"": 2}, float)
    variables: dict[str, Variable] = {}
    coordinates: dict[str, Any] = {axis: pair[:, number] for number, axis in enumerate(_PLACE)}
    for field in first.schema:
        name, kind = field.name, field.type
        if name in _PLACE and name in (first.roles.pair or ()) and first.roles.crs == WGS84:
            continue
        own = f"{name}_input" if name in (*_PLACE, ROW) else name
        if other := next((file for file in files if field.type != _type_of(file, name)), None):
            raise InputError(
                f"{first.location} has the column {name!r} as {kind}, but {other.location} "
                f"{f'as {theirs}' if (theirs := _type_of(other, name)) else 'lacks it'}. "
                "Open files of the same columns together."
            )
        dtype: np.dtype[Any] | None
        if name not in first.reader.shapes and (width := _width(files, name, kind)):
            stored = np.dtype(kind.value_type.to_pandas_dtype())
            dtype, dim = np.result_type(stored, np.float32), f"{own}_feature"
            read = partial(table.read, name, dtype, width)
            variables[own] = lazy_variable(read, sizes | {dim: width}, dtype)
            variables[own].encoding = {"dtype": stored} if stored.kind != "f" else {}
            coordinates[dim] = np.arange(width)
        elif (dtype := _scalar_type(files, name, kind)) is not None:
            variables[own] = lazy_variable(partial(table.read, name, dtype, None), sizes, dtype)
    if not (vectors := [one for one in variables.values() if one.ndim == 2]):
        raise InputError(
            f"{location} is a table with no list column of vectors. To give its rows features, "
            "run a table job on it."
        )
    partitions = [partition_values(file.location.url, location.url) for file in files]
    for key in (key for key in partitions[0] if key not in (*variables, *coordinates, ROW)):
        labels = np.array([values.get(key, "") for values in partitions], object)
        variables[key] = lazy_variable(partial(_of_file, labels, table.starts), sizes, object)
    rows = max(BATCH_BYTES // max(one.shape[1] * one.dtype.itemsize for one in vectors), 1)
    dataset = xr.Dataset(variables, coordinates)
    for variable in dataset.variables.values():
        variable.encoding["preferred_chunks"] = dict(variable.sizes)
        if ROW in variable.dims:
            variable.encoding["preferred_chunks"][ROW] = max(min(rows, sizes[ROW]), 1)
    return dataset


def _type_of(file: _File, name: str) -> pa.DataType | None:
    return file.schema.field(name).type if name in file.schema.names else None


def _of_file(labels: NDArray[Any], starts: NDArray[Any], key: Key) -> NDArray[Any]:
    return np.asarray(labels[starts.searchsorted(positions(key[0]), "right") - 1])
