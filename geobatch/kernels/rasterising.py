"""Which cells of a window a set of polygons touches, and how much of each it covers.

Polygons come as `rings`: (column, row) vertices, with a NaN after each closed ring. Shells turn one
way and holes the other.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.kernels.jit import helper, kernel

RUN = 128
"""How many edges in a row share a bounding box, so that a window can pass over them at once."""


@kernel
def mark_touched(
    rings: NDArray[np.float64],
    runs: NDArray[np.intp],
    left: float,
    top: float,
    pad: tuple[float, float],
    touched: NDArray[np.bool_],
) -> None:
    """Set the cells whose centre is inside the polygons, or that an edge comes within `pad` of.

    `pad` counts columns, and then rows. Only the edges of the given `runs` are looked at. Those
    above, below or to the right of the window may be left out.
    """
    (height, width), (across, down) = touched.shape, pad
    entering = np.zeros(height, np.int32)  # the winding number at the start of each row
    changes = np.empty((height, width), np.int32)  # cleared only for the rows that are crossed
    crossed = np.zeros(height, np.bool_)
    for run in runs:
        for vertex in range(run * RUN, min((run + 1) * RUN, len(rings) - 1)):
            x0, y0, x1, y1, turn = _downwards(rings, vertex, left, top)
            if math.isnan(y0 + y1) or y1 < -down or y0 > height + down:
                continue
            slope = (x1 - x0) / (y1 - y0)
            for row in range(_clamp(np.ceil(y0 - down) - 1, height), _clamp(y1 + down + 1, height)):
                enters = x0 if y0 >= row - down else x0 + (row - down - y0) * slope
                leaves = x1 if y1 <= row + 1 + down else x0 + (row + 1 + down - y0) * slope
                first = _clamp(np.ceil(min(enters, leaves) - across) - 1, width)
                for column in range(first, _clamp(max(enters, leaves) + across + 1, width)):
                    touched[row, column] = True
                if not y0 <= row + 0.5 < y1:
                    continue
                column = _clamp(x0 + (row + 0.5 - y0) * slope + 0.5, width)
                if column == 0:
                    entering[row] += turn
                elif column < width:
                    if not crossed[row]:
                        changes[row], crossed[row] = 0, True
                    changes[row, column] += turn
    for row in range(height):
        winding = entering[row]
        if crossed[row]:
            for column in range(width):
                winding += changes[row, column]
                touched[row, column] |= winding != 0
        elif winding:
            touched[row] = True


@kernel
def covered_shares(
    rings: NDArray[np.float64], left: float, top: float, height: int, width: int
) -> NDArray[np.float64]:
    """Return the share of each cell of a window that the polygons cover."""
    shares = np.zeros((height, width + 2))  # at first, the change from each cell to the next
    for vertex in range(len(rings) - 1):
        x0, y0, x1, y1, turn = _downwards(rings, vertex, left, top)
        if not y0 < y1:
            continue
        slope = (x1 - x0) / (y1 - y0)
        for row in range(_clamp(y0, height), _clamp(np.ceil(y1), height)):
            low, high = max(y0, row), min(y1, row + 1)
            one, other = x0 + (low - y0) * slope, x0 + (high - y0) * slope
            _add_edge(shares[row], min(one, other), max(one, other), turn * (high - low))
    for row in range(height):
        covered = 0.0
        for column in range(width):
            covered += shares[row, column]
            shares[row, column] = abs(covered)
    return shares[:, :width]


@kernel
def weighted_sums(
    planes: NDArray[Any], top: int, left: int, weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    """For each plane of `(feature, y, x)`, sum the weighted values and their weights, less NaN."""
    out = np.zeros((2, len(planes)))
    for feature in range(len(planes)):
        total = weight = 0.0
        for row in range(weights.shape[0]):
            line = planes[feature, top + row, left:]
            for column in range(weights.shape[1]):
                if weights[row, column] > 0 and not np.isnan(line[column]):
                    total += weights[row, column] * line[column]
                    weight += weights[row, column]
        out[0, feature], out[1, feature] = total, weight
    return out


@helper
def _downwards(
    rings: NDArray[np.float64], vertex: int, left: float, top: float
) -> tuple[float, float, float, float, int]:
    """Return the edge that starts at a vertex, with its upper end first, and which way it ran."""
    x0, y0 = rings[vertex, 0] - left, rings[vertex, 1] - top
    x1, y1 = rings[vertex + 1, 0] - left, rings[vertex + 1, 1] - top
    return (x1, y1, x0, y0, -1) if y0 > y1 else (x0, y0, x1, y1, 1)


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
