"""The table job: a row of features for each row of a geotagged table."""

from typing import Any, ClassVar

from pydantic import Field

from geobatch.io import FileInfo, StorageOptions, locate
from geobatch.jobs.features import FeatureJob
from geobatch.places import Places, TableRows
from geobatch.readers import formats, inputs
from geobatch.readers.options import TableOptions
from geobatch.readers.table.source import check_header, stage
from geobatch.workspace import Workspace


class TableJob(FeatureJob, TableOptions):
    """Encode every row of a table: CSV, Parquet, a workbook, a vector layer or a data frame."""

    kind: ClassVar[str] = "table"
    places_type: ClassVar[type[Places]] = TableRows

    path: inputs.Data = Field(
        description="The table: files, folders, patterns or URLs. In Python, also a frame."
    )

    def __init__(self, path: Any = None, **settings: Any) -> None:
        super().__init__(**settings, **({} if path is None else {"path": path}))

    def input_files(self, storage_options: StorageOptions = None) -> list[FileInfo]:
        own = inputs.input_files(self.path, storage_options, lambda at: formats.table_files(at)[0])
        return super().input_files(storage_options) + own

    def spill(self, workspace: Workspace) -> None:
        inputs.spill(self.path, workspace.folder)

    def glance_at_input(self, storage_options: StorageOptions = None) -> None:
        if isinstance(first := inputs.items(self.path)[0], str):
            check_header(locate(first, storage_options), self, self._needs)

    def places(self, workspace: Workspace) -> TableRows:
        table = stage(self.path, self, workspace, self._needs, self.reserved_names, keep_index=True)
        return TableRows.staged_as(table)

    @property
    def _needs(self) -> list[str]:
        return list(dict.fromkeys(need for one in self.features.values() for need in one.inputs))
