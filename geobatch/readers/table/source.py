"""The stages that turn a user's table into a `StagedTable`."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from geobatch.errors import InputError
from geobatch.io import Location, StorageOptions
from geobatch.readers import formats, inputs
from geobatch.readers.columns import frame_index, names, spellings
from geobatch.readers.inputs import Data
from geobatch.readers.options import TableOptions
from geobatch.readers.partitions import partition_values
from geobatch.readers.table.assembling import assemble
from geobatch.readers.table.staged import StagedTable
from geobatch.readers.table.staging import Stager, read_files, read_header
from geobatch.readers.table.tracks import derive_speeds
from geobatch.workspace import Workspace

UNNAMED_INDEX = "unnamed_index"
"""The field metadata that marks a data frame's index, if it has no name."""


def stage(
    data: Data,
    options: TableOptions,
    workspace: Workspace,
    needs: Sequence[str] = ("lon", "lat"),
    reserved: Collection[str] = (),
    keep_index: bool = False,
) -> StagedTable:
    """Read and check every row, and spill it into the workspace.

    `needs` names the encoders' inputs, and `reserved` the names that no column may take.
    """
    files, skipped = [], []
    for root in inputs.roots(data, workspace.folder, workspace.storage_options):
        own, others = formats.table_files(root)
        files += [(root.at(f.url), f, partition_values(f.url, root.url)) for f in own]
        skipped += [root.at(file.url).name for file in others]
    # A job is its options too, but the tasks need none of its other settings.
    options = TableOptions(**{name: getattr(options, name) for name in TableOptions.model_fields})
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


def check_header(root: Location, options: TableOptions, needs: Sequence[str]) -> None:
    """Raise if a table's first file lacks a column that is asked for."""
    for file in formats.table_files(root)[0][:1]:
        read_header(root.at(file.url), partition_values(file.url, root.url), options, needs)


@dataclass(frozen=True)
class StagedPoints:
    """A checked table in a scratch folder, whose rows come as `read_points` gives them."""

    table: StagedTable
    scratch: Location

    @property
    def rows(self) -> int:
        return self.table.rows

    def read(self, rows: slice, names: Sequence[str] | None = None) -> pa.Table:
        columns = self.table.columns
        names = names or [name for name, column in columns.items() if not column.gaps]
        values = self.table.read(self.scratch, names, rows.start, rows.stop)
        fields = [
            pa.field(name, values[name].type, metadata=_metadata(columns[name].attributes))
            for name in names
        ]
        return pa.Table.from_arrays(list(values.values()), schema=pa.schema(fields))


def _metadata(attributes: Mapping[str, Any]) -> dict[str, str]:
    metadata = {"original_name": attributes.get("original_name", "")}
    if frame_index.LEVEL in attributes and frame_index.NAME not in attributes:
        metadata[UNNAMED_INDEX] = "true"
    return metadata


@contextmanager
def staged_points(
    path: Any, /, *, storage_options: StorageOptions = None, **options: Any
) -> Iterator[StagedPoints]:
    """Like `read_points`, for a table that may not fit in memory."""
    data, chosen = inputs.as_data(path), TableOptions(**options)
    with inputs.spilled(data) as scratch:
        table = stage(data, chosen, Workspace(scratch, storage_options))
        for phrase in ("encoding", spellings.MERGED):
            if note := table.summary.get(phrase):
                logging.getLogger("geobatch").warning("%s: %s", phrase, note)
        yield StagedPoints(table, scratch)


def read_points(path: Any, *, storage_options: StorageOptions = None, **options: Any) -> pa.Table:
    """Read a whole table into memory, with the options and the checks of a table job.

    The columns are `lon` and `lat` (WGS84 degrees, NaN where missing), `valid`, and then the kept
    ones. A kept column's field has its name in the file as the metadata `original_name`.
    There is no summary, so what a user must check is logged, which by default goes to stderr.
    """
    with staged_points(path, storage_options=storage_options, **options) as points:
        return points.read(slice(0, points.rows))


def kept_column(table: pa.Table, wanted: str) -> pa.Array:
    """Return what `read_points` made of an entry in `keep`, which may be a coordinate itself."""
    held = {
        field.metadata[b"original_name"].decode() or field.name: field.name
        for field in table.schema
    }
    kept = [name for name in table.column_names if name not in ("lon", "lat", "valid")]
    if (name := names.match(wanted, list(held))) is None and len(kept) != 1:
        raise InputError(f"Give the column {wanted!r} by its name, and not by its position.")
    return table[kept[0] if name is None else held[name]].combine_chunks()
