"""Data in memory. It is spilled as GeoParquet, and read like files."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
import xxhash

from geobatch.errors import InputError
from geobatch.io import Location
from geobatch.readers import base
from geobatch.readers.columns.names import distinct
from geobatch.readers.options import TableOptions
from geobatch.readers.parquet import ParquetReader

_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


@dataclass(kw_only=True)
class FrameReader(ParquetReader):
    whose: str = ""
    first_row: int = 0

    @classmethod
    def open(cls, file: Location, options: TableOptions) -> Self:
        reader = super().open(file, options)
        kind, number = file.name.removesuffix(".frame").split("-")
        if kind == "partition":
            reader.whose = f"Partition {number} of the data frame"
        else:
            reader.whose, reader.first_row = "The data frame", int(number)
        return reader

    def label(self, file: Location) -> str:
        return self.whose

    def place(self, file: Location, position: int) -> str:
        return f"iloc[{self.first_row + position}]"


def read_stream(source: Any) -> pa.Table:
    """Take all the rows of an Arrow stream, which may give them only once.

    Equal rows come out as equal bytes, however they lay in memory, so that a digest is stable.
    """
    if "Object" in map(str, getattr(source, "dtypes", ())):  # polars would give their addresses
        raise InputError("A column of the data frame holds Python objects. Convert or drop it.")
    with _converting(source):
        table = pa.table(source)
        if len(set(names := table.column_names)) < len(names):  # as after a join in SQL
            notes = table.schema.metadata
            table = table.rename_columns(distinct(names)).replace_schema_metadata(notes)
        # Arrow cannot decode a dictionary until its values have ceased to be views.
        for decoded in (False, True):
            fields = [_without_views(field, decoded=decoded) for field in table.schema]
            table = table.cast(pa.schema(fields, table.schema.metadata))
        return table.take(np.arange(len(table))).combine_chunks()


def stream_as_table(source: Any) -> pa.Table:
    """Take all the rows of an Arrow stream as they lie."""
    with _converting(source):
        return pa.table(source)


@contextmanager
def _converting(source: Any) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(
            f"This {type(source).__name__} is no table, or has a column that must be converted: "
            f"{error}"
        ) from None


def _without_views(field: pa.Field, *, decoded: bool) -> pa.Field:
    kind, inner = field.type, partial(_without_views, decoded=decoded)
    if pa.types.is_dictionary(kind):
        values = inner(field.with_type(kind.value_type)).type
        kind = values if decoded else pa.dictionary(kind.index_type, values)
    elif pa.types.is_struct(kind):
        kind = pa.struct(list(map(inner, kind)))
    elif pa.types.is_large_list(kind):
        kind = pa.large_list(inner(kind.value_field))
    elif pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        kind = pa.list_(inner(kind.value_field), getattr(kind, "list_size", -1))
    return field.with_type(_VIEWS.get(kind, kind))


def frame_digest(frame: Any) -> str:
    """Identify a frame by its content. Dask's own token stays the same when its files change."""
    if not _is_dask(frame):
        return _digest(_to_arrow(frame))
    digests = _each_partition(frame, lambda table, _: _digest(table.combine_chunks()))
    return xxhash.xxh3_128_hexdigest("".join(digests).encode())


def _digest(table: pa.Table) -> str:
    digest = xxhash.xxh3_128()
    for start in range(0, len(table) or 1, base.BATCH_ROWS):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table.slice(start, base.BATCH_ROWS))
        digest.update(sink.getvalue())
    return digest.hexdigest()


def _is_dask(frame: Any) -> bool:
    return hasattr(frame, "to_delayed")


def _each_partition(frame: Any, task: Callable[[pa.Table, int], Any]) -> list[Any]:
    """Run a task on each partition where Dask computes it, so that only the results travel."""
    from dask.base import compute
    from dask.delayed import delayed

    def run(rows: Any, number: int) -> Any:
        # One of several partitions cannot tell whether the whole index only counts the rows.
        return task(_to_arrow(rows, is_whole=is_whole), number)

    partitions = frame.to_delayed()
    is_whole = len(partitions) == 1
    return list(compute(*(delayed(run)(rows, number) for number, rows in enumerate(partitions))))


def spill_frame(frame: Any, folder: Location) -> None:
    if _is_dask(frame):
        _each_partition(
            frame, lambda table, n: _write_table(table, folder / f"partition-{n}.frame")
        )
        return
    # Converted whole, since a column of Python objects takes its type from all of them.
    table = _to_arrow(frame)
    step = max(min(base.BATCH_ROWS, 4 * base.BATCH_BYTES * len(table) // (table.nbytes + 1)), 1)
    for start in range(0, len(table) or 1, step):
        _write_table(table.slice(start, step), folder / f"rows-{start}.frame")


def _write_table(table: pa.Table, file: Location) -> None:
    if not file.stat():  # an earlier attempt's copy may have been read in part
        sink = pa.BufferOutputStream()
        try:
            pq.write_table(table, sink, compression="none", use_dictionary=False)
        except pa.ArrowNotImplementedError as error:
            raise InputError(f"A column of the data frame must be converted: {error}") from None
        file.write(memoryview(sink.getvalue()))


def _to_arrow(frame: Any, *, is_whole: bool = True) -> pa.Table:
    if isinstance(frame, pa.Table):
        return frame
    if not hasattr(frame, "iloc"):  # one shapely geometry
        return pa.table({"geometry": _wkb([frame], with_srids=True)})
    if frame.ndim == 1:  # a GeoSeries
        frame = frame.to_frame("geometry")
    positions, levels = column_positions(frame.columns.tolist(), frame.index, is_whole=is_whole)
    held = [values for _, values in frame.items()]
    held += map(frame.index.get_level_values, range(len(levels)))
    columns = {name: held[position] for name, position in positions.items()}
    # A code names the CRS, since its full definition changes with the version of PROJ.
    shapes = {
        name: {"encoding": "WKB", "crs": values.array.crs and values.array.crs.to_string()}
        for name, values in columns.items()
        if values.dtype.name == "geometry"
    }
    geo = {"primary_column": getattr(frame, "active_geometry_name", None), "columns": shapes}
    notes: dict[str, Any] = {"geo": geo}
    if levels:  # noted as pandas does in Parquet
        fields = [{"field_name": column, "name": name} for column, name in levels.items()]
        notes["pandas"] = {"index_columns": list(levels), "columns": fields}
    metadata = {key: json.dumps(note, default=str) for key, note in notes.items()}
    arrays = [to_array(values) for values in columns.values()]
    return pa.Table.from_arrays(arrays, list(columns), metadata=metadata)


def column_positions(
    labels: list[Any], index: Any, *, is_whole: bool = True
) -> tuple[dict[str, int], dict[str, Any]]:
    """Return the columns with the index among them, and the name of each level by its column.

    The positions of the levels follow those of the frame's own columns.
    """
    is_row_numbers = index.nlevels == 1 and index.name is None and index.dtype.kind in "iu"
    is_plain = is_row_numbers and is_whole and _counts_from_zero(index)
    levels = () if is_plain else tuple(index.names)
    return _positions(tuple(map(str, labels)), is_row_numbers, *levels)


def _counts_from_zero(index: Any) -> bool:
    import pandas as pd

    if isinstance(index, pd.RangeIndex):
        return range(index.start, index.stop, index.step) == range(len(index))
    return bool(index.equals(pd.RangeIndex(len(index))))


@lru_cache(maxsize=16, typed=True)  # a server sends the same header again and again
def _positions(
    labels: tuple[str, ...], is_row_numbers: bool, *levels: Any
) -> tuple[dict[str, int], dict[str, Any]]:
    is_taken = [level is not None and str(level) in labels for level in levels]
    wanted = [
        "index" if level is None or taken else str(level)
        for level, taken in zip(levels, is_taken, strict=True)
    ]
    names = distinct([*labels, *wanted])
    own = names[(count := len(labels)) :]
    columns = {name: position for position, name in enumerate(names[:count])}
    for level in reversed(range(len(levels))):
        column = {own[level]: count + level}
        # Filtering a frame must not shift the columns that are given by position.
        columns = columns | column if is_row_numbers or is_taken[level] else column | columns
    return columns, dict(zip(own, levels, strict=True))


def to_array(values: Any) -> pa.Array:
    if values.dtype.name == "geometry":
        # A shape keeps its SRID when GeoPandas transforms it, so the column's CRS comes first.
        return _wkb(values.to_numpy(), with_srids=not values.array.crs)
    try:
        array = pa.array(values, from_pandas=True)
        # Periods and intervals would otherwise be bare ordinals.
        kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
        # Arrow gives all datetimes the first one's zone, or its lack of one. Text keeps each.
        objects = values.dropna() if values.dtype == object and pa.types.is_temporal(kind) else ()
        mixed = len({getattr(cell, "tzinfo", None) is None for cell in objects}) > 1
        if not (mixed or isinstance(kind, pa.BaseExtensionType) or kind == pa.struct([])):
            return array
    except pa.ArrowException, OverflowError:
        pass  # Python objects of several types, shapely's among them
    cells = zip(values, values.isna(), strict=True)
    return pa.array([None if gap else _spell(cell) for cell, gap in cells], pa.large_string())


def _wkb(shapes: Any, *, with_srids: bool) -> pa.Array:
    return pa.array(shapely.to_wkb(shapes, include_srid=with_srids), pa.large_binary())


def _spell(cell: Any) -> str:
    srid = shapely.get_srid(cell) if isinstance(cell, shapely.Geometry) else 0
    return f"SRID={srid};{cell}" if srid > 0 else str(cell)
