"""Exact quantiles of a table that is seen only a block at a time.

A float32 has a 32-bit key that sorts as it does. Each pass counts the next few bits of those keys
that begin like a wanted one. Counts add up, so the partitioning cannot matter.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.encoders.fitting import Block, FitData

Integers = NDArray[np.int64]

_PASSES = ((16, 16), (8, 8), (0, 8))  # the lowest bit, and how many
_SIGN = 2**31


def quantile_boundaries(data: FitData, bins: tuple[int, int]) -> list[NDArray[np.float32]] | None:
    """Return the longitudes and the latitudes that split the rows most evenly. None if no rows.

    Equal values cannot be split, so a boundary goes to the nearer end of their run. No bucket is
    empty; heavy ties give fewer buckets.
    """
    searches = [_Search(count) for count in bins]
    for number, (shift, bits) in enumerate(_PASSES, 1):
        prefixes = [np.unique(search.keys) for search in searches]
        stage = f"quantiles {number} of {len(_PASSES)}"
        counts = np.zeros((sum(map(len, prefixes)), 2**bits), np.int64)
        for cells, found in data.scan(stage, partial(_count_digits, prefixes, shift, bits)):
            counts.reshape(-1)[cells] += found
        if not counts.any():
            return None
        for search, own in zip(searches, np.split(counts, [len(prefixes[0])]), strict=True):
            search.narrow(own)
    return [search.boundaries() for search in searches]


class _Search:
    """Closes in on the value at each of the ranks 0, n/bins, 2n/bins..."""

    def __init__(self, bins: int) -> None:
        self.bins, self.total = bins, 0
        self.keys = np.zeros(bins, np.int64)  # the bits that are known so far
        self.below = np.zeros(bins, np.int64)  # how many values begin with less
        self.equal = np.zeros(bins, np.int64)  # and how many with the same

    @property
    def ranks(self) -> Integers:
        return np.arange(self.bins) * self.total // self.bins

    def narrow(self, counts: Integers) -> None:
        """Take the counts of the next digit, with a row for each distinct key."""
        self.total = self.total or int(counts.sum())
        digits = counts.shape[1]
        first = np.unique(self.keys, return_inverse=True)[1] * digits
        before = np.concatenate([[0], counts.cumsum()])
        cell = before.searchsorted(before[first] + self.ranks - self.below, side="right") - 1
        self.keys = self.keys * digits + cell - first
        self.below += before[cell] - before[first]
        self.equal = counts.reshape(-1)[cell]

    def boundaries(self) -> NDArray[np.float32]:
        values = _values(self.keys)
        after = 2 * (self.ranks - self.below) > self.equal
        edges = np.where(after, np.nextafter(values, np.float32(np.inf)), values)
        splits, first = np.unique(self.below + after * self.equal, return_index=True)
        return np.asarray(edges[first[(splits > 0) & (splits < self.total)]])


def _sorted_keys(values: NDArray[Any]) -> Integers:
    bits = np.sort(values.astype(np.float32)).view(np.uint32).astype(np.int64)
    return np.where(bits < _SIGN, bits + _SIGN, 2 * _SIGN - bits)  # -0 and 0 share a key


def _values(keys: Integers) -> NDArray[np.float32]:
    bits = np.where(keys >= _SIGN, keys - _SIGN, 2 * _SIGN - keys)
    return bits.astype(np.uint32).view(np.float32)


def _count_digits(prefixes: list[Integers], shift: int, bits: int, block: Block) -> Integers:
    """Return the cells of the table of counts that are not zero, above their counts."""
    tables = []
    for values, wanted in zip((block.lon, block.lat), prefixes, strict=True):
        edges = ((wanted[:, None] << bits) + np.arange(2**bits + 1)) << shift
        tables.append(np.diff(_sorted_keys(values).searchsorted(edges)).ravel())
    counts = np.concatenate(tables)
    filled = np.flatnonzero(counts)
    return np.stack([filled, counts[filled]])
