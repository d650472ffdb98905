"""Read and rewrite the coordinates of plain WKB (little-endian, two dimensions) where it lies.

A shape is a run of paths, and a path a run of vertices: a point, a line, or a polygon's ring.
"""

import numpy as np
from numpy.typing import NDArray

from geobatch.kernels.jit import kernel
from geobatch.kernels.words import uint32_at

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int64]

OPEN, SHELL, HOLE = 0, 1, 2
"""Kinds of path. A point is an open path of one vertex; holes follow their shell."""

POINT, LINE, POLYGON, MULTIPOINT, MULTILINE, MULTIPOLYGON, COLLECTION = range(1, 8)
VERTEX_BYTES = 16


@kernel
def find_paths(
    data: Bytes, offsets: Integers, first_path: Integers, paths: Integers, plain: NDArray[np.bool_]
) -> None:
    """Write `(byte position, vertices, kind)` for as many paths as `paths` has room for.

    `first_path` always gets the whole count. What is not plain WKB is flagged and has no paths.
    """
    found = 0
    for shape in range(len(offsets) - 1):
        first_path[shape] = found
        at, end = offsets[shape], offsets[shape + 1]
        pending = 1  # the members of a collection simply follow its header
        while pending > 0 and at + 9 <= end and data[at] == 1:
            kind, count = uint32_at(data, at + 1), uint32_at(data, at + 5)
            if not POINT <= kind <= COLLECTION:
                break
            pending -= 1
            at += 5 if kind <= LINE else 9
            if kind > POLYGON:
                pending += count
                continue
            for ring in range(count if kind == POLYGON else 1):
                if at + 4 > end:
                    at = end + 1
                    break
                vertices = 1 if kind == POINT else uint32_at(data, at)
                at += 0 if kind == POINT else 4
                # An empty point is written as NaN, whose exponent bits are all set.
                empty = kind == POINT and at + 8 <= end and uint32_at(data, at + 4) >> 19 & 0xFFF
                if vertices > 0 and empty != 0xFFF:
                    if found < len(paths):
                        paths[found, 0], paths[found, 1] = at, vertices
                        paths[found, 2] = OPEN if kind != POLYGON else HOLE if ring else SHELL
                    found += 1
                at += VERTEX_BYTES * vertices
        plain[shape] = pending == 0 and at == end
        if not plain[shape]:
            found = first_path[shape]
    first_path[-1] = found


@kernel
def copy_runs(
    source: Bytes, reads: Integers, target: Bytes, writes: Integers, sizes: Integers
) -> None:
    """Copy runs of bytes, such as each path's vertices out of WKB or back into it."""
    for run in range(len(sizes)):
        given, written = source[reads[run] : reads[run] + sizes[run]], target[writes[run] :]
        for index in range(len(given)):
            written[index] = given[index]


@kernel
def measure(xy: NDArray[np.float64], first_vertex: Integers, out: NDArray[np.float64]) -> None:
    """Write each run's bounds and its longest step along x or y. Any NaN or infinity gives NaN."""
    for run in range(len(out)):
        start, stop = first_vertex[run], first_vertex[run + 1]
        west, south, east, north, step = np.inf, np.inf, -np.inf, -np.inf, 0.0
        poison = 0.0 if stop > start else np.nan
        for vertex in range(start, stop):
            x, y = xy[vertex, 0], xy[vertex, 1]
            before = max(vertex - 1, start)
            step = max(step, abs(x - xy[before, 0]), abs(y - xy[before, 1]))
            west, south, east, north = min(west, x), min(south, y), max(east, x), max(north, y)
            poison += 0.0 * x + 0.0 * y
        out[run, 0], out[run, 1] = west + poison, south + poison
        out[run, 2], out[run, 3], out[run, 4] = east + poison, north + poison, step + poison
