"""Arrow splits delimited text. It takes any quote on trust, so the quotes are checked first."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from geobatch.readers.options import Quoting

_QUOTED: dict[Quoting, str] = {
    "double": r'"[^"]*(?:""[^"]*)*"',
    "backslash": r'"[^"\\]*(?:(?:""|\\[\s\S])[^"\\]*)*"',
    "none": "(?!)",
}


class Dialect:
    """A quote opens a value only at the start of a field, or after its spaces if it is `padded`."""

    def __init__(self, delimiter: str, quoting: Quoting, *, padded: bool) -> None:
        self._delimiter, self._quoting, self._padded = delimiter, quoting, padded
        mark, quoted = rf"\x{ord(delimiter):02x}", _QUOTED[quoting]
        ends, before, after = rf"{mark}\r\n", " *" * padded, " *" * (delimiter != " ")
        field = rf'{before}(?:{quoted}{after}|[^"{" " * padded}{ends}][^{ends}]*|)'
        loose = rf"(?:{before}{quoted})?[^{ends}]*"
        self._whole_records = rf"^(?:(?:{field}{mark})*{field}[\r\n])*"
        self._misquoted = rf'(?:{field}{mark})*{before}{quoted}(?!"){after}[^ {ends}]'.encode()
        self._record = rf"(?!{before}[\r\n]|\Z){loose}(?:{mark}{loose})*".encode()
        self._field_start = rf'(?<![^{ends}])(?=[ "]){before}(?:({quoted}){after})?'.encode()
        self._space_after_quote = rf'" +[{ends}]'.encode()
        self._quote_in_text = rf'"(?<=[^"{ends}]")'.encode()

    def whole_size(self, data: bytes) -> int:
        """Return how many of the first bytes are whole records whose quotes are all in place."""
        if self._quoting == "none" or b'"' not in data:
            return (last := data.rfind(b"\n") + 1) + data[last:].rfind(b"\r") + 1
        [rest] = pc.replace_substring_regex(pa.array([data]), self._whole_records, "")
        return len(data) - len(rest.as_buffer())

    def is_misquoted(self, data: bytes) -> bool:
        """Tell whether text follows a closing quote in the first record."""
        return bool(re.match(self._misquoted, data))

    def records(self, data: bytes) -> Iterator[re.Match[bytes]]:
        """Find the records that `split` returns. This is far slower, but tells where they are."""
        return re.finditer(self._record, data)

    def standard(self, data: bytes) -> bytes:
        """Rewrite records as Arrow reads them: without padding, and with quotes doubled."""
        if self._quoting == "backslash" and b"\\" in data:
            return re.sub(self._field_start, lambda field: _unescaped(field[1] or b""), data)
        if self._padded or (b'"' in data and re.search(self._space_after_quote, data)):
            return self._unpadded(data) or re.sub(self._field_start, rb"\1", data)
        return data

    def _unpadded(self, data: bytes) -> bytes | None:
        """Remove padding many times faster than a search for fields, unless a quote is text."""
        if not self._padded or self._delimiter == " ":
            return None
        mark, quote = self._delimiter.encode(), b'"' * (self._quoting != "none")
        parts = data.split(quote) if quote else [data]
        # Each quote that is left stands for a quoted value.
        outside = quote.join(parts[::2]).lstrip(b" ")
        for edge in filter(None, (mark, b"\n", b"\r", quote)):
            outside = outside.replace(edge + b" ", edge)
            if edge + b" " in outside:
                outside = re.sub(b"(%b) +" % re.escape(edge), rb"\1", outside)
        if not quote:
            return outside
        if len(parts) % 2 == 0 or re.search(self._quote_in_text, outside):
            return None
        parts[::2] = outside.split(quote)
        return quote.join(parts)

    def split(
        self, data: bytes, width: int, columns: Sequence[int]
    ) -> tuple[pa.Table, NDArray[np.int64]]:
        """Return these columns of whole records in UTF-8, and how many fields each record has.

        Empty cells are null, as are those that a short record lacks. A long one loses its cells.
        """
        ragged: list[Any] = []

        def set_aside(row: Any) -> str:
            ragged.append(row)
            return "skip"

        def read(text: bytes) -> pa.Table:
            names = list(map(str, range(width)))
            return pyarrow.csv.read_csv(
                pa.py_buffer(text),
                # Arrow numbers the rows only when it reads with one thread.
                pyarrow.csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=len(text) + 1
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._delimiter,
                    quote_char=False if self._quoting == "none" else '"',
                    newlines_in_values=True,
                    invalid_row_handler=set_aside,
                ),
                pyarrow.csv.ConvertOptions(
                    include_columns=list(map(str, columns)),
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )

        table = read(self.standard(data))
        fields = np.full(len(table) + len(ragged), width)
        if ragged:
            fields[[row.number - 1 for row in ragged]] = [row.actual_columns for row in ragged]
            mended = read("".join(map(self._mended, ragged)).encode())
            order = np.argsort(fields != width, kind="stable").argsort()
            table = pa.concat_tables([table, mended]).take(order)
        return table, fields

    def _mended(self, row: Any) -> str:
        """Give a ragged record the table's width. It is blank only if it was so before."""
        if (lacking := row.expected_columns - row.actual_columns) > 0:
            return f"{row.text}{self._delimiter * lacking}\n"
        filled = row.text.strip(f' \t"{self._delimiter}')
        cell = "\N{REPLACEMENT CHARACTER}" if filled else "\v"  # an empty line would be skipped
        return self._delimiter.join([cell] * row.expected_columns) + "\n"


def _unescaped(quoted: bytes) -> bytes:
    return re.sub(rb'\\(["\\])', lambda escape: escape[1].replace(b'"', b'""'), quoted)
