"""Which row of a text file or a sheet names the columns."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain

from geobatch.readers.base import FileError
from geobatch.readers.columns import facts, names
from geobatch.readers.options import TableOptions

SEARCHED_ROWS = 1000
# How a coordinate or a shape starts: as a number, as in N51.5, as hex WKB, or as WKT.
_PLACE = re.compile(
    r"[-+−]?[.,]?\d|[NSEW] ?\d+[.,°]|SRID=|(MULTI|GEOMETRY)?(POINT|LINESTRING|POLYGON|COLLECTION)"
    r"[ ZM]*(\(|EMPTY)",
    re.IGNORECASE,
)


def names_coordinates(cells: Sequence[str], options: TableOptions) -> bool:
    cells = [cell for cell in cells if len(cell) < 200]
    given = [name for name in (options.lon, options.lat, options.geometry) if name]
    if named := [name for name in given if not name.isdecimal()]:
        return all(names.match(name, cells) for name in named)
    return bool(names.coordinate_pairs(cells) or names.geometry_names(cells))


def find_header(rows: Iterable[Sequence[str]], options: TableOptions) -> tuple[int, bool]:
    """Return the number of the table's first row, and whether that row is a header."""
    filled = ((number, row) for number, row in enumerate(rows) if any(map(str.strip, row)))
    if (first := next(filled, None)) is None:
        raise FileError("It is empty.")
    if options.header is False:
        return first[0], False
    every = chain([first], filled)
    given = [name for name in (options.lon, options.lat, options.geometry) if name]
    if not given or not all(map(str.isdecimal, given)):
        return next((n for n, row in every if names_coordinates(row, options)), first[0]), True

    # With columns given by position, a header has words where the rows below it have places.
    def there(row: Sequence[str]) -> list[str]:
        return [row[int(name) - 1].strip() for name in given if 0 < int(name) <= len(row)]

    worded = []
    for number, row in every:
        if len(cells := there(row)) == len(given):
            if names_coordinates(cells, options):
                return number, True
            if all(map(_PLACE.match, cells)):
                break
            worded += [(number, row)] * _are_names(cells)
    if worded and names_coordinates(worded[0][1], options):
        return worded[0][0], True
    return first[0], options.header or _are_names(there(first[1]))


def _are_names(cells: Sequence[str]) -> bool:
    return len(set(cells)) == len(cells) and all(
        cell[:1].isalpha() and cell not in facts.MISSING and not _PLACE.match(cell)
        for cell in cells
    )
