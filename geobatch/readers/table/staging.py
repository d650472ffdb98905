"""The tasks that read a table, once: each checks one piece of one file and spills its rows."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from geobatch.errors import InputError
from geobatch.io import FileInfo, Location
from geobatch.readers import formats
from geobatch.readers.base import FileError, Reader, RowBatch, RowError, reading
from geobatch.readers.columns import arrays, facts, frame_index, spellings, stored
from geobatch.readers.columns.names import find
from geobatch.readers.options import TableOptions
from geobatch.readers.spill import write_table
from geobatch.readers.table.checking import Checked, check, kept_key
from geobatch.readers.table.roles import Roles, assign_roles
from geobatch.settings import Value
from geobatch.workspace import Workspace


class Seen(Value):
    """What one piece holds in one column."""

    type: str | None
    """As `stored.spell_type` gives it. None for text whose type the whole column decides."""
    facts: int
    nbytes: int
    empty: bool
    padding: tuple[int, int] = spellings.NO_PADDING


class Piece(Value):
    start: int
    end: int
    parts: dict[str, int]
    """The rows in each."""
    seen: dict[str, Seen]
    marks: int
    """The decimal marks that its coordinates are written with, as `Facts`."""
    counts: dict[str, int]
    bounds: list[list[float]]
    fault: tuple[int, str] | None


class OpenedFile(Value):
    """One file, as its first task found it."""

    number: int
    info: FileInfo
    format: str
    label: str
    reader: dict[str, Any]
    """All of the reader's fields if there are more pieces to read, and else the common ones."""
    roles: Roles
    partition: dict[str, str]
    text: tuple[str, ...] = ()
    """The columns that are kept as they are written."""

    def rebuild_reader(self) -> Reader:
        return formats.reader_type(self.format)(**self.reader)


Files = Sequence[tuple[OpenedFile, list[Piece]]]


@dataclass(frozen=True)
class Stager:
    folder: Location
    options: TableOptions
    needs: tuple[str, ...]
    keep_index: bool

    def open(self, item: tuple[int, Location, FileInfo, dict[str, str]]) -> dict[str, Any]:
        """Find out how to read a file, and read its first piece, which often is all of it."""
        number, file, info, partition = item
        kind, reader, roles = read_header(file, partition, self.options, self.needs)
        partition = {key: value for key, value in partition.items() if key not in reader.names}
        columns = [*reader.names, *partition]
        if self.keep_index:
            keep = dict.fromkeys([*roles.keep, *frame_index.columns(reader.attributes)])
            roles = roles.model_copy(update={"keep": tuple(keep)})
        fields = dataclasses.fields(reader if len(reader.cuts) > 2 else Reader)
        found = OpenedFile(
            number=number,
            info=info,
            format=kind,
            label=reader.label(file),
            reader={field.name: getattr(reader, field.name) for field in fields},
            roles=roles,
            partition=partition,
            text=tuple(find(name, columns, file=reader.label(file)) for name in self.options.text),
        )
        piece = self._read(file, found, reader, *reader.cuts[:2])
        found.reader["notes"] = reader.notes  # a sheet adds to them as it is read
        if piece.fault:
            raise reader.error_at(file, *piece.fault)
        return {"input": found.model_dump(mode="json"), "piece": piece.model_dump(mode="json")}

    def read(self, item: tuple[Location, OpenedFile, int, int | None]) -> dict[str, Any]:
        """Read a later piece, from a start that is known or else guessed."""
        file, found, number, start = item
        reader = found.rebuild_reader()
        if start is None:
            start = reader.align(file, reader.cuts[number])
        piece = self._read(file, found, reader, start, reader.cuts[number + 1])
        return piece.model_dump(mode="json")

    def _read(
        self, file: Location, found: OpenedFile, reader: Reader, start: int, stop: int
    ) -> Piece:
        parts: dict[str, int] = {}
        seen: dict[str, Seen] = {}
        counts: Counter[str] = Counter()
        bounds, marks, end, fault = [], 0, start, None
        names = [name for name in found.roles.columns if name not in found.partition]
        try:
            with reading(file):
                for batch in reader.batches(file, names, start, stop):
                    end = batch.end
                    if not batch.rows:
                        counts["blank"] += batch.blank_rows
                        continue
                    batch = _partitioned(batch, found)
                    checked = check(batch, reader, found.roles, self.options)
                    for name in set(found.text) & set(found.roles.keep):
                        checked.columns[kept_key(name)] = _as_text(batch.columns[name], name)
                    name = f"rows/{found.number}-{start}-{len(parts)}.arrow"
                    write_table(self.folder / name, _described(checked, seen, reader, found))
                    parts[name] = batch.rows
                    if len(reader.decimal_marks) > 1 and not reader.typed:
                        marks |= _shown_marks(batch, found.roles)
                    counts.update(checked.counts)
                    bounds += [checked.bounds] if checked.bounds else []
        except RowError as error:
            fault = error.position, error.cause
        if file.stat() != found.info:
            raise InputError(f"{file} changed while it was read. Run again once it is complete.")
        return Piece(
            start=start,
            end=end,
            parts=parts,
            seen=seen,
            marks=marks,
            counts=counts,
            bounds=bounds,
            fault=fault,
        )


def read_header(
    file: Location, partition: dict[str, str], options: TableOptions, needs: Sequence[str]
) -> tuple[str, Reader, Roles]:
    """Return a file's format, its reader, and what each of its columns is for."""
    with reading(file):
        kind, reader = formats.open_reader(file, options)
        columns = [*reader.names, *(key for key in partition if key not in reader.names)]
        return (
            kind,
            reader,
            assign_roles(reader, columns, options, tuple(needs), reader.label(file)),
        )


def read_files(
    workspace: Workspace, stager: Stager, files: Sequence[tuple[Location, FileInfo, dict[str, str]]]
) -> Files:
    """Read every piece of every file, or raise for the first row that is wrong.

    A piece of a text file starts at a guess, which fails if the cut falls inside quotes. Then the
    piece before it ends elsewhere, and it is read again from there.
    """
    opened = workspace.map("open input", stager.open, [(n, *file) for n, file in enumerate(files)])
    inputs = [OpenedFile(**result["input"]) for result in opened]
    pieces = [{0: Piece(**result["piece"])} for result in opened]
    unread: list[tuple[Location, OpenedFile, int, int | None]] = [
        (files[found.number][0], found, number, None)
        for found in inputs
        for number in range(1, len(found.reader["cuts"]) - 1)
    ]
    for turn in itertools.count():
        if not unread:
            break
        results = workspace.map(
            f"reread input {turn}" if turn else "read input", stager.read, unread
        )
        for (_, found, number, _), result in zip(unread, results, strict=True):
            pieces[found.number][number] = Piece(**result)
        unread = []
        for (file, *_), found, own in zip(files, inputs, pieces, strict=True):
            for number, (before, piece) in enumerate(itertools.pairwise(own.values()), 1):
                if not before.fault and piece.start != before.end:
                    unread.append((file, found, number, before.end))
                elif piece.fault and not unread:
                    raise found.rebuild_reader().error_at(file, *piece.fault)
    return [(found, list(own.values())) for found, own in zip(inputs, pieces, strict=True)]


def _partitioned(batch: RowBatch, found: OpenedFile) -> RowBatch:
    constants = {
        key: pa.repeat(pa.scalar(value or None, pa.string()), batch.rows)
        for key, value in found.partition.items()
    }
    return batch._replace(columns=batch.columns | constants)


def _as_text(values: pa.Array, name: str) -> pa.Array:
    values = arrays.plain(values)
    if pa.types.is_nested(values.type) or arrays.is_bytes(values.type):
        raise FileError(f"Its column {name!r} holds {values.type}. Leave it out of `text`.")
    return values.cast(pa.string())


def _shown_marks(batch: RowBatch, roles: Roles) -> int:
    columns = (batch.columns[name] for name in roles.pair or () if name in batch.columns)
    data = b"".join(arrays.text_buffers(cells)[1].tobytes() for cells in columns)
    return facts.marks_of("".join(mark for mark in ".," if mark.encode() in data))


def _described(
    checked: Checked, seen: dict[str, Seen], reader: Reader, found: OpenedFile
) -> pa.Table:
    """Add what the columns hold to `seen`, and return them as they are spilled."""
    untyped = set(map(kept_key, found.partition if reader.typed else found.roles.keep))
    untyped -= set(map(kept_key, found.text))
    columns = dict(checked.columns)
    for key, values in checked.columns.items():
        if key in untyped and arrays.is_text(values.type):
            kind = None
            held, columns[key] = facts.describe_cells(values, marks=reader.decimal_marks)
            fewest, padded = spellings.padding(values, held)
        else:
            kind, held = stored.spell_type(values.type), facts.describe(values)
            fewest, padded = spellings.NO_PADDING
            if found.format == "sheet" and arrays.is_text(values.type):
                held |= facts.formatted(values)
        before = seen.get(key, Seen(type=kind, facts=0, nbytes=0, empty=True))
        seen[key] = Seen(
            type=kind,
            facts=before.facts | held,
            nbytes=before.nbytes + values.nbytes,
            empty=before.empty and values.null_count == len(values),
            padding=(min(before.padding[0], fewest), max(before.padding[1], padded)),
        )
    return pa.table(columns)
