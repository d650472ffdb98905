"""The cells of a grid as places."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import WGS84, Floats
from geobatch.encoders import Array, Encoder
from geobatch.geometry.grid import Grid, Transform
from geobatch.io import Location
from geobatch.kernels.packing import set_columns
from geobatch.places import georeference
from geobatch.places.base import Places, Read
from geobatch.places.mask import MaskCells
from geobatch.store.layout import Region, Variable
from geobatch.store.shards import Values

_AREAS_A_SIDE = 256


class GridCells(Places):
    kind: ClassVar[str] = "grid"
    noun: ClassVar[str] = "cells"

    crs: str
    transform: Transform
    height: int
    width: int
    mask: Array | None = None
    """The mask's rings as (column, row) vertices, with a NaN after each ring."""
    mask_buffer: float = 0

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.crs, self.transform, (self.height, self.width))

    @cached_property
    def mask_cells(self) -> MaskCells | None:
        return None if self.mask is None else MaskCells(self.mask, self.mask_buffer, self.grid)

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.grid.dims, self.grid.shape, strict=True))

    def feature_attributes(self) -> dict[str, Any]:
        return georeference.raster_attributes(self.grid)

    def root_attributes(
        self, features: Sequence[Variable], sizes: Mapping[str, int]
    ) -> dict[str, Any]:
        return georeference.root_attributes(self.grid, features, sizes)

    def variables(self) -> list[Variable]:
        return georeference.coordinate_variables(self.grid)

    def summary(self, features: Mapping[str, Encoder]) -> dict[str, Any]:
        cell_km = self.grid.cell_km
        summary: dict[str, Any] = {
            "grid": f"{self.height:,} × {self.width:,} cells of {cell_km:.3g} km",
            "bounds": list(self.grid.bounds),
        }
        if self.mask is not None:
            summary["mask"] = "cells that it does not touch are missing"
        for name, encoder in features.items():
            lengths = encoder.feature_lengths_km
            if lengths is not None and (finer := int((lengths < self.grid.longer_side_km).sum())):
                summary[f"too coarse for {name}"] = (
                    f"{finer:,} of its {encoder.width:,} features are finer than the cells "
                    f"(down to {encoder.finest_km:.3g} km), so they hold only at cell centres"
                )
        return summary

    def read(self, scratch: Location, names: Sequence[str], region: Region) -> Mapping[str, Values]:
        axes = {axis.dim: axis for axis in (self.grid.y, self.grid.x)}
        mapping = np.zeros((), np.int32)  # only its attributes mean anything
        return {name: axes[name].centres() if name in axes else mapping for name in names}

    def needs(self, inputs: Sequence[str]) -> Sequence[str]:
        return ()

    def encode(
        self, encoder: Encoder, region: Region, arrays: Mapping[str, Values]
    ) -> NDArray[Any] | None:
        grid, (rows, columns) = self.grid, self._window(region)
        if not (kept := self.in_mask(region)).any():
            return None
        if kept.all() and grid.crs == WGS84:
            lon, lat = grid.centres(rows, columns)
            return encoder.encode_grid(lon=lon, lat=lat)
        down, across = np.divmod(cells := np.flatnonzero(kept), kept.shape[1])
        lon, lat = grid.lonlat_on_map(down + rows.start, across + columns.start)
        out = np.empty((encoder.width, kept.size), encoder.output_dtype)
        if len(cells) < kept.size:
            out.fill(encoder.missing_value)
        set_columns(out, cells, encoder.encode(lon=lon, lat=lat))
        return out.reshape(-1, *kept.shape)

    def in_mask(self, region: Region) -> NDArray[np.bool_]:
        if self.mask_cells is None:
            return super().in_mask(region)
        return self.mask_cells.touched(*self._window(region))

    def weights(self, region: Region) -> Floats:
        rows, columns = self._window(region)
        if self.grid.in_degrees:
            areas = self.grid.areas(rows, columns) / self._nearby_areas.mean()
        else:
            down, across = (
                np.arange(span.start, span.stop) // step
                for span, step in zip((rows, columns), self._steps, strict=True)
            )
            areas = self._nearby_areas[down][:, across] / self._nearby_areas.mean()
        return np.asarray(areas * self.in_mask(region))

    @property
    def _steps(self) -> list[int]:
        return [-(-size // _AREAS_A_SIDE) for size in self.grid.shape]

    @cached_property
    def _nearby_areas(self) -> Floats:
        """The area of a cell in each patch of `_steps`. A projection's changes slowly."""
        pairs = zip(self.grid.shape, self._steps, strict=True)
        areas = self.grid.areas(
            *(slice((size - 1) % step // 2, None, step) for size, step in pairs)
        )
        known = np.isfinite(areas) & (areas > 0)  # a patch may reach off the map
        return np.where(known, areas, np.median(areas[known]) if known.any() else 1)

    def centres(self, read: Read, region: Region) -> tuple[Floats, Floats]:
        rows, columns = np.ogrid[self._window(region)]
        return self.grid.lonlat(rows, columns)

    def valid(self, read: Read, region: Region) -> NDArray[np.bool_]:
        """A cell is valid if it is inside the mask, and on the map."""
        valid, window = self.in_mask(region), self._window(region)
        if self.crs != WGS84 and valid.any():
            valid &= ~np.isnan(self.grid.window_lonlat(*window)[0]).reshape(valid.shape)
        return valid

    def _window(self, region: Region) -> tuple[slice, slice]:
        return region[self.grid.y.dim], region[self.grid.x.dim]
