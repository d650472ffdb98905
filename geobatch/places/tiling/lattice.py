"""Where tiles are. A tile's corner is a multiple of the stride, whatever the input."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyproj
import shapely

from geobatch.coordinates import Box, Floats, to_lonlat, wrap_longitudes
from geobatch.errors import SettingsError
from geobatch.geometry.flat import Flags
from geobatch.kernels.shapes_wkb import Integers
from geobatch.places.tiling.zones import STEP_DEGREES, Zone, near, zones_of

_BITS = 28
MOST_INDEX = 2 ** (_BITS - 1) - 1
_MOST_DISTORTION = 0.1
_TOUCH = 1e-3
"""In metres. A tile that reaches less far into an area only touches it."""


def to_keys(zone: int | Integers, cells: Integers) -> Integers:
    """Number tiles, given as columns and rows, in the order of zone, row and column."""
    columns, rows = cells[:, 0] + MOST_INDEX, cells[:, 1] + MOST_INDEX
    return np.asarray((zone << 2 * _BITS) | (rows << _BITS) | columns)


def from_keys(keys: Integers) -> tuple[Integers, Integers]:
    """Return each tile's zone, and its column and row."""
    cells = np.column_stack([keys, keys >> _BITS]) % 2**_BITS - MOST_INDEX
    return keys >> 2 * _BITS, cells


@dataclass(frozen=True)
class TileLattice:
    size: float
    stride: float
    crs: str | None

    @property
    def zones(self) -> tuple[Zone, ...]:
        return zones_of(self.crs)

    def side(self, span: int) -> float:
        """Return the side of the square that `span` × `span` tiles cover."""
        return (span - 1) * self.stride + self.size

    def ranges(self, bounds: Floats) -> Integers:
        """Return the first and last column and row of the tiles that each box in metres meets.

        A tile has its left and lower edges, and not the others.
        """
        first = np.floor((bounds[:, :2] - self.size) / self.stride) + 1
        ranges = np.hstack([first, np.floor(bounds[:, 2:] / self.stride)])
        return np.asarray(ranges.clip(-MOST_INDEX, MOST_INDEX), np.int64)

    def meet(self, area: Any, cells: Integers, span: int = 1) -> Flags:
        """Flag the squares of `span` × `span` tiles that reach into an area in metres."""
        if not len(cells) or area.covers(self.squares(cells.min(0), cells.max(0), span)):
            return np.ones(len(cells), bool)
        keys, inverse = np.unique(to_keys(0, cells), return_inverse=True)
        distinct = from_keys(keys)[1].T
        return np.asarray(shapely.intersects(area, self.squares(distinct, distinct, span))[inverse])

    def squares(self, first: Integers, last: Integers, span: int) -> Any:
        low, high = first * self.stride + _TOUCH, last * self.stride + self.side(span) - _TOUCH
        return shapely.box(*low, *high)

    def area(self, zone: Zone, boxes: tuple[Box, ...]) -> Any:
        """Return boxes in degrees as one prepared shape in a zone's metres."""
        reached = near(np.reshape(boxes, (-1, 4)), zone.own or zone.window, self.size)
        area = shapely.from_wkb(_projected(zone, tuple(np.compress(reached, boxes, 0).flat)))
        shapely.prepare(area)  # threads must not share it from here on
        return area

    def describe(self, keys: Integers) -> dict[str, Any]:
        """Return the store's variables that say where each tile is."""
        numbers, cells = from_keys(keys)
        x0, y0 = (cells * float(self.stride)).T
        lon, lat = np.empty((2, len(keys)))
        for number in np.unique(numbers):
            own = numbers == number
            x, y = x0[own] + self.size / 2, y0[own] + self.size / 2
            lon[own], lat[own] = to_lonlat(self.zones[number].crs, x=x, y=y)
        if self.crs:
            self._check_scale(self.crs, x0, y0)
        systems = [self.zones[number].crs for number in numbers]
        ids = [
            f"{crs.partition(':')[2] if len(crs) < 30 else 'custom'}_{x:.12g}_{y:.12g}"
            for crs, x, y in zip(systems, x0.tolist(), y0.tolist(), strict=True)
        ]
        return {
            "tile_id": pa.array(ids, pa.large_string()),
            "tile_crs": pa.array(systems, pa.large_string()),
            "tile_x0": x0,
            "tile_y0": y0,
            "tile_lon": wrap_longitudes(lon),
            "tile_lat": lat,
        }

    def _check_scale(self, crs: str, x0: Floats, y0: Floats) -> None:
        corner = to_lonlat(crs, x=x0, y=y0)
        for x, y in ((x0 + self.size, y0), (x0, y0 + self.size)):
            sides = pyproj.Geod(ellps="WGS84").inv(*corner, *to_lonlat(crs, x=x, y=y))[2]
            if len(wrong := sides[np.abs(sides / self.size - 1) > _MOST_DISTORTION]):
                raise SettingsError(
                    f"In {pyproj.CRS(crs).name}, a tile's {self.size:,g} m would be "
                    f"{wrong[0]:,.0f} m on the ground. Leave crs out to use UTM zones, or give one "
                    "that suits this region."
                )


@lru_cache(maxsize=512)
def _projected(zone: Zone, corners: tuple[float, ...]) -> bytes:
    boxes = shapely.segmentize(shapely.box(*np.reshape(corners, (-1, 4)).T), STEP_DEGREES)
    return bytes(shapely.union_all([zone.project_part(box) for box in boxes]).wkb)
