"""A table's settings, and the stages that turn it into a `StagedTable`."""

import logging
import os
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import pyarrow as pa
from pydantic import Field, PlainSerializer, PlainValidator, SerializationInfo

from geobatch.errors import InputError
from geobatch.io import FileInfo, Location, StorageOptions, absolute, locate
from geobatch.readers import formats
from geobatch.readers.columns import spellings
from geobatch.readers.options import TableOptions
from geobatch.readers.partitions import partition_values
from geobatch.readers.table.assembling import assemble
from geobatch.readers.table.staged import StagedTable
from geobatch.readers.table.staging import Stager, read_files
from geobatch.readers.table.tracks import derive_speeds
from geobatch.workspace import Workspace

_FRAME = "data_frame"


@dataclass(frozen=True, eq=False, repr=False)
class Frame:
    """A data frame, or only its digest where the job was rebuilt from a store."""

    data: Any = None
    digest: str | None = None


def _as_input(value: Any) -> str | tuple[str, ...] | Frame:
    if isinstance(value, str | os.PathLike):
        return absolute(value)
    if isinstance(value, Frame):
        return value
    if isinstance(value, Mapping) and set(value) == {_FRAME}:
        return Frame(digest=value[_FRAME])
    if hasattr(type(value), "iloc") and hasattr(value, "columns"):
        return Frame(value)
    several = value if isinstance(value, list | tuple) else ()
    if several and all(isinstance(path, str | os.PathLike) for path in several):
        return tuple(map(absolute, several))
    raise ValueError(
        f"path cannot be {value!r:.60}. Give paths, or a pandas, GeoPandas or Dask data frame."
    )


def _as_setting(value: str | tuple[str, ...] | Frame, info: SerializationInfo) -> Any:
    if info.mode == "python" or not isinstance(value, Frame):
        return value
    from geobatch.readers.frame import frame_digest

    return {_FRAME: value.digest or frame_digest(value.data)}


class TableSource(TableOptions):
    path: Annotated[
        str | tuple[str, ...] | Frame, PlainValidator(_as_input), PlainSerializer(_as_setting)
    ] = Field(description="The table: files, folders, patterns or URLs. In Python, also a frame.")

    def table_files(self, storage_options: StorageOptions = None) -> list[FileInfo]:
        """List the files that the rows come from."""
        return [
            info
            for root in self._roots(storage_options)
            for file in formats.table_files(root)[0]
            for info in formats.with_companions(root, file)
        ]

    def spill_frame(self, workspace: Workspace) -> None:
        """Write a data frame to where `stage` will find it."""
        if isinstance(self.path, Frame) and self.path.data is not None:
            from geobatch.readers.frame import spill_frame

            spill_frame(self.path.data, workspace.folder / _FRAME)

    def stage(
        self,
        workspace: Workspace,
        needs: Sequence[str] = ("lon", "lat"),
        reserved: Collection[str] = (),
        keep_index: bool = False,
    ) -> StagedTable:
        """Read and check every row, and spill it into the workspace.

        `needs` names the encoders' inputs, and `reserved` the names that no column may take.
        """
        files, skipped = [], []
        for root in self._roots(workspace.storage_options) or [workspace.folder / _FRAME]:
            own, others = formats.table_files(root)
            files += [(root.at(f.url), f, partition_values(f.url, root.url)) for f in own]
            skipped += [root.at(file.url).name for file in others]
        options = TableOptions(**{name: getattr(self, name) for name in TableOptions.model_fields})
        stager = Stager(workspace.folder, options, tuple(needs), keep_index)
        found = read_files(workspace, stager, files)
        if not (filled := [file for file in found if any(piece.parts for piece in file[1])]):
            raise InputError(f"{found[0][0].label} has no rows. Check that it was saved in full.")
        table = assemble(filled, needs, reserved)
        notes: dict[str, Any] = {"files that are no table": f"{', '.join(skipped):.200}"}
        if filled[0][0].roles.time:
            task = partial(derive_speeds, workspace.folder)
            [notes["rows with no speed"]] = workspace.map("derive speeds", task, [table.parts])
        if padded := [name for name, column in table.columns.items() if column.padded]:
            search = partial(table.merged_spellings, workspace.folder)
            pairs = zip(padded, workspace.map("compare spellings", search, padded), strict=True)
            notes[spellings.MERGED] = ", ".join(f"{name} ({two})" for name, two in pairs if two)
        summary = table.summary | {phrase: note for phrase, note in notes.items() if note}
        return table.model_copy(update={"summary": summary})

    def _roots(self, storage_options: StorageOptions) -> list[Location]:
        if isinstance(self.path, Frame):
            return []
        paths = [self.path] if isinstance(self.path, str) else self.path
        return [locate(path, storage_options) for path in paths]


def read_points(path: Any, *, storage_options: StorageOptions = None, **options: Any) -> pa.Table:
    """Read a whole table into memory, with the options and the checks of a table job.

    The columns are `lon` and `lat` (WGS84 degrees, NaN where missing), `valid`, and then the kept
    ones. A kept column's field has its name in the file as the metadata `original_name`.
    There is no summary, so what a user must check is logged, which by default goes to stderr.
    """
    source = TableSource(path=path, **options)
    with tempfile.TemporaryDirectory(prefix="geobatch-") as folder:
        workspace = Workspace(locate(folder), storage_options)
        source.spill_frame(workspace)
        table = source.stage(workspace)
        columns = {name: column for name, column in table.columns.items() if not column.gaps}
        values = table.read(workspace.folder, list(columns), 0, table.rows)
    for phrase in ("encoding", spellings.MERGED):
        if note := table.summary.get(phrase):
            logging.getLogger("geobatch").warning("%s: %s", phrase, note)
    originals = {name: own.attributes.get("original_name", "") for name, own in columns.items()}
    fields = [
        pa.field(name, values[name].type, metadata={"original_name": original})
        for name, original in originals.items()
    ]
    return pa.Table.from_arrays(list(values.values()), schema=pa.schema(fields))
