"""The values in a GPX file as they are written. GDAL turns those that it cannot parse into 0."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import pyarrow as pa

from geobatch.readers import properties
from geobatch.readers.columns.names import distinct

_TAGS = {
    "waypoints": "wpt",
    "routes": "rte",
    "tracks": "trk",
    "route_points": "rtept",
    "track_points": "trkpt",
}
_NUMBER = re.compile(r"[+-]?(0|[1-9]\d*|\d*(?=\.))(?P<fraction>(\.\d*)?([eE][+-]?\d+)?)|NaN")


def values(raw: IO[bytes], layer: str, schema: pa.Schema) -> tuple[list[str], dict[str, pa.Array]]:
    """Return the columns of GDAL's `schema` to leave out, and those to take instead.

    Each innermost element of an extension becomes a column, such as `gpxtpx_hr`.
    """
    # GDAL lists the extensions after the last of the standard fields.
    last = schema.names.index("type" if layer in ("routes", "tracks") else "dgpsid")
    standard = schema.names[: last + 1]
    rows: list[dict[str, str | None]] = []
    # Namespaces are left unresolved, since many devices do not declare theirs.
    parser, tree = expat.ParserCreate(), TreeBuilder()

    def end(tag: str) -> None:
        element = tree.end(tag)
        if tag.rpartition(":")[2] == _TAGS[layer]:
            rows.append(_row(element, standard))
            element.clear()

    parser.StartElementHandler, parser.EndElementHandler = tree.start, end
    parser.CharacterDataHandler, parser.buffer_text = tree.data, True
    try:
        parser.ParseFile(raw)
    except expat.ExpatError as error:
        raise ValueError(f"its XML is broken: {error}") from None

    kinds: dict[str, list[pa.DataType]] = defaultdict(lambda: properties.NUMBERS + properties.TIMES)
    kinds |= {field.name: [field.type] for field in schema if field.name in standard}
    kinds["time"] = properties.TIMES
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        if kinds[name] != [pa.string()]:
            cells = [row.get(name) for row in rows]
            parsed = [_number(cell, padded=name in standard) for cell in cells]
            fitting = properties.fitting(kinds[name], parsed)
            columns[name] = properties.column(parsed if fitting else cells, fitting)
    return schema.names[last + 1 : -1], columns


def _row(element: Element, standard: list[str]) -> dict[str, str | None]:
    row: dict[str, str | None] = {}
    leaves: list[Element] = []
    for child in element:
        if (tag := child.tag.rpartition(":")[2]) == "extensions":
            leaves += _leaves(child)
        elif tag in standard:
            row[tag] = _text(child)
    if leaves:
        names = [leaf.tag.removeprefix("ogr:").replace(":", "_") for leaf in leaves]
        names = [f"extension_{name}" if name in standard else name for name in names]
        row |= zip(distinct(names), map(_text, leaves), strict=True)
    return row


def _leaves(element: Element) -> Iterator[Element]:
    return (leaf for child in element for leaf in child.iter() if not len(leaf))


def _text(element: Element) -> str | None:
    return (element.text or "").strip() or None


def _number(cell: str | None, *, padded: bool) -> Any:
    """Parse a plain number. A code such as 007 stays text, unless numbers may be `padded`."""
    if cell and (found := _NUMBER.fullmatch(cell.lstrip("0") or "0" if padded else cell)):
        with suppress(ValueError):
            return int(cell) if found["fraction"] == "" else float(cell)
    return cell
