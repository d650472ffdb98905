"""Each column's one type, settled from what every piece of every file held."""

from collections import defaultdict
from collections.abc import Mapping
from functools import reduce
from operator import or_
from typing import NamedTuple

import pyarrow as pa

from geobatch.errors import InputError
from geobatch.readers.columns import arrays, facts, stored
from geobatch.readers.columns.facts import Facts
from geobatch.readers.table.staging import Files, Seen


class Settled(NamedTuple):
    kind: pa.DataType
    facts: Facts
    cells: bool
    """Whether its text still has to be parsed."""
    item_bytes: int
    empty: bool = False
    padded: bool = False
    """Whether it may hold a number in two spellings."""


def settle_columns(files: Files, respelt: Mapping[str, str]) -> dict[str, Settled]:
    sightings: dict[str, list[tuple[str, Seen]]] = defaultdict(list)
    pieces = [(found, piece) for found, own in files for piece in own if piece.parts]
    for found, piece in pieces:
        if bool(found.roles.time) != bool(pieces[0][0].roles.time):
            raise InputError(
                f"Only one of {pieces[0][0].label} and {found.label} has a column of speeds. "
                "Give `time` to derive speed for both."
            )
        for key, seen in piece.seen.items():
            sightings[respelt.get(key, key)].append((found.label, seen))
    rows = sum(sum(piece.parts.values()) for _, piece in pieces)
    mark = _decimal_mark(files)
    return {
        key: _settle(key, seen, mark, rows, gaps=len(seen) < len(pieces))
        for key, seen in sightings.items()
    }


def _decimal_mark(files: Files) -> Facts:
    """Return the mark that settles whether 1,234 has decimals: that of the coordinates."""
    pieces = [piece for _, own in files for piece in own]
    shown = reduce(or_, (Facts(piece.marks) for piece in pieces))
    allowed = {found.reader["decimal_marks"] for found, _ in files}
    if len(allowed) == 1 and len(only := allowed.pop()) == 1:
        return facts.marks_of(only)
    return shown or facts.MARKS


def _settle(
    key: str, sightings: list[tuple[str, Seen]], mark: Facts, rows: int, *, gaps: bool
) -> Settled:
    held = reduce(
        or_, (Facts(seen.facts) for _, seen in sightings), Facts.GAP if gaps else Facts.NONE
    )
    # A piece that has no value in a column has no say in its type.
    telling = [pair for pair in sightings if not pair[1].empty] or sightings[:1]
    files = {seen.type: file for file, seen in telling}
    kinds = {
        facts.settle(held, mark=mark) if spelt is None else stored.read_type(spelt): file
        for spelt, file in files.items()
    }
    try:
        schemas = [pa.schema([("", kind)]) for kind in kinds]
        kind = pa.unify_schemas(schemas, promote_options="permissive")[0].type
        lossy = held & Facts.BEYOND_FLOAT and not pa.types.is_integer(kind)
        lossy = lossy or (held & Facts.BEYOND_INT64 and kind != pa.uint64())
    except pa.ArrowInvalid, pa.ArrowTypeError:
        lossy = True
    if lossy and len(kinds) > 1:
        (one, first), (other, second), *_ = kinds.items()
        raise InputError(
            f"The column {key.partition(':')[2]!r} is {one} in {first}, but {other} in {second}. "
            "Save them alike, or leave the column out of `keep`."
        )
    size = sum(seen.nbytes for _, seen in sightings) // rows + 1
    nested = 4 if pa.types.is_nested(kind) else 1  # JSON is larger
    typed_text = not (arrays.is_text(kind) or arrays.is_bytes(kind)) and nested == 1
    fewest, most = zip(*(seen.padding for _, seen in sightings), strict=True)
    padded = pa.types.is_floating(kind) and max(most) > min(fewest)
    item_bytes = size * nested + 24 * typed_text
    return Settled(kind, held, None in files, item_bytes, telling[0][1].empty, padded)
