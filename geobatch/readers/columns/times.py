"""The rule for times, shared by jobs, `Encoder.encode` and scikit-learn.

A time becomes seconds since 1970 in UTC. An offset is applied, and a time without one is in UTC.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geobatch.coordinates import Floats
from geobatch.errors import InputError
from geobatch.readers.columns import arrays, facts, names

USUAL_NAMES = ("time", "timestamp", "datetime")
ZONED, LOCAL = "times that have a UTC offset", "times that have none"

_NEVER_TIMES = ("lon", "lat", "geometry", "speed", "altitude", "radius")
_DAY = r"^\d{4}-\d\d-\d\d"
_CLOCK = r"[T ]\d\d(:\d\d(:\d\d(\.\d{1,9})?)?)?"
_SPELLINGS = {
    LOCAL: (rf"{_DAY}({_CLOCK})?$", None),
    ZONED: (rf"{_DAY}{_CLOCK}(Z|[+-]\d\d(:?\d\d)?)$", "UTC"),
}


def counted_columns(inputs: Mapping[str, Sequence[str]], header: Sequence[str] = ()) -> list[str]:
    """Return the columns that a `time_unit` describes, given those behind each encoder input.

    They have a usual name for times. Failing that, it is the only column that could be meant.
    """
    pairs = [(need, name) for need in inputs if need not in _NEVER_TIMES for name in inputs[need]]
    if usual := [name for need, name in pairs if _is_usual(need) or _is_usual(name)]:
        return usual
    columns = list(dict.fromkeys(name for _, name in pairs))
    if columns and len(choices := [*columns, *filter(_is_usual, header)]) > 1:
        raise InputError(
            f"`time_unit` could describe any of {', '.join(choices):.200}. In a job, name the "
            "column with `time`. Elsewhere, convert it to datetimes."
        )
    return columns


def _is_usual(name: str) -> bool:
    return names.fold(name) in USUAL_NAMES


def from_typed(values: pa.Array) -> Floats:
    """Convert timestamps, dates, durations or times of day. What is missing is NaN."""
    values = values.cast(pa.timestamp("s")) if pa.types.is_date(values.type) else values
    stored = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    return from_ticks(stored, values.type.unit)


def from_ticks(integers: pa.Array, unit: str) -> Floats:
    """Convert counts of a unit, so that an instant gives the same bits in every unit."""
    ticks = np.asarray(integers.drop_null().cast(pa.int64()))
    seconds, present = np.full(len(integers), np.nan), ~arrays.is_null(integers)
    if unit == "ns":  # float64 would round so many nanoseconds before they are divided
        seconds[present] = ticks // 1000 / 1e6 + ticks % 1000 / 1e9
    else:
        seconds[present] = ticks / facts.PER_SECOND[unit]
    return seconds


def is_mostly_iso(cells: pa.Array) -> bool:
    """Tell text that holds times from text that holds numbers, despite some stray cells."""
    if facts.describe_numbers(cells.drop_null()[:64]) != facts.Facts.TEXT:
        return False
    present = facts.tidy(cells).drop_null()
    return bool(2 * arrays.flags(pc.match_substring_regex(present, _DAY)).sum() > len(present))


def from_text(cells: pa.Array) -> tuple[Floats, NDArray[np.bool_], list[str]]:
    """Convert ISO 8601. Also flag the cells that are no time, and say which kinds occur."""
    cells = facts.tidy(cells)
    seconds, kinds = np.full(len(cells), np.nan), []
    for kind, (pattern, zone) in _SPELLINGS.items():
        if (alike := arrays.flags(pc.match_substring_regex(cells, pattern))).any():
            seconds[alike] = _parsed(cells.filter(pa.array(alike)), zone)
            kinds += [kind] * (not np.isnan(seconds[alike]).all())
    return seconds, np.isnan(seconds) & ~arrays.is_null(cells), kinds


def _parsed(cells: pa.Array, zone: str | None) -> Floats:
    for unit in ("us", "ns"):  # nanoseconds reach only from 1678 to 2261
        if (parsed := facts.try_cast(cells, pa.timestamp(unit, zone))) is not None:
            return from_typed(parsed)
    # Arrow refuses a whole array for one 30 February, so look for that cell by halves.
    if half := len(cells) // 2:
        return np.concatenate([_parsed(cells[:half], zone), _parsed(cells[half:], zone)])
    return np.array([np.nan])
