"""A raster as items: its cells, or square patches of them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import WGS84, Floats, to_lonlat, wrap_longitudes
from geobatch.errors import SettingsError
from geobatch.geometry.grid import Grid
from geobatch.places.mask import touched_cells
from geobatch.query.stored import StoredArray
from geobatch.store.documents import with_state
from geobatch.store.layout import fit_extents
from geobatch.store.reading import Store
from geobatch.training.items import Items, Window
from geobatch.training.order import GROUP_ITEMS, Indices, Slices
from geobatch.training.splits import SAMPLE, Split, sample_of
from geobatch.training.windows import LoadedWindow, hold

OUTLINE = np.array([[0, 0.5, 1, 1, 1, 0.5, 0, 0], [0, 0, 0, 0.5, 1, 1, 1, 0.5]])
"""The corners of a unit square, and the middles of its sides."""

_PLACE = ("lon", "lat")
_GROUP_CELLS = 2**18
_WINDOWS_AT_ONCE = 32


class Cells(Items):
    """A cell is valid if it is inside the job's mask, and on the map."""

    noun = "cells"

    def __init__(self, store: Store, variables: Sequence[str] | None) -> None:
        super().__init__(store)
        self.grid = Grid(**store.plan["grid"])
        self.rings = with_state(store.plan["mask"], store.run.folder)
        self.names = self._choose(variables, [*store.plan["features"], *_PLACE])
        self.features = [name for name in self.names if name not in _PLACE]
        self.shape = self.grid.height, self.grid.width
        self.item_bytes, self.unit_items = self._measure(self.features, self.grid.dims)

    def sample(self) -> tuple[Floats, Floats]:
        sides = (self.grid.height, self.grid.width)
        return self.grid.lonlat(*(sample_of(side, math.isqrt(SAMPLE)) for side in sides))

    def valid(self, box: Slices) -> NDArray[np.bool_]:
        rows, columns = box
        valid = np.ones((rows.stop - rows.start, columns.stop - columns.start), bool)
        if self.rings is not None:
            buffer = self.store.plan["mask_buffer"]
            valid = touched_cells(self.rings, buffer, self.grid, rows, columns)
        if self.grid.crs != WGS84 and valid.any():
            valid &= ~np.isnan(self.grid.lonlat(rows, columns)[0]).reshape(valid.shape)
        return valid

    def parts(self, box: Slices, split: Split) -> NDArray[np.int8]:
        rows, columns = np.ogrid[box]
        lon, lat = self._places(rows + 0.5, columns + 0.5)
        return split.codes(lon=lon, lat=lat)

    def read(self, indices: Indices) -> Window:
        rows = indices // self.shape[1]  # several times faster than divmod
        cells = rows, indices - rows * self.shape[1]
        points = dict(zip(self.grid.dims, cells, strict=True))
        values = {name: hold(self.store, name, points) for name in self.features}
        return values | self._position(*cells, middle=0.5)

    def _position(self, rows: Indices, columns: Indices, *, middle: float) -> Window:
        position = {"cell": LoadedWindow(np.column_stack([rows, columns]))}
        if len(self.names) > len(self.features):
            place = zip(_PLACE, self._places(rows + middle, columns + middle), strict=True)
            position |= {name: LoadedWindow(values) for name, values in place if name in self.names}
        return position

    def _places(self, rows: NDArray[Any], columns: NDArray[Any]) -> tuple[Floats, Floats]:
        """Turn positions, counted in cells from the north-west corner, into degrees."""
        x = self.grid.west + columns * self.grid.resolution
        y = self.grid.north - rows * self.grid.resolution
        if self.grid.crs == WGS84:
            return wrap_longitudes(x), y
        x, y = (np.array(axis) for axis in np.broadcast_arrays(x, y))
        return to_lonlat(self.grid.crs, x=x, y=y)


class Patches(Cells):
    """Squares that lie wholly within the raster, counted from its north-west corner."""

    noun = "patches"

    def __init__(
        self,
        store: Store,
        variables: Sequence[str] | None,
        *,
        side: int,
        stride: int,
        min_valid: float,
    ) -> None:
        super().__init__(store, variables)
        if side > min(self.shape):
            raise SettingsError(
                f"A patch of {side} cells does not fit in a raster of {self.shape[0]:,} × "
                f"{self.shape[1]:,}. Give a smaller patch."
            )
        self.side, self.stride, self.min_valid = side, stride, min_valid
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
        lon, lat = np.broadcast_arrays(*self._places(*outline))
        return split.area_codes(lon=lon, lat=lat)

    def read(self, indices: Indices) -> Window:
        rows, columns = np.divmod(indices, self.shape[1])
        tall, wide = fit_extents(self.shape, self.unit_items)
        units = rows // tall * self.shape[1] + columns // wide
        order = units.argsort()
        neighbours = np.split(order, np.flatnonzero(np.diff(units[order])) + 1)
        values = {
            name: LoadedWindow(self._cut(name, rows, columns, neighbours)) for name in self.features
        }
        corners = rows * self.stride, columns * self.stride
        return values | self._position(*corners, middle=self.side / 2)

    def _cut(
        self, name: str, rows: Indices, columns: Indices, neighbours: list[Indices]
    ) -> NDArray[Any]:
        """Read each set of neighbouring patches as one window."""
        array = StoredArray(self.store, name)
        out = np.empty((len(rows), array.shape[0], self.side, self.side), array.dtype)
        for first in range(0, len(neighbours), _WINDOWS_AT_ONCE):
            sets = neighbours[first : first + _WINDOWS_AT_ONCE]
            places = [(rows[patches].tolist(), columns[patches].tolist()) for patches in sets]
            boxes = (tuple(slice(min(at), max(at) + 1) for at in place) for place in places)
            regions = [dict(zip(self.grid.dims, self._cells(box), strict=True)) for box in boxes]
            for patches, (ys, xs), window in zip(sets, places, array.windows(regions), strict=True):
                tops, lefts = (self.stride * np.subtract(at, min(at)) for at in (ys, xs))
                for patch, top, left in zip(patches, tops.tolist(), lefts.tolist(), strict=True):
                    out[patch] = window[:, top : top + self.side, left : left + self.side]
        return out

    def _cells(self, box: Slices) -> Slices:
        step = self.stride
        return tuple(slice(axis.start * step, (axis.stop - 1) * step + self.side) for axis in box)
