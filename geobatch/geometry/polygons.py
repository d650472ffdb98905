"""Any shapes as valid single polygons in a grid's CRS, each traced to the shape it came from."""

import operator
from typing import Any

import numpy as np
import pyproj
import shapely
from numpy.typing import NDArray

from geobatch.coordinates import (
    EARTH_RADIUS_KM,
    Floats,
    check_degrees,
    ordered,
    to_lonlat,
    transformer,
    whole_turn,
)
from geobatch.errors import InputError
from geobatch.geometry.antimeridian import shifted, unwrapped
from geobatch.geometry.grid import Grid
from geobatch.geometry.repair import repair, traced_parts

Polygons = tuple[NDArray[np.object_], NDArray[np.intp]]
"""Polygons, and for each the position of its shape in the input."""

_STEP_METRES = 5_000  # edges this short stay straight, to metres, in any usual projection
_METRES_PER_DEGREE = 111_320


def valid_polygons(shapes: Any) -> Polygons:
    parts, owners = traced_parts(repair(np.array(shapes, object)))
    kept = shapely.get_type_id(parts) == shapely.GeometryType.POLYGON
    return parts[kept], owners[kept]


def ring_vertices(polygons: Any) -> Floats:
    """Return the vertices as the rasterising kernels take them, with a NaN after each ring."""
    rings = shapely.get_rings(shapely.orient_polygons(polygons))
    ends = np.cumsum(shapely.get_num_coordinates(rings))
    return np.asarray(np.insert(shapely.get_coordinates(rings), ends, np.nan, axis=0))


def check_polygons(shapes: Any, crs: str) -> None:
    check_degrees(shapely.bounds(shapes).reshape(-1, 2), "a polygon", turn=whole_turn(crs))


def project_polygons(polygons: Any, crs: str, grid: Grid, buffer: float) -> Polygons:
    """Bring unwrapped polygons into the grid's CRS, or at least their parts within `buffer`."""
    check_polygons(polygons, crs)
    source, owners = pyproj.CRS(crs), np.arange(len(polygons))
    if source.equals(grid.crs, ignore_axis_order=True):
        return polygons, owners
    if source.is_geographic:
        # Far from its own area a projection folds over, or has no values at all.
        polygons, owners = _parts_near(polygons, crs, grid, buffer)
    unit = _METRES_PER_DEGREE if source.is_geographic else _metres_per_unit(source)
    polygons = shapely.segmentize(polygons, _STEP_METRES / unit)
    forward = transformer(crs, grid.crs).transform
    polygons = shapely.transform(polygons, forward, interleaved=False)
    _check_untorn(polygons, pyproj.CRS(grid.crs))
    whole = unwrapped(polygons, grid.crs, "short")
    if all(map(operator.is_, whole, polygons, strict=True)):
        return polygons, owners
    polygons, index = valid_polygons(whole)
    return polygons, owners[index]


def true_areas(shapes: Any, crs: str) -> Floats:
    """Return each unwrapped shape's km² on the sphere, with its edges straight in its own CRS."""
    polygons, owners = valid_polygons(shapes)
    if not (turn := whole_turn(crs)):
        polygons = shapely.segmentize(polygons, _STEP_METRES / _metres_per_unit(pyproj.CRS(crs)))
    rings, polygon = shapely.get_rings(polygons, return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    if turn:
        lon, lat = points.T * (2 * np.pi / turn)
    else:
        lon, lat = np.radians(to_lonlat(crs, x=points[:, 0], y=points[:, 1]))
    on_earth = ~np.isnan(lon)
    lon, lat, ring = lon[on_earth], lat[on_earth].clip(-np.pi / 2, np.pi / 2), ring[on_earth]
    is_edge, across, up = np.diff(ring) == 0, np.diff(lon), np.diff(lat)
    if not turn:
        across = (across + np.pi) % (2 * np.pi) - np.pi
    # The strip between each edge and the equator.
    strips = across * np.sin(lat[1:] - up / 2) * np.sinc(up / (2 * np.pi))
    area, winding = (
        np.abs(np.bincount(ring[1:][is_edge], terms[is_edge], len(rings)))
        for terms in (strips, across)
    )
    area = np.where(winding > np.pi, 2 * np.pi - area, area)  # a ring round a pole
    is_hole = np.diff(polygon, prepend=-1) == 0
    signed = np.where(is_hole, -area, area) * EARTH_RADIUS_KM**2
    return np.asarray(np.bincount(owners[polygon], signed, len(shapes)), float)


def _metres_per_unit(crs: pyproj.CRS) -> float:
    return crs.axis_info[0].unit_conversion_factor


def _parts_near(polygons: Any, degrees: str, grid: Grid, buffer: float) -> Polygons:
    margin, turn = buffer + grid.resolution, whole_turn(degrees)
    left, bottom, right, top = np.add(grid.bounds, (-margin, -margin, margin, margin))
    inverse = transformer(grid.crs, degrees)
    corners = [left, left, right, right], [bottom, top, bottom, top]
    lon, lat = inverse.transform(*corners)
    on_map = np.allclose(inverse.transform(lon, lat, direction="INVERSE"), corners, atol=1000)
    if on_map:
        box = ordered(inverse.transform_bounds(left, bottom, right, top, densify_pts=999), turn)
    else:  # the grid may reach every longitude
        middle = inverse.transform([(left + right) / 2] * 2, [bottom, top])[1]
        south, north = sorted(np.where(np.isfinite(middle), middle, (-turn / 4, turn / 4)))
        box = -turn / 2, south, turn / 2, north
    shifts = np.array([-turn, 0, turn])
    boxes = shapely.box(box[0] + shifts, box[1], box[2] + shifts, box[3])
    parts, pairs = valid_polygons(shapely.intersection(polygons[:, None], boxes).ravel())
    owners, laps = np.divmod(pairs, len(boxes))
    if on_map:
        return parts, owners
    # A part that starts at 180 must start at the map's left edge, which is -180.
    parts[laps != 1] = list(map(shifted, parts[laps != 1], -shifts[laps[laps != 1]], strict=True))
    solid = (laps == 1) | (np.ptp(shapely.bounds(parts)[:, ::2], axis=1) > 1e-9)  # not rounding
    return parts[solid], owners[solid]


def _check_untorn(polygons: Any, target: pyproj.CRS) -> None:
    """Refuse a polygon that the edge of the map cuts, which would flood the cells between."""
    points, ring = shapely.get_coordinates(shapely.get_rings(polygons), return_index=True)
    with np.errstate(invalid="ignore"):
        steps = np.abs(np.diff(points, axis=0))[np.diff(ring) == 0]
    longest = np.inf if target.is_geographic else 200 * _STEP_METRES / _metres_per_unit(target)
    if not (steps < longest).all():
        raise InputError(
            f"A polygon crosses an edge or a pole of the grid's map ({target.name}). "
            "Cut it there, or convert it to the grid's CRS first."
        )
