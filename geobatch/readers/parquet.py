"""Parquet and GeoParquet, streamed so that the size of a row group does not matter."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from geobatch.io import Location
from geobatch.readers import base
from geobatch.readers.base import FileError, Reader, RowBatch
from geobatch.readers.columns import arrays
from geobatch.readers.columns.frame_index import level_attributes
from geobatch.readers.columns.names import distinct
from geobatch.readers.encoding import checked_text
from geobatch.readers.geoparquet import shape_columns
from geobatch.readers.options import TableOptions

_TRIAL_ROWS = 256


@dataclass(kw_only=True)
class ParquetReader(Reader):
    """Cuts are numbers of row groups."""

    ranges: dict[str, Sequence[int]] = field(default_factory=dict)
    """The start and step of an index that pandas noted instead of writing it."""
    periods: dict[str, str] = field(default_factory=dict)
    """The pandas type of each column of periods, which the file holds as bare ordinals."""

    @classmethod
    def open(cls, file: Location, options: TableOptions) -> Self:
        with file.open() as raw:
            parquet = pq.ParquetFile(raw)
        schema, metadata = parquet.schema_arrow, parquet.metadata
        shapes = shape_columns(schema, file, parquet)
        return cls._of(schema, metadata.num_rows, shapes, _cuts(metadata))

    @classmethod
    def _of(cls, schema: pa.Schema, rows: int, shapes: dict[str, Any], cuts: list[int]) -> Self:
        names = schema.names
        if len(set(names)) < len(names):
            [(twice, _)] = Counter(names).most_common(1)
            raise FileError(f"It has several columns named {twice!r}. Rename them.")
        pandas = schema.pandas_metadata or {}
        names, ranges, attributes = _with_index(names, pandas, rows)
        return cls(
            names=names,
            ranges=ranges,
            attributes=attributes,
            periods={
                column["field_name"]: column["numpy_type"]
                for column in pandas.get("columns", ())
                if str(column.get("numpy_type")).startswith("period[")
            },
            cuts=cuts,
            geometry=next(iter(shapes), None),
            shapes=shapes,
        )

    def batches(
        self, file: Location, names: Sequence[str], start: int, stop: int
    ) -> Iterator[RowBatch]:
        if start == stop:
            return
        stored = [name for name in names if name not in self.ranges]
        with file.open() as raw:
            for row, batch in self._stored(raw, stored, start, stop):
                checked_text(batch, self.label(file))
                table = pa.table({name: self._column(batch, name, row) for name in names})
                yield from base.slices(table, position=row.__add__, end=stop)

    def _stored(
        self, raw: IO[bytes], names: Sequence[str], start: int, stop: int
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Yield the columns that the file holds, each batch after the number of its first row."""
        parquet = pq.ParquetFile(
            raw, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
        )
        row = sum(parquet.metadata.row_group(group).num_rows for group in range(start))

        def read(rows: int) -> Any:
            return parquet.iter_batches(rows, range(start, stop), names, use_threads=False)

        # The footer cannot tell how large dictionary-encoded text is once it is decoded.
        if (trial := next(read(_TRIAL_ROWS), None)) is None:
            return
        rows = base.BATCH_BYTES * len(trial) // max(trial.nbytes, 1)
        for batch in read(max(min(rows, base.BATCH_ROWS), 1)):
            yield row, batch
            row += len(batch)

    def _column(self, batch: pa.RecordBatch, name: str, row: int) -> pa.Array:
        if name in self.ranges:
            start, step = self.ranges[name]
            return pa.array(start + step * np.arange(row, row + len(batch)))
        if name not in self.periods:
            return batch[name]
        import pandas as pd

        ordinals = arrays.plain(batch[name])
        frequency = pd.PeriodDtype(self.periods[name]).freq
        periods = pd.PeriodIndex.from_ordinals(ordinals.fill_null(0).to_numpy(), freq=frequency)
        return pa.array(periods.astype(str).to_numpy(), pa.string(), mask=arrays.is_null(ordinals))


def _with_index(
    names: list[str], pandas: dict[str, Any], rows: int
) -> tuple[list[str], dict[str, Sequence[int]], dict[str, dict[str, Any]]]:
    """Return the reader's `names`, `ranges` and `attributes`, from what pandas noted."""
    levels = pandas.get("index_columns", [])
    own = {column.get("field_name"): column["name"] for column in pandas.get("columns", ())}
    ranges: dict[str, Sequence[int]] = {}
    columns, attributes = list(names), {}
    for number, level in enumerate(levels):
        if isinstance(level, str):
            column, name, is_kept = level, own.get(level), level in names
        else:
            name, labels = level["name"], range(level["start"], level["stop"], level["step"])
            is_plain = len(levels) == 1 and name is None and labels == range(rows)
            is_kept = len(labels) == rows and not is_plain
            is_named = name is not None and str(name) not in columns
            column = str(name) if is_named else distinct([*columns, "index"])[-1]
            columns.insert(len(ranges) if is_named else len(columns), column)
            ranges[column] = labels.start, labels.step
        if not is_kept:  # tools that drop rows or columns leave the note as it was
            return names, {}, {}
        attributes[column] = level_attributes(number, name)
    return columns, ranges, attributes


def _cuts(metadata: pq.FileMetaData) -> list[int]:
    cuts, rows, size = [0], 0, 0
    for number in range(metadata.num_row_groups - 1):
        group = metadata.row_group(number)
        rows, size = rows + group.num_rows, size + group.total_byte_size
        if rows >= base.BATCH_ROWS or size >= base.BATCH_BYTES:
            cuts.append(number + 1)
            rows = size = 0
    # The first piece is read before the others start, so it is left empty if there are others.
    return [0] * (len(cuts) > 1) + [*cuts, metadata.num_row_groups]
