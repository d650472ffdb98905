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
MASKFIELDS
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
