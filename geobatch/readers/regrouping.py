"""Looking a table's rows up in a map that is larger than memory, and reading the map about once.

Rows come in any order, so any stretch of them may touch every block of the map. They are therefore
sorted by block in scratch files, looked up in that order, and then read back in their own.
"""

import json
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from geobatch.errors import DamagedStoreError
from geobatch.io import Location
from geobatch.readers.sorted_files import Keys, SortedFile, SortedFiles, spans
from geobatch.workspace import Workspace

MOST_ROWS = 2**18
"""How many are sorted or looked up at once."""

_PIECE_BYTES = 2**24  # of values that are looked up at once
_TASK_READS_BYTES = 2**27  # of the map
_PIECES_OF_ONE_BLOCK = 16  # after so many, a crowded block is worth reading again in another task
_LISTING = "listing.json"


class Lookup(Protocol):
    """It travels with each task, so it must pickle and be small."""

    def locate(self, rows: slice) -> tuple[Keys, NDArray[Any]]:
        """Return the number of the block that each row needs, and the row's inputs."""

    def look_up(self, inputs: NDArray[Any]) -> NDArray[Any]:
        """Return the values for some rows' inputs."""


@dataclass(frozen=True)
class LookedUp:
    """The values of every row, in scratch files."""

    values: SortedFiles

    def read(self, rows: slice) -> NDArray[Any]:
        files = map(SortedFile._make, json.loads((self.values.folder / _LISTING).read()))
        out, found = np.empty(rows.stop - rows.start, self.values.value), 0
        for records in self.values.pieces(files, rows.start, rows.stop):
            out[records["key"] - rows.start] = records["value"]
            found += len(records)
        if found != len(out):
            raise DamagedStoreError(
                f"The scratch files in {self.values.folder} are damaged. Delete the unfinished "
                "store, and run the job again."
            )
        return out


@dataclass(frozen=True, kw_only=True)
class Regrouping:
    lookup: Lookup
    folder: Location
    rows: int
    blocks: int
    """More than the greatest number of a block."""
    block_bytes: int
    inputs: np.dtype[Any]
    """The type of one row's inputs."""
    values: np.dtype[Any]

    def run(self, workspace: Workspace, name: str) -> LookedUp:
        parts = list(pairwise([*range(0, self.rows, MOST_ROWS), self.rows]))
        located = workspace.map(f"Sorting rows for {name}", self._sort_by_block, parts)
        files = list(map(SortedFile._make, located))
        files = self._by_block.merged(workspace, f"Merging rows for {name}", files)
        groups = spans(files, self._cuts(*self._by_block.sample(files)))
        found = workspace.map(f"Reading the map of {name}", self._look_up, groups)
        files = [SortedFile(*file) for pieces in found for file in pieces]
        files = self._by_row.merged(workspace, f"Merging values of {name}", files)
        (self._by_row.folder / _LISTING).write(json.dumps(files).encode())
        return LookedUp(self._by_row)

    @property
    def _by_block(self) -> SortedFiles:
        """The inputs, with block × rows + row as their key."""
        return SortedFiles(self.folder / "inputs", self.inputs)

    @property
    def _by_row(self) -> SortedFiles:
        return SortedFiles(self.folder / "values", self.values)

    @property
    def _piece_rows(self) -> int:
        # Each piece may read its block again, so large blocks get larger pieces.
        nbytes = min(max(self.block_bytes // 4, _PIECE_BYTES), 4 * _PIECE_BYTES)
        return max(min(nbytes // self.values.itemsize, MOST_ROWS), 1)

    def _sort_by_block(self, part: tuple[int, int]) -> SortedFile:
        start, stop = part
        blocks, inputs = self.lookup.locate(slice(start, stop))
        sharing = self.blocks * self.rows // 2**62 + 1  # neighbours share a number if keys need it
        keys = np.sort(blocks // sharing * self.rows + np.arange(start, stop))
        return self._by_block.write(str(start), keys, inputs.take(keys % self.rows - start, axis=0))

    def _cuts(self, keys: Keys, counts: Keys) -> Keys:
        """Give each task a piece of rows or a share of the map, and whole blocks if it can."""
        blocks = keys // self.rows
        new_blocks = np.minimum(np.diff(blocks, prepend=-1), counts)
        costs = np.maximum(
            counts / self._piece_rows, new_blocks * self.block_bytes / _TASK_READS_BYTES
        )
        at = 1 + np.flatnonzero(np.diff(np.floor(np.cumsum(costs) - costs)))
        earlier_in_block = np.arange(len(at)) - blocks[at].searchsorted(blocks[at])
        is_crowded = (earlier_in_block + 1) % _PIECES_OF_ONE_BLOCK == 0
        return np.where(is_crowded, keys[at], blocks[at] * self.rows)

    def _look_up(self, group: tuple[list[SortedFile], int, int]) -> list[SortedFile]:
        keys, inputs = self._by_block.read(*group)
        pieces, files = -(-len(keys) // self._piece_rows), []
        for piece in np.array_split(np.arange(len(keys)), pieces) if pieces else ():
            rows = keys[piece] % self.rows
            order = rows.argsort(kind="stable")
            values = self.lookup.look_up(inputs.take(piece[order], axis=0))
            files.append(self._by_row.write(str(keys[piece[0]]), rows[order], values))
        return files
