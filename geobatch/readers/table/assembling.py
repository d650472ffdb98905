"""Which columns a table's store has, and under which names."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa

from geobatch.coordinates import WGS84
from geobatch.errors import InputError
from geobatch.readers.columns import arrays, frame_index, stored
from geobatch.readers.columns.facts import Facts
from geobatch.readers.columns.names import StoreNames, fold, is_placeholder
from geobatch.readers.columns.values import check_one_kind
from geobatch.readers.table.checking import input_key, kept_key
from geobatch.readers.table.column_types import Settled, settle_columns
from geobatch.readers.table.staged import DERIVED_SPEED, Column, StagedTable
from geobatch.readers.table.staging import Files
from geobatch.readers.table.summary import summarise

_OWN: dict[str, dict[str, Any]] = {
    "lon": {"standard_name": "longitude", "units": "degrees_east"},
    "lat": {"standard_name": "latitude", "units": "degrees_north"},
    "valid": {"long_name": "whether the row has a place"},
}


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
    settled = settle_columns(files, respelt)
    names = StoreNames([*reserved, "row"])
    columns: dict[str, Column] = {}

    def add(wanted: str, key: str, attributes: dict[str, Any]) -> str:
        own, name = settled[key], names.claim(wanted)
        dtype, layout, flagged = stored.layout(own.kind, own.facts)
        if flagged:
            layout["missing_flags"] = flags = names.claim(f"{name}_missing")
        columns[name] = Column(
            dtype=dtype,
            attributes=layout | attributes,
            item_bytes=own.item_bytes,
            keys=(key, *(other for other, first in respelt.items() if first == key)),
            type=stored.spell_type(own.kind),
            cells=own.facts if own.cells else None,
            padded=own.padded,
        )
        if flagged:
            source = columns[name].model_dump(include={"keys", "type", "cells"})
            columns[flags] = Column(dtype="bool", attributes={}, item_bytes=1, gaps=True, **source)
        return name

    for name, attributes in _OWN.items():
        add(name, name, attributes)
    inputs: dict[str, tuple[str, ...]] = {"lon": ("lon",), "lat": ("lat",)}

    # A kept column that holds a coordinate unchanged is stored once.
    same = all(found.roles.crs == WGS84 for found, _ in files) and not counts["wrapped"]
    repeats = {
        name
        for axis, name in zip(("lon", "lat"), roles.pair or (), strict=False)
        if same and not counts["masked"] and not counts["signed"] and StoreNames.key(name) == axis
    } - {*files[0][0].text, *frame_index.columns(files[0][0].reader["attributes"])}
    kept: dict[str, str] = {}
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
            kept[name] = add(name, kept_key(name), attributes)

    # So is one that holds another input unchanged.
    alike = not counts["masked"] and all(found.roles.inputs == roles.inputs for found, _ in files)
    reusable = kept.keys() - set(roles.counted) if alike else set()

    def add_input(need: str, position: int, source: str) -> str:
        key = input_key(need, position)
        if source in reusable and settled[kept_key(source)].kind == settled[key].kind:
            return kept[source]
        return add(source, key, {"long_name": f"encoder input {need}"})

    sources = roles.inputs | ({"geometry": (roles.geometry or "",)} if "geometry" in needs else {})
    for need, own in sources.items():
        inputs[need] = tuple(add_input(need, *source) for source in enumerate(own))
    if roles.time:
        settled[DERIVED_SPEED] = Settled(pa.float64(), Facts.NONE, cells=False, item_bytes=8)
        inputs["speed"] = (add("speed", DERIVED_SPEED, {"units": "m s-1"}),)

    renamed = [f"{name} as {stored_as}" for name, stored_as in kept.items() if stored_as != name]
    as_text = [name for name in kept if _looks_typed(settled[kept_key(name)])]
    notes = {"renamed": renamed, "numbers or dates kept as text, as written": as_text}
    summary = summarise(files, counts) | {key: ", ".join(own) for key, own in notes.items() if own}
    parts = {name: rows for piece in pieces for name, rows in piece.parts.items()}
    return StagedTable(parts=parts, columns=columns, inputs=inputs, summary=summary)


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


def _looks_typed(column: Settled) -> bool:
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
