"""Where a Dataset's cells lie, judged by the coordinates that it has now."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from geobatch.coordinates import WGS84, Floats, crs_text, to_lonlat, whole_turn
from geobatch.errors import InputError
from geobatch.readers.rasters.conventions import crs_units_per
from geobatch.store.georeference import GRID_MAPPING

Indices = NDArray[np.intp]

_PLACING = {"spatial:transform", "spatial:shape", "spatial:bbox", "GeoTransform"}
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

    @classmethod
    def of(
        cls, dim: str, centres: Floats, *, lone_step: float | None, turn: float, sign: int
    ) -> Self:
        """`sign` is that of the step in a store."""
        size = len(centres)
        step = (centres[-1] - centres[0]) / (size - 1) if size > 1 else lone_step
        if size == 1 and not step:
            raise InputError(
                f"A single {dim} does not tell how large the cells are. Keep two, or select with "
                "geobatch.clip."
            )
        if not (size and step and (np.abs(np.diff(centres) / step - 1) < 1e-3).all()):
            raise InputError(
                f"The {size:,} values of {dim} are not evenly spaced cells. "
                "Select with slices or geobatch.clip, so that the Dataset stays a raster."
            )
        cells = turn / abs(float(step)) or None
        return cls(
            dim, float(centres[0] - step / 2), float(step), size, cells, bool(step * sign < 0)
        )

    @property
    def edges(self) -> Floats:
        return self.start + np.arange(self.size + 1) * self.step

    def centres(self, cells: Indices | slice) -> Floats:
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
class Raster:
    crs: str
    y: Axis
    x: Axis

    @classmethod
    def of(cls, dataset: xr.Dataset, source: "Raster | None" = None) -> Self:
        """`source` is a raster of the same cells, from which this one was cut."""
        dims = raster_dims(dataset)
        if dims is None:
            raise InputError(
                "This Dataset is no raster: it lacks the dimensions lat and lon, or y and x. "
                "To find rows or tiles by place, use geobatch.near or geobatch.clip."
            )
        crs = WGS84 if dims[0] == "lat" else _crs_of(dataset)
        ys, xs = (
            np.asarray(axis.values, np.float64) * crs_units_per(str(axis.attrs.get("units")), crs)
            for axis in map(dataset.variables.__getitem__, dims)
        )
        down, across = (
            (source.y.step, source.x.step) if source else _declared_steps(dataset, ys, xs)
        )
        y = Axis.of(dims[0], ys, lone_step=down, turn=0, sign=-1)
        return cls(crs, y, Axis.of(dims[1], xs, lone_step=across, turn=whole_turn(crs), sign=1))

    @property
    def dims(self) -> tuple[str, str]:
        return self.y.dim, self.x.dim

    @property
    def in_degrees(self) -> bool:
        return self.x.turn is not None

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        (west, east), (south, north) = self.x.extent, self.y.extent
        return west, south, east, north

    @property
    def transform(self) -> list[float]:
        """The six affine coefficients, in rasterio's order."""
        return [self.x.step, 0.0, self.x.start, 0.0, self.y.step, self.y.start]

    def lonlat(self, rows: Indices, columns: Indices) -> tuple[Floats, Floats]:
        """Return the centres of cells in degrees, with longitudes within ±180."""
        x, y = self.x.centres(columns), self.y.centres(rows)
        turn = whole_turn(self.crs)
        return to_lonlat(self.crs, x=x - turn * (x > turn / 2), y=y)


def georeferenced(selection: xr.Dataset, source: Raster | None = None) -> xr.Dataset:
    """Bring the attributes that place a raster in line with its coordinates, after a selection."""
    selection = selection.copy()
    try:
        raster = Raster.of(selection, source)
    except InputError:  # no transform describes it
        new = {}
    else:
        x, y = raster.x, raster.y
        new = {
            "spatial:transform": raster.transform,
            "spatial:shape": [y.size, x.size],
            "spatial:bbox": list(raster.bounds),
            "GeoTransform": " ".join(map(repr, (x.start, x.step, 0.0, y.start, 0.0, y.step))),
        }
    for attributes in (selection.attrs, *(part.attrs for part in selection.variables.values())):
        for key in _PLACING & set(attributes):
            del attributes[key]
            attributes |= {key: new[key]} if new else {}
    return selection


def raster_dims(dataset: xr.Dataset) -> tuple[str, str] | None:
    for dims in (("lat", "lon"), ("y", "x")):
        if all(dim in dataset.dims and dim in dataset.variables for dim in dims):
            return dims
    return None


def _crs_of(dataset: xr.Dataset) -> str:
    mapping = dataset.variables.get(GRID_MAPPING)
    if mapping is None or "crs_wkt" not in mapping.attrs:
        raise InputError(f"This Dataset has lost its CRS. Keep its {GRID_MAPPING} coordinate.")
    return crs_text(mapping.attrs["crs_wkt"])


def _declared_steps(dataset: xr.Dataset, *centres: Floats) -> tuple[float | None, ...]:
    """One cell has no spacing to measure. The grid mapping tells its size, unless it is no longer
    one of the mapping's own cells, as after `coarsen`."""
    mapping = dataset.variables.get(GRID_MAPPING)
    if mapping is None or "GeoTransform" not in mapping.attrs:
        return None, None
    west, across, _, north, _, down = map(float, mapping.attrs["GeoTransform"].split())
    for axis, start, step in zip(centres, (north, west), (down, across), strict=True):
        cells = (axis[:2] - start) / step - 0.5
        if np.abs(cells - cells.round()).max(initial=0) > 1e-3 or abs(np.diff(cells).sum()) > 1.5:
            return None, None
    return down, across
