"""The projections that tiles are laid out in: UTM and UPS zones, or one CRS for everything."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyproj
import shapely

from geobatch.coordinates import Box, Floats, from_lonlat, ordered
from geobatch.geometry.flat import Flags
from geobatch.geometry.repair import repair

STEP_DEGREES = 0.02
"""A longer edge is divided before it is projected, so that it bends as it should."""

_METRES_PER_DEGREE = 110_000
_GRAIN = 2.0**-20
"""About a micrometre. It rounds away the noise that would push a shape over an edge it lies on."""


@dataclass(frozen=True)
class Zone:
    number: int
    crs: str
    window: Box
    """Where it is safe to project."""
    own: Box | None = None
    """Its tiles are those that meet this box."""

    def project(self, lon: Floats, lat: Floats) -> Floats:
        return snapped(np.column_stack(from_lonlat(self.crs, lon=lon, lat=lat)))

    def reached_by(self, bounds: Floats, tile_size: float) -> Flags:
        """Flag the boxes in degrees that one of its tiles could meet."""
        return near(bounds, self.own, tile_size) if self.own else near(bounds, self.window, 0)

    def holds(self, bounds: Floats) -> Flags:
        """Flag the boxes that lie wholly in the window."""
        west, south, east, north = self.window
        reach = (bounds[:, 0] - west) % 360 + bounds[:, 2] - bounds[:, 0]
        inside = (bounds[:, 1] >= south) & (bounds[:, 3] <= north)
        return inside & ((reach <= east - west) | (east - west >= 360))

    def project_part(self, shape: Any) -> Any:
        """Project the part of a valid shape in degrees that lies in the window."""
        west, _, east, _ = shape.bounds
        turns = [
            turn
            for turn in range(-720, 721, 360)
            if self.window[0] + turn <= east and self.window[2] + turn >= west
        ]
        windows = [shapely.transform(self._frame, lambda xy, x=x: xy + (x, 0)) for x in turns]  # noqa: RUF005
        parts = shapely.intersection(shape, np.array(windows, object))
        moved = shapely.transform(parts, lambda xy: self.project(*xy.T))
        # Some CRSs cannot reach all of the window.
        return shapely.union_all(repair(moved[np.isfinite(shapely.length(moved))]))

    @cached_property
    def _frame(self) -> Any:
        return shapely.segmentize(shapely.box(*self.window), 0.5)


@cache
def zones_of(crs: str | None) -> tuple[Zone, ...]:
    """Return the 120 UTM and 2 UPS zones, or the one zone of a given CRS."""
    if crs is not None:
        area = pyproj.CRS(crs).area_of_use
        west, south, east, north = ordered(area.bounds) if area else (-180, -90, 180, 90)
        # National grids are commonly used well beyond their stated area.
        west, east = (west - 15, east + 15) if east - west < 330 else (-180, 180)
        return (Zone(0, crs, (west, max(south - 15, -90), east, min(north + 15, 90))),)
    zones = []
    for code, south, north in ((32600, 0, 84), (32700, -80, 0)):
        for west in range(-180, 180, 6):
            window = (west - 12, south - 2, west + 18, north + 2)
            zones.append((f"EPSG:{code + west // 6 + 31}", window, (west, south, west + 6, north)))
    zones.append(("EPSG:32661", (-180, 82, 180, 90), (-180, 84, 180, 90)))
    zones.append(("EPSG:32761", (-180, -90, 180, -78), (-180, -90, 180, -80)))
    return tuple(Zone(number, *zone) for number, zone in enumerate(zones))


def near(bounds: Floats, box: Box, tile_size: float) -> Flags:
    """Flag the boxes in degrees that could share a tile with `box`."""
    west, south, east, north = box
    margin = 1.5 * tile_size / _METRES_PER_DEGREE
    highest = np.maximum(-np.maximum(bounds[:, 1], south), np.minimum(bounds[:, 3], north))
    across = margin / np.cos(np.radians(np.minimum(np.abs(highest) + 2 * margin, 90)))
    start = (bounds[:, 0] - west + across) % 360
    beside = (start <= east - west + 2 * across) | (start + bounds[:, 2] - bounds[:, 0] >= 360)
    return beside & (bounds[:, 1] <= north + margin) & (bounds[:, 3] >= south - margin)


def snapped(xy: Floats) -> Floats:
    xy *= 1 / _GRAIN
    np.rint(xy, out=xy)
    xy *= _GRAIN
    return xy
