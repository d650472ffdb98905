"""Work on vectors that have a row each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.kernels import Numbers
from geobatch.kernels.jit import kernel
from geobatch.kernels.lanes import LANES, load, load_some, store, store_some, transpose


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


def copy_planes(rows: Numbers, planes: Numbers, boxes: Sequence[Sequence[int]]) -> None:
    """Copy windows of `planes[number, feature, y, x]` to `rows[y, x, feature]`.

    A box is the number, the window's top, left, height and width, and its top and left in `rows`.
    """
    bits = f"u{rows.itemsize}"  # Numba has no float16
    _copy_planes(rows.view(bits), planes.view(bits), np.array(boxes, np.int64))


@kernel
def _copy_planes(rows: Numbers, planes: Numbers, boxes: Numbers) -> None:
    square, features = np.zeros((LANES, LANES), planes.dtype), planes.shape[1]
    for number, top, left, height, width, down, across in boxes:
        for y in range(height):
            for x in range(0, width, LANES):
                for first in range(0, features, LANES):
                    count = min(LANES, features - first)
                    for lane in range(count):
                        at = (number, first + lane, top + y, left + x)
                        store(square, lane, load_some(planes, at, width - x))
                    transpose(square, 0)
                    for lane in range(min(LANES, width - x)):
                        to = (down + y, across + x + lane, first)
                        store_some(rows, to, load(square, lane), count)
