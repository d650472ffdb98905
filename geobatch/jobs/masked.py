"""The settings of the jobs that write rasters."""

from pydantic import Field

from geobatch.coordinates import Floats
from geobatch.geometry.grid import Grid
from geobatch.io import FileInfo, StorageOptions
from geobatch.jobs.features import FeatureJob
from geobatch.places.mask import Mask, mask_rings
from geobatch.places.plan import Plan
from geobatch.readers import inputs
from geobatch.readers.options import LayerOptions
from geobatch.workspace import Workspace


class MaskedJob(FeatureJob):
    # It comes before the mask, since one in memory is read as soon as it is given.
    mask_options: LayerOptions = Field(
        {}, description="How to read the mask, as in a table job: layer, crs, geometry and so on."
    )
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

    def input_files(self, storage_options: StorageOptions = None) -> list[FileInfo]:
        files = super().input_files(storage_options)
        if isinstance(self.mask, str):
            from geobatch.readers.formats import layer_files

            files += inputs.input_files(self.mask, storage_options, layer_files)
        return files

    def prepare(self, workspace: Workspace) -> Plan:
        plan = super().prepare(workspace)
        return plan.with_lattices() if self.interpolate and plan.places.grid else plan

    def _rings(self, grid: Grid, storage_options: StorageOptions) -> Floats | None:
        if not self.mask:
            return None
        return mask_rings(self.mask, self.mask_buffer, grid, storage_options, **self.mask_options)
