"""A block of delimited text, split into records, from which columns are copied."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from geobatch.kernels import text
from geobatch.readers.columns import arrays


class Records:
    """The whole records of `data`, which starts with one."""

    def __init__(self, data: bytes, dialect: text.Dialect) -> None:
        self._data, self._dialect = np.frombuffer(data, np.uint8), dialect
        # Sized for the worst case. Pages that are never touched cost nothing.
        marks = np.empty(len(data) + text.MARKS_AT_ONCE, np.int32)
        self._ends = marks[: text.find_marks(self._data, *dialect[:2], marks)]
        edges, firsts = (np.empty(len(self._ends) + 1, np.int32) for _ in range(2))
        blank = np.empty(len(self._ends), bool)
        found = text.split_records(self._data, dialect, self._ends, edges, firsts, blank)
        count, misquoted, self._spans_lines = found
        self.edges, self._firsts = edges[: count + 1], firsts[:count]
        self.fields = np.diff(firsts[: count + 1])
        self.blank = blank[:count]
        self.misquoted = misquoted if misquoted >= 0 else None
        """The first record in which text follows a closing quote."""

    def joined_rows(self, count: int, width: int) -> int | None:
        """Return the first of `count` records that may be several rows between two stray quotes."""
        if not self._spans_lines:
            return None
        record = text.find_joined_rows(self._data, self.edges[: count + 1], self._dialect[0], width)
        return record if record >= 0 else None

    def columns(self, rows: Any, positions: Iterable[int]) -> Iterator[pa.Array]:
        """Yield these columns of the records that `rows` selects. An empty cell is null."""
        records = self.edges[rows], self._firsts[rows], self.fields[rows]
        count, room = len(records[0]), np.empty(len(self._data) + 16, np.uint8)
        for position in positions:
            offsets = np.empty(count + 1, np.int32)
            text.gather_column(
                self._data, self._dialect, self._ends, records, position, offsets, room
            )
            used, room = room[: offsets[-1]], room[offsets[-1] :]
            validity = arrays.validity(offsets[1:] == offsets[:-1])
            buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(used)]
            yield pa.Array.from_buffers(pa.string(), count, buffers)
