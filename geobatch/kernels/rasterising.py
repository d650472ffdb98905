"""Which cells of a window a set of polygons touches, and how much of each it covers."""

import math

import numpy as np
from numpy.typing import NDArray

from geobatch.kernels.jit import helper, kernel


@kernel
def rasterise(
    rings: NDArray[np.float64], left: float, top: float, pad: float, touched: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """Return the share of each cell that the polygons cover, and set the cells that they touch.

    `rings` holds (column, row) vertices, with a NaN after each closed ring. Shells turn one way
    and holes the other. A cell is touched if it is covered, or if an edge comes within `pad` of it.
    """
    height, width = touched.shape
    shares = np.zeros((height, width + 2))  # at first, the change from each cell to the next
    for vertex in range(len(rings) - 1):
        y0, y1 = rings[vertex, 1] - top, rings[vertex + 1, 1] - top
        if math.isnan(y0 + y1) or max(y0, y1) < -pad or min(y0, y1) > height + pad:
            continue
        x0, x1 = rings[vertex, 0] - left, rings[vertex + 1, 0] - left
        turn = 1 if y1 > y0 else -1
        if y0 > y1:
            x0, y0, x1, y1 = x1, y1, x0, y0
        slope = (x1 - x0) / (y1 - y0)
        for row in range(_clamp(np.ceil(y0 - pad) - 1, height), _clamp(y1 + pad + 1, height)):
            enters = x0 if y0 >= row - pad else x0 + (row - pad - y0) * slope
            leaves = x1 if y1 <= row + 1 + pad else x0 + (row + 1 + pad - y0) * slope
            first = _clamp(np.ceil(min(enters, leaves) - pad) - 1, width)
            touched[row, first : _clamp(max(enters, leaves) + pad + 1, width)] = True
            low, high = max(y0, row), min(y1, row + 1)
            if low < high:
                one, other = x0 + (low - y0) * slope, x0 + (high - y0) * slope
                _add_edge(shares[row], min(one, other), max(one, other), turn * (high - low))
    for row in range(height):
        covered = 0.0
        for column in range(width):
            covered += shares[row, column]
            shares[row, column] = abs(covered)
            touched[row, column] |= abs(covered) > 0.5
    return shares[:, :width]


@helper
def _add_edge(changes: NDArray[np.float64], west: float, east: float, height: float) -> None:
    """Cover all of a row that lies to the right of an edge, over the edge's signed `height`."""
    width, before = len(changes) - 2, 0.0
    for column in range(_clamp(west, width), _clamp(east, width) + 2):
        start, stop = min(max(column, west), east), min(max(column + 1, west), east)
        share = min(max(column + 1 - (start + stop) / 2, 0.0), 1.0)  # of a trapezium
        if east > west:
            share = (start - west + (stop - start) * share) / (east - west)
        changes[column] += height * (share - before)
        before = share


@helper
def _clamp(position: float, size: int) -> int:
    return int(min(max(position, 0.0), size))
