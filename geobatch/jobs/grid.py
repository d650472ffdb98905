"""The grid job: an embedding raster over the globe or a region."""

import math
from dataclasses import replace
from fractions import Fraction
from typing import Annotated, Any, ClassVar, Self

from dask.utils import format_bytes
from pydantic import BeforeValidator, Field, model_validator

from geobatch.coordinates import WGS84, Box, Crs
from geobatch.errors import SettingsError
from geobatch.geometry.covering import covering
from geobatch.geometry.grid import Grid
from geobatch.io import StorageOptions
from geobatch.jobs.features import FeatureJob
from geobatch.jobs.masked import MaskedJob
from geobatch.places import GridCells, Places
from geobatch.places.lattice.planning import tried_finest_km
from geobatch.places.plan import Plan
from geobatch.places.survey import survey
from geobatch.store.report import Report, duration
from geobatch.workspace import Workspace

MAX_TASKS = 50_000_000
"""The driver keeps a receipt for each in memory, and even an empty block leaves files."""
MAX_BYTES = 2**50
"""Before compression, and without the cells that have no values."""

_CELLS_PER_LENGTH = 4  # enough cells across the finest length that an encoder resolves
_FAR_FINER = 4
_FEWEST_CELLS_PER_SIDE = 8


def _fraction(value: Any) -> Any:
    try:
        return float(Fraction(value)) if isinstance(value, str) else value
    except ValueError, ZeroDivisionError:
        return value


class GridJob(MaskedJob):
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

    def grid(self) -> Grid:
        return covering(self.bounds, self.resolution, self.crs)

    def places(self, workspace: Workspace) -> GridCells:
        return self._cells(workspace.storage_options)

    def glance_at_input(self, storage_options: StorageOptions = None) -> None:
        self._cells(storage_options)

    def require_feasible(self, storage_options: StorageOptions = None) -> None:
        rows, columns = self.grid().shape
        if rows * columns <= MAX_TASKS:
            return
        layout = Plan.join(
            self.model_copy(update={"mask": None})._cells(storage_options),
            self.loaded(storage_options).features,
            block_size=self.block_size,
            chunk_size=self.chunk_size,
        ).layout
        grid = f"At resolution {self.resolution:g}, the grid has {rows:,} × {columns:,} cells"
        if layout.tasks > MAX_TASKS:
            raise SettingsError(
                f"{grid}, which are {format_bytes(layout.nbytes)} uncompressed. That takes "
                f"{layout.tasks:,} tasks, and the limit is {MAX_TASKS:,}. Use a coarser "
                "resolution, smaller bounds or a larger block_size. A mask does not help, since an "
                "empty block is a task too."
            )
        if layout.nbytes > MAX_BYTES:
            filled = survey(self._cells(storage_options), layout.groups[-1]).total
            if (nbytes := layout.nbytes * filled // (rows * columns)) > MAX_BYTES:
                raise SettingsError(
                    f"{grid}. Their values are {format_bytes(nbytes)} uncompressed, and the limit "
                    f"is {format_bytes(MAX_BYTES)}. Use a coarser resolution, smaller bounds or a "
                    "tighter mask."
                )

    def plan(self, *, measure: bool = False, storage_options: StorageOptions = None) -> Report:
        report = super().plan(measure=measure, storage_options=storage_options)
        features, grid = self.loaded(storage_options).features, self.grid()
        lengths = {name: tried_finest_km(one, grid) for name, one in features.items()}
        smooth = {
            name: km
            for name, km in lengths.items()
            if km and self._enough_resolution(km) >= _FAR_FINER * self.resolution
        }
        if not smooth:
            return report
        resolution = self._enough_resolution(finest := min(smooth.values()))
        changes = {"resolution": resolution, "features": {name: features[name] for name in smooth}}
        job = self.model_copy(update=changes)
        coarser = FeatureJob.plan(job, measure=measure, storage_options=storage_options)
        cost = f"{format_bytes(coarser.nbytes)} uncompressed"
        if found := coarser.estimate:
            cost = f"about {format_bytes(found.stored_bytes)} stored, and {duration(found.seconds)}"
        advice = {
            f"finer than needed for {', '.join(smooth)}": f"the finest length resolved is "
            f"{float(f'{finest:.3g}'):,g} km, or {finest / grid.cell_km:,.0f} cells; "
            f"resolution {resolution:.10g} would take {cost}"
        }
        return replace(report, summary={**report.summary, **advice})

    def _enough_resolution(self, finest_km: float) -> float:
        """Return a round resolution that still shows all that an encoder resolves."""
        grid = self.grid()
        cells = min(
            finest_km / grid.cell_km / _CELLS_PER_LENGTH, min(grid.shape) / _FEWEST_CELLS_PER_SIDE
        )
        exponent = math.floor(math.log10(most := cells * self.resolution))
        steps = (float(f"{digit}e{exponent}") for digit in (5, 2, 1, 0.5))
        return next(step for step in steps if step <= most)

    def _cells(self, storage_options: StorageOptions) -> GridCells:
        grid = self.grid()
        return GridCells(
            crs=grid.crs,
            transform=grid.transform,
            height=grid.shape[0],
            width=grid.shape[1],
            mask=self._rings(grid, storage_options),
            mask_buffer=self.mask_buffer,
        )
