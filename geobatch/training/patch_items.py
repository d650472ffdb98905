"""A raster as square patches of cells."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.errors import SettingsError
from geobatch.geometry.grid import OUTLINE
from geobatch.store.layout import fit_extents
from geobatch.training.items import Items, Window
from geobatch.training.options import BatchOptions
from geobatch.training.order import GROUP_ITEMS, Indices, Slices
from geobatch.training.sources import Source
from geobatch.training.splits import Split
from geobatch.training.windows import LoadedWindow

_GROUP_CELLS = 2**18
_WINDOWS_AT_ONCE = 32


class Patches(Items):
    """Squares that lie wholly within the raster, counted from its first cell."""

    def __init__(self, source: Source, options: BatchOptions) -> None:
        super().__init__(source, options.variables)
        assert self.places.grid and options.patch  # noqa: PT018
        self.noun, self.grid = "patches", self.places.grid
        side, stride = options.patch, options.stride or options.patch
        if side > min(self.shape):
            raise SettingsError(
                f"A patch of {side} cells does not fit in a raster of {self.shape[0]:,} × "
                f"{self.shape[1]:,}. Give a smaller patch."
            )
        self.side, self.stride, self.min_valid = side, stride, options.min_valid
        self.shape = tuple((size - side) // stride + 1 for size in self.shape)
        self.item_bytes *= side**2
        self.unit_items = max(max(self.unit_items, side**2) // stride**2, 1)
        self.group_items = min(max(_GROUP_CELLS // stride**2, 1), GROUP_ITEMS)
        self.size_km = side * self.grid.cell_km

    def valid(self, box: Slices) -> NDArray[np.bool_]:
        counts: NDArray[Any] = super().valid(self._cells(box))
        for _ in box:  # a running sum along each axis in turn
            sums = np.pad(counts.cumsum(axis=0, dtype=np.int32), [(1, 0), (0, 0)])
            counts = (sums[self.side :] - sums[: -self.side])[:: self.stride].T
        return counts >= self.min_valid * self.side**2

    def parts(self, box: Slices, split: Split) -> NDArray[np.int8]:
        corners = (axis[..., None] * self.stride for axis in np.ogrid[box])
        outline = (corner + self.side * to for corner, to in zip(corners, OUTLINE, strict=True))
        lon, lat = np.broadcast_arrays(*self.grid.lonlat(*(edge - 0.5 for edge in outline)))
        return split.area_codes(lon=lon, lat=lat)

    def read(self, indices: Indices) -> Window:
        rows, columns = np.divmod(indices, self.shape[1])
        tall, wide = fit_extents(self.shape, self.unit_items)
        units = rows // tall * self.shape[1] + columns // wide
        order = units.argsort()
        neighbours = np.split(order, np.flatnonzero(np.diff(units[order])) + 1)
        values = {
            name: LoadedWindow(self._cut(name, rows, columns, neighbours)) for name in self.names
        }
        corners = rows * self.stride, columns * self.stride
        return values | self._cell(*corners, offset=(self.side - 1) / 2)

    def _cut(
        self, name: str, rows: Indices, columns: Indices, neighbours: list[Indices]
    ) -> NDArray[Any]:
        """Read each set of neighbouring patches as one window."""
        shape = self.source.shape(name)
        others = [size for dim, size in shape.sizes.items() if dim not in self.grid.dims]
        out = np.empty((len(rows), *others, self.side, self.side), shape.dtype)
        for first in range(0, len(neighbours), _WINDOWS_AT_ONCE):
            sets = neighbours[first : first + _WINDOWS_AT_ONCE]
            places = [(rows[patches].tolist(), columns[patches].tolist()) for patches in sets]
            boxes = (tuple(slice(min(at), max(at) + 1) for at in place) for place in places)
            regions = [dict(zip(self.grid.dims, self._cells(box), strict=True)) for box in boxes]
            windows = self.source.windows(name, regions)
            for patches, (ys, xs), window in zip(sets, places, windows, strict=True):
                tops, lefts = (self.stride * np.subtract(at, min(at)) for at in (ys, xs))
                for patch, top, left in zip(patches, tops.tolist(), lefts.tolist(), strict=True):
                    out[patch] = window[..., top : top + self.side, left : left + self.side]
        return out

    def _cells(self, box: Slices) -> Slices:
        step = self.stride
        return tuple(slice(axis.start * step, (axis.stop - 1) * step + self.side) for axis in box)
