"""Squares of cells around scattered points of a map that may not fit in memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from geobatch.geometry.grid import Indices
from geobatch.readers.rasters import cache

Sizes = tuple[int, int, int]
"""Time steps, rows and columns."""

_LEAST_BLOCK_VALUES = 2**16


class Corners(NamedTuple):
    """The time step, the first row and the first column of each patch."""

    steps: Indices
    tops: Indices
    lefts: Indices

    def take(self, which: Indices | slice) -> "Corners":
        return Corners(*(one[which] for one in self))


@dataclass(frozen=True)
class Blocking:
    """A map cut into the blocks that are read, with all of their bands, at once."""

    sizes: Sizes
    block: Sizes
    wraps: bool
    """Whether the first column follows the last."""

    @classmethod
    def of(cls, sizes: Sizes, chunks: Sizes, *, bands: int, itemsize: int, wraps: bool) -> Self:
        """Follow the file's own chunks, so that a lone point decodes no more than it must."""
        block = list(map(min, chunks, sizes, strict=True))
        while bands * itemsize * math.prod(block) > cache.THREAD_BYTES and max(block) > 1:
            block[block.index(max(block))] = -(-max(block) // 2)
        while bands * math.prod(block) < _LEAST_BLOCK_VALUES and block[1:] != list(sizes[1:]):
            axis = min(
                (axis for axis in (1, 2) if block[axis] < sizes[axis]), key=block.__getitem__
            )
            block[axis] = min(2 * block[axis], sizes[axis])
        return cls(sizes, (block[0], block[1], block[2]), wraps)

    @cached_property
    def counts(self) -> list[int]:
        return [-(-size // extent) for size, extent in zip(self.sizes, self.block, strict=True)]

    @property
    def count(self) -> int:
        return math.prod(self.counts)

    def spans(self, number: int) -> list[slice]:
        axes = zip(np.unravel_index(number, self.counts), self.block, self.sizes, strict=True)
        return [slice(int(at) * n, min((int(at) + 1) * n, size)) for at, n, size in axes]

    def order(self, corners: Corners, size: int) -> Indices:
        """Number patches by their block, below twice `count`.

        Those that cross an edge come last. Among the others, they would have each block's
        neighbours read with it.
        """
        first = self._numbers(corners)
        if size == 1:
            return first
        last = self._numbers(Corners(corners.steps, *(one + size - 1 for one in corners[1:])))
        return np.where(first == last, first, first + self.count)

    def visits(self, corners: Corners, size: int) -> Iterator[tuple[int, Indices, Corners]]:
        """Yield each block that patches overlap, with those patches and where they lie in it."""
        points = np.arange(len(corners.tops))
        if self.count == 1 and size == 1:
            yield 0, points, corners
            return
        if size == len(points) == 1:  # as a server asks
            number, offsets = 0, []
            for cells, extent, count in zip(corners, self.block, self.counts, strict=True):
                along = min(max(cells.item() // extent, 0), count - 1)
                number = number * count + along
                offsets.append(cells - along * extent)
            yield number, points, Corners(*offsets)
            return
        if size == 1:
            numbers = self._numbers(corners)
        else:
            points, corners, numbers = self._overlaps(points, corners, size)
        if (np.diff(numbers) < 0).any():
            order = numbers.argsort(kind="stable")
            points, corners, numbers = points[order], corners.take(order), numbers[order]
        for start, stop in pairwise(np.flatnonzero(np.diff(numbers, prepend=-1, append=-1))):
            number, own = int(numbers[start]), corners.take(slice(start, stop))
            within = (one - span.start for one, span in zip(own, self.spans(number), strict=True))
            yield number, points[start:stop], Corners(*within)

    def on_map(self, corners: Corners, size: int) -> NDArray[np.bool_]:
        """Flag the cells of each patch, as `(points, cells)`, that exist."""
        rows, columns = (one[:, None] + np.arange(size) for one in corners[1:])
        down = (rows >= 0) & (rows < self.sizes[1])
        across = (columns >= 0) & (columns < self.sizes[2]) | self.wraps
        return (down[:, :, None] & across[:, None]).reshape(len(rows), -1)

    def _numbers(self, corners: Corners) -> Indices:
        numbers = np.zeros(len(corners.tops), np.intp)
        for cells, extent, count in zip(corners, self.block, self.counts, strict=True):
            if count > 1:
                numbers = numbers * count + np.clip(cells // extent, 0, count - 1)
        return numbers

    def _overlaps(
        self, points: Indices, corners: Corners, size: int
    ) -> tuple[Indices, Corners, Indices]:
        """Repeat each patch for every block that it overlaps."""
        if self.wraps:  # a patch lies once more for each seam that it crosses
            width = self.sizes[2]
            points, turns = _each_between(
                corners.lefts // width, (corners.lefts + size - 1) // width
            )
            corners = corners.take(points)
            corners = corners._replace(lefts=corners.lefts - turns * width)
        numbers = corners.steps // self.block[0]
        for axis in (1, 2):
            ends = (np.clip(corners[axis] + n, 0, self.sizes[axis] - 1) for n in (0, size - 1))
            which, along = _each_between(*(end // self.block[axis] for end in ends))
            points, corners = points[which], corners.take(which)
            numbers = numbers[which] * self.counts[axis] + along
        return points, corners, numbers


def _each_between(firsts: Indices, lasts: Indices) -> tuple[Indices, Indices]:
    """List every number of each inclusive range, after the position of that range."""
    counts = lasts - firsts + 1
    which = np.repeat(np.arange(len(counts)), counts)
    return which, np.arange(len(which)) + (firsts - np.cumsum(counts) + counts)[which]


def copy_from(block: NDArray[Any], points: Indices, corners: Corners, out: NDArray[Any]) -> None:
    """Copy patches from a `(steps, bands, rows, columns)` block into `out[points]`."""
    from geobatch.kernels.patches import copy_patches

    bits = f"u{block.itemsize}"  # one kernel for all types of a size
    strides = tuple(stride // block.itemsize for stride in block.strides)
    flat = block.ravel("K").view(bits)
    copy_patches(flat, strides, block.shape[2:], points, *corners, out.view(bits))  # type: ignore[arg-type]
