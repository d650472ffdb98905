"""From what every piece held to the columns of the store, and the summary of the run."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from geobatch.coordinates import WGS84
from geobatch.errors import InputError
from geobatch.readers.columns import arrays, facts, frame_index, stored
from geobatch.readers.columns.facts import Facts
from geobatch.readers.columns.names import StoreNames, fold, is_placeholder
from geobatch.readers.columns.stored import Column
from geobatch.readers.columns.values import check_one_kind
from geobatch.readers.table.checking import input_key, kept_key
from geobatch.readers.table.staged import DERIVED_SPEED, ColumnSource, StagedTable
from geobatch.readers.table.staging import OpenedFile, Piece, Seen

Files = Sequence[tuple[OpenedFile, list[Piece]]]

_OWN: dict[str, dict[str, Any]] = {
    "lon": {"standard_name": "longitude", "units": "degrees_east"},
    "lat": {"standard_name": "latitude", "units": "degrees_north"},
    "valid": {"long_name": "whether the row has a place"},
}
_COUNTS = {
    "wrapped": "longitudes wrapped into ±180",
    "signed": "coordinates made negative by a hemisphere column",
    "blank": "blank rows left out",
}


class _Settled(NamedTuple):
    kind: pa.DataType
    facts: Facts
    cells: bool
    item_bytes: int
    empty: bool = False
    padded: bool = False
    """Whether it may hold a number in two spellings."""


class _Builder:
    def __init__(self, reserved: Collection[str], respelt: Mapping[str, str]) -> None:
        self.respelt = respelt
        self.names = StoreNames([*reserved, "row"])
        self.columns: list[Column] = []
        self.origins: dict[str, ColumnSource] = {}

    def add(self, wanted: str, key: str, settled: _Settled, attributes: dict[str, Any]) -> str:
        kind, held, cells, item_bytes, *_ = settled
        dtype, own, flagged = stored.layout(kind, held)
        name = self.names.claim(wanted)
        others = tuple(other for other, first in self.respelt.items() if first == key)
        origin = ColumnSource(
            key=key,
            other_keys=others,
            type=stored.spell_type(kind),
            cells=held if cells else None,
            padded=settled.padded,
        )
        if flagged:
            own["missing_flags"] = flags = self.names.claim(f"{name}_missing")
        self.columns.append(
            Column(name=name, dtype=dtype, attributes=own | attributes, item_bytes=item_bytes)
        )
        self.origins[name] = origin
        if flagged:
            self.columns.append(Column(name=flags, dtype="bool", item_bytes=1))
            self.origins[flags] = origin.model_copy(update={"gaps": True, "padded": False})
        return name


def assemble(files: Files, needs: Sequence[str], reserved: Collection[str]) -> StagedTable:
    pieces = [piece for _, own in files for piece in own]
    counts = sum((Counter(piece.counts) for piece in pieces), Counter[str]())
    check_one_kind(counts)
    roles = files[0][0].roles
    if roles.located and not any(piece.bounds for piece in pieces):
        source = " or ".join(roles.pair or [roles.geometry or ""])
        fault = "invalid. Run without `on_invalid` to see why" if counts["masked"] else "empty"
        raise InputError(f"No row of {files[0][0].label} has a place: every {source} is {fault}.")
    respelt = _respelt(files)
    settled = _settle_columns(files, respelt)
    floats = _Settled(pa.float64(), Facts.NONE, False, 8)

    table = _Builder(reserved, respelt)
    for name, attributes in _OWN.items():
        table.add(name, name, settled[name], attributes)
    inputs: dict[str, tuple[str, ...]] = {"lon": ("lon",), "lat": ("lat",)}

    # A kept column that holds an input unchanged is stored once.
    same = all(found.roles.crs == WGS84 for found, _ in files) and not counts["wrapped"]
    repeats = {
        name
        for axis, name in zip(("lon", "lat"), roles.pair or (), strict=False)
        if same and not counts["masked"] and not counts["signed"] and StoreNames.key(name) == axis
    } - {*files[0][0].text, *frame_index.columns(files[0][0].reader["attributes"])}
    kept, renamed = {}, []
    for name in dict.fromkeys(name for found, _ in files for name in found.roles.keep):
        if kept_key(name) in respelt:
            continue
        column = settled[kept_key(name)]
        # A delimiter at the end of each line, or a sheet's margin, is no column of the user's.
        unasked = files[0][0].reader["standard_columns"] or is_placeholder(name)
        if name not in repeats and not (column.empty and unasked):
            attributes = {"original_name": name, **stored.type_attributes(column.kind)}
            attributes |= _geometry_attributes(files, name)
            attributes |= files[0][0].reader["attributes"].get(name, {})
            kept[name] = table.add(name, kept_key(name), column, attributes)
            renamed += [f"{name} as {kept[name]}"] * (kept[name] != name)

    def add_input(need: str, position: int, source: str) -> str:
        key, own = input_key(need, position), settled.get(kept_key(source))
        alike = all(found.roles.inputs == roles.inputs for found, _ in files)
        if (
            own
            and source in kept
            and source not in roles.counted
            and own.kind == settled[key].kind
            and alike
            and not counts["masked"]
        ):
            return kept[source]
        return table.add(source, key, settled[key], {"long_name": f"encoder input {need}"})

    sources = roles.inputs | ({"geometry": (roles.geometry or "",)} if "geometry" in needs else {})
    for need, columns in sources.items():
        inputs[need] = tuple(add_input(need, *column) for column in enumerate(columns))
    if roles.time:
        inputs["speed"] = (table.add("speed", DERIVED_SPEED, floats, {"units": "m s-1"}),)

    as_text = [name for name in kept if _looks_typed(settled[kept_key(name)])]
    notes = {"renamed": renamed, "numbers or dates kept as text, as written": as_text}
    summary = _summary(files, counts) | {key: ", ".join(own) for key, own in notes.items() if own}
    parts = {name: rows for piece in pieces for name, rows in piece.parts.items()}
    return StagedTable(
        parts=parts,
        columns=tuple(table.columns),
        origins=table.origins,
        inputs=inputs,
        summary=summary,
    )


def _geometry_attributes(files: Files, name: str) -> dict[str, Any]:
    """Keep what the files declare of a column of shapes, for an export to declare again."""
    holders = [found for found, _ in files if name in found.reader["shapes"]]
    if not holders:
        return {}
    crs, *others = (
        found.roles.crs
        if name == found.roles.geometry and not found.roles.pair
        else found.reader["shapes"][name]["crs"]
        for found in holders
    )
    declared = holders[0].reader["shapes"][name] | {
        "primary": name == holders[0].reader["geometry"]
    }
    # One column cannot have several CRSs, so it then has an unknown one.
    attributes = {"geometry_crs": crs if others.count(crs) == len(others) else None}
    kept = (key for key in ("edges", "epoch", "primary") if declared.get(key))
    return attributes | {f"geometry_{key}": declared[key] for key in kept}


def _looks_typed(column: _Settled) -> bool:
    return arrays.is_text(column.kind) and bool(column.facts & (Facts.FORMATTED | Facts.FRACTION))


def _respelt(files: Files) -> dict[str, str]:
    """Map the key of a kept column to that of an earlier file's, which differs only in case or
    spacing. Names that any one file tells apart stay apart."""
    headers = {found.roles.keep: None for found, _ in files}
    apart = {key for names in headers for key, n in Counter(map(fold, names)).items() if n > 1}
    firsts: dict[str, str] = {}
    return {
        kept_key(name): kept_key(first)
        for names in headers
        for name in names
        if fold(name) not in apart and (first := firsts.setdefault(fold(name), name)) != name
    }


def _settle_columns(files: Files, respelt: Mapping[str, str]) -> dict[str, _Settled]:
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
) -> _Settled:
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
    except (pa.ArrowInvalid, pa.ArrowTypeError):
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
    return _Settled(kind, held, None in files, item_bytes, telling[0][1].empty, padded)


def _summary(files: Files, counts: Counter[str]) -> dict[str, Any]:
    pieces = [piece for _, own in files for piece in own]
    summary: dict[str, Any] = {"rows": sum(sum(piece.parts.values()) for piece in pieces)}
    if len(files) > 1:
        summary["files"] = len(files)
    notes: dict[str, dict[str, None]] = defaultdict(dict)
    for found, _ in files:
        roles, own = found.roles, dict(found.reader["notes"])
        if roles.crs and (source := roles.pair or (roles.geometry and [roles.geometry])):
            own["coordinates"] = ", ".join(source) + f" in {roles.crs:.60}" * (roles.crs != WGS84)
        own |= {f"{need} from": ", ".join(columns) for need, columns in roles.inputs.items()}
        if roles.time:
            tracks = f"for each {', '.join(roles.track)}" if roles.track else "as one track"
            own["speed from"] = f"positions and {roles.time}, {tracks}"
        for phrase, note in own.items():
            notes[phrase][note] = None
    summary |= {phrase: "; ".join(distinct) for phrase, distinct in notes.items()}
    if len(boxes := np.array([box for piece in pieces for box in piece.bounds])):
        summary["bounds"] = [*boxes[:, :2].min(0).tolist(), *boxes[:, 2:].max(0).tolist()]
    summary |= {
        "missing rows": counts["missing"],
        "masked rows": counts["masked"],
        "rows at (0, 0)": counts["zero"],
    }
    return summary | {phrase: counts[key] for key, phrase in _COUNTS.items() if counts[key]}
