"""Plane waves in up to three dimensions, and distances to anchors."""

import math

from geobatch.kernels import Numbers
from geobatch.kernels.jit import kernel
from geobatch.kernels.lanes import LANES, load, store_some
from geobatch.kernels.trigonometry import sin_cos


@kernel
def fill_plane_waves(out: Numbers, points: Numbers, waves: Numbers, amplitude: float) -> None:
    """Write `amplitude * sin(2π (points @ waves[:-1] + waves[-1]))`.

    The rows of `waves` are padded to whole lanes.
    """
    width = out.shape[1]
    for point in range(len(out)):
        for first in range(0, width, LANES):
            turns = load(waves, (len(waves) - 1, first))
            for axis in range(points.shape[1]):
                turns = turns + load(waves, (axis, first)) * points[point, axis]
            store_some(out, (point, first), sin_cos(turns, out)[0] * amplitude, width - first)


@kernel
def fill_distances(out: Numbers, points: Numbers, anchors: Numbers, limit: float) -> None:
    """Write the straight distance, up to `limit`, from each point to each column of `anchors`."""
    xs, ys, zs = anchors[0], anchors[1], anchors[2]
    for point in range(len(out)):
        x, y, z, row = points[point, 0], points[point, 1], points[point, 2], out[point]
        for i in range(len(row)):
            row[i] = min(math.sqrt((xs[i] - x) ** 2 + (ys[i] - y) ** 2 + (zs[i] - z) ** 2), limit)
