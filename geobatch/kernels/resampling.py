"""Blending a raster's cells: at points, and into coarser cells."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.kernels.jit import kernel


@kernel
def add_weighted(
    out: NDArray[Any],
    totals: NDArray[np.float64],
    points: NDArray[np.intp],
    vectors: NDArray[Any],
    cells: NDArray[np.intp],
    weights: NDArray[Any],
) -> None:
    """`out[points] += weights * vectors[cells]`, and likewise `totals`. A point may recur."""
    for term in range(points.size):
        target, source, weight = out[points[term]], vectors[cells[term]], weights[term]
        totals[points[term]] += weight
        for feature in range(target.size):
            target[feature] += weight * source[feature]


@kernel
def halve(planes: NDArray[Any]) -> NDArray[Any]:
    """Return the mean of each square of four cells of `(feature, y, x)`, less any NaN."""
    count, height, width = planes.shape
    out = np.empty((count, (height + 1) // 2, (width + 1) // 2), planes.dtype)
    for plane in range(count):
        for row in range(out.shape[1]):
            # An odd last row or column counts twice, which leaves its mean as it is.
            upper, lower = planes[plane, 2 * row], planes[plane, min(2 * row + 1, height - 1)]
            for column in range(out.shape[2]):
                left, right = np.uint64(2 * column), np.uint64(min(2 * column + 1, width - 1))
                total = present = 0.0
                for value in (upper[left], upper[right], lower[left], lower[right]):
                    if not np.isnan(value):
                        total, present = total + value, present + 1
                out[plane, row, column] = total / present
    return out
