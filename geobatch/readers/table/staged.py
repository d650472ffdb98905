"""A table that has been read and checked, and lies in parts in a scratch folder."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
from pydantic import JsonValue

from geobatch.io import Location
from geobatch.io.ahead import map_ahead
from geobatch.readers.base import whole
from geobatch.readers.columns import facts, spellings, stored
from geobatch.readers.spill import overlaps, read_range
from geobatch.settings import Value

DERIVED_SPEED = "speed"
"""The key of a column that has files of its own, one beside each part."""

_LoadedRows = tuple[int, dict[str, pa.ChunkedArray]]
"""A number of rows of one part, and their columns."""


class Column(Value):
    """One variable of a table store, and where in the parts its values are."""

    dtype: str
    """The name of a Zarr v3 data type."""
    attributes: dict[str, JsonValue]
    item_bytes: int
    """Mean bytes per row."""
    keys: tuple[str, ...]
    """Its names in the parts. There are several if the files spell it differently."""
    type: str
    cells: int | None = None
    """The column's `Facts`, if its text still has to be parsed."""
    gaps: bool = False
    """Whether the column only flags the values that are missing."""
    padded: bool = False
    """Whether its text may hold a number in two spellings."""

    def convert(self, windows: Sequence[_LoadedRows]) -> pa.Array:
        kind, chunks = stored.read_type(self.type), []
        for rows, columns in windows:
            key = next((key for key in self.keys if key in columns), None)
            if key is None or columns[key].null_count == rows:
                chunks.append(pa.nulls(rows, kind))
                continue
            for chunk in columns[key].chunks:
                if self.cells is not None:
                    chunk = facts.parse(chunk, kind, facts.Facts(self.cells))
                chunks.append(chunk.cast(kind))
        values = whole(pa.chunked_array(chunks))
        return values.is_null() if self.gaps else values


class StagedTable(Value):
    parts: dict[str, int]
    """The rows in each, in order."""
    columns: dict[str, Column]
    inputs: dict[str, tuple[str, ...]]
    """The columns that make up each encoder input."""
    summary: dict[str, Any]

    @cached_property
    def edges(self) -> list[int]:
        """The first row of each part, and then the number of rows."""
        return [0, *itertools.accumulate(self.parts.values())]

    @property
    def rows(self) -> int:
        return self.edges[-1]

    def read(
        self, folder: Location, names: Sequence[str], start: int, stop: int
    ) -> dict[str, pa.Array]:
        """Return some rows of these columns, in their own types."""
        windows = self._windows(folder, names, start, stop)
        return {name: self.columns[name].convert(windows) for name in names}

    def read_stored(
        self, folder: Location, names: Sequence[str], start: int, stop: int
    ) -> dict[str, Any]:
        """Return them as the store holds them: Arrow arrays of text or bytes, else NumPy."""
        return {
            name: stored.to_stored(values, self.columns[name].dtype, self.columns[name].attributes)
            for name, values in self.read(folder, names, start, stop).items()
        }

    def merged_spellings(self, folder: Location, name: str) -> str | None:
        """Show two different cells of a column that are read as one number, if it has any."""
        text = self.columns[name].model_copy(update={"type": "string"})
        parts = (self._windows(folder, [name], *rows) for rows in itertools.pairwise(self.edges))
        return spellings.merged(map(text.convert, parts))

    def _windows(
        self, folder: Location, names: Sequence[str], start: int, stop: int
    ) -> list[_LoadedRows]:
        keys, parts = {key for name in names for key in self.columns[name].keys}, list(self.parts)

        def read(overlap: tuple[int, int, int]) -> _LoadedRows:
            number, first, last = overlap
            columns = read_range(folder / parts[number], first, last, keys)
            if DERIVED_SPEED in keys:
                columns |= read_range(folder / f"{parts[number]}.{DERIVED_SPEED}", first, last)
            return last - first, columns

        return list(map_ahead(read, overlaps(self.edges, start, stop), folder.requests_at_once))
