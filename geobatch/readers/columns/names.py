"""Column names: which ones hold the coordinates, and what each is called in the store."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, count
from typing import Literal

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
# With one of these words, a pair describes a place, or an area, without being one.
_NO_PLACE = re.compile(
    r"\b(err(or)?|uncert(ainty)?|unc|std|stdev|stddev|stderr|sdev|sigma|deviation|variance|rmse?|"
    r"accuracy|precision|confidence|tolerance|residual|bias|delta|diff(erence)?|change|offset|"
    r"shift|dist(ance)?|max(imum)?|minimum|lower|upper|bound|bnd|bbox|extent|span|range|size|width|"
    r"resolution|spacing|step|interval|idx|sin|cos|normali[sz]ed|standardi[sz]ed|scaled|zscore|"
    r"speed|velocity|vel|flag|qc|quality|dir|direction|hem|hemi|hemisphere|sign|h|card|"
    r"cardinal)s?\b"
)
# These may say the same, or stand for an accident, a residence or a destination.
_MAYBE_NO_PLACE = re.compile(
    r"\b(min|mins|minutes|sec|secs|seconds|acc|res|sd|se|var|dev|prec|conf|d|index|bin|norm|rate)\b"
)
_OTHER_UNIT = re.compile(
    r"[\W_](rad|radians|(deg(rees)?)?(w|west|s|south))[\W_]*($|[)\]])", re.IGNORECASE
)
_AXIS_NAMES = ("lon", "lat")
_MARKS = r"hem|hemi|hemisphere|ref|dir|direction|ind|indicator|sign|card|cardinal"
_HEMISPHERE = [
    re.compile(rf"\b({letters}|{_MARKS})\b")
    for letters in (
        "(e|east) ?(or )?(w|west)|(w|west) ?(or )?(e|east)",
        "(n|north) ?(or )?(s|south)|(s|south) ?(or )?(n|north)",
    )
]
_SIDE_WORDS = ({"e", "w", "east", "west"}, {"n", "s", "north", "south"})
# A name in one word, such as LATNS or hemlat.
_JOINED = re.compile(rf"\b(?:(lat|long?|lng)({_MARKS}|ns|ew|h)|({_MARKS}|ns|ew)(lat|long?|lng))\b")
# On its own, such a column more often holds a heading, a wind or an id.
_VAGUE = re.compile(r"\W*(ref|dir|direction|ind|indicator|sign|card)[\W\d_]*", re.IGNORECASE)
_COPY = re.compile(r"( \(\d+\)|\.\d+)$")  # how `distinct` and pandas mark a repeated name
_OWN_COLUMNS = {("lon", "lat", "valid"), ("lon", "lat", "status")}
_GEOMETRY_NAMES = {"geometry", "geom", "thegeom", "wkbgeometry", "wkt", "wkb"}

Tie = Literal["sure", "likely", "unsure"]
"""How well a column's name and position tie it to a coordinate, as its hemisphere."""


def fold(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def _words(name: str) -> list[str]:
    return _all_words(re.sub(r"[(\[].*?[)\]]", "", name))


def _all_words(name: str) -> list[str]:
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
    names = [name for name in names if not has_other_unit(name)]
    names = [name for name in names if not _describes_a_place(name, names)]
    groups: dict[tuple[str, str], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for name in names:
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
    pairs = (plane or degrees) if projected else (degrees or plane)
    # A doubtful pair is never taken, but it does keep another from being the only one.
    doubtful = all(_MAYBE_NO_PLACE.search(" ".join(_words(x))) for x, _ in pairs)
    return [] if doubtful else pairs


def _describes_a_place(name: str, names: Sequence[str]) -> bool:
    words = _all_words(re.sub(r"[(\[]\w*[^\w)\]].*?[)\]]", "", name))  # less any longer remark
    if _AXES.keys().isdisjoint(words):
        return False
    if "min" in words:  # without a maximum beside it, it may hold minutes of arc
        return ["max" if word == "min" else word for word in words] in map(_all_words, names)
    if words[-1] == "ref":
        return words[:-1] in map(_all_words, names)
    return bool(_NO_PLACE.search(" ".join(words)))


def hemisphere_columns(pair: Sequence[str], names: Sequence[str]) -> list[tuple[int, str, Tie]]:
    """Return each axis of a pair whose hemisphere may be in a column, and that column.

    A column `N/S` far from the coordinates may as well belong to an address or a land survey.
    Where the name says little, as `lat_h` does, the cells have to decide.
    """
    places = [names.index(name) for name in pair]
    interleaved = abs(places[0] - places[1]) == 2
    subjects = Counter(frozenset(_subject(name)) for name in names)
    found: list[tuple[int, str, Tie]] = []
    for axis, place in enumerate(places):
        choices, own = [], _subject(pair[axis])
        for position, name in enumerate(names):
            if name in pair:
                continue
            gap, words = position - place, " ".join(_all_words(_COPY.sub("", name)))
            rest, marked = _HEMISPHERE[axis].subn("", _JOINED.sub(r"\1\3 \2\4", words))
            subject, is_between = _subject(rest), gap == 1 and interleaved
            is_axis = subject == {_AXIS_NAMES[axis]}
            # As in lat_h, but not in dest_lat_dir, which belongs to the column dest_lat.
            is_about = own < subject and len(subject - own) == 1
            is_about = is_about and subjects[frozenset(subject)] <= (not marked)
            if marked and subject and subject == own:
                choices.append((0, name))
            elif marked and (is_axis or not (subject or _VAGUE.fullmatch(name))):
                choices.append(((1, 2, -1, -2).index(gap) + 1 if abs(gap) <= 2 else 9, name))
            elif is_between and (is_placeholder(name) or (marked and not subject)):
                choices.append((1, name))
            elif is_about or subject == own or (words in _SIDE_WORDS[axis] and abs(gap) <= 2):
                found.append((axis, name, "likely"))
            elif is_between or words in _SIDE_WORDS[axis]:
                found.append((axis, name, "unsure"))
        if choices:
            distance, name = min(choices)
            found.append((axis, name, "sure" if distance < 9 else "unsure"))
    return found


def _subject(name: str) -> set[str]:
    words = set(_words(name)) - _UNITS
    return {_AXIS_NAMES[_AXES[word][1]] if word in _AXES else word for word in words}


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
