"""Feather, which is Arrow's own file format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Self

import pyarrow as pa

from geobatch.io import Location
from geobatch.readers.geoparquet import shape_columns
from geobatch.readers.options import TableOptions
from geobatch.readers.parquet import ParquetReader


@dataclass(kw_only=True)
class FeatherReader(ParquetReader):
    """It notes shapes and a pandas index as Parquet does. A file is one piece."""

    @classmethod
    def open(cls, file: Location, options: TableOptions) -> Self:
        with file.open() as raw, pa.ipc.open_file(raw) as feather:
            schema, rows = feather.schema, feather.count_rows()
        return cls._of(schema, rows, shape_columns(schema, file), [0, 1])

    def _stored(
        self, raw: IO[bytes], names: Sequence[str], start: int, stop: int
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        feather, row = pa.ipc.open_file(raw), 0
        for number in range(feather.num_record_batches):
            batch = feather.get_batch(number).select(names)
            batch.validate(full=True)  # the format has no checksums, and Arrow trusts its offsets
            yield row, batch
            row += len(batch)
