"""The values in a GPX file as they are written. GDAL turns those that it cannot parse into 0."""

from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import pyarrow as pa
import pyogrio

from geobatch.readers import properties
from geobatch.readers.columns.names import distinct

_TAGS = {
    "waypoints": "wpt",
    "routes": "rte",
    "tracks": "trk",
    "route_points": "rtept",
    "track_points": "trkpt",
}


def read(raw: IO[bytes], path: str, layer: str) -> tuple[dict[str, Any], pa.Table]:
    """Take the shapes and the text from GDAL, and the other values from the file itself.

    Each innermost element of an extension becomes a column, such as `gpxtpx_hr`.
    """
    meta, table = pyogrio.read_arrow(path, layer=layer)
    schema = table.schema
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
    columns = {name: table[name] for name in standard}
    for name in dict.fromkeys(name for row in rows for name in row):
        if kinds[name] != [pa.string()]:
            cells = [row.get(name) for row in rows]
            numbers = [properties.number(cell, padded=name in standard) for cell in cells]
            columns[name] = properties.parsed(cells, numbers, kinds[name])
    return meta, pa.table(columns | {schema.names[-1]: table.column(-1)})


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
