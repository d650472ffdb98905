"""GeoJSON, GeoPackage, shapefiles, GPX and their like, through GDAL."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyogrio

from geobatch.errors import InputError, suggest
from geobatch.io import Location
from geobatch.readers import base, gdal, geojson
from geobatch.readers.base import Reader, RowBatch
from geobatch.readers.columns.names import distinct
from geobatch.readers.encoding import checked_text
from geobatch.readers.options import TableOptions

_GPX_LAYERS = ("track_points", "route_points", "waypoints")


@dataclass(kw_only=True)
class VectorReader(Reader):
    arguments: dict[str, Any]
    fields: list[str]
    """What GDAL calls each column."""
    survey: geojson.GeoJson | None
    """What a first reading of GeoJSON found."""
    table: pa.Table | None
    """All the rows of GPX or KML."""

    @classmethod
    def open(cls, file: Location, options: TableOptions) -> Self:
        with gdal.opened(file) as path:
            suffix, survey, table = gdal.layer_suffix(file, path), None, None
            if suffix in geojson.SUFFIXES:
                opener, keep_id = partial(gdal.open_bytes, path), "id" in (options.keep or ())
                with gdal.parsing(file):
                    survey = geojson.GeoJson.survey(opener, options.encoding, keep_id=keep_id)
            layer, notes = None, dict[str, str]()
            if options.layer or not survey:
                layer, notes = _choose_layer(file, path, suffix, options.layer)
            encoding = options.encoding or gdal.encoding_of(path, layer)
            arguments: dict[str, Any] = {"layer": layer, "encoding": encoding}
            if suffix == ".gpkg" and _has_own_keys(path, layer):
                arguments["return_fids"] = True
            if survey:
                fields = [*survey.names.values(), ""]
                meta = {"crs": survey.crs, "geometry_type": "Unknown", "geometry_name": ""}
            elif suffix in (".gpx", ".kml", ".kmz"):
                meta, table = gdal.read_xml(file, path, layer)
                fields = table.column_names
            else:
                with gdal.rows(file, path, **arguments) as described:
                    meta, fields, _ = described
        shapes = meta["geometry_type"] and (meta["geometry_name"] or "geometry")
        names = distinct([*fields[:-1], shapes] if shapes else fields)
        return cls(
            names=names,
            geometry=names[-1] if shapes else None,
            shapes={names[-1]: {"crs": meta["crs"]}} if shapes else {},
            notes=notes | ({"read as": encoding} if encoding else {}),
            standard_columns=suffix == ".gpx",
            arguments=arguments,
            fields=fields,
            survey=survey,
            table=table,
        )

    def batches(
        self, file: Location, names: Sequence[str], start: int, stop: int
    ) -> Iterator[RowBatch]:
        row = 0
        with gdal.opened(file) as path:
            for batch in self._read(file, path, names):
                table = pa.Table.from_batches([checked_text(batch.select(names), file)])
                yield from base.slices(table, position=row.__add__)
                row += len(batch)

    def _read(self, file: Location, path: str, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        if self.table is not None:
            yield from self.table.rename_columns(self.names).to_batches()
            return
        if self.survey:
            with gdal.parsing(file):
                wanted = {self.names.index(name): name for name in names}
                yield from self.survey.batches(partial(gdal.open_bytes, path), wanted)
            return
        # GDAL skips the other columns, but it picks them by name and ignores case.
        own = dict(zip(self.fields, self.names, strict=True))
        is_clear = len({field.casefold() for field in own}) == len(self.fields)
        columns = [field for field in own if own[field] in names] if is_clear else None
        with gdal.rows(file, path, columns=columns, **self.arguments) as (_, fields, batches):
            for batch in batches:
                yield batch.rename_columns([own[f] for f in fields] if is_clear else self.names)

    def place(self, file: Location, position: int) -> str:
        return f"feature {position + 1}"


def _choose_layer(
    file: Location, path: str, suffix: str, wanted: str | None
) -> tuple[str, dict[str, str]]:
    """Return the layer to read, and a note for the summary if there are others."""
    found = pyogrio.list_layers(path)
    layers = [name for name, shape in found if shape] or [name for name, _ in found]
    if suffix == ".gpx" and not wanted:  # every GPX file has all of its layers
        layers = [name for name in _GPX_LAYERS if _has_rows(path, name)][:1]
    if not layers:
        raise InputError(f"{file} has no layer with shapes.")
    if wanted is not None and wanted not in layers:
        raise InputError(f"{file} has no layer {wanted!r}. {suggest(wanted, layers)}")
    if wanted is None and len(layers) > 1:
        raise InputError(f"{file} has several layers: {', '.join(layers)}. Choose one with layer.")
    layer = wanted or layers[0]
    return layer, {"layer": layer} if len(found) > 1 else {}


def _has_own_keys(path: str, layer: str | None) -> bool:
    """Tell whether a GeoPackage's key is the user's own, or only counts the rows."""
    arguments = {"columns": [], "read_geometry": False, "return_fids": True, "use_pyarrow": True}
    with pyogrio.open_arrow(path, layer=layer, **arguments) as (_, reader):
        if reader.schema.names[0] not in ("fid", "OGC_FID"):
            return True
        keys = next((batch[0].to_numpy() for batch in reader), np.empty(0))
        return reader.schema.names[0] == "fid" and bool((keys != np.arange(len(keys)) + 1).any())


def _has_rows(path: str, layer: str) -> bool:
    arguments = {"layer": layer, "batch_size": 1, "use_pyarrow": True}
    with gdal.unparsed_values_ignored(), pyogrio.open_arrow(path, **arguments) as (_, reader):
        return any(len(batch) for batch in reader)
