"""Squares of cells around scattered points of a map that may not fit in memory."""

from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from geobatch.readers.rasters.files import Raster

Integers = NDArray[np.int64]

_LEAST_TILE_VALUES = 2**16
_CACHE_VALUES = 2**26
_VALUES_A_POINT = 64


class WindowCache:
    """A map cut into tiles, each with a margin for patches. The latest are kept in memory."""

    def __init__(self, raster: Raster, bands: list[int], *, reach: int) -> None:
        self.raster, self.bands, self.reach = raster, bands, reach
        self.rows, self.columns = _tile_shape(raster, len(bands), reach)
        self.across = -(-raster.grid.shape[1] // self.columns)
        self.count = -(-raster.grid.shape[0] // self.rows) * self.across
        values = len(bands) * (self.rows + 2 * reach) * (self.columns + 2 * reach)
        room = max(_CACHE_VALUES // values, 1)
        self._cached: Callable[[int], NDArray[Any]] = lru_cache(room)(self._read)

    def is_worth_holding(self, points: int) -> bool:
        """Tell whether the map fits in memory, and so many points would need most of it anyway."""
        values = len(self.bands) * self.raster.grid.shape[0] * self.raster.grid.shape[1]
        return not self.reach and values <= min(_CACHE_VALUES, _VALUES_A_POINT * points)

    def cells(self, rows: Integers, columns: Integers) -> NDArray[Any]:
        """Return `(points, bands, 1)` from the whole map, which spares sorting them by tile."""
        stored = self._whole.take(rows * self.raster.grid.shape[1] + columns, axis=1)
        return self.raster.decode(self.bands, stored.T)[..., None]

    @cached_property
    def _whole(self) -> NDArray[Any]:
        rows, columns = (slice(0, size) for size in self.raster.grid.shape)
        stored = self.raster.read(self.bands, rows, columns)
        return np.ascontiguousarray(stored).reshape(len(self.bands), -1)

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
            tile = self._cached(int(numbers[points[0]]))
            for start in range(0, len(points), batch):
                some = points[start : start + batch]
                cells = rows[some] % self.rows, columns[some] % self.columns
                if self.reach:
                    patches = sliding_window_view(tile, (size, size), (0, 1))[cells]
                else:
                    patches = self.raster.decode(self.bands, tile[cells])
                yield some, patches.reshape(len(some), -1, size * size)

    def decoded(self, number: int) -> NDArray[Any]:
        """Return a tile as `(rows, columns, bands)`, with NaN beyond the edges of the map."""
        spans, (height, width) = self._spans(number), self.raster.grid.shape
        rows, columns = (np.arange(s.start - self.reach, s.stop + self.reach) for s in spans)
        columns = columns % width if self.raster.grid.circles_globe else columns
        inner_rows = rows[(rows >= 0) & (rows < height)]
        inner_columns = columns[(columns >= 0) & (columns < width)]
        runs = np.split(inner_columns, np.flatnonzero(np.diff(inner_columns) != 1) + 1)
        pieces = [self._window(_span(inner_rows), _span(run)) for run in runs]
        values = self.raster.decode(self.bands, np.concatenate(pieces, axis=1))
        margins = [
            ((rows < 0).sum(), (rows >= height).sum()),
            ((columns < 0).sum(), (columns >= width).sum()),
            (0, 0),
        ]
        return np.pad(values, np.array(margins), constant_values=np.nan)

    def _read(self, number: int) -> NDArray[Any]:
        # Single cells are decoded once they are picked, which spares all the others.
        return self.decoded(number) if self.reach else self._window(*self._spans(number))

    def _spans(self, number: int) -> tuple[slice, slice]:
        top, left = number // self.across * self.rows, number % self.across * self.columns
        height, width = self.raster.grid.shape
        bottom, right = min(top + self.rows, height), min(left + self.columns, width)
        return slice(top, bottom), slice(left, right)

    def _window(self, rows: slice, columns: slice) -> NDArray[Any]:
        return self.raster.read(self.bands, rows, columns).transpose(1, 2, 0)


def _span(consecutive: Integers) -> slice:
    return slice(int(consecutive[0]), int(consecutive[-1]) + 1)


def _tile_shape(raster: Raster, bands: int, reach: int) -> tuple[int, int]:
    """Follow the file's own blocks, so that a lone point decodes no more than it must."""
    shape = list(map(min, raster.block_shape, raster.grid.shape, strict=True))
    while bands * shape[0] * shape[1] > _CACHE_VALUES // 4 and max(shape) > 1:
        shape[shape.index(max(shape))] = -(-max(shape) // 2)
    while growing := [axis for axis in (0, 1) if shape[axis] < raster.grid.shape[axis]]:
        axis = min(growing, key=shape.__getitem__)
        if bands * shape[0] * shape[1] >= _LEAST_TILE_VALUES and shape[axis] >= 2 * reach:
            break
        shape[axis] *= 2
    return shape[0], shape[1]
