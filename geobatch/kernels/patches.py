"""Squares of cells around scattered points: copied out of a map's blocks, and blended."""

import numpy as np

from geobatch.kernels import Numbers
from geobatch.kernels.jit import helper, kernel

_POINTS_IN_CACHE = 64


@kernel
def copy_patches(
    block: Numbers,
    strides: tuple[int, int, int, int],
    shape: tuple[int, int],
    points: Numbers,
    steps: Numbers,
    tops: Numbers,
    lefts: Numbers,
    out: Numbers,
) -> None:
    """Fill the part of each `out[point, band, row, column]` that lies in a block.

    The block is flat, with `strides` for its steps, bands, rows and columns. `steps`, `tops` and
    `lefts` place each patch in it.
    """
    per_step, per_band, per_row, per_column = strides
    bands, size, flat = out.shape[1], out.shape[2], out.reshape(-1)
    if size == 1:
        _copy_cells(block, strides, points, steps, tops, lefts, flat, bands)
        return
    for at in range(points.size):
        top, left = tops[at], lefts[at]
        for band in range(bands):
            start = steps[at] * per_step + band * per_band + top * per_row + left * per_column
            patch = out[points[at], band]
            for row in range(max(-top, 0), min(shape[0] - top, size)):
                for column in range(max(-left, 0), min(shape[1] - left, size)):
                    patch[row, column] = block[start + row * per_row + column * per_column]


@helper
def _copy_cells(
    block: Numbers,
    strides: tuple[int, int, int, int],
    points: Numbers,
    steps: Numbers,
    tops: Numbers,
    lefts: Numbers,
    out: Numbers,
    bands: int,
) -> None:
    # Bands that lie a power of two apart evict each other, so a few points go through each in turn.
    sources, targets = np.empty(_POINTS_IN_CACHE, np.uint64), np.empty(_POINTS_IN_CACHE, np.uint64)
    for first in range(0, points.size, _POINTS_IN_CACHE):
        count = min(points.size - first, _POINTS_IN_CACHE)
        for n in range(count):
            at = first + n
            sources[n] = steps[at] * strides[0] + tops[at] * strides[2] + lefts[at] * strides[3]
            targets[n] = points[at] * bands
        for band in range(bands):
            plane, offset = np.uint64(band * strides[1]), np.uint64(band)
            for n in range(count):
                out[targets[n] + offset] = block[sources[n] + plane]


@kernel
def blend(corners: Numbers, down: Numbers, across: Numbers, out: Numbers) -> None:
    """Interpolate in `(points, bands, 4)` squares. Cells without data are left out, but a point
    whose own cell has none is NaN. `down` and `across` count from the first cell's centre."""
    for point in range(len(corners)):
        y, x = down[point], across[point]
        weights = (1 - y) * (1 - x), (1 - y) * x, y * (1 - x), y * x
        own = 2 * int(y >= 0.5) + int(x >= 0.5)
        for band in range(corners.shape[1]):
            total = weight = 0.0
            for corner in range(4):
                value = corners[point, band, corner]
                if weights[corner] > 0 and not np.isnan(value):
                    total, weight = total + weights[corner] * value, weight + weights[corner]
            out[point, band] = np.nan if np.isnan(corners[point, band, own]) else total / weight
