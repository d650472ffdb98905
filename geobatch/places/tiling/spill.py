"""Tables in scratch files, from which a range of a sorted column can be read alone."""

import json
from bisect import bisect_left

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geobatch.io import Location
from geobatch.places.tiling.clipping import batches

BATCH_BYTES = 2**17
_ROW_BYTES = 64
_FIRSTS = b"firsts"


def write_table(file: Location, table: pa.Table, *, sorted_by: str | None = None) -> list[int]:
    """Write a table. If it is sorted, return that column's value about every `BATCH_BYTES`."""
    parts, firsts = table.to_batches(), []
    if sorted_by:
        sizes = np.full(len(table), _ROW_BYTES)
        if "geometry" in table.column_names:
            sizes += np.asarray(pc.binary_length(table["geometry"]))
        [whole] = table.combine_chunks().to_batches()
        parts = [whole[rows] for rows in batches(sizes, BATCH_BYTES)]
        firsts = [part[sorted_by][0].as_py() for part in parts]
    sink = pa.allocate_buffer(table.nbytes + 2**11 * (len(parts) + 8) + 64 * len(firsts))
    stream = pa.FixedSizeBufferWriter(sink)
    with pa.ipc.new_file(stream, table.schema.with_metadata({_FIRSTS: json.dumps(firsts)})) as out:
        for part in parts:
            out.write_batch(part)
    file.write(memoryview(sink)[: stream.tell()])
    return firsts


def read_table(file: Location) -> pa.Table:
    return pa.ipc.open_file(pa.py_buffer(file.read())).read_all().combine_chunks()


def read_range(file: Location, column: str, start: int, stop: int) -> pa.Table:
    """Return the rows whose value in the sorted column is from `start` to before `stop`."""
    with file.open() as stream:
        reader = pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(use_threads=False))
        firsts = json.loads(reader.schema.metadata[_FIRSTS])
        wanted = range(max(bisect_left(firsts, start) - 1, 0), bisect_left(firsts, stop))
        table = pa.Table.from_batches(map(reader.get_batch, wanted), reader.schema)
    first, last = np.searchsorted(np.asarray(table[column]), [start, stop])
    return table.slice(first, last - first).replace_schema_metadata()
