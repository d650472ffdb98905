"""The grid job: an embedding raster over the globe or a region."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from geobatch.coordinates import WGS84
from geobatch.encoders import Array, Encoder
from geobatch.geometry.grid import Grid, GridSource
from geobatch.io import FileInfo, StorageOptions
from geobatch.jobs.features import FeatureJob, as_stored
from geobatch.kernels.packing import set_columns
from geobatch.places.mask import MaskSource, touched_cells
from geobatch.store import georeference
from geobatch.store.layout import BlockGroup, Layout, Region
from geobatch.store.plan import Plan
from geobatch.store.shards import Values
from geobatch.workspace import Workspace


class GridPlan(Plan):
    grid: Grid
    mask: Array | None = None
    """The mask's rings, in cells."""
    mask_buffer: float = 0

    def constant(self, name: str) -> Values:
        if name == georeference.GRID_MAPPING:
            return np.zeros((), np.int32)
        if name in self.grid.dims:
            return self.grid.ys() if name == self.grid.dims[0] else self.grid.xs()
        return super().constant(name)

    def encode(
        self, feature: str, region: Region, inputs: Mapping[str, Values]
    ) -> Mapping[str, Values]:
        encoder = self.features[feature]
        rows, columns = (region[dim] for dim in self.grid.dims)
        shape = (rows.stop - rows.start, columns.stop - columns.start)
        kept = np.ones(shape, bool)
        if self.mask is not None:
            kept = touched_cells(self.mask, self.mask_buffer, self.grid, rows, columns)
        if not kept.any():
            # Views of one value, so that an ocean costs next to nothing.
            arrays = (array for array in self.layout.arrays.values() if array.feature == feature)
            return {array.name: array.blank(region) for array in arrays}
        if kept.all() and self.grid.crs == WGS84:
            values = encoder.encode_grid(lon=self.grid.xs(columns), lat=self.grid.ys(rows))
        else:
            values = self._encode_cells(encoder, rows, columns, kept)
        return as_stored(feature, encoder, values, axis=0)

    def _encode_cells(
        self, encoder: Encoder, rows: slice, columns: slice, kept: NDArray[np.bool_]
    ) -> NDArray[Any]:
        lon, lat = self.grid.lonlat(rows, columns)
        cells = np.flatnonzero(kept)
        out = np.empty((encoder.width, kept.size), encoder.output_dtype)
        if len(cells) < kept.size:
            out.fill(encoder.missing_value)
        set_columns(out, cells, encoder.encode(lon=lon[cells], lat=lat[cells]))
        return out.reshape(-1, *kept.shape)


class GridJob(FeatureJob, MaskSource, GridSource):
    """Encode the centre of every cell of a global or regional grid."""

    kind: ClassVar[str] = "grid"
    plan_type: ClassVar[type[Plan]] = GridPlan

    @model_validator(mode="after")
    def _check_inputs(self) -> Self:
        for name, encoder in self.features.items():
            encoder.require_fitted()
            if set(encoder.inputs) != {"lon", "lat"}:
                raise ValueError(
                    f"feature {name!r} takes {', '.join(encoder.inputs)}, but a grid has only lon "
                    "and lat. Use it in a table job."
                )
        return self

    def input_files(self, storage_options: StorageOptions = None) -> list[FileInfo]:
        return super().input_files(storage_options) + self.mask_files(storage_options)

    def prepare(self, workspace: Workspace) -> GridPlan:
        grid = self.grid()
        sizes = dict(zip(grid.dims, (grid.height, grid.width), strict=True)) | self.feature_sizes
        attributes = georeference.raster_attributes(grid)
        rasters = self.feature_variables(grid.dims, axis=0, attributes=attributes)
        constants = georeference.coordinate_variables(grid) + self.name_variables()
        layout = Layout(
            attributes=georeference.root_attributes(grid, rasters, sizes),
            sweeps=(
                BlockGroup.cut(constants, sizes),
                BlockGroup.cut(rasters, sizes, along=grid.dims),
            ),
        )
        return GridPlan(
            layout=layout,
            features=self.features,
            summary=self._summary(grid),
            grid=grid,
            mask=self.mask_rings(grid, workspace.storage_options),
            mask_buffer=self.mask_buffer,
        )

    def _summary(self, grid: Grid) -> dict[str, Any]:
        summary: dict[str, Any] = {
            "grid": f"{grid.height:,} × {grid.width:,} cells of {grid.cell_km:.3g} km",
            "bounds": list(grid.bounds),
        }
        if self.mask is not None:
            summary["mask"] = "cells that it does not touch are missing"
        for name, encoder in self.features.items():
            lengths = encoder.feature_lengths_km
            if lengths is not None and (finer := int((lengths < grid.cell_km).sum())):
                summary[f"too coarse for {name}"] = (
                    f"{finer:,} of its {encoder.width:,} features are finer than the cells "
                    f"(down to {encoder.finest_km:.3g} km), so they hold only at cell centres"
                )
        return summary
