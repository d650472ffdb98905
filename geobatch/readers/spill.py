"""Tables in scratch files, as Arrow IPC, from which a range of rows can be read alone."""

import json
from bisect import bisect, bisect_left
from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geobatch.io import Location
from geobatch.io.local import aligned_buffer
from geobatch.readers.base import whole

BATCH_ROWS = 2**15
BATCH_BYTES = 2**17
"""A batch is the least that can be read. One with a `geometry` column is limited by its bytes."""
_ROW_BYTES = 64


def write_table(file: Location, table: pa.Table, *, sorted_by: str | None = None) -> list[int]:
    """Write a table, and return each batch's first key: its sorted value, or its row number."""
    starts = list(range(0, len(table), BATCH_ROWS))
    if "geometry" in table.column_names:
        sizes = np.asarray(pc.binary_length(table["geometry"])) + _ROW_BYTES
        batches = (np.cumsum(sizes) - sizes) // BATCH_BYTES
        starts = np.unique(batches, return_index=True)[1].tolist()
    firsts = np.asarray(table[sorted_by])[starts].tolist() if sorted_by else starts

    # Columns that share their memory, such as lon and its source, go in once.
    distinct: dict[Hashable, tuple[int, pa.Array]] = {}
    fields = {}
    for name, values in zip(table.column_names, map(whole, table.columns), strict=True):
        addresses = (None if buffer is None else buffer.address for buffer in values.buffers())
        memory = values.type, values.offset, *addresses
        fields[name], _ = distinct.setdefault(memory, (len(distinct), values))
    rows = pa.record_batch(
        {str(field): values for field, values in distinct.values()},
        metadata={"index": json.dumps([fields, firsts, sorted_by])},
    )

    def write(sink: pa.NativeFile) -> None:
        with pa.ipc.new_file(sink, rows.schema) as writer:
            for start, stop in pairwise([*starts, len(rows)]):
                writer.write_batch(rows[start:stop])

    # Measured first: a buffer that grows would be copied again and again.
    write(counter := pa.MockOutputStream())
    buffer = aligned_buffer(counter.size())
    write(pa.FixedSizeBufferWriter(pa.py_buffer(buffer)))
    file.write(buffer)
    return firsts


def read_range(
    file: Location, start: int, stop: int, names: Collection[str] | None = None
) -> dict[str, pa.ChunkedArray]:
    """Return the rows with keys from `start` to before `stop`, in those columns that exist."""
    with file.open() as raw:
        fields, firsts, sorted_by = json.loads(pa.ipc.open_file(raw).schema.metadata[b"index"])
        fields = {name: field for name, field in fields.items() if names is None or name in names}
        if not fields:
            return {}
        wanted = sorted(set(fields.values()))
        options = pa.ipc.IpcReadOptions(included_fields=wanted, use_threads=False)
        reader = pa.ipc.open_file(raw, options=options)
        # The rows of one sorted value may begin in the batch before.
        first = max((bisect_left if sorted_by else bisect)(firsts, start) - 1, 0)
        numbers = range(first, bisect_left(firsts, stop))
        stored = pa.Table.from_batches(map(reader.get_batch, numbers), reader.schema)
    if sorted_by:
        start, stop = np.searchsorted(np.asarray(stored[str(fields[sorted_by])]), [start, stop])
    else:
        start, stop = start - firsts[first], stop - firsts[first]
    return {name: stored[str(field)][start:stop] for name, field in fields.items()}


def read_table(file: Location) -> dict[str, pa.Array]:
    """Return a whole table, with a single request."""
    stored = pa.ipc.open_file(pa.py_buffer(file.read())).read_all()
    fields, *_ = json.loads(stored.schema.metadata[b"index"])
    return {name: whole(stored[field]) for name, field in fields.items()}


def overlaps(edges: Sequence[int], start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Yield the number of each file that holds some of these rows, and their range within it.

    `edges` has the first row of each file, and then the number of all rows.
    """
    for number in range(bisect(edges, start) - 1, bisect_left(edges, min(stop, edges[-1]))):
        first, last = edges[number : number + 2]
        if first < last:
            yield number, max(start - first, 0), min(stop, last) - first
