"""pandas, GeoPandas and Dask data frames. They are spilled as GeoParquet, and read like files."""

import json
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from geobatch.io import Location
from geobatch.sources.tables.names import distinct
from geobatch.sources.tables.options import TableOptions
from geobatch.sources.tables.readers import base
from geobatch.sources.tables.readers.parquet import ParquetReader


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


def frame_digest(frame: Any) -> str:
    from dask.tokenize import tokenize

    if _is_dask(frame):
        return str(tokenize(frame, str(getattr(frame, "crs", None))))
    # What is spilled, and so all that counts. Dask would pickle each shape on its own.
    table, digest = _to_arrow(frame), xxhash.xxh3_128()
    for start in range(0, len(table) or 1, base.BATCH_ROWS):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table.slice(start, base.BATCH_ROWS))
        digest.update(sink.getvalue())
    return digest.hexdigest()


def _is_dask(frame: Any) -> bool:
    return hasattr(frame, "to_delayed")


def spill_frame(frame: Any, folder: Location) -> None:
    if _is_dask(frame):
        from dask.base import compute
        from dask.delayed import delayed

        write = delayed(_write)
        partitions = enumerate(frame.to_delayed())
        compute([write(rows, folder / f"partition-{number}.frame") for number, rows in partitions])
        return
    size = int(frame.iloc[:1000].memory_usage(deep=True).sum()) // min(len(frame) or 1, 1000)
    step = max(min(base.BATCH_ROWS, 4 * base.BATCH_BYTES // (size + 1)), 1)
    # Converted whole, since a column of Python objects takes its type from all of them.
    table = _to_arrow(frame)
    for start in range(0, len(frame) or 1, step):
        _write_table(table.slice(start, step), folder / f"rows-{start}.frame")


def _write(frame: Any, file: Location) -> None:
    _write_table(_to_arrow(frame), file)


def _write_table(table: pa.Table, file: Location) -> None:
    if not file.stat():  # an earlier attempt's copy may have been read in part
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, compression="none", use_dictionary=False)
        file.write(memoryview(sink.getvalue()))


def _to_arrow(frame: Any) -> pa.Table:
    index = frame.index
    columns = [
        (name or "index", index.get_level_values(level))
        for level, name in enumerate(index.names)
        if name not in frame.columns and (name is not None or index.dtype.kind not in "iu")
    ] + list(frame.items())
    names = distinct(str(name) for name, _ in columns)
    shapes = {
        name: {"encoding": "WKB", "crs": values.array.crs and values.array.crs.to_json_dict()}
        for name, (_, values) in zip(names, columns, strict=True)
        if values.dtype.name == "geometry"
    }
    geo = {"primary_column": getattr(frame, "active_geometry_name", None), "columns": shapes}
    arrays = [_to_array(values) for _, values in columns]
    return pa.Table.from_arrays(arrays, names, metadata={"geo": json.dumps(geo)})


def _to_array(values: Any) -> pa.Array:
    if values.dtype.name == "geometry":
        import shapely

        return pa.array(shapely.to_wkb(values.to_numpy()), pa.large_binary())
    try:
        array = pa.array(values, from_pandas=True)
        # Periods and intervals would otherwise be bare ordinals.
        kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
        if not isinstance(kind, pa.BaseExtensionType):
            return array
    except (pa.ArrowException, OverflowError):
        pass  # Python objects of several types, shapely's among them
    cells = zip(values, values.isna(), strict=True)
    return pa.array([None if missing else str(cell) for cell, missing in cells], pa.large_string())
