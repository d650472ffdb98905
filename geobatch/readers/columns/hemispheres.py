"""Coordinates whose sign is in a column of its own, as N or S, and E or W."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geobatch.coordinates import Floats
from geobatch.readers.columns import arrays, facts
from geobatch.readers.columns.values import Faults

_AXES = ("longitude", "latitude")
# For each axis, the words for the positive side and for the negative one.
_SIDES = (
    (r"[ns]?e|east(ern)?|este?|ost|leste", r"[ns]?w|west(ern)?|ouest|oeste|ovest"),
    (r"n[ew]?|north(ern)?|nord|norte", r"s[ew]?|south(ern)?|s[uü][drl]"),
)


def signed(
    degrees: Floats, axis: int, cells: pa.Array, name: str, faults: Faults, *, tied: bool
) -> Floats:
    """Make negative what is west or south. A value that is negative already stays so.

    `tied` says that the column certainly belongs to these coordinates.
    """
    cells = arrays.plain(cells)
    if not arrays.is_text(cells.type):
        return degrees
    cells = facts.tidy(cells)

    def spelt(pattern: str) -> np.ndarray:
        return arrays.flags(pc.match_substring_regex(cells, f"^({pattern})$", ignore_case=True))

    def fault(wrong: np.ndarray, cause: str) -> None:
        faults.add(
            wrong,
            lambda row: (
                f"{_AXES[axis]} is {degrees[row]:.12g} and {name} is "
                f"{cells[row].as_py()!r:.60}, {cause}"
            ),
        )

    plus, minus = map(spelt, _SIDES[axis])
    if not tied:
        fault(
            minus & (degrees > 0),
            f"which may or may not be its hemisphere. If it is, move that column next to the "
            f"{_AXES[axis]}. If not, rename it.",
        )
        return degrees
    # A column that names no hemisphere at all, such as a reference's id, is something else.
    # But O may be Ost or oeste, and other alphabets have letters of their own.
    unknown = ~arrays.is_null(cells) if (plus | minus).any() else spelt(r"o|\+|[^[:ascii:]]")
    unknown &= ~(plus | minus | spelt("|".join(_SIDES[1 - axis])))
    fault(unknown & (np.abs(degrees) > 0), "which is no hemisphere. Write N, S, E or W.")
    fault(
        plus & (degrees < 0) | minus & (degrees > 180),
        "which contradict each other. Correct one, or rename that column.",
    )
    return np.where(minus & (degrees > 0), -degrees, degrees)
