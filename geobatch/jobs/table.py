"""The table job: a row of features for each row of a geotagged table."""

from typing import TYPE_CHECKING, Any, ClassVar

from geobatch.io import FileInfo, StorageOptions
from geobatch.jobs.features import FeatureJob
from geobatch.places import Places, TableRows
from geobatch.readers.table.source import TableSource
from geobatch.workspace import Workspace


class TableJob(FeatureJob, TableSource):
    """Encode every row of a table: CSV, Parquet, a workbook, a vector layer or a data frame."""

    kind: ClassVar[str] = "table"
    places_type: ClassVar[type[Places]] = TableRows

    if TYPE_CHECKING:

        def __init__(self, path: Any = None, **settings: Any) -> None: ...

    else:

        def __init__(self, path=None, **settings):
            super().__init__(**settings, **({} if path is None else {"path": path}))

    def input_files(self, storage_options: StorageOptions = None) -> list[FileInfo]:
        return super().input_files(storage_options) + self.table_files(storage_options)

    def spill(self, workspace: Workspace) -> None:
        self.spill_frame(workspace)

    def places(self, workspace: Workspace) -> TableRows:
        needs = dict.fromkeys(need for encoder in self.features.values() for need in encoder.inputs)
        table = self.stage(workspace, list(needs), self.reserved_names, keep_index=True)
        return TableRows.staged_as(table)
