"""Columns as the numbers that encoders take, and the rows that cannot give one."""

import re
import unicodedata
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geobatch.coordinates import Floats
from geobatch.errors import InputError
from geobatch.readers.base import FileError, RowBatch, RowError
from geobatch.readers.columns import arrays, facts, times

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_MASK = "To treat such rows as missing, set `on_invalid` to 'mask'."
_ISO = "written as in 2024-01-31T12:00:00Z"
_HOLDS = " holds "


class RowFaults:
    """Collects the invalid rows of a batch, so that the very first is the one reported."""

    def __init__(self, rows: int) -> None:
        self.rows = np.zeros(rows, bool)
        self.first: tuple[int, str] | None = None
        self.kinds: dict[str, int] = {}
        """What each column holds, in the form of counts, to compare with other batches."""

    def add(self, wrong: NDArray[np.bool_], explain: Callable[[int], str]) -> None:
        if wrong.any():
            self.rows |= wrong
            row = int(wrong.argmax())
            if self.first is None or row < self.first[0]:
                self.first = row, explain(row)

    def note_kinds(self, name: str, kinds: Iterable[str]) -> None:
        self.kinds |= {f"{name}{_HOLDS}{kind}": 1 for kind in kinds}
        check_one_kind(self.kinds)

    def raise_first(self, batch: RowBatch) -> None:
        if self.first:
            raise RowError(batch.position(self.first[0]), f"{self.first[1]} {_MASK}")


def check_one_kind(counts: Iterable[str]) -> None:
    """Refuse a column that mixes kinds, since some rows' time zone or CRS would be a guess."""
    firsts: dict[str, str] = {}
    for name, holds, kind in (key.rpartition(_HOLDS) for key in sorted(counts)):
        if holds and firsts.setdefault(name, kind) != kind:
            raise InputError(
                f"The column {name!r} mixes {firsts[name]} with {kind}. Write all its values alike."
            )


def numbers(values: pa.Array, name: str, faults: RowFaults, *, marks: str = ".") -> Floats:
    """Convert numbers, text that spells them, and times (to seconds). What is missing is NaN."""
    values = arrays.plain(values)
    kind = values.type
    if arrays.is_text(kind):
        return _parse(values, name, faults, marks)
    if pa.types.is_temporal(kind):
        return times.from_typed(values)
    if pa.types.is_decimal(kind):
        values = values.cast(pa.string())  # Arrow's direct cast misses the nearest float
    elif pa.types.is_nested(kind) or arrays.is_bytes(kind):
        raise FileError(f"Its column {name!r} holds {kind}, but numbers are needed.")
    return np.asarray(values.cast(pa.float64(), safe=False))


def _parse(cells: pa.Array, name: str, faults: RowFaults, marks: str) -> Floats:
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
    return np.asarray(parsed)


def _no_number(name: str, cell: str, marks: str) -> str:
    fault = f"{name} is {cell!r:.60}, which is not a number."
    digits = unicodedata.normalize("NFKC", cell).strip().lstrip("+-")
    for mark, word in ((",", "comma"), (".", "point")):
        if mark not in marks and digits.replace(mark, "", 1).isdigit():
            return f"{fault} If that is a decimal {word}, set `decimal` to {mark!r}."
    if ";" in cell:
        return f"{fault} If semicolons separate the fields, set `delimiter` to ';'."
    if re.match(r"\d+[./-]\d+[./-]\d", digits):
        return f"{fault} Dates and times must be {_ISO}."
    if any(map(str.isdigit, cell)) and set(cell) & set("°º′″'\""):
        return f"{fault} Convert it to signed decimal degrees."
    return fault


def encoder_input(
    values: pa.Array, name: str, faults: RowFaults, *, marks: str = ".", unit: str | None = None
) -> Floats:
    """Convert numbers, or times to seconds. With a `unit`, numbers are times too."""
    values = arrays.plain(values)
    if arrays.is_text(values.type) and times.is_mostly_iso(values):
        return _iso_times(values, name, faults)
    if unit and pa.types.is_integer(values.type):
        return times.from_ticks(values, unit)
    result, kind = numbers(values, name, faults, marks=marks), "plain numbers"
    if pa.types.is_temporal(values.type):
        kind = times.ZONED if getattr(values.type, "tz", None) else times.LOCAL
    elif unit:
        return result / facts.PER_SECOND[unit]
    if not np.isnan(result).all():
        faults.note_kinds(name, [kind])
    return result


def seconds(
    values: pa.Array, name: str, faults: RowFaults, *, marks: str, unit: str | None
) -> Floats:
    """Like `encoder_input`, for a column that can only hold times."""
    values = arrays.plain(values)
    if unit or pa.types.is_temporal(values.type) or values.null_count == len(values):
        return encoder_input(values, name, faults, marks=marks, unit=unit)
    if not arrays.is_text(values.type) or facts.try_cast(values, pa.float64()) is not None:
        raise FileError(f"Its column {name!r} holds plain numbers. Give their `time_unit`.")
    return _iso_times(values, name, faults)


def _iso_times(cells: pa.Array, name: str, faults: RowFaults) -> Floats:
    result, unread, kinds = times.from_text(cells)
    faults.add(
        unread,
        lambda row: f"{name} is {cells[row].as_py()!r:.60}. Times must be real, and {_ISO}.",
    )
    faults.note_kinds(name, kinds)
    return result
