"""The finished entities and tiles in the scratch folder: a file of each for every range."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from geobatch.geometry.flat import offsets_of
from geobatch.io import Location
from geobatch.places.tiling.spill import read_range, write_table


def write_range(folder: Location, number: int, *, entities: pa.Table, tiles: pa.Table) -> None:
    for kind, table in (("entities", entities), ("tiles", tiles)):
        numbered = table.append_column("row", [np.arange(len(table))])
        write_table(folder / f"{kind}/{number}.arrow", numbered, sorted_by="row")


def read_entities(folder: Location, entities: Sequence[int], rows: slice) -> dict[str, Any]:
    """Return some of the store's rows, given how many each range has."""
    return _columns(pa.concat_tables(t for _, t in _read(folder / "entities", entities, rows)))


def read_tiles(
    folder: Location, tiles: Sequence[int], entities: Sequence[int], rows: slice
) -> dict[str, Any]:
    numbers, tables = zip(*_read(folder / "tiles", tiles, rows), strict=True)
    columns = _columns(pa.concat_tables(tables))
    # Each range counts its entities from 0.
    before = np.repeat(offsets_of(np.array(entities))[list(numbers)], list(map(len, tables)))
    return columns | {"tile_start": columns["tile_start"] + before}


def _read(folder: Location, counts: Sequence[int], rows: slice) -> Iterator[tuple[int, pa.Table]]:
    offsets = offsets_of(np.array(counts))
    starts, stops = np.maximum(offsets[:-1], rows.start), np.minimum(offsets[1:], rows.stop)
    for number in np.flatnonzero(starts < stops).tolist():
        start, stop = starts[number] - offsets[number], stops[number] - offsets[number]
        yield number, read_range(folder / f"{number}.arrow", "row", start, stop)


def _columns(table: pa.Table) -> dict[str, Any]:
    """Return numbers as NumPy arrays, and text and bytes as Arrow ones."""
    return {
        name: np.asarray(column) if pa.types.is_primitive(column.type) else column.combine_chunks()
        for name, column in zip(table.column_names, table.columns, strict=True)
    }
