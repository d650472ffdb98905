"""Proximity and presence of shapes on a regular grid. Shapes are paths, as in `shapes_wkb`."""

import math
from typing import Any

import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

from geobatch.kernels.jit import helper, kernel
from geobatch.kernels.lanes import LANES, greater, lesser, like, load, store, store_some
from geobatch.kernels.shapes_wkb import HOLE, SHELL, Bytes, Integers

Floats = NDArray[np.float64]
Reals = NDArray[Any]
"""float32 or float64."""
Paths = tuple[Floats, Integers, Integers, Integers]
"""Vertices, each path's first vertex, each path's kind, and each shape's first path."""
PointGrid = tuple[float, float, float, int, int]
"""The first point's x and y, the spacing, and the numbers of columns and rows."""

_STRETCH = 24
"""Segments of a long path that are skipped together when all of them are too far to matter."""
_FAR = 1e15
"""In units of the scale. Its square still fits a float32."""


@helper
def _least(a: Any, b: Any) -> Any:
    # Unlike `min`, which must pass NaN on, this is one vector instruction.
    return a if a < b else b


@helper
def _most(a: Any, b: Any) -> Any:
    return a if a > b else b


@helper
def _points_before(value: float, origin: float, per_step: float, count: int) -> int:
    steps: float = _least(_most((value - origin) * per_step, 0.0), float(count))
    return math.ceil(steps)


@helper
def _fill_polygons(
    paths: Paths, shape: int, lattice: PointGrid, flips: Bytes, out: Reals, value: float
) -> None:
    """Set the lattice points inside any of the shape's polygons. `flips` is zeroed scratch."""
    xy, first_vertex, kinds, first_path = paths
    x0, y0, step, columns, rows = lattice
    per_step = 1 / step
    low, high = rows, 0
    for path in range(first_path[shape], first_path[shape + 1]):
        if kinds[path] < SHELL:
            continue
        ax, ay = xy[first_vertex[path + 1] - 1, 0], xy[first_vertex[path + 1] - 1, 1]
        row_a = _points_before(ay, y0, per_step, rows)
        for vertex in range(first_vertex[path], first_vertex[path + 1]):
            bx, by = xy[vertex, 0], xy[vertex, 1]
            if row_a - 1 < (by - y0) * per_step <= row_a:  # most edges cross no row
                ax, ay = bx, by
                continue
            row_b = _points_before(by, y0, per_step, rows)
            for row in range(min(row_a, row_b), max(row_a, row_b)):
                along = _least(_most((y0 + row * step - ay) / (by - ay), 0.0), 1.0)
                flips[row, _points_before(ax + along * (bx - ax), x0, per_step, columns)] ^= 1
            low, high = min(low, row_a, row_b), max(high, row_a, row_b)
            ax, ay, row_a = bx, by, row_b
        # Each polygon is filled on its own, because the parts of a shape may overlap.
        if path + 1 == first_path[shape + 1] or kinds[path + 1] != HOLE:
            for row in range(low, high):
                inside = 0
                for column in range(columns):
                    inside ^= flips[row, column]
                    flips[row, column] = 0
                    if inside:
                        out[row * columns + column] = value
            low, high = rows, 0


@helper
def _approach(
    xy: Floats, a: int, b: int, frame: tuple[float, ...], points: Reals, nearest: Reals
) -> None:
    """Lower each point's squared distance to that of the segment from vertex a to vertex b.

    The segment's own frame is worked out in float64, so the rounding in the loop grows with the
    size of the grid, and not with how far off the segment ends.
    """
    x0, y0, zoom = frame
    ax, ay = (xy[a, 0] - x0) * zoom, (xy[a, 1] - y0) * zoom
    bx, by = (xy[b, 0] - x0) * zoom, (xy[b, 1] - y0) * zoom
    length = math.sqrt((bx - ax) ** 2 + (by - ay) ** 2)
    dx, dy = ((bx - ax) / length, (by - ay) / length) if length > 1e-100 else (1.0, 0.0)
    start, stop = like(points, ax * dx + ay * dy), like(points, bx * dx + by * dy)
    side, ux, uy = like(points, ay * dx - ax * dy), like(points, dx), like(points, dy)
    for at in range(0, len(nearest), LANES):
        x, y = load(points, (0, at)), load(points, (1, at))
        along = x * ux + y * uy
        across = y * ux - side - x * uy
        beyond = along - lesser(greater(along, start), stop)
        store(nearest, at, lesser(across * across + beyond * beyond, load(nearest, at)))


@helper
def _could_be_nearer(xy: Floats, frame: tuple[float, ...], points: Reals, nearest: Reals) -> bool:
    real = nearest.dtype.type
    x0, y0, zoom = frame
    left, bottom, right, top = np.inf, np.inf, -np.inf, -np.inf
    for vertex in range(len(xy)):
        left, right = _least(left, xy[vertex, 0]), _most(right, xy[vertex, 0])
        bottom, top = _least(bottom, xy[vertex, 1]), _most(top, xy[vertex, 1])
    west, east = real((left - x0) * zoom), real((right - x0) * zoom)
    south, north = real((bottom - y0) * zoom), real((top - y0) * zoom)
    found = False
    for point in range(len(nearest)):
        x, y = points[0, point], points[1, point]
        dx, dy = x - _least(_most(x, west), east), y - _least(_most(y, south), north)
        found |= dx * dx + dy * dy < nearest[point]
    return found


@helper
def _decay(distance: Any) -> Any:
    """Return exp(-distance) in float32, to 2e-7 of its value, with no call and no branch."""
    real = np.float32
    capped = _least(distance, real(87))  # beyond it come subnormal floats, which stall the CPU
    halvings = np.floor(capped * real(1 / math.log(2)) + real(0.5))
    rest = halvings * real(0.693359375) - capped - halvings * real(2.12194440e-4)
    series = real(1 / 24) + rest * (real(1 / 120) + rest * real(1 / 720))
    series = real(1) + rest * (real(1) + rest * (real(0.5) + rest * (real(1 / 6) + rest * series)))
    power = np.int32((127 - np.int32(halvings)) << 23).view(np.float32)
    return series * power if distance < real(87) else real(0)


@kernel
def proximity(
    paths: Paths,
    lattice: PointGrid,
    frame: tuple[float, ...],
    points: Reals,
    floor: float,
    nearest: Reals,
    out: Reals,
) -> None:
    """Write exp(-distance) from each shape to each of the lattice's points.

    `frame` is an origin and 1 / scale. `points` holds the x and the y of the lattice in that
    frame, in the precision to work in, padded to whole lanes. `nearest` is scratch, like one
    of its rows.
    """
    xy, first_vertex, _, first_path = paths
    width = out.shape[1]
    flips = np.zeros((lattice[4], lattice[3] + 1), np.uint8)
    for shape in range(len(out)):
        for point in range(len(nearest)):
            nearest[point] = _FAR**2
        _fill_polygons(paths, shape, lattice, flips, nearest, 0.0)
        for path in range(first_path[shape], first_path[shape + 1]):
            first, last = first_vertex[path], first_vertex[path + 1] - 1
            long = last - first > 8 * _STRETCH
            # A few vertices first: they bound the distances, so that most stretches are skipped.
            for vertex in range(first, last + 1 if long or first == last else first, 4 * _STRETCH):
                _approach(xy, vertex, vertex, frame, points, nearest)
            for start in range(first, last, _STRETCH):
                stop = min(start + _STRETCH, last)
                if long and not _could_be_nearer(xy[start : stop + 1], frame, points, nearest):
                    continue
                for vertex in range(start, stop):
                    _approach(xy, vertex, vertex + 1, frame, points, nearest)
        for point in range(len(nearest)):
            if out.itemsize == 8:
                value = math.exp(-math.sqrt(nearest[point]))
                nearest[point] = value if value > floor else 0.0
            else:
                single = _decay(np.sqrt(np.float32(nearest[point])))
                nearest[point] = single if single > np.float32(floor) else np.float32(0)
        for at in range(0, width, LANES):
            store_some(out, (shape, at), load(nearest, at), width - at)


@intrinsic  # type: ignore[untyped-decorator]
def _fused(context: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a·b + c with one rounding, on any CPU."""
    return a(a, b, c), lambda context, builder, signature, values: builder.fma(*values)


@helper
def _exact_difference(a: float, b: float) -> tuple[float, float]:
    high = a - b
    moved = high - a
    return high, (a - (high - moved)) - (b + moved)


@helper
def _exact_product(a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
    high = _fused(a[0], b[0], 0.0)
    return high, _fused(a[0], b[0], -high) + _fused(a[0], b[1], _fused(a[1], b[0], 0.0))


@helper
def _side(ax: float, ay: float, bx: float, by: float, x: float, y: float) -> float:
    """Positive left of the line from a to b. Twice float64's digits decide a touch, as in GEOS."""
    left = _exact_product(_exact_difference(bx, ax), _exact_difference(y, ay))
    right = _exact_product(_exact_difference(by, ay), _exact_difference(x, ax))
    return (left[0] - right[0]) + (left[1] - right[1])


@helper
def _cells_between(a: float, b: float, edges: Floats, step: float) -> tuple[int, int]:
    """Return the range of the closed cells, each from its edge to `step` on, that meet a to b."""
    low, high = min(a, b), max(a, b)
    start = max(_points_before(low, edges[0], 1 / step, len(edges)) - 2, 0)
    stop = min(_points_before(high, edges[0], 1 / step, len(edges)) + 2, len(edges))
    while start < stop and edges[start] + step < low:
        start += 1
    while start < stop and edges[stop - 1] > high:
        stop -= 1
    return start, stop


@kernel
def presence(paths: Paths, xs: Floats, ys: Floats, step: float, out: Reals) -> None:
    """Write 1 for each closed cell that a shape meets. `xs` and `ys` are the cells' low edges."""
    xy, first_vertex, _, first_path = paths
    centres = (xs[0] + step / 2, ys[0] + step / 2, step, len(xs), len(ys))
    flips = np.zeros((len(ys), len(xs) + 1), np.uint8)
    for shape in range(len(out)):
        cells = out[shape]
        for cell in range(len(cells)):
            cells[cell] = 0
        # A cell that no edge touches is inside a polygon just when its centre is.
        _fill_polygons(paths, shape, centres, flips, cells, 1.0)
        for path in range(first_path[shape], first_path[shape + 1]):
            first, last = first_vertex[path], first_vertex[path + 1] - 1
            for vertex in range(first, max(last, first + 1)):
                ax, ay = xy[vertex, 0], xy[vertex, 1]
                bx, by = xy[min(vertex + 1, last), 0], xy[min(vertex + 1, last), 1]
                columns, rows = _cells_between(ax, bx, xs, step), _cells_between(ay, by, ys, step)
                for row in range(rows[0], rows[1]):
                    # The segment meets a cell unless these two corners lie to one side of it.
                    left_y, right_y = ys[row] + step * (bx > ax), ys[row] + step * (bx <= ax)
                    for column in range(columns[0], columns[1]):
                        left_x = xs[column] + step * (by <= ay)
                        right_x = xs[column] + step * (by > ay)
                        if (
                            cells[row * len(xs) + column] == 0
                            and _side(ax, ay, bx, by, left_x, left_y) >= 0
                            and _side(ax, ay, bx, by, right_x, right_y) <= 0
                        ):
                            cells[row * len(xs) + column] = 1
