"""CSV and its relatives, in pieces that can be read in parallel."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from geobatch.errors import InputError
from geobatch.io import Location
from geobatch.readers import base, text
from geobatch.readers.base import Batch, FileError, Reader, RowError
from geobatch.readers.columns.names import distinct, placeholder
from geobatch.readers.encoding import SAMPLE_BYTES, detect_encoding, encoding_note
from geobatch.readers.header import SEARCHED_ROWS, find_header
from geobatch.readers.options import Quoting, TableOptions
from geobatch.readers.records import Records

MAX_ROW_BYTES = 64 * 2**20
_HEAD = 2**20
_DIALECT_ROWS = 200
_DIALECT_WIDTH = 1500
_OVERRUN = 2**16
_ENDLESS = 2**62
_BOM = "\ufeff".encode()
_LINE_END = re.compile(rb"\r\n?|\n")


@dataclass(kw_only=True)
class DelimitedReader(Reader):
    """Cuts and positions are offsets in the stream that `text.open_text` gives."""

    typed: ClassVar[bool] = False

    container: text.Container
    member: str | None
    encoding: str
    delimiter: str = ","
    quoting: Quoting = "double"
    padded: bool = False
    """Whether spaces follow each delimiter."""
    short_rows: bool = False
    quoting_is_guessed: bool = True

    @classmethod
    def open(cls, file: Location, options: TableOptions) -> Self:
        container = text.container_of(file)
        with text.open_text(file, container, options.layer) as stream:
            sample = stream.read(SAMPLE_BYTES)
        if not sample:
            raise FileError("It is empty.")
        if not (encoding := options.encoding or detect_encoding(sample)):
            raise FileError("It is not text. If it is, give `encoding`.")
        reader = cls(
            names=[],
            container=container,
            member=options.layer,
            encoding=encoding.removesuffix("-sig"),
            short_rows=options.short_rows,
            quoting_is_guessed=not options.quoting,
        )
        try:
            start = reader._read_head(file, options)
        except RowError as error:
            place = reader.place(file, error.position)
            raise InputError(f"{file}, {place}: {error.cause}") from None
        reader.cuts = [start, _ENDLESS]
        if container == "plain" and reader.encoding in text.DIRECT_ENCODINGS:
            size = info.size if (info := file.stat()) else 0
            reader.cuts[1:1] = range(start + base.BATCH_BYTES, size, base.BATCH_BYTES)
        reader.decimal_marks = "." if reader.delimiter == "," else ".,"
        reader.notes = {"read as": f"{reader.encoding}, with {reader.delimiter!r} between fields"}
        if not options.encoding and encoding != "utf-8":
            reader.notes["encoding"] = encoding_note(sample, encoding)
        return reader

    def _read_head(self, file: Location, options: TableOptions) -> int:
        """Settle the dialect and the names, and return where the rows start."""
        with self._stream(file) as stream:
            head = stream.read(_HEAD)
        skipped = len(_BOM) * head.startswith(_BOM)
        head = head[skipped:] + b"\n" * (len(head) < _HEAD)
        if options.delimiter and options.quoting:
            self.delimiter, self.quoting = options.delimiter, options.quoting
        else:
            delimiter, quoting = text.detect_dialect(self._sample(head, options), options.delimiter)
            self.delimiter, self.quoting = delimiter, options.quoting or quoting

        edges = self._split(head).edges[: SEARCHED_ROWS + 1].tolist()
        if len(edges) < 2:
            raise FileError(f"Its first row does not end within {_HEAD:,} bytes.")
        records = [head[start:stop] for start, stop in itertools.pairwise(edges)]
        first, is_header = find_header(map(self._cells, records), options)
        self._decode_strictly(head[: edges[first + 1]], skipped)
        cells = self._cells(records[first])
        self.padded = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
        cells = self._cells(records[first])
        if not is_header:
            self.names = list(map(placeholder, range(len(cells))))
            return int(skipped + edges[first])
        # Some programs end the header with a delimiter, some the rows, and some both.
        while not cells[-1].strip():
            cells.pop()
        rows = (self._cells(record) for record in records[first + 1 :][:_DIALECT_ROWS])
        rows = (row for row in rows if "".join(row).strip())
        header_width = len(self._cells(records[first]))
        widths = [len(row) - bool(row[-1] and len(row) > header_width) for row in rows]
        width = min(min(widths, default=0), header_width + 1)
        self.names = distinct(cells + [""] * (width - len(cells)))
        return int(skipped + edges[first + 1])

    def _sample(self, head: bytes, options: TableOptions) -> str:
        """Return the table's first lines, without any title above them."""
        lines = [self._decode(line) for line in head.splitlines()[:SEARCHED_ROWS] if line.strip()]
        marks = re.escape(options.delimiter or "") + r",;\t|"
        rows = (
            re.split(f"[{marks}]", line.replace('"', ""), maxsplit=base.MAX_COLUMNS)
            for line in lines
        )
        first, *rest = lines[find_header(rows, options)[0] :][:_DIALECT_ROWS]
        # The sniffer takes many seconds over thousands of columns, or one huge field.
        short = [line for line in rest if max(len(first), len(line) // 4) <= _DIALECT_WIDTH]
        return "".join(f"{line}\n" for line in (first[:_DIALECT_WIDTH], *short))

    def _stream(self, file: Location) -> AbstractContextManager[Any]:
        return text.open_text(file, self.container, self.member, self.encoding)

    @property
    def _stream_encoding(self) -> str:
        return self.encoding if self.encoding in text.DIRECT_ENCODINGS else "utf-8"

    def _decode(self, data: bytes) -> str:
        return data.decode(self._stream_encoding, "replace")

    def _decode_strictly(self, data: bytes | memoryview, start: int) -> str:
        try:
            return str(data, self._stream_encoding)
        except UnicodeDecodeError as error:
            raise RowError(
                start + error.start,
                f"The byte {data[error.start]:#x} is not {self.encoding}. Mend the line or, if "
                "the whole file is in another encoding, set `encoding`.",
            ) from None

    def _cells(self, record: bytes) -> list[str]:
        rows = csv.reader(
            io.StringIO(self._decode(record), newline=""),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_NONE if self.quoting == "none" else csv.QUOTE_MINIMAL,
            escapechar="\\" if self.quoting == "backslash" else None,
            skipinitialspace=self.padded,
        )
        try:
            return next(rows, [])
        except csv.Error:  # a field of more than 128 KiB, so neither a header nor a guide to width
            return []

    def _split(self, data: bytes) -> Records:
        quotes = self.quoting != "none", self.quoting == "backslash"
        return Records(data, (ord(self.delimiter), *quotes, self.padded))

    def align(self, file: Location, cut: int) -> int:
        line_end = _LINE_END.search(file.read(cut - 1, cut + _OVERRUN))
        return cut - 1 + line_end.end() if line_end else cut

    def place(self, file: Location, position: int) -> str:
        line, last = 1, b""
        with self._stream(file) as stream:
            while data := stream.read(min(position, base.BATCH_BYTES)):
                line += data.count(b"\n") + data.count(b"\r") - (last + data).count(b"\r\n")
                position, last = position - len(data), data[-1:]
        return f"line {line}"

    def batches(
        self, file: Location, names: Sequence[str], start: int, stop: int
    ) -> Iterator[Batch]:
        """Yield the rows that begin before `stop`."""
        with self._stream(file) as stream:
            stream.seek(start) if self.encoding in text.DIRECT_ENCODINGS else stream.read(start)
            rest, ended = b"", False
            while start < stop and not ended:
                fresh = stream.read(max(min(stop - start, base.BATCH_BYTES) + _OVERRUN, len(rest)))
                ended = not fresh
                data = rest + (fresh or b"\n")
                records = self._split(data)
                edges, misquoted = records.edges, records.misquoted
                count = min(int(edges.searchsorted(min(stop - start, len(data)))), len(edges) - 1)
                if misquoted is not None and misquoted < count:
                    raise RowError(start + int(edges[misquoted]), _misquoted("is out of place"))
                if count:
                    yield self._parse(data, start, records, count, names)
                start, rest = start + int(edges[count]), data[edges[count] :]
                if start < stop and ended and rest:
                    raise RowError(start, _misquoted("is never closed"))
                if start < stop and len(rest) > MAX_ROW_BYTES:
                    raise RowError(
                        start,
                        f"The row is longer than the limit of {MAX_ROW_BYTES // 2**20} MiB. "
                        "Check for a quote that is never closed.",
                    )

    def _parse(
        self, data: bytes, start: int, records: Records, count: int, names: Sequence[str]
    ) -> Batch:
        width, size = len(self.names), int(records.edges[count])
        if self.quoting_is_guessed and (joined := records.joined_rows(count, width)) is not None:
            raise RowError(
                start + int(records.edges[joined]),
                "Quotes join several lines here, but each looks like a whole row. Set `quoting`: "
                f"to 'none' if quotes are plain text in this file, or else to {self.quoting!r}.",
            )
        fields, blank = records.fields[:count], records.blank[:count]
        if width == 2:  # with nothing but coordinates, a bare delimiter is a point that is missing
            blank = blank & (fields != width)
        rows = np.flatnonzero(~blank) if blank.any() else slice(count)
        starts, counts = records.edges[rows], fields[rows]
        if (wrong := counts > width if self.short_rows else counts != width).any():
            first = int(wrong.argmax())
            raise RowError(start + int(starts[first]), self._ragged(int(counts[first])))
        if not data.isascii():
            decoded = self._decode_strictly(memoryview(data)[:size], start)
            if self._stream_encoding != "utf-8":
                records = self._split(decoded.encode())
        positions = {name: position for position, name in enumerate(self.names)}
        columns = records.columns(rows, map(positions.__getitem__, names))
        return Batch(
            rows=len(starts),
            columns=dict(zip(names, columns, strict=True)),
            position=lambda row: start + int(starts[row]),
            end=start + size,
            blank_rows=int(np.count_nonzero(fields[blank] > 1)),
        )

    def _ragged(self, count: int) -> str:
        fault = (
            f"The row has {count} field{'s' * (count > 1)}, but the table has {len(self.names)}."
        )
        if count < len(self.names):
            return f"{fault} Mend or remove it, or set `short_rows` if its last cells are empty."
        causes = "a decimal comma, or a comma" if self.delimiter == "," else repr(self.delimiter)
        return f"{fault} Look for {causes} in a value that is not in quotes."


def _misquoted(fault: str) -> str:
    return (
        f"A quote {fault}. Mend it, or set `quoting`: to 'none' if quotes are plain text in this "
        "file, or to 'backslash' if it writes them as \\\"."
    )
