"""The grid job: an embedding raster over the globe or a region."""

from fractions import Fraction
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from geobatch.coordinates import WGS84, Box, Crs
from geobatch.geometry.covering import covering
from geobatch.geometry.grid import Grid
from geobatch.io import FileInfo, StorageOptions
from geobatch.jobs.features import FeatureJob
from geobatch.places import GridCells, Places
from geobatch.places.mask import Mask, mask_rings
from geobatch.places.plan import Plan
from geobatch.readers import inputs
from geobatch.workspace import Workspace


def _fraction(value: Any) -> Any:
    try:
        return float(Fraction(value)) if isinstance(value, str) else value
    except (ValueError, ZeroDivisionError):
        return value


class GridJob(FeatureJob):
    """Encode the centre of every cell of a global or regional grid."""

    kind: ClassVar[str] = "grid"
    places_type: ClassVar[type[Places]] = GridCells

    resolution: Annotated[float, BeforeValidator(_fraction)] = Field(
        gt=0, description="Side of a cell, in the CRS's units. A fraction such as 1/120 is exact."
    )
    bounds: Box | None = Field(
        None,
        description="West, south, east and north, in the CRS's units; by default all that the CRS "
        "covers. In degrees, an east less than west crosses the antimeridian.",
    )
    crs: Crs = Field(WGS84, description="The grid's coordinate reference system.")
    mask: Mask = Field(
        None, description="A polygon layer. Only the cells that it touches are computed and stored."
    )
    mask_buffer: float = Field(
        0, ge=0, description="Also keep the cells this near to the mask, in the grid's units."
    )
    interpolate: bool = Field(
        True,
        description="On a fine grid, run learned encoders on a lattice and interpolate between "
        "its nodes, within a checked bound.",
    )

    @model_validator(mode="after")
    def _check_inputs(self) -> Self:
        self.grid()
        for name, encoder in self.features.items():
            encoder.require_fitted()
            if set(encoder.inputs) != {"lon", "lat"}:
                raise ValueError(
                    f"feature {name!r} takes {', '.join(encoder.inputs)}, but a grid has only lon "
                    "and lat. Use it in a table job."
                )
        return self

    def input_files(self, storage_options: StorageOptions = None) -> list[FileInfo]:
        files = super().input_files(storage_options)
        if isinstance(self.mask, str):
            from geobatch.readers.formats import layer_files

            files += inputs.input_files(self.mask, storage_options, layer_files)
        return files

    def grid(self) -> Grid:
        return covering(self.bounds, self.resolution, self.crs)

    def prepare(self, workspace: Workspace) -> Plan:
        plan = super().prepare(workspace)
        return plan.with_lattices() if self.interpolate else plan

    def places(self, workspace: Workspace) -> GridCells:
        grid, options = self.grid(), workspace.storage_options
        return GridCells(
            crs=grid.crs,
            transform=grid.transform,
            height=grid.shape[0],
            width=grid.shape[1],
            mask=mask_rings(self.mask, self.mask_buffer, grid, options) if self.mask else None,
            mask_buffer=self.mask_buffer,
        )
