"""Squares of cells around scattered points of a map that may not fit in memory."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from geobatch.sources.rasters import Raster

Integers = NDArray[np.int64]

_LEAST_TILE_VALUES = 2**16
_CACHE_VALUES = 2**26


class Tiles:
    """A map cut into tiles, each with a margin for patches. The latest are kept in memory."""

    def __init__(self, raster: Raster, bands: list[int], *, reach: int, wraps: bool) -> None:
        self.raster, self.reach, self.wraps = raster, reach, wraps
        self.rows, self.columns = _tile_shape(raster, len(bands), reach)
        self.across = -(-raster.shape[1] // self.columns)
        self.count = -(-raster.shape[0] // self.rows) * self.across
        values = len(bands) * (self.rows + 2 * reach) * (self.columns + 2 * reach)
        room = max(_CACHE_VALUES // values, 1)
        self.read: Callable[[int], NDArray[Any]] = lru_cache(room)(partial(self._read, bands))

    def patches(
        self, rows: Integers, columns: Integers, batch: int
    ) -> Iterator[tuple[Integers, NDArray[Any]]]:
        """Yield some of the points and their `(points, bands, cells)`, a tile after another."""
        numbers = rows // self.rows * self.across + columns // self.columns
        order = numbers.astype(np.min_scalar_type(self.count)).argsort(kind="stable")
        size = 2 * self.reach + 1
        for points in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            if not len(points):
                continue
            windows = sliding_window_view(self.read(int(numbers[points[0]])), (size, size), (0, 1))
            for some in np.split(points, range(batch, len(points), batch)):
                patches = windows[rows[some] % self.rows, columns[some] % self.columns]
                yield some, patches.reshape(len(some), -1, size * size)

    def _read(self, bands: list[int], number: int) -> NDArray[Any]:
        """Return `(rows, columns, bands)`, with NaN beyond the edges of the map."""
        height, width = self.raster.shape
        top, left = number // self.across * self.rows, number % self.across * self.columns
        rows = np.arange(top - self.reach, min(top + self.rows, height) + self.reach)
        columns = np.arange(left - self.reach, min(left + self.columns, width) + self.reach)
        columns = columns % width if self.wraps else columns
        inner_rows, inner_columns = (
            np.flatnonzero((wanted >= 0) & (wanted < size))
            for wanted, size in ((rows, height), (columns, width))
        )
        wanted = columns[inner_columns]
        span = slice(int(rows[inner_rows[0]]), int(rows[inner_rows[-1]]) + 1)
        runs = np.split(wanted, np.flatnonzero(np.diff(wanted) != 1) + 1)
        pieces = [self.raster.read(bands, span, slice(int(r[0]), int(r[-1]) + 1)) for r in runs]
        margins = [
            (inner[0], len(whole) - 1 - inner[-1])
            for inner, whole in ((inner_rows, rows), (inner_columns, columns))
        ]
        values = np.moveaxis(np.concatenate(pieces, axis=2), 0, 2)
        return np.pad(values, [*margins, (0, 0)], constant_values=np.nan) if self.reach else values


def _tile_shape(raster: Raster, bands: int, reach: int) -> tuple[int, int]:
    """Follow the file's own blocks, so that a lone point decodes no more than it must."""
    shape = list(map(min, raster.block_shape, raster.shape))
    while bands * shape[0] * shape[1] > _CACHE_VALUES // 4 and max(shape) > 1:
        shape[shape.index(max(shape))] = -(-max(shape) // 2)
    while growing := [axis for axis in (0, 1) if shape[axis] < raster.shape[axis]]:
        axis = min(growing, key=shape.__getitem__)
        if bands * shape[0] * shape[1] >= _LEAST_TILE_VALUES and shape[axis] >= 2 * reach:
            break
        shape[axis] *= 2
    return shape[0], shape[1]
