"""A table that has been read and checked, and lies in parts in a scratch folder."""

import bisect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from geobatch.io import Location
from geobatch.io.ahead import map_ahead
from geobatch.readers.columns import arrays, facts, spellings, stored
from geobatch.readers.columns.stored import Column
from geobatch.readers.table.parts import read_part
from geobatch.settings import Value

DERIVED_SPEED = "speed"
"""The key of a column that has files of its own, one beside each part."""

_Window = tuple[int, dict[str, pa.ChunkedArray]]
"""A number of rows of one part, and their columns."""


class ColumnSource(Value):
    """Where in the parts a column's values are, and how to convert them."""

    key: str
    other_keys: tuple[str, ...] = ()
    """Its keys in the parts of files that spell its name otherwise."""
    type: str
    cells: int | None = None
    """The column's `Facts`, if its text still has to be parsed."""
    gaps: bool = False
    """Whether the column only flags the values that are missing."""
    padded: bool = False
    """Whether its text may hold a number in two spellings."""

    @property
    def keys(self) -> tuple[str, ...]:
        return self.key, *self.other_keys


class StagedTable(Value):
    parts: dict[str, int]
    """The rows in each, in order."""
    columns: tuple[Column, ...]
    origins: dict[str, ColumnSource]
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

    def read(self, folder: Location, names: Sequence[str], start: int, stop: int) -> dict[str, Any]:
        """Return columns as the store holds them: Arrow arrays of text or bytes, else NumPy."""
        columns = {column.name: column for column in self.columns}
        values = self.read_arrow(folder, names, start, stop)
        return {name: stored.to_stored(values.pop(name), columns[name]) for name in names}

    def read_arrow(
        self, folder: Location, names: Sequence[str], start: int, stop: int
    ) -> dict[str, pa.Array]:
        """Return columns in their own types."""
        keys = {key for name in names for key in self.origins[name].keys}
        windows = list(self._windows(folder, keys, start, stop))
        return {name: _convert(windows, self.origins[name]) for name in names}

    def merged_spellings(self, folder: Location, name: str) -> str | None:
        """Show two different cells of a column that are read as one number, if it has any."""
        origin = self.origins[name].model_copy(update={"type": "string"})
        return spellings.merged(
            _convert(list(self._windows(folder, set(origin.keys), *rows)), origin)
            for rows in itertools.pairwise(self.edges)
        )

    def encoder_inputs(self, needs: Sequence[str], columns: Mapping[str, Any]) -> dict[str, Any]:
        """Put stored columns together as the keywords of `Encoder.encode`."""
        return {need: _as_input([columns[name] for name in self.inputs[need]]) for need in needs}

    def _windows(
        self, folder: Location, keys: set[str], start: int, stop: int
    ) -> Iterator[_Window]:
        def read(number: int) -> _Window:
            first, last = self.edges[number : number + 2]
            name, rows = self._names[number], (max(start - first, 0), min(stop, last) - first)
            columns = read_part(folder / name, keys, *rows)
            if DERIVED_SPEED in keys:
                columns |= read_part(folder / f"{name}.{DERIVED_SPEED}", keys, *rows)
            return rows[1] - rows[0], columns

        end = min(bisect.bisect_left(self.edges, stop), len(self.parts))
        numbers = range(bisect.bisect(self.edges, start) - 1, end)
        return map_ahead(read, numbers, folder.requests_at_once)

    @cached_property
    def _names(self) -> list[str]:
        return list(self.parts)


def _convert(windows: Sequence[_Window], origin: ColumnSource) -> pa.Array:
    kind = stored.read_type(origin.type)
    chunks = []
    for rows, columns in windows:
        key = next((key for key in origin.keys if key in columns), None)
        if key is None:  # this file lacks the column
            chunks.append(pa.nulls(rows, kind))
            continue
        for chunk in columns[key].chunks:
            if chunk.null_count == len(chunk):
                chunk = pa.nulls(len(chunk), kind)
            elif origin.cells is not None:
                chunk = facts.parse(chunk, kind, facts.Facts(origin.cells))
            chunks.append(chunk.cast(kind))
    values = chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    return values.is_null() if origin.gaps else values


def _as_input(columns: list[Any]) -> NDArray[Any] | pa.Array:
    if len(columns) > 1:
        return np.column_stack(columns)
    [column] = columns
    if isinstance(column, np.ndarray) and column.dtype != object:
        return column
    wkb = column if isinstance(column, pa.Array) else pa.array(column, pa.large_binary())
    return arrays.empty_as_null(wkb)
