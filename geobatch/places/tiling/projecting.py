"""From a layer's own coordinates to valid shapes in the metres of each zone that they reach."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyproj
import shapely

from geobatch.coordinates import (
    EARTH_RADIUS_KM,
    WGS84,
    Box,
    check_degrees,
    to_lonlat,
    whole_turn,
)
from geobatch.geometry.antimeridian import Rings, unwrapped, unwrapped_wkb
from geobatch.geometry.flat import Flags, Wkb, measure, replace, to_shapely, to_wkb
from geobatch.geometry.repair import (
    is_collection,
    of_dimension,
    repair,
    without_empty_members,
)
from geobatch.kernels.shapes_checks import surely_valid
from geobatch.kernels.shapes_wkb import Integers
from geobatch.places.tiling.clipping import batches
from geobatch.places.tiling.lattice import TileLattice
from geobatch.places.tiling.zones import STEP_DEGREES, Zone, near, snapped

_STEP_METRES = 2000
_BEYOND_EARTH = 1e9
_MOST_GAINED = 10**6


class Projection:
    """A column of plain WKB on its way into zones. It notes what becomes of each row."""

    def __init__(self, source: Wkb, crs: str, name: str) -> None:
        self.crs = crs
        self.repaired, self.collapsed = np.zeros((2, len(source.flat)), bool)
        self.source = source
        self.empty = np.diff(self.source.flat.first_path) == 0
        # Rounding leaves some published layers a hair beyond the poles.
        check_degrees(self.source.flat.xy, name, turn=whole_turn(crs), slack=1e-7)
        self._divide_edges(_longest_edge(crs))
        x, y = self.source.flat.xy.T
        if crs == WGS84:
            self.lonlat = np.column_stack([x, np.clip(y, -90, 90)])
        else:
            self.lonlat = np.column_stack(to_lonlat(crs, x=x, y=y))
        measures = measure(self.lonlat, self.source.flat.shape_offsets)
        self.bounds = measures[:, :4]
        """In degrees; NaN for a shape that has no place on Earth."""
        jumps = np.flatnonzero(measures[:, 4] > 180)
        self.bounds[jumps] = shapely.bounds(self._in_degrees(jumps))

    def into_zones(
        self, lattice: TileLattice, bounds: Box | None, zones: Sequence[Zone]
    ) -> Iterator[tuple[Zone, Integers, pa.LargeBinaryArray]]:
        """Yield each zone with the rows that may reach its tiles, and their shapes in it."""
        wanted = ~np.isnan(self.bounds[:, 0])
        if bounds:
            wanted &= near(self.bounds, bounds, lattice.size)
        if not len(rows := np.flatnonzero(wanted)):
            return
        boxes = self.bounds[rows]
        whole = np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0)])[None]
        for zone in zones:
            if lattice.crs == self.crs:
                yield zone, *self._project(zone, rows)
            elif zone.reached_by(whole, lattice.size)[0]:
                reached, held = zone.reached_by(boxes, lattice.size), zone.holds(boxes)
                if len(small := rows[reached & held]):
                    yield zone, *self._project(zone, small)
                if len(large := rows[reached & ~held]):
                    yield zone, *self._project_parts(zone, large)

    def large_area(self, bounds: Box | None) -> float:
        """Return the square metres within the bounds of the polygons that span a degree or more."""
        west, south, east, north = self.bounds.T
        large = np.fmax(east - west, north - south) >= 1
        shapes = repair(self._in_degrees(np.flatnonzero(large & self.source.flat.has_area)))
        if bounds:
            boxes = shapely.box(*np.add(bounds, np.outer([-360, 0, 360], [1, 0, 1, 0])).T)
            shapes = shapely.intersection(shapes[:, None], boxes)
        equal_area = shapely.transform(
            shapes, lambda x, y: (np.radians(x), np.sin(np.radians(y))), interleaved=False
        )
        return float(np.nansum(shapely.area(equal_area))) * (1000 * EARTH_RADIUS_KM) ** 2

    def count(self, placed: Flags) -> Counter[str]:
        """Say what became of the rows, given which of them ended up in a tile."""
        nowhere = np.isnan(self.bounds[:, 0]) & ~self.empty & ~self.collapsed
        rest = ~(placed | self.empty | nowhere)
        flags = {
            "repaired: invalid shapes": self.repaired & placed,
            "dropped: missing or empty shapes": self.empty,
            "dropped: shapes with coordinates that are not on Earth": nowhere,
            "dropped: shapes with no length or area": rest & self.collapsed,
            "dropped: shapes outside the bounds or the CRS": rest & ~self.collapsed,
        }
        return +Counter({reason: int(rows.sum()) for reason, rows in flags.items()})

    def _divide_edges(self, step: float) -> None:
        """Add vertices to long edges, which are straight in this CRS and not in others."""
        flat = self.source.flat
        steps = measure(flat.xy, flat.first_vertex)[:, 4]
        paths = np.flatnonzero((steps > step) & (steps < _BEYOND_EARTH))
        rows = np.unique(np.searchsorted(flat.first_path, paths, "right") - 1)
        rows = rows[np.abs(flat.bounds()[rows]).max(axis=1) < _BEYOND_EARTH] if len(rows) else rows
        if not len(rows):
            return
        shapes = to_shapely(self.source.column.take(rows))
        # Dividing the edges of an invalid polygon would keep only some of it.
        broken = ~shapely.is_valid(shapes) & ~shapely.is_missing(shapes)
        self.repaired[rows[broken]] = True
        shapes[broken] = repair(shapes[broken])
        self.collapsed[rows] = shapely.is_missing(shapes) | shapely.is_empty(shapes)
        divided = to_wkb(shapely.segmentize(shapes, step))
        self.source = Wkb(replace(self.source.column, rows, divided))

    def _in_degrees(self, rows: Integers) -> Any:
        if not len(rows):
            return np.empty(0, object)
        shapes = to_shapely(self.source.moved_to(self.lonlat).take(rows))
        return shapes if self.crs == WGS84 else unwrapped(shapes, WGS84, "short")

    def _project(self, zone: Zone, rows: Integers) -> tuple[Integers, pa.LargeBinaryArray]:
        source, lonlat = self.source, self.lonlat
        if len(rows) < len(source.flat):
            chosen = np.zeros(len(source.flat), bool)
            chosen[rows] = True
            lonlat = lonlat[np.repeat(chosen, np.diff(source.flat.shape_offsets))]
            source = Wkb(source.column.take(rows))
        xy = snapped(source.flat.xy.copy()) if zone.crs == self.crs else zone.project(*lonlat.T)
        column = source.moved_to(xy)
        kept = ~np.isnan(measure(xy, source.flat.shape_offsets)[:, 0])
        sure = np.empty(len(rows), bool)
        surely_valid((xy, *source.flat.paths[1:]), source.headers()[0], sure)
        doubtful = np.flatnonzero(kept & ~sure)
        shapes = to_shapely(column.take(doubtful))
        # Parsing closes an open ring, which only shows in the number of vertices.
        vertices = np.diff(source.flat.shape_offsets)[doubtful]
        invalid = ~shapely.is_valid(shapes) | (shapely.get_num_coordinates(shapes) != vertices)
        broken, mended = doubtful[invalid], repair(shapes[invalid])
        self.repaired[rows[broken]] = True
        lost = broken[shapely.is_empty(mended) | shapely.is_missing(mended)]
        self.collapsed[rows[lost]], kept[lost] = True, False
        column = replace(column, broken, to_wkb(mended))
        return (rows, column) if kept.all() else (rows[kept], column.filter(kept))

    def _project_parts(self, zone: Zone, rows: Integers) -> tuple[Integers, pa.LargeBinaryArray]:
        shapes = self._in_degrees(rows)
        self.repaired[rows] |= ~shapely.is_valid(shapes)
        parts = np.array([shape and zone.project_part(shape) for shape in repair(shapes)], object)
        plain = ~is_collection(shapes)
        parts[plain] = of_dimension(parts[plain], shapely.get_dimensions(shapes[plain]))
        kept = ~(shapely.is_empty(parts) | shapely.is_missing(parts))
        return rows[kept], to_wkb(parts[kept])


def projections(
    column: pa.LargeBinaryArray, crs: str, name: str, rings: Rings
) -> Iterator[tuple[int, Projection]]:
    """Yield runs of rows, each with its first. Long edges gain vertices, and make shorter runs."""
    whole = unwrapped_wkb(without_empty_members(Wkb(column)), crs, rings)
    west, south, east, north, edge = measure(whole.flat.xy, whole.flat.shape_offsets).T
    step = _longest_edge(crs)
    gained = np.where(edge > step, np.fmin((east - west + north - south) / step, _MOST_GAINED), 0)
    for rows in batches(gained.astype(np.int64), _MOST_GAINED):
        if rows.stop - rows.start == len(column):
            yield 0, Projection(whole, crs, name)
        else:
            yield rows.start, Projection(Wkb(pa.concat_arrays([whole.column[rows]])), crs, name)


@cache
def _longest_edge(crs: str) -> float:
    """Return the longest edge to project as it is, in the CRS's unit."""
    if whole_turn(crs):
        return STEP_DEGREES
    return _STEP_METRES / pyproj.CRS(crs).axis_info[0].unit_conversion_factor
