"""Every shard's receipt in one table, which the commit checks against a listing and then stores."""

import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.errors import DamagedStoreError
from geobatch.io.ahead import map_ahead
from geobatch.store.documents import read_array, write_array
from geobatch.store.layout import BlockGroup, Layout, ShardedArray
from geobatch.store.run import WRITE_STAGE, Run

_BATCH = 4096
_UNCOUNTED = 2**64 - 1  # in the receipts of revision 1
_SAVE_SECONDS = 5.0
_PAUSE_PER_SAVE = 50  # so that saving a huge table takes a fiftieth of the time at most


class ReceiptTable:
    """A row for each shard, filled as the tasks report: its size, its checksum, its missing
    vectors, and the bits of the largest error that interpolating it showed.

    A copy is saved now and then, so that a resumed run need not read each receipt's own file.
    """

    def __init__(self, run: Run, layout: Layout) -> None:
        self._run, self._layout, self._copy = run, layout, run.work / "receipt-table.npy"
        self._due = time.monotonic() + _SAVE_SECONDS
        self.rows: NDArray[np.uint64] = np.zeros((layout.shards, 4), np.uint64)
        with suppress(DamagedStoreError):
            self.rows[:] = read_array(self._copy)

    def add(self, index: int, receipt: Mapping[str, Any]) -> None:
        task = self._layout.task(index)
        self.rows[task.rows] = [_row(*receipt[array.name]) for array in task.arrays]
        if (start := time.monotonic()) > self._due:
            write_array(self._copy, self.rows)
            self._due = start + max(_SAVE_SECONDS, _PAUSE_PER_SAVE * (time.monotonic() - start))

    def complete(self, done: Iterable[int]) -> NDArray[np.uint64]:
        """Add the receipts of those tasks that reported to another driver, and return all rows."""
        known = np.concatenate([sizes.all(axis=1) for _, _, sizes in self._column(0)])
        unknown = (index for index in done if not known[index])
        while indices := list(islice(unknown, _BATCH)):
            receipts = self._run.load_receipts(WRITE_STAGE, indices)
            for index, receipt in zip(indices, receipts, strict=True):
                self.add(index, receipt)
        return self.rows

    def missing(self) -> dict[str, tuple[int, int]]:
        """Return how many of each feature's rows or cells have no value, and how many it has."""
        return {
            array.name: (int(counts.sum()), math.prod(group.sizes.values()))
            for group, _, table in self._column(2)
            for array, counts in zip(group.arrays, table.T, strict=True)
            if array.name == array.feature and (counts != _UNCOUNTED).all()
        }

    def errors(self) -> dict[str, float]:
        """Return the largest error found in each feature that was interpolated."""
        return {
            array.name: float(bits.view(np.float64).max())
            for group, _, table in self._column(3)
            for array, bits in zip(group.arrays, table.T, strict=True)
            if bits.any()
        }

    def void_lost(self) -> bool:
        """Delete the receipts of shards that are missing or have the wrong size, to redo them."""
        lost = sorted(set(self._lost()))
        if lost:
            self._copy.delete()
        for index in lost:
            self.rows[self._layout.task(index).rows] = 0
            self._run.receipt(WRITE_STAGE, index).delete()
        return bool(lost)

    def _lost(self) -> Iterator[int]:
        for group, span, sizes in self._column(0):
            at_once = self._run.store.requests_at_once
            found = map_ahead(partial(self._listed, group), group.arrays, at_once)
            for listed, expected in zip(found, sizes.T, strict=True):
                yield from (span.start + np.flatnonzero(listed != expected)).tolist()

    def _listed(self, group: BlockGroup, array: ShardedArray) -> NDArray[np.uint64]:
        """Return the size that each task's shard of an array has in the store."""
        found = np.zeros(group.counts, np.uint64)
        axes = [array.dims.index(dim) for dim in group.block]
        folder = self._run.store / array.name
        shard_key = re.compile("c" + "/([0-9]+)" * len(array.dims))
        for file in folder.walk():
            if key := shard_key.fullmatch(file.url, len(folder.url) + 1):
                with suppress(IndexError):
                    found[tuple(int(key[axis + 1]) for axis in axes)] = file.size
        return found.ravel()

    def _column(self, column: int) -> Iterator[tuple[BlockGroup, range, NDArray[np.uint64]]]:
        """Yield each group, its tasks, and one column of its receipts by task and array."""
        for group, span in self._layout.spans():
            if span:
                rows = slice(self._layout.task(span[0]).rows.start, None)
                values = self.rows[rows, column][: len(span) * len(group.arrays)]
                yield group, span, values.reshape(len(span), -1)


def _row(size: int, checksum: int, missing: int = _UNCOUNTED, error: float = 0) -> list[int]:
    return [size, checksum, missing, int(np.float64(error).view(np.uint64))]
