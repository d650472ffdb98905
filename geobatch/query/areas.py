"""Boxes and polygons, and how much of each cell they cover."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import shapely
from numpy.typing import NDArray

from geobatch.coordinates import Box, Floats, as_floats, checked_box, from_lonlat, whole_turn
from geobatch.errors import InputError
from geobatch.geometry.antimeridian import unwrapped
from geobatch.geometry.flat import Geometries
from geobatch.geometry.grid import Grid, Indices
from geobatch.geometry.polygons import (
    Polygons,
    check_polygons,
    project_polygons,
    ring_vertices,
    valid_polygons,
)
from geobatch.kernels.rasterising import covered_shares
from geobatch.kernels.regions import PolygonIndex, find_owners, index_polygons
from geobatch.query.points import crs_of_shapes, crs_or_wgs84, is_layer, needs_reading

_SLIVER = 1e-9
"""Less than this share of a cell, or of a smaller polygon, is only rounding along an edge."""


@dataclass(frozen=True)
class Areas:
    shapes: Geometries
    crs: str
    labels: Any = None
    """The index of the frame that they came from."""
    box: Box | None = None
    """If that is how the one area was given. In degrees, its east is never less than its west."""

    @classmethod
    def of(cls, areas: Any, crs: Any) -> Self:
        if is_layer(areas):
            shapes, labels = np.asarray(areas.geometry), areas.index
            return cls(shapes, crs_of_shapes(areas, crs), labels)._checked()
        if needs_reading(areas):
            from geobatch.readers.layers import read_layer

            layer = read_layer(areas, crs=crs)
            return cls(layer.shapes, layer.crs)._checked()
        crs, items = crs_or_wgs84(crs), np.atleast_1d(np.asarray(areas, object))
        if items.ndim == 1 and shapely.is_valid_input(items).all():
            return cls(items, crs)._checked()
        box = _box(areas, whole_turn(crs))
        return cls(np.array([shapely.box(*box)]), crs, box=box)

    def in_cells(self, raster: Grid) -> Polygons:
        """Return single polygons as (column, row), one for each turn that meets the raster."""
        polygons, owners = self._polygons
        polygons, index = project_polygons(polygons, self.crs, raster, 0)
        owners = owners[index]
        x, y = raster.x, raster.y
        whole = shapely.box(0, 0, x.size, y.size)
        pieces = []
        for shift in _turns(raster.crs):
            origin, step = np.array([x.start + shift, y.start]), np.array([x.step, y.step])
            cells = shapely.transform(polygons, lambda at, o=origin, s=step: (at - o) / s)
            meets = shapely.intersects(shapely.envelope(cells), whole)
            pieces.append((cells[meets], owners[meets]))
        cells, owners = map(np.concatenate, zip(*pieces, strict=True))
        cells, index = valid_polygons(cells)  # moving vertices can make near edges cross
        return cells, owners[index]

    def holding(self, lon: Floats, lat: Floats) -> Indices:
        """Return the positions of the points, in degrees, that lie in or on any of the areas."""
        x, y = map(np.array, from_lonlat(self.crs, lon=lon, lat=lat))
        outside = np.ones(len(x), np.int64)
        for turn in _turns(self.crs) if self._index else ():
            find_owners(outside, x + turn, y, *self._index)
        return np.flatnonzero(outside == 0)

    def pairs(self, lon: Floats, lat: Floats) -> tuple[Indices, Indices]:
        """Like `holding`, but return an area's position and a point's for each that it holds."""
        rows = self.holding(lon, lat)
        x, y = from_lonlat(self.crs, lon=lon[rows], lat=lat[rows])
        polygons, owners = self._polygons
        west, _, east, _ = shapely.total_bounds(polygons) if len(rows) else np.zeros(4)
        keys = []
        for turn in _turns(self.crs):
            near = np.flatnonzero((west <= x + turn) & (x + turn <= east))
            tree = shapely.STRtree(shapely.points(x[near] + turn, y[near]))
            polygon, point = tree.query(polygons, predicate="intersects")
            keys.append(owners[polygon] * len(lon) + rows[near[point]])
        # A point on the antimeridian may touch two parts of one area.
        return np.divmod(np.unique(np.concatenate(keys)), len(lon))

    @cached_property
    def _polygons(self) -> Polygons:
        return valid_polygons(self.shapes)

    @cached_property
    def _index(self) -> PolygonIndex | tuple[()]:
        if not len(polygons := self._polygons[0]):
            return ()
        _, xy, (rings, shells) = shapely.to_ragged_array(polygons, include_z=False, include_m=False)
        return index_polygons(xy, rings, rings[shells], np.zeros(len(polygons), np.int64))

    def _checked(self) -> Self:
        filled = shapely.get_num_coordinates(self.shapes) > 0
        if (flat := filled & (shapely.get_dimensions(self.shapes) < 2)).any():
            raise InputError(
                f"Geometry {flat.argmax()} is a {self.shapes[flat][0].geom_type}, which has no "
                "area. Buffer it, or use geobatch.sample or geobatch.near for points."
            )
        check_polygons(self.shapes, self.crs)
        return replace(self, shapes=unwrapped(self.shapes, self.crs))


def cell_window(shapes: Any, rows: slice, columns: slice) -> tuple[slice, slice]:
    """Return the part of a window that holds shapes which are given in cells."""
    left, top, right, bottom = shapely.total_bounds(shapes)
    return (
        slice(max(math.floor(top), rows.start), min(math.ceil(bottom), rows.stop)),
        slice(max(math.floor(left), columns.start), min(math.ceil(right), columns.stop)),
    )


def cut(shapes: Geometries, rows: slice, columns: slice) -> tuple[Geometries, NDArray[np.bool_]]:
    """Return the shapes' pieces within a window, and flag the shapes that have one."""
    window = shapely.box(columns.start, rows.start, columns.stop, rows.stop)
    pieces = np.array(shapes, object)
    crossing = ~shapely.covers(window, shapely.envelope(pieces))
    pieces[crossing] = shapely.intersection(pieces[crossing], window)
    solid = shapely.area(pieces) > _SLIVER * np.minimum(shapely.area(shapes), 1)
    return pieces[solid], solid


def coverage(pieces: Any, rows: slice, columns: slice) -> Floats:
    """Return the exact share of each cell of a window that pieces within it cover."""
    height, width = int(rows.stop - rows.start), int(columns.stop - columns.start)
    rings = ring_vertices(shapely.get_parts(pieces))
    shares = covered_shares(rings, float(columns.start), float(rows.start), height, width)
    shares[shares < _SLIVER * min(shares.max(initial=0), 1)] = 0
    return shares


def _turns(crs: str) -> tuple[float, ...]:
    turn = whole_turn(crs)
    return (0, -turn, turn) if turn else (0,)


def _box(values: Any, turn: float) -> Box:
    numbers = as_floats("A box", values)
    if numbers.shape != (4,) or not np.isfinite(numbers).all():
        raise InputError("Give a box as (west, south, east, north), or give polygons.")
    return checked_box(tuple(numbers.tolist()), turn=turn)
