"""Which row of a text file or a sheet names the columns."""

from collections.abc import Iterable, Sequence

from geobatch.sources.tables import names
from geobatch.sources.tables.options import TableOptions
from geobatch.sources.tables.readers.base import FileError

SEARCHED_ROWS = 1000


def names_coordinates(cells: Sequence[str], options: TableOptions) -> bool:
    cells = [cell for cell in cells if len(cell) < 200]
    given = [name for name in (options.lon, options.lat, options.geometry) if name]
    if named := [name for name in given if not name.isdecimal()]:
        return all(names.match(name, cells) for name in named)
    return bool(names.coordinate_pairs(cells) or names.geometry_names(cells))


def find_header(rows: Iterable[Sequence[str]], options: TableOptions) -> tuple[int, bool]:
    """Return the number of the table's first row, and whether that row is a header."""
    first: tuple[int, Sequence[str]] | None = None
    for number, cells in enumerate(rows):
        if options.header is not False and names_coordinates(cells, options):
            return number, True
        if first is None and any(map(str.strip, cells)):
            first = number, cells
    if first is None:
        raise FileError("It is empty.")
    number, cells = first
    if options.header is not None:
        return number, options.header
    # Coordinates given by position settle it: a header has words where the rows have numbers.
    given = [name for name in (options.lon, options.lat) if name and name.isdecimal()]
    there = [cells[int(name) - 1] for name in given if 0 < int(name) <= len(cells)]
    return number, not there or all(cell.strip()[:1].isalpha() for cell in there)
