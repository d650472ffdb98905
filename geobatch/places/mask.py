"""A polygon layer that picks the cells of a grid."""

import os
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator

from geobatch.coordinates import Crs, Floats, whole_turn
from geobatch.errors import InputError
from geobatch.geometry.grid import Grid
from geobatch.io import InputPath, StorageOptions
from geobatch.settings import Value


class MaskShapes(Value):
    """What was read from a mask in memory. The job's stored settings hold it whole."""

    hex_wkb: str
    crs: Crs


def _as_mask(mask: Any) -> Any:
    if isinstance(mask, str | os.PathLike | dict | MaskShapes | None):
        return mask
    import shapely

    from geobatch.readers.layers import read_layer

    layer = read_layer(mask, unwrap=False)
    shapes = layer.shapes
    whole = shapes[0] if isinstance(mask, shapely.Geometry) else shapely.geometrycollections(shapes)
    return MaskShapes(hex_wkb=whole.wkb_hex, crs=layer.crs)


Mask = Annotated[InputPath | MaskShapes | None, BeforeValidator(_as_mask)]


def mask_rings(
    mask: str | MaskShapes, buffer: float, grid: Grid, storage_options: StorageOptions
) -> Floats:
    """Return the mask's rings as (column, row) vertices, with a NaN after each ring."""
    import shapely

    from geobatch.geometry.antimeridian import unwrapped
    from geobatch.geometry.polygons import project_polygons, ring_vertices, valid_polygons
    from geobatch.readers.layers import read_layer

    if isinstance(mask, MaskShapes):
        shapes, crs = unwrapped(shapely.from_wkb([mask.hex_wkb]), mask.crs), mask.crs
    else:
        layer = read_layer(mask, storage_options=storage_options)
        shapes, crs = layer.shapes, layer.crs
    polygons, _ = valid_polygons(shapes)
    if not len(polygons):
        raise InputError("The mask has no polygons. Give a layer of areas, not points or lines.")
    polygons, _ = project_polygons(polygons, crs, grid, buffer)
    reach = np.add(grid.bounds, np.multiply([-1, -1, 1, 1], buffer))
    windows = reach + np.outer(_turns(grid), [grid.resolution, 0] * 2)
    if not shapely.intersects(shapely.box(*windows.T)[:, None], polygons).any():
        raise InputError("The mask lies wholly outside the grid. Check its CRS, and the bounds.")
    return (ring_vertices(polygons) - (grid.x.start, grid.y.start)) / (grid.x.step, grid.y.step)


def touched_cells(
    rings: Floats, buffer: float, grid: Grid, rows: slice, columns: slice
) -> NDArray[np.bool_]:
    from geobatch.kernels.rasterising import rasterise

    touched = np.zeros((rows.stop - rows.start, columns.stop - columns.start), bool)
    for shift in _turns(grid):
        left, top = columns.start + shift, float(rows.start)
        rasterise(rings, left, top, buffer / grid.resolution, touched)
    return touched


def _turns(grid: Grid) -> list[float]:
    """Return the shifts, in columns, under which a place is the same place."""
    turn = whole_turn(grid.crs) / grid.resolution
    return [0.0, -turn, turn] if turn else [0.0]
