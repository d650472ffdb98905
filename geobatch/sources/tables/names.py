"""Column names: which ones hold the coordinates, and what each is called in the store."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, count, filterfalse

from geobatch.errors import InputError, suggest

# Each word's kind of pair, and its axis.
_AXES = {
    **dict.fromkeys(("lon", "lng", "long", "longitude", "longitud", "longitudine"), ("degrees", 0)),
    **dict.fromkeys(("lat", "latitude", "latitud", "latitudine"), ("degrees", 1)),
    **dict.fromkeys(("x", "easting"), ("plane", 0)),
    **dict.fromkeys(("y", "northing"), ("plane", 1)),
}
_UNITS = {"e", "n", "east", "north", "deg", "degrees", "dd"}
# Beside any other word, x and y are suffixes: price_x and price_y are no place.
_PLANE_WORDS = {"", "coord", "coordinate", "coords", "point", "utm", "pos", "position", "location"}
_OTHER_UNIT = re.compile(
    r"[\W_](rad|radians|(deg(rees)?)?(w|west|s|south))[\W_]*($|[)\]])", re.IGNORECASE
)
_OWN_COLUMNS = {("lon", "lat", "valid"), ("lon", "lat", "status")}
_GEOMETRY_NAMES = {"geometry", "geom", "thegeom", "wkbgeometry", "wkt", "wkb"}


def fold(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def _words(name: str) -> list[str]:
    name = re.sub(r"[(\[].*?[)\]]", "", name)
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    name = re.sub(r"(longitude|latitude|^[xy](?=coord))", r" \1 ", name)
    return re.findall(r"[^\W\d_]+|\d+", name)


def has_other_unit(name: str) -> bool:
    """Tell whether a coordinate's name says that it counts westward, southward or in radians."""
    return bool(_OTHER_UNIT.search(name)) and not _AXES.keys().isdisjoint(_words(name))


def coordinate_pairs(names: Iterable[str], *, projected: bool = False) -> list[tuple[str, str]]:
    """Return the pairs of names that differ only as longitude differs from latitude.

    Degrees win over x and y, unless the coordinates are known to be `projected`.
    """
    names = list(names)
    # geobatch's own exports and samples, which also have the columns that these came from.
    if not projected and _OWN_COLUMNS & set(zip(names, names[1:], names[2:], strict=False)):
        return [("lon", "lat")]
    groups: dict[tuple[str, str], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for name in filterfalse(has_other_unit, names):
        words = _words(name)
        for position, word in enumerate(words):
            if word in _AXES:
                kind, axis = _AXES[word]
                others = words[:position] + words[position + 1 :]
                rest = " ".join(other for other in others if other not in _UNITS)
                if len(word) > 1 or rest in _PLANE_WORDS:
                    groups[kind, rest][axis].append(name)
    degrees, plane = (
        [(x, y) for (kind, _), (xs, ys) in groups.items() if kind == wanted for x in xs for y in ys]
        for wanted in ("degrees", "plane")
    )
    return (plane or degrees) if projected else (degrees or plane)


def geometry_names(names: Iterable[str]) -> list[str]:
    return [name for name in names if fold(name) in _GEOMETRY_NAMES]


def match(wanted: str, names: Sequence[str]) -> str | None:
    """Return the column that a user means by name, whatever its case and spacing."""
    if wanted in names:
        return wanted
    alike = [name for name in names if fold(name) == fold(wanted)]
    return alike[0] if len(alike) == 1 else None


def find(wanted: str, names: Sequence[str], *, file: str) -> str:
    """Return the column that a user means by name or by position, or say that there is none."""
    if name := match(wanted, names):
        return name
    if not wanted.isdecimal():
        raise InputError(f"{file} has no column {wanted!r}. {suggest(wanted, names)}")
    if not 0 < int(wanted) <= len(names):
        raise InputError(f"{file} has no column {wanted}. Count from 1 to {len(names)}.")
    return names[int(wanted) - 1]


def placeholder(position: int) -> str:
    return f"column_{position + 1}"


def is_placeholder(name: str) -> bool:
    return re.fullmatch("column_[0-9]+", name) is not None


def distinct(header: Iterable[str]) -> list[str]:
    """Give every column a name of its own: a repeated `id` becomes `id (2)`."""
    names = [name.strip() or placeholder(position) for position, name in enumerate(header)]
    taken, seen = set(names), set()
    numbers: dict[str, Iterator[int]] = defaultdict(lambda: count(2))
    for position, name in enumerate(names):
        if name in seen:
            names[position] = next(
                new for n in numbers[name] if (new := f"{name} ({n})") not in taken
            )
            taken.add(names[position])
        seen.add(name)
    return names


class StoreNames:
    """Hands out names that Zarr, object stores and every file system take, each one once."""

    def __init__(self, reserved: Collection[str]) -> None:
        self._taken = {self.key(name) for name in (*reserved, "zarr.json")}

    @staticmethod
    def key(name: str) -> str:
        """On macOS and Windows, names with the same key are the same folder."""
        return unicodedata.normalize("NFC", name).casefold()

    def claim(self, name: str) -> str:
        safe = re.sub(r'[\x00-\x1f\x7f\\/:*?"<>|#%]|\.$', "_", name)
        safe = re.sub(r"^(\.|__)[._]*", "_", safe).encode()[:200].decode(errors="ignore") or "_"
        choices = chain((safe, f"{safe}_input"), (f"{safe}_input_{n}" for n in count(2)))
        free = next(choice for choice in choices if self.key(choice) not in self._taken)
        self._taken.add(self.key(free))
        return free
