"""A polygon layer that picks the cells of a grid."""

from typing import Annotated, Any

import numpy as np
import pyproj
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field

from geobatch.coordinates import WGS84, Crs, Floats, transformer
from geobatch.errors import InputError
from geobatch.io import FileInfo, InputPath, StorageOptions
from geobatch.settings import Settings, Value
from geobatch.sources.grid import Grid

_STEP_METRES = 5_000  # edges this short stay straight, to metres, in any usual projection
_METRES_PER_DEGREE = 111_320


class Shapes(Value):
    """Polygons that came from memory."""

    hex_wkb: str
    crs: Crs


def _as_mask(mask: Any) -> Any:
    if not hasattr(mask, "geom_type"):
        return mask
    import shapely

    is_layer = not isinstance(mask, shapely.Geometry)
    if is_layer and mask.crs is None:
        raise ValueError("The mask has no CRS. Give it one with set_crs.")
    shapes = shapely.geometrycollections(np.asarray(mask.geometry)) if is_layer else mask
    return Shapes(hex_wkb=shapes.wkb_hex, crs=mask.crs if is_layer else WGS84)


class MaskSource(Settings):
    mask: Annotated[InputPath | Shapes | None, BeforeValidator(_as_mask)] = Field(
        None, description="A polygon layer. Only the cells that it touches are computed and stored."
    )
    mask_buffer: float = Field(
        0, ge=0, description="Also keep the cells this near to the mask, in the grid's units."
    )

    def mask_files(self, storage_options: StorageOptions) -> list[FileInfo]:
        if not isinstance(self.mask, str):
            return []
        from geobatch.sources.shapes.layers import layer_files

        return layer_files(self.mask, storage_options)

    def mask_rings(self, grid: Grid, storage_options: StorageOptions) -> Floats | None:
        """Return the mask's rings as (column, row) vertices, with a NaN after each ring."""
        if self.mask is None:
            return None
        import shapely

        if isinstance(self.mask, Shapes):
            shapes, crs = shapely.from_wkb([self.mask.hex_wkb]), self.mask.crs
        else:
            from geobatch.sources.shapes.layers import read_layer

            layer = read_layer(self.mask, storage_options=storage_options)
            shapes, crs = layer.shapes, layer.crs
        polygons = valid_polygons(shapes)
        if not len(polygons):
            raise InputError(
                "The mask has no polygons. Give a layer of areas, not points or lines."
            )
        polygons = project_polygons(polygons, pyproj.CRS(crs), grid, self.mask_buffer)
        rings = shapely.get_rings(shapely.orient_polygons(polygons))
        cells: Floats = (shapely.get_coordinates(rings) - (grid.west, grid.north)) / grid.resolution
        ends = np.cumsum(shapely.get_num_coordinates(rings))
        cells = np.insert(cells * (1, -1), ends, np.nan, axis=0)
        if not _may_touch(cells, self.mask_buffer, grid):
            raise InputError(
                "The mask lies wholly outside the grid. Check its CRS, and the bounds."
            )
        return cells


def touched_cells(
    rings: Floats, buffer: float, grid: Grid, rows: slice, columns: slice
) -> NDArray[np.bool_]:
    from geobatch.kernels.masks import mark_touched

    touched = np.zeros((rows.stop - rows.start, columns.stop - columns.start), bool)
    for shift in _turns(grid):
        left, top = columns.start + shift, float(rows.start)
        mark_touched(rings, left, top, buffer / grid.resolution, touched)
    return touched


def _turns(grid: Grid) -> list[float]:
    """Return the shifts, in columns, under which a place is the same place."""
    turn = 360 / grid.resolution
    return [0.0, -turn, turn] if pyproj.CRS(grid.crs).is_geographic else [0.0]


def _may_touch(rings: Floats, buffer: float, grid: Grid) -> bool:
    pad = buffer / grid.resolution
    low = np.fmin.reduce(rings, initial=np.inf) - pad
    high = np.fmax.reduce(rings, initial=-np.inf) + pad
    across = any(low[0] <= grid.width + shift and high[0] >= shift for shift in _turns(grid))
    return bool(across and low[1] <= grid.height and high[1] >= 0)


def valid_polygons(shapes: Any) -> NDArray[np.object_]:
    """Return the valid single polygons that make up any shapes."""
    import shapely

    parts = np.array(shapes, object)
    broken = ~shapely.is_valid(parts)
    parts[broken] = shapely.make_valid(parts[broken], method="structure")
    while (shapely.get_type_id(parts) > shapely.GeometryType.POLYGON).any():
        parts = shapely.get_parts(parts)
    is_polygon = shapely.get_type_id(parts) == shapely.GeometryType.POLYGON
    polygons: NDArray[np.object_] = parts[is_polygon & ~shapely.is_empty(parts)]
    return polygons


def project_polygons(polygons: Any, source: pyproj.CRS, grid: Grid, buffer: float) -> Any:
    """Bring polygons into the grid's CRS, or at least their parts within `buffer` of it."""
    import shapely

    if source.is_geographic and (np.abs(shapely.total_bounds(polygons)) > (361, 91) * 2).any():
        raise InputError("The mask claims to be in degrees, but looks projected. Correct its CRS.")
    if source.equals(grid.crs, ignore_axis_order=True):
        return polygons
    if source.is_geographic:
        # Far from its own area a projection folds over, or has no values at all.
        boxes = _boxes_around(grid, buffer, source)
        polygons = valid_polygons(shapely.intersection(polygons[:, None], boxes).ravel())
    unit = _METRES_PER_DEGREE if source.is_geographic else _metres_per_unit(source)
    polygons = shapely.segmentize(polygons, _STEP_METRES / unit)
    forward = transformer(source.to_wkt(), grid.crs).transform
    polygons = shapely.transform(polygons, forward, interleaved=False)
    _check_untorn(polygons, pyproj.CRS(grid.crs))
    return polygons


def _metres_per_unit(crs: pyproj.CRS) -> float:
    return crs.axis_info[0].unit_conversion_factor


def _boxes_around(grid: Grid, buffer: float, degrees: pyproj.CRS) -> Any:
    import shapely

    margin = buffer + grid.resolution
    left, bottom, right, top = np.add(grid.bounds, (-margin, -margin, margin, margin))
    inverse = transformer(grid.crs, degrees.to_wkt())
    corners = [left, left, right, right], [bottom, top, bottom, top]
    lon, lat = inverse.transform(*corners)
    if not np.allclose(inverse.transform(lon, lat, direction="INVERSE"), corners, atol=1000):
        # The corners lie off the map, so the grid may reach every longitude.
        middle = inverse.transform([(left + right) / 2] * 2, [bottom, top])[1]
        south, north = np.where(np.isfinite(middle), middle, (-90, 90))
        return [shapely.box(-180, min(south, north), 180, max(south, north))]
    west, south, east, north = inverse.transform_bounds(left, bottom, right, top, densify_pts=999)
    east += 360 * (east < west)
    return [shapely.box(west + turn, south, east + turn, north) for turn in (-360, 0, 360)]


def _check_untorn(polygons: Any, target: pyproj.CRS) -> None:
    """Refuse a polygon that the edge of the map cuts, which would flood the cells between."""
    import shapely

    points, ring = shapely.get_coordinates(shapely.get_rings(polygons), return_index=True)
    with np.errstate(invalid="ignore"):
        steps = np.abs(np.diff(points, axis=0))[np.diff(ring) == 0]
    longest = 180 if target.is_geographic else 200 * _STEP_METRES / _metres_per_unit(target)
    if not (steps < longest).all():
        raise InputError(
            f"The mask crosses an edge or a pole of the grid's map ({target.name}). "
            "Cut it there, or convert it to the grid's CRS first."
        )
