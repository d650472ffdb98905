"""The values in a KML file as they are written. GDAL forces each into its field's declared type."""

import re
import tempfile
import zipfile
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyogrio

from geobatch.readers import properties

_DECLARED_TYPE = re.compile(rb"""(<(?:\w+:)?SimpleField\b[^>]*?\stype\s*=\s*)(["'])[^"']*\2""")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def read(raw: IO[bytes], path: str, layer: str) -> tuple[dict[str, Any], pa.Table]:
    """Read a copy in which every field is text, and give a type only to those that fit one."""
    with tempfile.TemporaryDirectory(prefix="geobatch-") as folder:
        copy = Path(folder, Path(path).name)  # a layer without a name is called after its file
        copy.write_bytes(raw.read())
        with pyogrio.open_arrow(copy, layer=layer, use_pyarrow=True) as (_, reader):
            declared = reader.schema
        _declare_as_text(copy)
        meta, table = pyogrio.read_arrow(copy, layer=layer, datetime_as_string=True)
    times = {n for n, kind in zip(meta["fields"], meta["ogr_types"], strict=True) if "Time" in kind}
    for position, (field, kind) in enumerate(zip(table.schema, declared.types, strict=True)):
        cells = table.column(position).combine_chunks()
        if field.name in times:
            cells = properties.column(cells, properties.fitting(properties.TIMES, cells))
        elif field.type != kind:
            cells = _typed([(cell and cell.strip()) or None for cell in cells.to_pylist()], kind)
        table = table.set_column(position, field.name, cells)
    return meta, table


def _typed(cells: list[str | None], declared: pa.DataType) -> pa.Array:
    if declared == pa.bool_():
        truths = [_BOOLEANS.get(str(cell).lower(), cell) for cell in cells]
        return properties.parsed(cells, truths, [declared])
    kinds = properties.NUMBERS if pa.types.is_integer(declared) else [pa.float64()]
    return properties.parsed(cells, list(map(properties.number, cells)), kinds)


def _declare_as_text(file: Path) -> None:
    if not zipfile.is_zipfile(file):
        file.write_bytes(_DECLARED_TYPE.sub(rb'\1"string"', file.read_bytes()))
        return
    with zipfile.ZipFile(file) as kmz:
        members = {name: kmz.read(name) for name in kmz.namelist() if name.lower().endswith(".kml")}
    with zipfile.ZipFile(file, "w") as kmz:
        for name, content in members.items():
            kmz.writestr(name, _DECLARED_TYPE.sub(rb'\1"string"', content))
