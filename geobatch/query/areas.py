"""Boxes and polygons, and how much of each cell they cover."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import shapely
from numpy.typing import NDArray

from geobatch.coordinates import (
    Box,
    Floats,
    as_floats,
    checked_box,
    from_lonlat,
    whole_turn,
)
from geobatch.errors import InputError
from geobatch.geometry.antimeridian import unwrapped
from geobatch.geometry.grid import Grid, Indices
from geobatch.geometry.polygons import Polygons, check_polygons, project_polygons, valid_polygons
from geobatch.kernels.queries import add_coverage
from geobatch.query.points import crs_of_shapes, crs_or_wgs84, is_layer

Shapes = NDArray[np.object_]

_SLIVER = 1e-9
"""Less than this share of a cell, or of a smaller polygon, is only rounding along an edge."""


@dataclass(frozen=True)
class Areas:
    shapes: Shapes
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
        crs, items = crs_or_wgs84(crs), np.atleast_1d(np.asarray(areas, object))
        if items.ndim == 1 and shapely.is_valid_input(items).all():
            return cls(items, crs)._checked()
        box = _box(areas, whole_turn(crs))
        return cls(np.array([shapely.box(*box)]), crs, box=box)

    def in_cells(self, raster: Grid) -> Polygons:
        """Return single polygons as (column, row), one for each turn that meets the raster."""
        polygons, owners = valid_polygons(self.shapes)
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

    def _checked(self) -> Self:
        kinds = shapely.get_type_id(self.shapes)
        flat = (kinds >= 0) & (shapely.get_dimensions(self.shapes) < 2)
        if (flat := flat & ~shapely.is_empty(self.shapes)).any():
            raise InputError(
                f"Geometry {flat.argmax()} is a {self.shapes[flat][0].geom_type}, which has no "
                "area. Buffer it, or use geobatch.sample or geobatch.near for points."
            )
        check_polygons(self.shapes, self.crs)
        return replace(self, shapes=unwrapped(self.shapes, self.crs))


class Inside:
    """Tells which points, in degrees, lie in or on any of the areas."""

    def __init__(self, areas: Areas) -> None:
        self.crs, (self.polygons, _) = areas.crs, valid_polygons(areas.shapes)
        self.turns = _turns(areas.crs)

    def __call__(self, lon: Floats, lat: Floats) -> Indices:
        x, y = from_lonlat(self.crs, lon=lon, lat=lat)
        inside = np.zeros(len(x), bool)
        order = np.argsort(y) if len(self.polygons) > 1 else None
        ys = y if order is None else y[order]
        for polygon in self.polygons:
            west, south, east, north = polygon.bounds
            if order is None:
                band = np.flatnonzero((y >= south) & (y <= north))
            else:
                band = order[ys.searchsorted(south) : ys.searchsorted(north, "right")]
            for turn in self.turns:
                near = band[(x[band] + turn >= west) & (x[band] + turn <= east)]
                if len(near):
                    # A copy, because threads must not share a prepared geometry.
                    own = shapely.from_wkb(polygon.wkb)
                    inside[near] |= shapely.intersects_xy(own, x[near] + turn, y[near])
        return np.flatnonzero(inside)


def cell_window(shapes: Any, rows: slice, columns: slice) -> tuple[slice, slice]:
    """Return the part of a window that holds shapes which are given in cells."""
    left, top, right, bottom = shapely.total_bounds(shapes)
    return (
        slice(max(math.floor(top), rows.start), min(math.ceil(bottom), rows.stop)),
        slice(max(math.floor(left), columns.start), min(math.ceil(right), columns.stop)),
    )


def cut(shapes: Shapes, rows: slice, columns: slice) -> tuple[Shapes, NDArray[np.bool_]]:
    """Return the shapes' pieces within a window, and flag the shapes that have one."""
    window = shapely.box(columns.start, rows.start, columns.stop, rows.stop)
    pieces = np.array(shapes, object)
    crossing = ~shapely.covers(window, shapely.envelope(pieces))
    pieces[crossing] = shapely.intersection(pieces[crossing], window)
    solid = shapely.area(pieces) > _SLIVER * np.minimum(shapely.area(shapes), 1)
    return pieces[solid], solid


def coverage(pieces: Any, rows: slice, columns: slice) -> Floats:
    """Return the exact share of each cell of a window that pieces within it cover."""
    rings = shapely.get_rings(shapely.orient_polygons(shapely.get_parts(pieces)))
    vertices, ring = shapely.get_coordinates(rings, return_index=True)
    changes = np.zeros((rows.stop - rows.start, columns.stop - columns.start + 1))
    add_coverage(vertices - (columns.start, rows.start), ring.astype(np.intp), changes)
    shares: Floats = np.abs(changes.cumsum(axis=1)[:, :-1])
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
