"""Coordinates whose sign is in a column of its own, as N or S, and E or W."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geobatch.coordinates import Floats
from geobatch.readers.columns import arrays, facts
from geobatch.readers.columns.names import Tie
from geobatch.readers.columns.values import RowFaults

_AXES = ("longitude", "latitude")
# For each axis, the words for the positive side and for the negative one.
_SIDES = (
    (r"[ns]?e|east(ern)?|este?|ost|leste", r"[ns]?w|west(ern)?|ouest|oeste|ovest"),
    (r"n[ew]?|north(ern)?|nord|norte", r"s[ew]?|south(ern)?|s[uü][drl]"),
)
_SIGN_NAME = re.compile(r"(?i)(\b|_|lat|long?|lng|itude)sign(\b|_|lat|lon|lng)")
_SIGNS = (r"\+|\+?1(\.0*)?|pos(itive)?|plus", r"[-−](1(\.0*)?)?|neg(ative)?|minus")


def signed(
    degrees: Floats, axis: int, cells: pa.Array, name: str, faults: RowFaults, *, tied: Tie
) -> Floats:
    """Make negative what is west or south. A value that is negative already stays so.

    Unless the column is `tied` to the coordinate for sure, most of its cells must name a side.
    """
    cells, is_sign = arrays.plain(cells), bool(_SIGN_NAME.search(name))
    if is_sign and (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
        cells = cells.cast(pa.string())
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
    if is_sign:
        plus, minus = plus | spelt(_SIGNS[0]), minus | spelt(_SIGNS[1])
    is_mostly_sides = 2 * (plus | minus).sum() > len(cells) - cells.null_count
    if tied != "sure" and not (minus.any() and is_mostly_sides):
        return degrees
    if tied == "unsure":
        fault(
            minus & (degrees > 0),
            f"which may or may not be its hemisphere. If it is, name that column "
            f"{_AXES[axis][:3]}_hemisphere. If not, move or rename it.",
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
