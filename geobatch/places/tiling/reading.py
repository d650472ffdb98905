"""The first stage: each input, read once and classed, as parts in the scratch folder."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geobatch.coordinates import WGS84, Box
from geobatch.errors import InputError
from geobatch.geometry.antimeridian import Rings, rings_of
from geobatch.io import FileInfo, Location
from geobatch.places.tiling.settings import TileSettings
from geobatch.readers import inputs
from geobatch.readers.columns.names import distinct
from geobatch.readers.formats import layer_files, plain_name
from geobatch.readers.layers import stream_layer
from geobatch.readers.options import TableOptions
from geobatch.readers.osm.extract import Extract
from geobatch.readers.osm.rules import OSM_SUFFIXES, Classes
from geobatch.readers.spill import write_table
from geobatch.settings import Value
from geobatch.workspace import Workspace

MOST_CLASSES = 4096
LAND_AREA = -1
"""The label of the user's land polygons, from which each tile's land entity is made."""
_PART_BYTES = 8 * 2**20
_STEP_ROWS = 2**14


@dataclass(frozen=True)
class MapFile:
    number: int
    file: Location
    name: str
    """What the class is named after, if there is no class column."""
    id_prefix: str
    """The name, made unlike every other input's."""
    is_land: bool = False

    @property
    def is_osm(self) -> bool:
        return self.file.url.lower().endswith(OSM_SUFFIXES)

    @property
    def rings(self) -> Rings:
        return "short" if self.is_osm else rings_of(self.file.url)


def files_in(root: Location) -> list[FileInfo]:
    return sorted(layer_files(root, also=OSM_SUFFIXES), key=lambda file: file.url)


def map_files(settings: TileSettings, workspace: Workspace) -> list[MapFile]:
    """List each file once, and the land last. All the files of a frame count as one."""

    def files(data: inputs.Data | None, scratch: Location) -> list[Location]:
        roots, found = inputs.roots(data, scratch, workspace.storage_options), []
        for item, root in zip(inputs.items(data), roots, strict=True):
            found += [root.at(f.url) for f in files_in(root)] if isinstance(item, str) else [root]
        return list({file.url: file for file in found}.values())

    maps = files(settings.path, workspace.folder)
    every = maps + files(settings.land, workspace.folder / "land")
    names = [plain_name(file.name).stem.removesuffix(".shp") for file in every]
    return [
        MapFile(number, *named, is_land=number >= len(maps))
        for number, named in enumerate(zip(every, names, distinct(names), strict=True))
    ]


class Contents(Value):
    """What an input turned out to hold."""

    parts: int = 0
    shapes: int = 0
    crs: str = WGS84
    classes: list[str] = []  # noqa: RUF012
    """What its parts' labels stand for."""
    box: Box | None = None
    coastline: bool = False
    counts: dict[str, int] = {}  # noqa: RUF012


def part_file(folder: Location, source: int, part: int) -> Location:
    return folder / f"shapes/{source}-{part}.arrow"


@dataclass(frozen=True)
class MapReader:
    folder: Location
    classes: Classes
    class_column: str | None
    id_column: str | None
    options: dict[str, Any]
    land_options: dict[str, Any]

    def __call__(self, source: MapFile) -> dict[str, Any]:
        if source.is_osm:
            extract = Extract(source.file, self.classes)
            found = self._spill(source, extract) | extract.findings
            return found | {"classes": list(self.classes)}
        found = {"classes": [], "counts": Counter()}
        return self._spill(source, self._layer_tables(source, found)) | found

    def _spill(self, source: MapFile, tables: Iterable[pa.Table]) -> dict[str, Any]:
        parts = shapes = 0
        for table in joined(tables, _PART_BYTES):
            write_table(part_file(self.folder, source.number, parts), table)
            parts, shapes = parts + 1, shapes + len(table)
        return {"parts": parts, "shapes": shapes}

    def _layer_tables(self, source: MapFile, found: dict[str, Any]) -> Iterator[pa.Table]:
        class_column, id_column, given = self.class_column, self.id_column, self.options
        if source.is_land:
            class_column, id_column, given = None, None, self.land_options
        layer = given.get("layer")
        labels: dict[str, int] = {} if class_column else {layer or source.name: 0}
        first = 0
        columns = [name for name in (class_column, id_column) if name]
        options = TableOptions.model_validate(given | {"keep": columns})
        for batch in stream_layer([source.file], options):
            count = len(batch.wkb)
            rows = pa.array(np.arange(first, first + count)).cast(pa.string())
            ids = pc.binary_join_element_wise(source.id_prefix, rows, "/").cast(pa.large_string())
            if id_column:
                ids = pc.coalesce(_as_text(batch.columns[id_column], id_column), ids)
            label = np.zeros(count, np.int16)
            if class_column:
                label = _labels(batch.columns[class_column], class_column, labels)
            table = pa.table(
                {
                    "label": label,
                    "source_id": ids,
                    "partial": np.zeros(count, bool),
                    "geometry": batch.wkb,
                }
            )
            if unclassed := int((label < 0).sum()):
                found["counts"]["dropped: shapes without a class"] += unclassed
                table = table.filter(label >= 0)
            found["crs"], found["classes"], first = batch.crs, list(labels), first + count
            yield from (table[at : at + _STEP_ROWS] for at in range(0, len(table), _STEP_ROWS))


def joined(tables: Iterable[pa.Table], limit: int) -> Iterator[pa.Table]:
    """Join tables into fewer, of about `limit` bytes each."""
    waiting, size = [], 0
    for table in filter(len, tables):
        waiting.append(table)
        size += table.nbytes
        if size >= limit:
            yield pa.concat_tables(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.concat_tables(waiting)


def _as_text(values: pa.Array, column: str) -> pa.Array:
    """Spell values as text, with null for NaN and for blanks, which is how formats say missing."""
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
        # pandas turns integers with a gap into floats, which Arrow would spell as 1e+10.
        if pc.all(
            pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**53))
        ).as_py():
            values = values.cast(pa.int64())
    try:
        text = pc.utf8_trim_whitespace(values.cast(pa.large_string()))
    except pa.ArrowNotImplementedError, pa.ArrowInvalid:
        raise InputError(
            f"The column {column!r} holds {values.type}, not text or numbers."
        ) from None
    return pc.if_else(pc.equal(text, ""), None, text)


def _labels(values: pa.Array, column: str, labels: dict[str, int]) -> Any:
    """Return each value's number in `labels`, which grows; -1 where there is no value."""
    encoded = _as_text(values, column).dictionary_encode()
    numbers = [labels.setdefault(name, len(labels)) for name in encoded.dictionary.to_pylist()]
    if len(labels) > MOST_CLASSES:
        raise InputError(
            f"The column {column!r} has more than {MOST_CLASSES:,} different values, which is too "
            "many for classes. Choose another class_column."
        )
    return np.array([*numbers, -1], np.int16)[np.asarray(encoded.indices.fill_null(-1))]
