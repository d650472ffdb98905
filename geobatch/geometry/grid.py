"""The one grid type: that of jobs, of Datasets in hand and of the maps that are sampled."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import (
    EARTH_RADIUS_KM,
    WGS84,
    Box,
    Floats,
    from_lonlat,
    to_lonlat,
    whole_turn,
    wrap_longitudes,
)

Indices = NDArray[np.intp]
Transform = tuple[float, float, float, float, float, float]
"""x = a × column + b × row + c and y = d × column + e × row + f, from the first cell's corner."""

OUTLINE = np.array([[0, 0.5, 1, 1, 1, 0.5, 0, 0], [0, 0, 0, 0.5, 1, 1, 1, 0.5]])
"""The corners of a unit square, and the middles of its sides."""

_SNAP = 1e-7
"""In cells. A point this near to an edge is on it, whichever way its arithmetic rounded."""


@dataclass(frozen=True)
class Axis:
    """Evenly spaced cells. A position is counted in cells from the outer edge of the first."""

    dim: str
    start: float
    step: float
    size: int
    turn: float | None = None
    """For longitudes, the cells in a whole turn."""
    flipped: bool = False
    """Whether it runs north or west, unlike a store's."""

    @property
    def edges(self) -> Floats:
        return self.start + np.arange(self.size + 1) * self.step

    def centres(self, cells: NDArray[Any] | slice = slice(None)) -> Floats:
        """They come from global indices, so no block shifts them."""
        index = np.arange(*cells.indices(self.size)) if isinstance(cells, slice) else cells
        return self.start + (index + 0.5) * self.step

    @property
    def extent(self) -> tuple[float, float]:
        end = self.start + self.size * self.step
        return min(self.start, end), max(self.start, end)

    @property
    def wraps(self) -> bool:
        """Whether the last cell is the neighbour of the first."""
        return self.turn is not None and -1 < self.turn - self.size < 0.5 + _SNAP

    def positions(self, values: Floats) -> Floats:
        """Return NaN for what lies outside. The outer edges are inside."""
        positions = (values - self.start) / self.step
        outside = ~self._holds(positions)
        if outside.any():
            with np.errstate(invalid="ignore"):
                turned = (positions[outside] + _SNAP / 2) % (self.turn or math.nan) - _SNAP / 2
            positions[outside] = np.where(self._holds(turned), turned, np.nan)
        return positions

    def cells(self, positions: Floats) -> Indices:
        """An edge belongs to the cell east or south of it, as in GDAL, if there is one."""
        nudged = positions - _SNAP if self.flipped else positions + _SNAP
        return np.minimum(nudged.astype(np.intp), self.size - 1)

    def neighbours(self, positions: Floats) -> tuple[Indices, Floats]:
        """Return the two cells whose centres flank each position, and their weights: `(2, n)`."""
        before = np.floor(positions - 0.5 + _SNAP)
        share = positions - 0.5 - before
        cells = (before + np.arange(2)[:, None]).astype(np.intp)
        if self.turn and self.wraps:
            seam = self.turn - self.size + 1  # 1, unless the cells do not divide the circle
            share = np.where(before < 0, (share - 1 + seam) / seam, share)
            share = np.where(before == self.size - 1, share / seam, share)
        share[share < _SNAP] = 0
        weights = np.clip([1 - share, share], 0, 1)
        if not self.wraps:
            weights[(cells < 0) | (cells >= self.size)] = 0
        return cells % self.size, weights

    def overlapped(self, low: float, high: float) -> Indices:
        """Return the cells that overlap a range. Round a globe, they start where it starts."""
        first, last = sorted((value - self.start) / self.step for value in (low, high))
        turns = (-2, -1, 0, 1, 2) if self.turn else (0,)
        runs = [
            np.arange(
                max(math.floor(first + shift + _SNAP), 0),
                min(math.ceil(last + shift - _SNAP), self.size),
            )
            for shift in (-turn * (self.turn or 0) for turn in turns)
        ]
        cells, firsts = np.unique(np.concatenate(runs), return_index=True)
        return cells[np.argsort(firsts)] if self.wraps else cells

    def _holds(self, positions: Floats) -> NDArray[np.bool_]:
        return (positions >= -_SNAP) & (positions <= self.size + _SNAP)


@dataclass(frozen=True)
class Grid:
    """A map that is sampled may be rotated. Then only `circles_globe` and `positions` hold."""

    crs: str
    transform: Transform
    shape: tuple[int, int]
    names: tuple[str, str] | None = None
    """The dimensions of a Dataset. By default they are those that a store has."""

    @property
    def dims(self) -> tuple[str, str]:
        return self.names or (("lat", "lon") if self.crs == WGS84 else ("y", "x"))

    @cached_property
    def x(self) -> Axis:
        step, _, start = self.transform[:3]
        turn = whole_turn(self.crs) / abs(step) or None
        return Axis(self.dims[1], start, step, self.shape[1], turn, flipped=step < 0)

    @cached_property
    def y(self) -> Axis:
        _, step, start = self.transform[3:]
        return Axis(self.dims[0], start, step, self.shape[0], flipped=step > 0)

    @property
    def in_degrees(self) -> bool:
        return self.x.turn is not None

    @cached_property
    def circles_globe(self) -> bool:
        """Whether its columns make up a whole turn, to the nearest cell."""
        step, shear, _, tilt, _, _ = self.transform
        gap = abs(self.shape[1] * abs(step) - whole_turn(self.crs))
        return gap < abs(step) / 2 and not shear and not tilt

    @property
    def bounds(self) -> Box:
        (west, east), (south, north) = self.x.extent, self.y.extent
        return west, south, east, north

    @property
    def resolution(self) -> float:
        """A cell's shorter side, in the unit of the CRS."""
        return min(abs(self.x.step), abs(self.y.step))

    @cached_property
    def cell_km(self) -> float:
        """A cell's side: at the equator for degrees, as the CRS measures it otherwise."""
        import pyproj

        crs = pyproj.CRS(self.crs)
        size = self.resolution * crs.axis_info[0].unit_conversion_factor  # radians or metres
        return size * EARTH_RADIUS_KM if crs.is_geographic else size / 1000

    @property
    def longer_side_km(self) -> float:
        """Like `cell_km`, which is the shorter side if the cells are not square."""
        return self.cell_km * (max(abs(self.x.step), abs(self.y.step)) / self.resolution)

    def areas(self, rows: slice, columns: slice) -> Floats:
        """In km²: on the sphere for degrees, and with the projection's own distortion undone."""
        x, y = self.x.centres(columns), self.y.centres(rows)
        if self.in_degrees:
            degrees = 360 / whole_turn(self.crs)
            edges = np.clip((y + np.array([[-0.5], [0.5]]) * self.y.step) * degrees, -90, 90)
            lower, upper = np.sin(np.radians(edges))
            bands = np.abs((upper - lower) * np.radians(self.x.step * degrees))
            return np.broadcast_to(bands[:, None] * EARTH_RADIUS_KM**2, (len(y), len(x)))
        import pyproj

        projection = pyproj.Proj(crs := pyproj.CRS(self.crs))
        scales = projection.get_factors(*projection(*np.meshgrid(x, y), inverse=True)).areal_scale
        km = crs.axis_info[0].unit_conversion_factor / 1000
        return np.asarray(abs(self.x.step * self.y.step) * km**2 / scales)

    def positions(self, lon: Floats, lat: Floats) -> tuple[Indices, Floats, Floats]:
        """Return the points on the map, and rasterio's rows and columns with their fractions."""
        x, y = from_lonlat(self.crs, lon=lon, lat=lat)
        (a, b, c, d, e, f), (height, width) = self.transform, self.shape
        with np.errstate(invalid="ignore"):
            if turn := whole_turn(self.crs):  # it may run from 0 to 360, or across the antimeridian
                x = x - turn * np.round((x - (c + (a * width + b * height) / 2)) / turn)
            # In rasterio's order of operations, so that both pick the same side of an edge.
            scale = 1 / (a * e - b * d)
            a, b, d, e = e * scale, -b * scale, -d * scale, a * scale
            rows = x * d + y * e + (-c * d - f * e)
            columns = x * a + y * b + (-c * a - f * b)
            if self.circles_globe:
                beyond = np.flatnonzero((columns < 0) | (columns >= width))
                columns[beyond] = np.minimum(columns[beyond] % width, np.nextafter(width, 0))
                at_pole = (rows >= height) & (rows < height + 1) & (np.abs(lat) == 90)
                rows[at_pole] = np.nextafter(height, 0)
        on = np.flatnonzero((rows >= 0) & (rows < height) & (columns >= 0) & (columns < width))
        return on, rows[on], columns[on]

    def centres(
        self, rows: NDArray[Any] | slice, columns: NDArray[Any] | slice
    ) -> tuple[Floats, Floats]:
        """Return x for the columns and y for the rows, with angles that are in range.

        Longitudes may run past a whole turn, and a centre on a pole may round past it. A row more
        than half a cell beyond a pole is NaN.
        """
        x, y = self.x.centres(columns), self.y.centres(rows)
        if turn := whole_turn(self.crs):
            x = np.where(np.abs(x) > turn, np.fmod(x, turn), x)
            on_globe = np.abs(y) < turn / 4 + abs(self.y.step) * (0.5 + _SNAP)
            y = np.where(on_globe, np.clip(y, -turn / 4, turn / 4), np.nan)
        return x, y

    def lonlat(self, rows: NDArray[Any], columns: NDArray[Any]) -> tuple[Floats, Floats]:
        """Return the centres of cells in degrees. The indices broadcast, and may be fractions."""
        x, y = self.centres(rows, columns)
        if self.crs == WGS84:
            return wrap_longitudes(x), y
        turn = whole_turn(self.crs)
        x, y = map(np.array, np.broadcast_arrays(x - turn * (x > turn / 2), y))
        return to_lonlat(self.crs, x=x, y=y)

    def window_lonlat(self, rows: slice, columns: slice) -> tuple[Floats, Floats]:
        """Return a window's cell centres in degrees, row by row, with NaN off the map."""
        down, across = np.mgrid[rows, columns]
        return self.lonlat_on_map(down.ravel(), across.ravel())

    def lonlat_on_map(self, rows: NDArray[Any], columns: NDArray[Any]) -> tuple[Floats, Floats]:
        """Like `lonlat` for a list of cells, but those off the map are NaN."""
        x, y = self.centres(rows, columns)
        lon, lat = to_lonlat(self.crs, x=x, y=y)
        if not self.in_degrees:
            # Past the edge of a world map, PROJ wraps around instead of failing. Such a point
            # comes back far from where it started; datum shifts account for metres at most.
            back_x, back_y = from_lonlat(self.crs, lon=lon, lat=lat)
            with np.errstate(invalid="ignore"):
                off_map = ~(np.hypot(back_x - x, back_y - y) < 1000)
            lon[off_map] = lat[off_map] = np.nan
        return lon, lat
