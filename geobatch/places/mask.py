"""A polygon layer that picks the cells of a grid."""

import os
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, ValidationInfo

from geobatch.coordinates import Crs, Floats
from geobatch.errors import InputError
from geobatch.geometry.grid import Grid
from geobatch.io import InputPath, StorageOptions
from geobatch.settings import Value


class MaskShapes(Value):
    """What was read from a mask in memory. The job's stored settings hold it whole."""

    hex_wkb: str
    crs: Crs


def _as_mask(mask: Any, info: ValidationInfo) -> Any:
    if isinstance(mask, str | os.PathLike | dict | MaskShapes | None):
        return mask
    import shapely

    from geobatch.readers.layers import read_layer

    layer = read_layer(mask, unwrap=False, **info.data.get("mask_options", {}))
    shapes = layer.shapes
    whole = shapes[0] if isinstance(mask, shapely.Geometry) else shapely.geometrycollections(shapes)
    return MaskShapes(hex_wkb=whole.wkb_hex, crs=layer.crs)


Mask = Annotated[InputPath | MaskShapes | None, BeforeValidator(_as_mask)]


def mask_rings(
    mask: str | MaskShapes,
    buffer: float,
    grid: Grid,
    storage_options: StorageOptions,
    **options: Any,
) -> Floats:
    """Return the mask's rings as (column, row) vertices, with a NaN after each ring."""
    import shapely

    from geobatch.geometry.antimeridian import unwrapped
    from geobatch.geometry.polygons import project_polygons, ring_vertices, valid_polygons
    from geobatch.readers.layers import read_layer

    if isinstance(mask, MaskShapes):
        shapes, crs = unwrapped(shapely.from_wkb([mask.hex_wkb]), mask.crs), mask.crs
    else:
        layer = read_layer(mask, storage_options=storage_options, **options)
        shapes, crs = layer.shapes, layer.crs
    polygons, _ = valid_polygons(shapes)
    if not len(polygons):
        raise InputError("The mask has no polygons. Give a layer of areas, not points or lines.")
    polygons, _ = project_polygons(polygons, crs, grid, buffer)
    reach = np.add(grid.bounds, np.multiply([-1, -1, 1, 1], buffer))
    windows = reach + np.outer(_turns(grid), [grid.x.step, 0] * 2)
    if not shapely.intersects(shapely.box(*windows.T)[:, None], polygons).any():
        raise InputError("The mask lies wholly outside the grid. Check its CRS, and the bounds.")
    return (ring_vertices(polygons) - (grid.x.start, grid.y.start)) / (grid.x.step, grid.y.step)


class MaskCells:
    """The cells of a grid that a mask touches, for any window."""

    def __init__(self, rings: Floats, buffer: float, grid: Grid) -> None:
        from geobatch.kernels.rasterising import RUN

        self._rings, self._grid = rings, grid
        self._pad = buffer / abs(grid.x.step), buffer / abs(grid.y.step)
        self._shifts = _turns(grid)
        # A run's last edge ends at the first vertex of the next run.
        starts = np.arange(0, len(rings), RUN)
        ends = rings[np.minimum(starts + RUN, len(rings) - 1)]
        self._wests, self._tops = np.fmin(np.fmin.reduceat(rings, starts), ends).T.copy()
        easts, self._bottoms = np.fmax(np.fmax.reduceat(rings, starts), ends).T.copy()
        self._east = np.nanmax(easts)

    def touched(self, rows: slice, columns: slice) -> NDArray[np.bool_]:
        from geobatch.kernels.rasterising import mark_touched

        touched = np.zeros((rows.stop - rows.start, columns.stop - columns.start), bool)
        reach = max(self._pad) + 1
        level = (self._bottoms >= rows.start - reach) & (self._tops <= rows.stop + reach)
        level = np.flatnonzero(level)
        for shift in self._shifts:
            # Edges to the left of the window say whether it lies inside. Those to the right do not.
            runs = level[self._wests[level] <= columns.stop + shift + reach]
            if len(runs) and (left := columns.start + shift) <= self._east + reach:
                mark_touched(self._rings, runs, left, float(rows.start), self._pad, touched)
        return touched

    def touched_blocks(self, height: int, width: int) -> NDArray[np.bool_]:
        """Flag the blocks of this shape that may have a touched cell. The others have none."""
        from geobatch.kernels.rasterising import mark_touched

        rows, columns = self._grid.shape
        touched = np.zeros((-(-rows // height), -(-columns // width)), bool)
        rings, runs = self._rings / (width, height), np.arange(len(self._tops))
        pad = self._pad[0] / width, self._pad[1] / height
        for shift in self._shifts:
            mark_touched(rings, runs, shift / width, 0.0, pad, touched)
        return touched


def _turns(grid: Grid) -> list[float]:
    """Return the shifts, in columns, under which a place is the same place."""
    turn = grid.x.turn
    return [0.0, -turn, turn] if turn else [0.0]
