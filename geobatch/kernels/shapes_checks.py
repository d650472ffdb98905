"""Quick tests that spare most shapes a trip through GEOS. Shapes are paths, as in `shapes_wkb`."""

import numpy as np
from numpy.typing import NDArray

from geobatch.kernels.jit import helper, kernel
from geobatch.kernels.shapes import Floats, Paths
from geobatch.kernels.shapes_wkb import MULTIPOINT, OPEN, POINT, Bytes, Integers

_MOST_VERTICES = 100
"""Every pair of a ring's segments is compared, so GEOS is faster for longer rings."""
_GRAZE = 1e-7


@helper
def _turn(xy: Floats, a: int, b: int, c: int) -> int:
    """Return 1 or -1 for the side of the line from a to b that c is on, and 0 if in doubt."""
    left = (xy[b, 0] - xy[a, 0]) * (xy[c, 1] - xy[a, 1])
    right = (xy[b, 1] - xy[a, 1]) * (xy[c, 0] - xy[a, 0])
    doubt = 1e-12 * (abs(left) + abs(right))
    return int(left - right > doubt) - int(right - left > doubt)


@helper
def _apart(xy: Floats, a: int, b: int) -> bool:
    """Tell whether the segments that start at vertices a and b surely do not touch."""
    for axis in range(2):
        a0, a1, b0, b1 = xy[a, axis], xy[a + 1, axis], xy[b, axis], xy[b + 1, axis]
        if max(a0, a1) < min(b0, b1) or max(b0, b1) < min(a0, a1):
            return True
    return (
        _turn(xy, a, a + 1, b) * _turn(xy, a, a + 1, b + 1) > 0
        or _turn(xy, b, b + 1, a) * _turn(xy, b, b + 1, a + 1) > 0
    )


@helper
def _is_simple_ring(xy: Floats, first: int, last: int) -> bool:
    if not 3 <= last - first <= _MOST_VERTICES:
        return False
    if xy[first, 0] != xy[last, 0] or xy[first, 1] != xy[last, 1]:
        return False
    # In a longer ring, a segment that doubles back also touches one that is not its neighbour.
    if last - first == 3:
        return _turn(xy, first, first + 1, first + 2) != 0
    for a in range(first, last - 2):
        for b in range(a + 2, last - (a == first)):
            if not _apart(xy, a, b):
                return False
    return True


@kernel
def surely_valid(paths: Paths, types: Bytes, out: NDArray[np.bool_]) -> None:
    """Flag points, lines that have a length, and short rings that do not touch themselves."""
    xy, first_vertex, kinds, first_path = paths
    for shape in range(len(out)):
        valid = True
        if types[shape] != POINT and types[shape] != MULTIPOINT:
            for path in range(first_path[shape], first_path[shape + 1]):
                first, last = first_vertex[path], first_vertex[path + 1] - 1
                if kinds[path] == OPEN:
                    other = last if xy[first, 0] != xy[last, 0] else min(first + 1, last)
                    valid &= xy[first, 0] != xy[other, 0] or xy[first, 1] != xy[other, 1]
                else:
                    alone = first_path[shape + 1] - first_path[shape] == 1
                    valid &= alone and _is_simple_ring(xy, first, last)
        out[shape] = valid


@helper
def _grazes_corner(ax: float, ay: float, bx: float, by: float, x: float, y: float) -> bool:
    between = (min(ax, bx) <= x <= max(ax, bx)) & (min(ay, by) <= y <= max(ay, by))
    off = (bx - ax) * (y - ay) - (by - ay) * (x - ax)
    return between & (abs(off) <= _GRAZE * (abs(bx - ax) + abs(by - ay)))


@kernel
def shift(
    xy: Floats, offsets: Integers, origins: Floats, side: float, touches: NDArray[np.bool_]
) -> None:
    """Move each run to its own origin, where a square of this side has its corner.

    Flag the runs with a vertex on one of the square's lines, or an edge through one of its corners.
    """
    for run in range(len(touches)):
        found = False
        for vertex in range(offsets[run], offsets[run + 1]):
            x, y = xy[vertex, 0] - origins[run, 0], xy[vertex, 1] - origins[run, 1]
            xy[vertex, 0], xy[vertex, 1] = x, y
            found |= min(abs(x), abs(y), abs(x - side), abs(y - side)) <= _GRAZE
            before = max(vertex - 1, offsets[run])
            ax, ay = xy[before, 0], xy[before, 1]
            for edge in (0.0, side):
                if (ax < edge) != (x < edge):
                    found |= _grazes_corner(ax, ay, x, y, edge, 0.0)
                    found |= _grazes_corner(ax, ay, x, y, edge, side)
        touches[run] = found
