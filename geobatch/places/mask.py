"""A polygon layer that picks the cells of a grid."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field

from geobatch.coordinates import WGS84, Crs, Floats, whole_turn
from geobatch.errors import InputError
from geobatch.geometry.grid import Grid
from geobatch.io import FileInfo, InputPath, StorageOptions
from geobatch.settings import Settings, Value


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
        from geobatch.readers.layers import layer_files

        return layer_files(self.mask, storage_options)

    def mask_rings(self, grid: Grid, storage_options: StorageOptions) -> Floats | None:
        """Return the mask's rings as (column, row) vertices, with a NaN after each ring."""
        if self.mask is None:
            return None
        import shapely

        from geobatch.geometry.antimeridian import unwrapped
        from geobatch.geometry.polygons import project_polygons, ring_vertices, valid_polygons

        if isinstance(self.mask, Shapes):
            crs = self.mask.crs
            shapes = unwrapped(shapely.from_wkb([self.mask.hex_wkb]), crs)
        else:
            from geobatch.readers.layers import read_layer

            layer = read_layer(self.mask, storage_options=storage_options)
            shapes, crs = layer.shapes, layer.crs
        polygons, _ = valid_polygons(shapes)
        if not len(polygons):
            raise InputError(
                "The mask has no polygons. Give a layer of areas, not points or lines."
            )
        polygons, _ = project_polygons(polygons, crs, grid, self.mask_buffer)
        reach = np.add(grid.bounds, np.multiply([-1, -1, 1, 1], self.mask_buffer))
        windows = reach + np.outer(_turns(grid), [grid.resolution, 0] * 2)
        if not shapely.intersects(shapely.box(*windows.T)[:, None], polygons).any():
            raise InputError(
                "The mask lies wholly outside the grid. Check its CRS, and the bounds."
            )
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
