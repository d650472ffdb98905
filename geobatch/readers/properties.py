"""Properties as a file spells them, in a type that alters none of them.

GDAL guesses types too, and then forces each value to fit: it rounds ids and moves dates.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from geobatch.readers.columns import arrays, facts

TIMES = [pa.timestamp(unit, zone) for unit in ("ms", "us", "ns") for zone in (None, "UTC")]
NUMBERS = [pa.int32(), pa.int64(), pa.uint64(), pa.float64()]
ANY = [pa.bool_(), *NUMBERS, pa.date32(), *TIMES]
_NUMBER = re.compile(r"[+-]?(0|[1-9]\d*|\d*(?=\.))(?P<fraction>(\.\d*)?([eE][+-]?\d+)?)|NaN")


def fitting(kinds: Sequence[pa.DataType], values: Any) -> list[pa.DataType]:
    """Return those of the types that hold all of these JSON values, or all of this Arrow text."""
    return [kind for kind in kinds if _convert(values, kind) is not None]


def column(values: Any, kinds: Sequence[pa.DataType]) -> pa.Array:
    """Convert values to the first of the types that fit them, or to text if there is none."""
    if kinds:
        return _convert(values, kinds[0])
    if isinstance(values, pa.Array):
        return values
    return _text([_spell(value) for value in values])


def parsed(cells: list[str | None], values: list[Any], kinds: Sequence[pa.DataType]) -> pa.Array:
    """Return the values that were parsed from the cells or, if no type fits them, the cells."""
    kinds = fitting(kinds, values)
    return column(values if kinds else cells, kinds)


def number(cell: str | None, *, padded: bool = False) -> Any:
    """Parse a plain number. A code such as 007 stays text, unless numbers may be `padded`."""
    if cell and (found := _NUMBER.fullmatch(cell.lstrip("0") or "0" if padded else cell)):
        with suppress(ValueError):
            return int(cell) if found["fraction"] == "" else float(cell)
    return cell


def typed(cells: pa.Array, marks: str = ".") -> pa.Array:
    """Give a whole column of text the type that it would get in a CSV file."""
    held, values = facts.describe_cells(cells, marks=marks)
    return facts.parse(values, facts.settle(held, mark=facts.marks_of(marks)), held)


def _text(cells: list[str | None]) -> pa.Array:
    try:
        return pa.array(cells, pa.string())
    except UnicodeError:  # passed on as bytes, for `checked_text` to refuse by the column's name
        raw = [cell and cell.encode(errors="surrogatepass") for cell in cells]
        return pa.array(raw, pa.binary()).view(pa.string())


def _spell(value: Any) -> str | None:
    return value if value is None or type(value) is str else json.dumps(value, ensure_ascii=False)


def _convert(values: Any, kind: pa.DataType) -> pa.Array | None:
    if pa.types.is_temporal(kind):
        if not isinstance(values, pa.Array):
            if not all(value is None or type(value) is str for value in values):
                return None
            values = _text(values)
        return facts.try_cast(arrays.empty_as_null(values), kind)
    allowed = (bool,) if kind == pa.bool_() else (int, float) if kind == pa.float64() else (int,)
    if not set(map(type, values)) <= {*allowed, type(None)}:
        return None
    try:
        return pa.array(values, kind)  # Arrow refuses an integer that it would have to round
    except pa.ArrowException, OverflowError:
        return None
