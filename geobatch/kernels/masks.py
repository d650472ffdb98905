"""Which cells of a window a set of polygons touches."""

import math

import numpy as np
from numpy.typing import NDArray

from geobatch.kernels.jit import helper, kernel


@kernel
def mark_touched(
    rings: NDArray[np.float64], left: float, top: float, pad: float, touched: NDArray[np.bool_]
) -> None:
    """Set the cells that the polygons touch, once each cell is grown by `pad` on every side.

    `rings` holds (column, row) vertices, with a NaN after each closed ring. Shells turn one way
    and holes the other. A cell is touched if an edge meets it, or else if its centre is inside.
    """
    height, width = touched.shape
    winding = np.zeros((height, width + 1), np.int32)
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
            if y0 <= row + 0.5 < y1:
                winding[row, _clamp(x0 + (row + 0.5 - y0) * slope + 0.5, width)] += turn
    for row in range(height):
        inside = 0
        for column in range(width):
            inside += winding[row, column]
            touched[row, column] |= inside != 0


@helper
def _clamp(position: float, size: int) -> int:
    return int(min(max(position, 0.0), size))
