"""The finished entities and tiles in the scratch folder: a file of each for every range."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geobatch.io import Location
from geobatch.readers.spill import overlaps, read_range


def read_rows(
    folder: Location, staged: Mapping[str, Any], kind: str, rows: slice
) -> dict[str, Any]:
    """Return some entities or tiles: numbers as NumPy arrays, and text and bytes as Arrow ones."""
    tables = []
    for number, start, stop in overlaps([0, *accumulate(staged[kind])], rows.start, rows.stop):
        columns = read_range(folder / f"{kind}/{number}.arrow", start, stop)
        if kind == "tiles":  # each range counts its entities from 0
            columns["tile_start"] = pc.add(columns["tile_start"], sum(staged["entities"][:number]))
        tables.append(pa.table(columns))
    table = pa.concat_tables(tables)
    return {
        name: np.asarray(column) if pa.types.is_primitive(column.type) else column.combine_chunks()
        for name, column in zip(table.column_names, table.columns, strict=True)
    }
