"""The one rule for shapes that cross the antimeridian, as docs/grids.md states it.

`unwrapped` lets their longitudes run on past ±180, so that planar geometry is right for them.
Apply it once, where shapes come in, and then look for a place a turn to either side as well.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import shapely

from geobatch.coordinates import WGS84, Floats, transformer, whole_turn
from geobatch.errors import InputError
from geobatch.geometry.flat import Geometries, Wkb, measure, replace, to_shapely, to_wkb
from geobatch.geometry.repair import collect, repair, simple_parts

Rings = Literal["oriented", "unoriented", "short"]
"""What is known of the shapes: their rings run as they were drawn, or the format has reordered
them, or no edge is really long, as in shapes that were divided and then transformed."""

_ROUNDING = 1e-6
_ROUND_VERTICES = 16
_FAR = 5e6
"""In metres or feet: less than the width of a world map, and more than a step across one."""


def rings_of(url: str) -> Rings:
    """A shapefile stores every outer ring clockwise, whichever way it was drawn."""
    return "unoriented" if url.lower().endswith((".shp", ".zip")) else "oriented"


def unwrapped(shapes: Geometries, crs: str, rings: Rings = "oriented") -> Geometries:
    """Return shapes with no jump in longitude. Those that had none are the same objects."""
    if not (turn := whole_turn(crs)):
        return shapes
    rule, shapes = _Rule(turn, rings), np.array(shapes, object)
    for row in _wider_than(rule.jump, shapes, turn):
        shapes[row] = rule.shape(shapes[row])
    return shapes


def unwrapped_wkb(wkb: Wkb, crs: str, rings: Rings) -> Wkb:
    """Do the same for a column of WKB, and parse only the shapes that have a long edge."""
    if not (turn := whole_turn(crs)):
        return wkb
    flat = wkb.flat
    paths = np.flatnonzero(measure(flat.xy, flat.first_vertex)[:, 4] > _Rule(turn, rings).jump)
    if not len(paths):
        return wkb
    rows = np.unique(np.searchsorted(flat.first_path, paths, "right") - 1)
    before = to_shapely(wkb.column.take(rows))
    after = unwrapped(before, crs, rings)
    changed = np.array([old is not new for old, new in zip(before, after, strict=True)])
    return Wkb(replace(wkb.column, rows[changed], to_wkb(after[changed])))


def centroids(shapes: Geometries, crs: str | None, rings: Rings = "oriented") -> Geometries:
    """Return each shape's centroid, with its parts side by side. No CRS stands for degrees."""
    points: Geometries = shapely.centroid(shapes)
    if turn := whole_turn(crs := crs or WGS84):
        rule = _Rule(turn, rings)
        for row in _wider_than(turn / 2, shapes, turn):
            if (whole := rule.gathered(rule.shape(shapes[row]))) is not shapes[row]:
                points[row] = rule.centred(whole.centroid)
    else:
        west, _, east, _ = shapely.bounds(shapes).T
        for row in np.flatnonzero((east - west > _FAR) & (shapely.get_num_geometries(shapes) > 1)):
            points[row] = _centroid_if_torn(shapes[row], crs) or points[row]
    return points


def _centroid_if_torn(shape: Any, crs: str) -> Any:
    """Find in degrees the centroid of a shape whose parts lie at both edges of a world map."""
    forward, rule = transformer(WGS84, crs).transform, _Rule(360, "short")
    shape = shapely.transform(shape, transformer(crs, WGS84).transform, interleaved=False)
    if not np.isfinite(shape.bounds).all():
        return None
    west, south, east, north = (whole := rule.gathered(rule.shape(shape))).bounds
    x, _ = forward(np.linspace(west, east, 100)[1:-1], np.full(98, (south + north) / 2))
    if east - west > 359 or not (np.abs(np.diff(x)) > _FAR).any():
        return None
    return shapely.transform(rule.centred(whole.centroid), forward, interleaved=False)


def shifted(shapes: Any, east: float) -> Any:
    return shapely.transform(shapes, lambda xy: np.add(xy, (east, 0)))


def _wider_than(width: float, shapes: Geometries, turn: float) -> Any:
    bounds = shapely.bounds(shapes)
    rows = np.flatnonzero(bounds[:, 2] - bounds[:, 0] > width)
    # Coordinates that cannot be angles are left as they are, for the caller's check to report.
    angles = (np.abs(bounds[rows]) <= np.array([370, 100, 370, 100]) * turn / 360).all(axis=1)
    return rows[angles & np.isfinite(shapely.length(shapes[rows]))]


def _is_convex(area: Any) -> bool:
    return bool(area.area > area.convex_hull.area * (1 - 1e-9))


@dataclass(frozen=True)
class _Rule:
    turn: float
    rings: Rings

    @property
    def jump(self) -> float:
        """An edge over more longitude than this may take the short way."""
        return self.turn * (0.5 if self.rings == "short" else 0.75)

    def shape(self, shape: Any) -> Any:
        before = simple_parts(shape)
        after = before.copy()
        for at in _wider_than(self.jump, before, self.turn):
            is_area = isinstance(before[at], shapely.Polygon)
            after[at] = self._polygon(before[at]) if is_area else self._line(before[at])
        if all(old is new for old, new in zip(before, after, strict=True)):
            return shape
        return after[0] if len(after) == 1 else collect(shapely.get_type_id(shape), after)

    def centred(self, shape: Any) -> Any:
        """Move a shape by whole turns until its middle is within half a turn of zero."""
        west, _, east, _ = shape.bounds
        return shifted(shape, -self.turn * np.ceil((west + east) / 2 / self.turn - 0.5))

    def gathered(self, shape: Any) -> Any:
        """Move parts by whole turns, so that the widest gap between them lies outside the shape."""
        parts = simple_parts(shape)
        if len(parts) < 2:
            return shape
        west, _, east, _ = shapely.bounds(parts).T
        starts = west % self.turn
        order = np.argsort(starts)
        ends = (starts + east - west)[order]
        reached = np.maximum.accumulate(np.append(ends.max() - self.turn, ends[:-1]))
        gaps = starts[order] - reached
        if gaps.max() <= max(self.turn - (east.max() - west.min()), 0) + _ROUNDING:
            return shape
        starts += self.turn * (starts < starts[order[gaps.argmax()]])
        moves = self.turn * np.round((starts - west) / self.turn)
        return shapely.GeometryCollection(list(map(shifted, parts, moves, strict=True)))

    def _crossings(self, xy: Floats, *, closed: bool) -> Floats:
        """Return for each edge 1 if it crosses eastward, -1 if westward, and otherwise 0."""
        east, north = np.diff(xy, axis=0).T
        crosses = np.abs(east) > self.jump
        if self.rings != "short":
            # A full turn is no crossing. But a path that arrives at 180 and carries on from -180
            # has only named one place twice.
            beside = np.pad(east, 1, "wrap" if closed else "constant")
            carries_on = (beside[:-2] * east < 0) & (beside[2:] * east < 0) & (north == 0)
            crosses &= ~self._is_full(east) | carries_on
        return np.asarray(-np.sign(east) * crosses)

    def _is_full(self, steps: Floats) -> Any:
        return np.abs(steps) > self.turn - _ROUNDING

    def _continued(self, xy: Floats, crossings: Floats) -> Floats:
        return np.column_stack([xy[:, 0] + self.turn * np.append(0, crossings.cumsum()), xy[:, 1]])

    def _line(self, line: Any) -> Any:
        xy = shapely.get_coordinates(line)
        if not (crossings := self._crossings(xy, closed=False)).any():
            return line
        xy = self._continued(xy, crossings)
        # A track that circles the Earth is cut into laps, or its longitudes would grow without end.
        cuts = np.flatnonzero(crossings * (np.ptp(xy[:, 0]) > self.turn))
        stops = np.unique([0, *cuts, len(xy) - 1])
        laps = [xy[start : stop + 1] for start, stop in pairwise(stops)]
        lines = [self.centred(shapely.LineString(lap)) for lap in laps]
        return shapely.MultiLineString(lines) if lines[1:] else lines[0]

    def _polygon(self, polygon: Any) -> Any:
        shell, *holes = drawn = shapely.polygons(shapely.get_rings(polygon))
        corners = shapely.get_point(shapely.get_exterior_ring(holes), 0) if holes else []
        area = self._ring(shell, lambda way: self._holds(way, corners), ccw=True)
        # A hole runs against its shell.
        ccw = not area.exterior.is_ccw
        cuts = [self._ring(hole, lambda way: self._holds(area, [way]), ccw=ccw) for hole in holes]
        if all(old is new for old, new in zip(drawn, [area, *cuts], strict=True)):
            return polygon
        [outer] = repair(np.array([area]))
        return outer - self._everywhere(cuts) if cuts else outer

    def _everywhere(self, areas: Any) -> Any:
        valid = repair(np.array(areas, object))
        return shapely.union_all([shifted(valid, laps * self.turn) for laps in (-1, 0, 1)])

    def _holds(self, area: Any, others: Any) -> bool:
        return not len(others) or bool(shapely.covers(self._everywhere([area]), others).all())

    def _ring(self, long: Any, fits: Callable[[Any], bool], *, ccw: bool) -> Any:
        """Return the area within one ring: `long` itself, or what the short way encloses."""
        xy = shapely.get_coordinates(long)
        crossings = self._crossings(xy, closed=True)
        # An edge along a pole has no length, so it goes whichever way closes the ring.
        at_pole = np.abs(xy[:, 1]) > self.turn / 4 - _ROUNDING
        if len(along := np.flatnonzero(at_pole[:-1] & at_pole[1:] & (crossings != 0))):
            crossings[along[0]] -= crossings.sum()
        if not crossings.any():
            return long
        short = self.centred(self._enclosed(xy, crossings))
        if self.rings == "short" or not long.is_valid:
            return short
        # A ring that has a side of a full turn is a band, and a polar cap keeps to one hemisphere.
        is_band = self._is_full(np.diff(xy[:, 0])).any()
        is_false_cap = crossings.sum() and xy[:, 1].min() < 0 < xy[:, 1].max()
        if is_band or is_false_cap or not short.is_valid:
            return long
        # Buffers run clockwise, but nobody means a circle as a band with a bite out of each end.
        if len(xy) > _ROUND_VERTICES and _is_convex(short) and not _is_convex(long):
            return short
        if (fitting := fits(long)) != fits(short):
            return long if fitting else short
        if self.rings == "oriented" and long.exterior.is_ccw != short.exterior.is_ccw:
            return long if long.exterior.is_ccw == ccw else short
        edge = xy[np.abs(crossings).argmax() :][:2]
        start, end = (f"({x:.9g}, {y:.9g})" for x, y in edge)
        cause = "a shapefile does not keep" if self.rings == "unoriented" else "both agree with"
        raise InputError(
            f"A polygon's edge from {start} to {end} may cross the antimeridian or go the long "
            f"way round, and {cause} the direction of its ring. If it crosses, split the polygon "
            "at 180°. If it is wide, add a vertex in the middle of each long edge."
        )

    def _enclosed(self, xy: Floats, crossings: Floats) -> Any:
        xy = self._continued(xy, crossings)
        if not (laps := crossings.sum()):
            return shapely.Polygon(xy)
        # It circles the nearer pole. From the vertex nearest to that, the way there is clear.
        side = np.copysign(1, laps * (np.diff(xy[:, 0]) @ (xy[1:, 1] + xy[:-1, 1])))
        first, pole = (side * xy[:-1, 1]).argmax(), side * self.turn / 4
        xy = np.vstack([xy[first:-1], np.add(xy[: first + 1], (laps * self.turn, 0))])
        return shapely.Polygon([*xy, (xy[-1, 0], pole), (xy[0, 0], pole)])
