"""The CRS that the cells of a geometry column name, in EWKB or EWKT."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geobatch.coordinates import WGS84, crs_text
from geobatch.errors import SettingsError
from geobatch.readers.base import FileError
from geobatch.readers.columns import arrays
from geobatch.readers.columns.values import RowFaults
from geobatch.readers.crs import same_crs
from geobatch.readers.table.roles import Roles


def crs_of_cells(
    cells: pa.Array, wkb: pa.Array, name: str, roles: Roles, faults: RowFaults
) -> str | None:
    """Return the CRS of a column whose cells may each carry an SRID, as those of PostGIS do."""
    cells, crs = arrays.plain(cells), roles.crs
    if roles.crs_overrides or not (arrays.is_text(cells.type) or arrays.is_bytes(cells.type)):
        return crs
    if wkb.null_count:
        cells = cells.filter(wkb.is_valid())
    for srid in _srids_in_text(cells) if arrays.is_text(cells.type) else _srids_in_wkb(cells):
        own = _crs_of_srid(srid) if srid else roles.crs
        if not roles.crs_stated:
            if not own and roles.located:
                raise FileError(f"Its column {name!r} has the unknown SRID {srid}. Give `crs`.")
            crs = own
            # A cell without an SRID is in WGS84 only if its neighbours say nothing else.
            kind = srid if srid and own != WGS84 else "4326 or none"
            faults.note_kinds(name, [f"shapes whose SRID is {kind}"])
        elif srid and own and crs and not same_crs(own, crs):
            raise FileError(
                f"Its column {name!r} has the SRID {srid}, but the file or `crs` says "
                f"{crs:.60}. Correct one of them, or give the right `crs` and set `override_crs`."
            )
    return crs


def _srids_in_text(cells: pa.Array) -> list[int]:
    # In hex: the byte order, then a type that has the flag for an SRID, then the SRID.
    start = r"(?i)^\s*(?:\\x|0x)?(?P<head>SRID=\d+|(?:01.{6}[26ae].|00[26ae].{7}).{8}|)"
    heads = pc.extract_regex(cells, start).field(0).unique().to_pylist()
    return sorted({_srid_of_head(head) for head in heads})


def _srid_of_head(head: str) -> int:
    if "=" in head or not head:
        return int(head[5:] or 0)
    return int.from_bytes(bytes.fromhex(head[10:]), "little" if head[1] == "1" else "big")


def _srids_in_wkb(wkb: pa.Array) -> list[int]:
    offsets, data = arrays.text_buffers(wkb)
    starts = offsets[:-1][np.diff(offsets) >= 9]
    starts = starts[data[starts] <= 1]  # what has no byte order is no WKB, and is reported as such
    little = data[starts] == 1
    flagged = data[starts + np.where(little, 4, 1)] & 0x20 > 0
    raw = data[starts[flagged, None] + np.arange(5, 9)]
    srids = np.where(little[flagged, None], raw.view("<u4"), raw.view(">u4"))
    return sorted({*np.unique(srids).tolist(), *([] if flagged.all() else [0])})


def _crs_of_srid(srid: int) -> str | None:
    for authority in ("EPSG", "ESRI"):
        with suppress(SettingsError):
            return crs_text(f"{authority}:{srid}")
    return None
