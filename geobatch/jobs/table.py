"""The table job: a row of features for each row of a geotagged table."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from geobatch.io import FileInfo, Location, StorageOptions
from geobatch.jobs.features import FeatureJob, as_stored
from geobatch.jobs.fitting import fit_features
from geobatch.readers.table.source import TableSource
from geobatch.readers.table.staged import StagedTable
from geobatch.store.layout import VARIABLE_LENGTH, BlockGroup, Layout, Region, Variable
from geobatch.store.plan import Plan
from geobatch.store.shards import Values
from geobatch.workspace import Workspace

ROW = "row"


class TablePlan(Plan):
    table: StagedTable

    def needs(self, feature: str) -> Sequence[str]:
        return [name for need in self.features[feature].inputs for name in self.table.inputs[need]]

    def read(self, scratch: Location, names: Sequence[str], region: Region) -> Mapping[str, Values]:
        return self.table.read(scratch, names, region[ROW].start, region[ROW].stop)

    def encode(
        self, feature: str, region: Region, inputs: Mapping[str, Values]
    ) -> Mapping[str, Values]:
        encoder = self.features[feature]
        columns = self.table.encoder_inputs(encoder.inputs, inputs)
        values = encoder.encode_rows(region[ROW].start, **columns)
        return as_stored(feature, encoder, values, axis=-1)


class TableJob(FeatureJob, TableSource):
    """Encode every row of a table: CSV, Parquet, a workbook, a vector layer or a data frame."""

    kind: ClassVar[str] = "table"
    plan_type: ClassVar[type[Plan]] = TablePlan

    if TYPE_CHECKING:

        def __init__(self, path: Any = None, **settings: Any) -> None: ...

    else:

        def __init__(self, path=None, **settings):
            super().__init__(**settings, **({} if path is None else {"path": path}))

    def input_files(self, storage_options: StorageOptions = None) -> list[FileInfo]:
        return super().input_files(storage_options) + self.table_files(storage_options)

    def spill(self, workspace: Workspace) -> None:
        self.spill_frame(workspace)

    def prepare(self, workspace: Workspace) -> TablePlan:
        needs = dict.fromkeys(need for encoder in self.features.values() for need in encoder.inputs)
        table = self.stage(workspace, list(needs), self.reserved_names, keep_index=True)
        read = partial(table.read, workspace.folder)
        fitted = fit_features(self.features, workspace, rows=table.rows, read=read)
        layout = self.model_copy(update={"features": fitted})._layout(table)
        return TablePlan(layout=layout, features=fitted, summary=table.summary, table=table)

    def _layout(self, table: StagedTable) -> Layout:
        sizes = {ROW: table.rows} | self.feature_sizes
        columns = [
            Variable(
                name=column.name,
                dims=(ROW,),
                dtype=column.dtype,
                attributes=column.attributes,
                value_bytes=column.item_bytes if column.dtype in VARIABLE_LENGTH else None,
            )
            for column in table.columns
        ]
        features = self.feature_variables([ROW], axis=-1, attributes={"coordinates": "lon lat"})
        sweeps = (
            BlockGroup.cut(self.name_variables(), sizes),
            BlockGroup.cut(features + columns, sizes, along=[ROW]),
        )
        return Layout(sweeps=sweeps)
