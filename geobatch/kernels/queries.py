"""The inner loops of queries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.kernels.jit import kernel

_TILE = 256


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
def add_coverage(
    vertices: NDArray[np.float64], rings: NDArray[np.intp], out: NDArray[np.float64]
) -> None:
    """Add to `out` what, summed along each row, is the signed share of each cell inside rings.

    Vertices are (column, row) within `out`, less its last column; `rings` numbers each one's ring.
    A stretch of an edge within one cell covers the trapezium to its right, and all later cells.
    """
    last_row, last_column = out.shape[0] - 1, out.shape[1] - 2
    for edge in range(len(vertices) - 1):
        x0, y0, x1, y1 = (
            vertices[edge, 0],
            vertices[edge, 1],
            vertices[edge + 1, 0],
            vertices[edge + 1, 1],
        )
        if rings[edge] != rings[edge + 1] or y0 == y1:
            continue
        sign, slope = np.sign(y1 - y0), (x1 - x0) / (y1 - y0)
        low, high = min(y0, y1), max(y0, y1)
        for row in range(max(int(low), 0), min(int(high), last_row) + 1):
            top, bottom = max(low, row), min(high, row + 1)
            one, other = x0 + (top - y0) * slope, x0 + (bottom - y0) * slope
            left, right = min(one, other), max(one, other)
            first = min(max(int(left), 0), last_column)
            final = min(max(int(right), 0), last_column)
            for column in range(first, final + 1):
                start = left if column == first else column
                stop = right if column == final else column + 1
                share = 1.0 if first == final else (stop - start) / (right - left)
                height, middle = sign * (bottom - top) * share, (start + stop) / 2 - column
                out[row, column] += height * (1 - middle)
                out[row, column + 1] += height * middle


@kernel
def weighted_sums(
    values: NDArray[Any], top: int, left: int, weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    """For each plane of `(feature, y, x)`, sum the weighted values and their weights, less NaN."""
    out = np.zeros((2, values.shape[0]))
    for feature in range(values.shape[0]):
        total = weight = 0.0
        for row in range(weights.shape[0]):
            line = values[feature, top + row, left:]
            for column in range(weights.shape[1]):
                if weights[row, column] > 0 and not np.isnan(line[column]):
                    total += weights[row, column] * line[column]
                    weight += weights[row, column]
        out[0, feature], out[1, feature] = total, weight
    return out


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


@kernel
def compare(vectors: NDArray[Any], query: NDArray[np.float64], cosine: bool) -> NDArray[np.float64]:
    """Return each row's cosine to `query`, or its distance.

    In float64, because the cosines of neighbouring cells differ by less than float32 can tell.
    """
    out = np.empty(len(vectors))
    length = np.sqrt((query * query).sum())
    for start in range(0, len(vectors), _TILE):
        count = min(_TILE, len(vectors) - start)
        dots, squares = np.zeros(count), np.zeros(count)
        for feature in range(query.size):
            column, wanted = vectors[start : start + count, feature], query[feature]
            centre = 0.0 if cosine else wanted
            for point in range(count):
                value = column[point] - centre
                dots[point] += value * wanted
                squares[point] += value * value
        for point in range(count):
            norm = np.sqrt(squares[point])
            out[start + point] = dots[point] / (norm * length) if cosine else norm
    return out
