"""What a run tells the user about the table that it read."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from geobatch.coordinates import WGS84
from geobatch.readers.table.staging import Files

SIGNED = "coordinates made negative by a hemisphere column"
_COUNTS = {
    "wrapped": "longitudes wrapped into ±180",
    "signed": SIGNED,
    "blank": "blank rows left out",
}


def coordinate_columns(summary: Mapping[str, Any]) -> list[str]:
    """Name the first file's pair of coordinates or its geometry, as `summarise` noted them."""
    note = re.sub(r" in (\w+:\w+$|[A-Z]+\[.*)", "", summary.get("coordinates", "").split("; ")[0])
    return note.split(", ") if note else []


def summarise(files: Files, counts: Counter[str]) -> dict[str, Any]:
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
