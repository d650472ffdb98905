"""Regular north-up grids, in degrees or in a projected CRS."""

import math
from fractions import Fraction
from typing import Annotated, Any, Self

import numpy as np
import pyproj
from pydantic import BeforeValidator, Field, model_validator

from geobatch.coordinates import (
    EARTH_RADIUS_KM,
    WGS84,
    Box,
    Crs,
    Floats,
    checked_box,
    from_lonlat,
    to_lonlat,
    transformer,
    whole_turn,
)
from geobatch.settings import Settings, Value

MAX_CELLS_PER_SIDE = 2**24
"""Enough for the globe at 2.4 m. Readers hold each axis in memory."""


class Grid(Value):
    """Square cells, counted from the north-west corner."""

    crs: str
    west: float
    north: float
    resolution: float
    height: int
    width: int

    @property
    def dims(self) -> tuple[str, str]:
        return ("lat", "lon") if self.crs == WGS84 else ("y", "x")

    @property
    def bounds(self) -> Box:
        east = self.west + self.width * self.resolution
        return self.west, self.north - self.height * self.resolution, east, self.north

    @property
    def cell_km(self) -> float:
        """A cell's side: at the equator for degrees, as the CRS measures it otherwise."""
        crs = pyproj.CRS(self.crs)
        size = self.resolution * crs.axis_info[0].unit_conversion_factor  # radians or metres
        return size * EARTH_RADIUS_KM if crs.is_geographic else size / 1000

    def xs(self, columns: slice = slice(None)) -> Floats:
        """Return cell centres. They come from global indices, so no block shifts them."""
        return self.west + (np.arange(*columns.indices(self.width)) + 0.5) * self.resolution

    def ys(self, rows: slice = slice(None)) -> Floats:
        return self.north - (np.arange(*rows.indices(self.height)) + 0.5) * self.resolution

    def lonlat(self, rows: slice, columns: slice) -> tuple[Floats, Floats]:
        """Return a window's cell centres in degrees, row by row, with NaN off the map."""
        x, y = (axis.ravel() for axis in np.meshgrid(self.xs(columns), self.ys(rows)))
        lon, lat = to_lonlat(self.crs, x=x, y=y)
        if pyproj.CRS(self.crs).is_projected:
            # Past the edge of a world map, PROJ wraps around instead of failing. Such a point
            # comes back far from where it started; datum shifts account for metres at most.
            back_x, back_y = from_lonlat(self.crs, lon=lon, lat=lat)
            with np.errstate(invalid="ignore"):
                off_map = ~(np.hypot(back_x - x, back_y - y) < 1000)
            lon[off_map] = lat[off_map] = np.nan
        return lon, lat


def _fraction(value: Any) -> Any:
    try:
        return float(Fraction(value)) if isinstance(value, str) else value
    except (ValueError, ZeroDivisionError):
        return value


class GridSource(Settings):
    resolution: Annotated[float, BeforeValidator(_fraction)] = Field(
        gt=0, description="Side of a cell, in the CRS's units. A fraction such as 1/120 is exact."
    )
    bounds: Box | None = Field(
        None,
        description="West, south, east and north, in the CRS's units; by default all that the CRS "
        "covers. In degrees, an east less than west crosses the antimeridian.",
    )
    crs: Crs = Field(WGS84, description="The grid's coordinate reference system.")

    @model_validator(mode="after")
    def _check_grid(self) -> Self:
        self.grid()
        return self

    def grid(self) -> Grid:
        """Cover the bounds with whole cells, starting from their north-west corner."""
        crs, turn = pyproj.CRS(self.crs), whole_turn(self.crs)
        bounds = self.bounds or self._area_of_use(crs)
        west, south, east, north = checked_box(bounds, turn=turn)
        most_rows = most_columns = math.inf
        if turn:
            if east + self.resolution > turn and west > 0:
                west, east = west - turn, east - turn
            # A last cell may overhang, but its centre stays short of the pole and of a full turn.
            most_rows = (north + turn / 4) / self.resolution + 0.5
            most_columns = turn / self.resolution + 0.5
        elif max(map(abs, (west, south, east, north))) <= 360 and north - south < self.resolution:
            raise ValueError(
                f"bounds {self.bounds} look like degrees, but must be in the unit of the CRS, the "
                f"{crs.axis_info[0].unit_name}. Convert them, as with pyproj's transform_bounds."
            )
        rows = min((north - south) / self.resolution + 1 - 1e-6, most_rows)
        columns = min((east - west) / self.resolution + 1 - 1e-6, most_columns)
        if not 1 <= min(rows, columns) <= max(rows, columns) < MAX_CELLS_PER_SIDE + 1:
            raise ValueError(
                f"resolution {self.resolution:g} gives {rows // 1:,.0f} × {columns // 1:,.0f} "
                f"cells, and a side must have 1 to {MAX_CELLS_PER_SIDE:,}. "
                f"The unit of this CRS is the {crs.axis_info[0].unit_name}."
            )
        return Grid(
            crs=self.crs,
            west=west,
            north=north,
            resolution=self.resolution,
            height=int(rows),
            width=int(columns),
        )

    def _area_of_use(self, crs: pyproj.CRS) -> Box:
        if crs.area_of_use is None:
            raise ValueError("This CRS does not say what area it covers. Give bounds.")
        if whole_turn(self.crs) == 360:
            return crs.area_of_use.bounds
        bounds = crs.area_of_use.bounds
        return transformer(WGS84, self.crs).transform_bounds(*bounds, densify_pts=999)
