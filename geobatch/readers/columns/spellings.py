"""Whether different spellings, such as the codes 250.1 and 250.10, become one number."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from geobatch.readers.columns import arrays, facts
from geobatch.readers.columns.facts import Facts

MERGED = "different spellings that became one number (list the column in `text` to keep them)"
_MOST_CODES = 100_000
_MOST_DECIMALS = 99
NO_PADDING = _MOST_DECIMALS, 0


def padding(cells: pa.Array, held: Facts) -> tuple[int, int]:
    """Return the fewest decimals of any number, and the most of any that ends in a spare zero.

    Only a column in which the second is larger can have two spellings of a number. That spares
    a search of those that programs write, with fixed decimals or with as few as possible.
    """
    if not held & Facts.NUMBER:
        return NO_PADDING
    if not held & Facts.FRACTION:
        return 0, 0
    cells = facts.tidy(cells) if held & Facts.UNTIDY else cells
    offsets, data = arrays.text_buffers(cells := cells.drop_null())
    data, ends = data[offsets[0] : offsets[-1]], offsets[1:] - offsets[0]
    marks = np.flatnonzero(data == ord("," if held & Facts.COMMA else "."))
    if data.max() > ord("9"):  # an exponent
        return 0, _MOST_DECIMALS
    is_whole = len(marks) < len(ends)  # some numbers have no mark
    ends = ends[ends.searchsorted(marks, "right")] if is_whole else ends
    decimals = ends - marks - 1
    padded = decimals[data[ends - 1] == ord("0")]
    return 0 if is_whole else int(decimals.min()), int(padded.max(initial=0))


def merged(parts: Iterable[pa.Array]) -> str | None:
    """Show two cells of a column of numbers that differ only in their spelling, if it has any."""
    cells = pa.array([], pa.string())
    for part in parts:
        cells = pa.concat_arrays([cells, facts.tidy(part.unique()).drop_null()]).unique()
        if len(cells) > _MOST_CODES:  # these are measurements
            return None
        numbers = np.asarray(facts.with_decimal_points(cells).cast(pa.float64())).view(np.int64)
        order = np.argsort(numbers, kind="stable")
        if len(same := np.flatnonzero(numbers[order[1:]] == numbers[order[:-1]])):
            return " and ".join(cells[int(at)].as_py() for at in order[same[0] :][:2])
    return None
