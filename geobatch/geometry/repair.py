"""Making shapes valid without changing what kind of shape they are."""

from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from geobatch.geometry.flat import Geometries, Wkb, offsets_of, replace, to_shapely, to_wkb
from geobatch.kernels.shapes_wkb import COLLECTION, HOLE, MULTIPOINT


def repair(shapes: Geometries, dimensions: NDArray[np.integer] | None = None) -> Geometries:
    """Return valid shapes. Overlapping parts are merged, and what has no area or length goes.

    With `dimensions`, each collection also loses its parts of any other dimension.
    """
    shapes = shapes.copy()
    broken = ~shapely.is_valid(shapes)
    shapes[broken] = shapely.make_valid(shapes[broken], method="structure", keep_collapsed=False)
    return shapes if dimensions is None else of_dimension(shapes, dimensions)


def of_dimension(shapes: Geometries, dimensions: NDArray[np.integer]) -> Geometries:
    """Keep only the points (0), lines (1) or polygons (2) of each shape."""
    shapes = shapes.copy()
    for index in np.flatnonzero(is_collection(shapes)):
        parts = simple_parts(shapes[index])
        kept = parts[shapely.get_dimensions(parts) == dimensions[index]]
        shapes[index] = shapely.union_all(kept)
    shapes[shapely.get_dimensions(shapes) != dimensions] = shapely.GeometryCollection()
    return shapes


def is_collection(shapes: Geometries) -> NDArray[np.bool_]:
    return np.asarray(shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION)


def traced_parts(shapes: Any) -> tuple[Geometries, NDArray[np.intp]]:
    """Return all points, lines and polygons, however deeply nested, and the shape of each."""
    parts = np.array(shapes, object, ndmin=1)
    owners = np.arange(len(parts))
    while (shapely.get_type_id(parts) > shapely.GeometryType.POLYGON).any():
        parts, index = shapely.get_parts(parts, return_index=True)
        owners = owners[index]
    kept = shapely.get_num_coordinates(parts) > 0
    return parts[kept], owners[kept]


def simple_parts(shapes: Any) -> Geometries:
    return traced_parts(shapes)[0]


def collect(kind: int, shapes: Any) -> Any:
    """Put the simple parts of shapes into one shape of the given multi-part type."""
    makers = {
        shapely.GeometryType.MULTIPOINT: shapely.multipoints,
        shapely.GeometryType.MULTILINESTRING: shapely.multilinestrings,
        shapely.GeometryType.MULTIPOLYGON: shapely.multipolygons,
        shapely.GeometryType.GEOMETRYCOLLECTION: shapely.geometrycollections,
    }
    return makers[kind](simple_parts(shapes))


def without_empty_members(wkb: Wkb) -> Wkb:
    """Flatten collections, and take out the empty members that crash some of GEOS's operations."""
    filled = np.diff(offsets_of(wkb.flat.kinds != HOLE)[wkb.flat.first_path])
    rows = np.flatnonzero(filled)
    types, members = wkb.headers(rows)
    rows = rows[(types == COLLECTION) | ((types >= MULTIPOINT) & (members != filled[rows]))]
    if not len(rows):
        return wkb
    shapes = to_shapely(wkb.column.take(rows))
    shapes[:] = [
        collect(shapely.get_type_id(shape), [shape]) if shape else None for shape in shapes
    ]
    return Wkb(replace(wkb.column, rows, to_wkb(shapes)))
