"""Columns as the numbers that encoders take, and the rows that cannot give one."""

import unicodedata
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geobatch.coordinates import Floats
from geobatch.sources.tables import arrays, facts
from geobatch.sources.tables.facts import Facts
from geobatch.sources.tables.readers.base import Batch, FileError, RowError

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_MASK = "To treat such rows as missing, set `on_invalid` to 'mask'."


class Faults:
    """Collects the invalid rows of a batch, so that the very first is the one reported."""

    def __init__(self, rows: int) -> None:
        self.rows = np.zeros(rows, bool)
        self._first: tuple[int, str] | None = None

    def add(self, wrong: NDArray[np.bool_], explain: Callable[[int], str]) -> None:
        if wrong.any():
            self.rows |= wrong
            row = int(wrong.argmax())
            if self._first is None or row < self._first[0]:
                self._first = row, explain(row)

    def raise_first(self, batch: Batch) -> None:
        if self._first:
            raise RowError(batch.position(self._first[0]), f"{self._first[1]} {_MASK}")


def numbers(values: pa.Array, name: str, faults: Faults, *, marks: str = ".") -> Floats:
    """Convert numbers, text that spells them, and times (to seconds). What is missing is NaN."""
    values = arrays.plain(values)
    kind = values.type
    if arrays.is_text(kind):
        return _parse(values, name, faults, marks)
    if pa.types.is_temporal(kind):
        values = values.cast(pa.timestamp("s")) if pa.types.is_date(kind) else values
        ticks = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
        return numbers(ticks, name, faults) / facts.PER_SECOND[values.type.unit]
    if pa.types.is_decimal(kind):
        values = values.cast(pa.string())  # Arrow's direct cast misses the nearest float
    elif pa.types.is_nested(kind) or arrays.is_bytes(kind):
        raise FileError(f"Its column {name!r} holds {kind}, but numbers are needed.")
    return arrays.to_numpy(values.cast(pa.float64(), safe=False))


def _parse(cells: pa.Array, name: str, faults: Faults, marks: str) -> Floats:
    unusable = Facts.TEXT | Facts.UNREAD | facts.MARKS & ~facts.marks_of(marks)
    if not facts.read_numbers(cells[:64])[0] & unusable:
        held, quick = facts.read_numbers(cells)
        if not held & unusable:
            return quick
    spelt = facts.with_decimal_points(cells) if "," in marks else cells
    if (parsed := facts.try_cast(spelt, pa.float64())) is None:
        spelt = facts.tidy(spelt)
        if (parsed := facts.try_cast(spelt, pa.float64())) is None:
            # Text copied from a page has typographic minus signs and full-width digits.
            spelt = pc.replace_substring(pc.utf8_normalize(spelt, "NFKC"), "\N{MINUS SIGN}", "-")
            wrong = arrays.flags(pc.invert(pc.match_substring_regex(spelt, _NUMBER)))
            faults.add(wrong, lambda row: _no_number(name, cells[row].as_py(), marks))
            parsed = arrays.nullify(spelt, wrong).cast(pa.float64())
    if "." not in marks:
        grouped = arrays.flags(pc.match_substring(cells, "."))
        faults.add(grouped, lambda row: _no_number(name, cells[row].as_py(), marks))
    return arrays.to_numpy(parsed)


def _no_number(name: str, cell: str, marks: str) -> str:
    fault = f"{name} is {cell!r:.60}, which is not a number."
    digits = unicodedata.normalize("NFKC", cell).strip().lstrip("+-")
    for mark, word in ((",", "comma"), (".", "point")):
        if mark not in marks and digits.replace(mark, "", 1).isdigit():
            return f"{fault} If that is a decimal {word}, set `decimal` to {mark!r}."
    if ";" in cell:
        return f"{fault} If semicolons separate the fields, set `delimiter` to ';'."
    if any(map(str.isdigit, cell)) and set(cell) & set("°º′″'\""):
        return f"{fault} Convert it to signed decimal degrees."
    return fault


def seconds(values: pa.Array, name: str, faults: Faults, *, marks: str, unit: str | None) -> Floats:
    """Convert times, ISO 8601 text, or numbers of a given unit."""
    values = arrays.plain(values)
    if pa.types.is_temporal(values.type) or values.null_count == len(values):
        return numbers(values, name, faults)
    if unit:
        return numbers(values, name, faults, marks=marks) / facts.PER_SECOND[unit]
    if not arrays.is_text(values.type) or facts.try_cast(values, pa.float64()) is not None:
        raise FileError(f"Its column {name!r} holds plain numbers. Give their `time_unit`.")
    cells = facts.tidy(values)
    parsed, unread = np.full(len(cells), np.nan), ~arrays.is_null(cells)
    day = r"^\d{4}-\d\d-\d\d"
    time = day + r"[T ]\d\d(:\d\d(:\d\d(\.\d{1,9})?)?)?"
    for pattern, zone in ((rf"{day}$|{time}$", None), (time + r"(Z|[+-]\d\d(:?\d\d)?)$", "UTC")):
        alike = arrays.flags(pc.match_substring_regex(cells, pattern))
        times = facts.try_cast(cells.filter(arrays.from_numpy(alike)), pa.timestamp("ns", zone))
        if times is not None:
            parsed[alike], unread[alike] = numbers(times, name, faults), False
    faults.add(
        unread,
        lambda row: (
            f"{name} is {cells[row].as_py()!r:.60}. Times must be real, and written as "
            "in 2024-01-31T12:00:00Z."
        ),
    )
    return parsed
