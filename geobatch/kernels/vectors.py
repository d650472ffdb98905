"""Work on vectors that have a row each."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.kernels import Numbers
from geobatch.kernels.jit import kernel
from geobatch.kernels.lanes import LANES, load, load_some, store, store_some, transpose

Window = tuple[slice, slice]


def incomplete_rows(vectors: NDArray[Any]) -> NDArray[np.bool_]:
    """Flag the rows of floats that hold a NaN or an infinity."""
    bits = vectors.view(f"u{vectors.itemsize}")
    return _has_bits(bits, np.array(np.inf, vectors.dtype).view(bits.dtype)[()])


@kernel
def _has_bits(rows: Numbers, wanted: Any) -> NDArray[np.bool_]:
    flags = np.empty(len(rows), np.bool_)
    for row in range(len(rows)):
        found = False
        for column in range(rows.shape[1]):
            found |= (rows[row, column] & wanted) == wanted
        flags[row] = found
    return flags


@kernel
def squared_distances(vectors: Numbers, others: Numbers) -> NDArray[np.float64]:
    """Return `(others, vectors)` distances, which are exactly 0 between equal ones."""
    out = np.empty((len(others), len(vectors)))
    width, sums = vectors.shape[1], np.empty(4 * LANES, vectors.dtype)
    for row in range(len(vectors)):
        for other in range(len(others)):
            sums[:] = 0  # several sums side by side make a loop that vectorises
            for start in range(0, width, len(sums)):
                one, two = vectors[row, start : start + len(sums)], others[other, start:]
                for lane in range(len(one)):
                    sums[lane] += (one[lane] - two[lane]) ** 2
            out[other, row] = sums.sum()
    return out


@kernel
def move_members(
    sums: Numbers, members: Numbers, nearest: Numbers, vectors: Numbers, weights: Numbers
) -> None:
    """Give each vector to its nearest cluster, and keep the clusters' weighted sums right."""
    for row in np.flatnonzero(members != nearest):
        for cluster, weight in ((members[row], -weights[row]), (nearest[row], weights[row])):
            if cluster >= 0:
                for column in range(vectors.shape[1]):
                    sums[cluster, column] += weight * vectors[row, column]
        members[row] = nearest[row]


def copy_planes(rows: Numbers, corner: tuple[int, int], planes: Numbers, window: Window) -> None:
    """Copy a window of `planes[feature, y, x]` to `rows[y, x, feature]`, from a corner on."""
    bits = f"u{rows.itemsize}"  # Numba has no float16
    down, across = window
    box = down.start, across.start, down.stop - down.start, across.stop - across.start
    _copy_planes(rows.view(bits), corner, planes.view(bits), box)


@kernel
def _copy_planes(
    rows: Numbers, corner: tuple[int, int], planes: Numbers, box: tuple[int, int, int, int]
) -> None:
    top, left, height, width = box
    square = np.zeros((LANES, LANES), planes.dtype)
    for y in range(height):
        for x in range(0, width, LANES):
            for first in range(0, len(planes), LANES):
                count = min(LANES, len(planes) - first)
                for lane in range(count):
                    line = load_some(planes, (first + lane, top + y, left + x), width - x)
                    store(square, lane, line)
                transpose(square, 0)
                for lane in range(min(LANES, width - x)):
                    at = (corner[0] + y, corner[1] + x + lane, first)
                    store_some(rows, at, load(square, lane), count)
