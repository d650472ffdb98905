"""Properties as a file spells them, in a type that alters none of them.

GDAL guesses types too, and then forces each value to fit: it rounds ids and moves dates.
"""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from geobatch.readers.columns import arrays, facts

TIMES = [pa.timestamp(unit, zone) for unit in ("ms", "us", "ns") for zone in (None, "UTC")]
NUMBERS = [pa.int32(), pa.int64(), pa.uint64(), pa.float64()]
ANY = [pa.bool_(), *NUMBERS, pa.date32(), *TIMES]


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
    except (pa.ArrowException, OverflowError):
        return None
