"""The spill: Arrow IPC files, from which any range of rows and columns is cheap to read."""

from collections.abc import Collection, Mapping

import pyarrow as pa

from geobatch.io import Location

_STRIDE = 2**15
"""Rows in a record batch, the least that can be read."""


def write_part(file: Location, columns: Mapping[str, pa.Array]) -> None:
    table = pa.Table.from_arrays(list(columns.values()), list(columns))

    def write(sink: pa.NativeFile) -> None:
        with pa.ipc.new_file(sink, table.schema) as writer:
            writer.write_table(table, _STRIDE)

    # Measured first: a buffer that grows would be copied again and again.
    write(counter := pa.MockOutputStream())
    buffer = pa.allocate_buffer(counter.size())
    write(pa.FixedSizeBufferWriter(buffer))
    file.write(memoryview(buffer))


def read_part(file: Location, keys: Collection[str], start: int, stop: int) -> pa.Table:
    """Return those of the columns that the part has."""
    with file.open() as raw:
        present = pa.ipc.open_file(raw).schema.names
        fields = [number for number, key in enumerate(present) if key in keys]
        options = pa.ipc.IpcReadOptions(included_fields=fields or [0], use_threads=False)
        reader = pa.ipc.open_file(raw, options=options)
        numbers = range(start // _STRIDE, -(-stop // _STRIDE))
        table = pa.Table.from_batches(map(reader.get_batch, numbers))
    return table.slice(start % _STRIDE, stop - start)
