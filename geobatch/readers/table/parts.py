"""The spill: Arrow IPC files, from which any range of rows and columns is cheap to read."""

import json
from collections.abc import Collection, Hashable, Mapping

import pyarrow as pa

from geobatch.io import Location
from geobatch.io.local import aligned_buffer

_STRIDE = 2**15
"""Rows in a record batch, the least that can be read."""


def write_part(file: Location, columns: Mapping[str, pa.Array]) -> None:
    """Write the columns. Those that share their memory, such as lon and its source, go in once."""
    distinct: dict[Hashable, tuple[int, pa.Array]] = {}
    fields = {}
    for key, values in columns.items():
        addresses = (None if buffer is None else buffer.address for buffer in values.buffers())
        memory = values.type, values.offset, *addresses
        fields[key], _ = distinct.setdefault(memory, (len(distinct), values))
    table = pa.Table.from_arrays(
        [values for _, values in distinct.values()],
        list(map(str, range(len(distinct)))),
        metadata={"fields": json.dumps(fields)},
    )

    def write(sink: pa.NativeFile) -> None:
        with pa.ipc.new_file(sink, table.schema) as writer:
            writer.write_table(table, _STRIDE)

    # Measured first: a buffer that grows would be copied again and again.
    write(counter := pa.MockOutputStream())
    buffer = aligned_buffer(counter.size())
    write(pa.FixedSizeBufferWriter(pa.py_buffer(buffer)))
    file.write(buffer)


def read_part(
    file: Location, keys: Collection[str], start: int, stop: int
) -> dict[str, pa.ChunkedArray]:
    """Return those of the columns that the part has."""
    with file.open() as raw:
        present = json.loads(pa.ipc.open_file(raw).schema.metadata[b"fields"])
        fields = {key: present[key] for key in keys if key in present}
        if not fields:
            return {}
        wanted = sorted(set(fields.values()))
        options = pa.ipc.IpcReadOptions(included_fields=wanted, use_threads=False)
        reader = pa.ipc.open_file(raw, options=options)
        numbers = range(start // _STRIDE, -(-stop // _STRIDE))
        table = pa.Table.from_batches(map(reader.get_batch, numbers))
    table = table.slice(start % _STRIDE, stop - start)
    return {key: table[str(field)] for key, field in fields.items()}
