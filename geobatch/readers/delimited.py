"""CSV and its relatives, in pieces that can be read in parallel."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geobatch.io import Location
from geobatch.readers import base, text
from geobatch.readers.base import FileError, Reader, RowBatch, RowError
from geobatch.readers.columns.names import distinct, placeholder
from geobatch.readers.encoding import SAMPLE_BYTES, detect_encoding, encoding_note
from geobatch.readers.header import SEARCHED_ROWS, find_header
from geobatch.readers.options import Quoting, TableOptions
from geobatch.readers.records import Dialect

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
            raise reader.error_at(file, error.position, error.cause) from None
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
            head: bytes = stream.read(_HEAD)
        skipped = len(_BOM) * head.startswith(_BOM)
        head = head[skipped:] + b"\n" * (len(head) < _HEAD)
        if options.delimiter and options.quoting:
            self.delimiter, self.quoting = options.delimiter, options.quoting
        else:
            delimiter, quoting = text.detect_dialect(self._sample(head, options), options.delimiter)
            self.delimiter, self.quoting = delimiter, options.quoting or quoting

        found = islice(self._dialect.records(head), SEARCHED_ROWS)
        records = [record for record in found if record.end() < len(head)]
        if not records:
            raise FileError(f"Its first row does not end within {_HEAD:,} bytes.")
        first, is_header = find_header(map(self._cells, records), options)
        header, below = records[first], records[first + 1 :][:_DIALECT_ROWS]
        self._decode_strictly(head[: header.end()], skipped)
        _, *later = self._cells(header)
        self.padded = bool(later) and all(cell.startswith(" ") for cell in later)
        cells = self._cells(header)
        if not is_header:
            self.names = list(map(placeholder, range(len(cells))))
            return skipped + header.start()
        if _LINE_END.search(header[0]) and self._dialect.is_misquoted(header[0]):
            raise RowError(skipped + header.start(), _misquoted("is out of place"))
        # Some programs end the header with a delimiter, some the rows, and some both.
        rows = (row for row in map(self._cells, below) if "".join(row).strip())
        widths = [len(row) - bool(row[-1] and len(row) > len(cells)) for row in rows]
        width = min(min(widths, default=0), len(cells) + 1)
        while not cells[-1].strip():
            cells.pop()
        self.names = distinct(cells + [""] * (width - len(cells)))
        return skipped + header.end()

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

    def _decode_strictly(self, data: bytes, start: int) -> str:
        try:
            return str(data, self._stream_encoding)
        except UnicodeDecodeError as error:
            raise RowError(
                start + error.start,
                f"The byte {data[error.start]:#x} is not {self.encoding}. Mend the line or, if "
                "the whole file is in another encoding, set `encoding`.",
            ) from None

    @property
    def _dialect(self) -> Dialect:
        return Dialect(self.delimiter, self.quoting, padded=self.padded)

    def _cells(self, record: re.Match[bytes]) -> list[str]:
        line = self._decode(self._dialect.standard(record[0]))
        quoting: Any = csv.QUOTE_NONE if self.quoting == "none" else csv.QUOTE_MINIMAL
        try:
            return next(csv.reader([line], delimiter=self.delimiter, quoting=quoting))
        except csv.Error:  # a field of more than 128 KiB, so neither a header nor a guide to width
            return []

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
    ) -> Iterator[RowBatch]:
        """Yield the rows that begin before `stop`, and some more if that falls inside quotes."""
        stop = stop if stop == _ENDLESS else self.align(file, stop)
        with self._stream(file) as stream:
            stream.seek(start) if len(self.cuts) > 2 else stream.read(start)
            rest = b""
            while start < stop:
                left = stop - start - len(rest)
                wanted = min(left, base.BATCH_BYTES + _OVERRUN) if left > 0 else _OVERRUN
                fresh = stream.read(max(wanted, len(rest)))
                data = rest + (fresh or b"\n")
                if size := self._dialect.whole_size(data):
                    yield self._parse(data[:size], start, names)
                start, rest = start + size, data[size:]
                if start >= stop or not (fresh or rest):
                    return
                if self._dialect.is_misquoted(rest):
                    raise RowError(start, _misquoted("is out of place"))
                if not fresh:
                    raise RowError(start, _misquoted("is never closed"))
                if len(rest) > MAX_ROW_BYTES:
                    raise RowError(
                        start,
                        f"The row is longer than the limit of {MAX_ROW_BYTES // 2**20} MiB. "
                        "Check for a quote that is never closed.",
                    )

    def _parse(self, data: bytes, start: int, names: Sequence[str]) -> RowBatch:
        dialect, width = self._dialect, len(self.names)

        def position(record: int) -> int:
            return start + next(islice(dialect.records(data), record, None)).start()

        utf_8 = data if data.isascii() else self._decode_strictly(data, start).encode()
        numbers = {name: number for number, name in enumerate(self.names)}
        table, fields = dialect.split(utf_8, width, [numbers[name] for name in names])
        if self.quoting_is_guessed and b'"' in data:
            self._refuse_joined_rows(data, start, len(table))
        if (blank := _blank_rows(table)).any() and len(names) < width:
            blank = _blank_rows(dialect.split(utf_8, width, range(width))[0])
        if width == 2:  # with nothing but coordinates, a bare delimiter is a point that is missing
            blank &= fields != width
        if (wrong := ~blank & (fields > width if self.short_rows else fields != width)).any():
            first = int(wrong.argmax())
            raise RowError(position(first), self._ragged(int(fields[first])))
        table = table.filter(~blank) if blank.any() else table
        return RowBatch(
            rows=len(table),
            columns=dict(zip(names, map(base.whole, table.columns), strict=False)),
            position=lambda row: position(np.flatnonzero(~blank)[row]),
            end=start + len(data),
            blank_rows=int(np.count_nonzero(fields[blank] > 1)),
        )

    def _refuse_joined_rows(self, data: bytes, start: int, records: int) -> None:
        if len(lines := data.splitlines()) - lines.count(b"") <= records:
            return
        mark, whole = self.delimiter.encode(), {len(self.names) - 1}
        for record in self._dialect.records(data):
            lines = record[0].splitlines()
            if len(lines) > 1 and {line.count(mark) for line in lines if line} == whole:
                raise RowError(
                    start + record.start(),
                    "Quotes join several lines here, but each looks like a whole row. Set "
                    "`quoting`: to 'none' if quotes are plain text in this file, or else to "
                    f"{self.quoting!r}.",
                )

    def _ragged(self, count: int) -> str:
        fault = (
            f"The row has {count} field{'s' * (count > 1)}, but the table has {len(self.names)}."
        )
        if count < len(self.names):
            return f"{fault} Mend or remove it, or set `short_rows` if its last cells are empty."
        causes = "a decimal comma, or a comma" if self.delimiter == "," else repr(self.delimiter)
        return f"{fault} Look for {causes} in a value that is not in quotes."


def _blank_rows(table: pa.Table) -> NDArray[np.bool_]:
    blank = np.ones(len(table), bool)
    for cells in table.columns:
        if blank.any():
            blank &= np.asarray(pc.ascii_is_space(cells).fill_null(True))
    return blank


def _misquoted(fault: str) -> str:
    return (
        f"A quote {fault}. Mend it, or set `quoting`: to 'none' if quotes are plain text in this "
        "file, or to 'backslash' if it writes them as \\\"."
    )
