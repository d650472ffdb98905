"""GeoJSON, GeoPackage, shapefiles, GPX and their like, through GDAL."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyogrio

from geobatch.io import Location
from geobatch.readers import base, gdal, geojson
from geobatch.readers.base import Batch, Reader
from geobatch.readers.columns.names import distinct
from geobatch.readers.options import TableOptions

_GPX_LAYERS = ("track_points", "route_points", "waypoints")


@dataclass(kw_only=True)
class VectorReader(Reader):
    arguments: dict[str, Any]

    @classmethod
    def open(cls, file: Location, options: TableOptions) -> Self:
        with gdal.opened(file) as path:
            suffix = gdal.layer_suffix(file, path)
            # GDAL would parse all of a GeoJSON file, only to find that it is one layer.
            has_layers = options.layer or suffix not in geojson.SUFFIXES or _is_topojson(file)
            found: Any = pyogrio.list_layers(path) if has_layers else [(None, "Unknown")]
            layers = [name for name, shape in found if shape] or [name for name, _ in found]
            if suffix == ".gpx" and not options.layer:  # every GPX file has all of its layers
                layers = [name for name in _GPX_LAYERS if _has_rows(path, name)][:1]
            layer = gdal.choose_layer(layers, options.layer, file)
            encoding = options.encoding or gdal.encoding_of(path, layer)
            arguments: dict[str, Any] = {"layer": layer, "encoding": encoding}
            if suffix == ".gpkg" and _has_own_keys(path, layer):
                arguments["return_fids"] = True
            with gdal.rows(file, path, **arguments) as (meta, fields, _):
                arguments["survey"] = meta.get("survey")
        has_shapes = meta["geometry_type"] is not None
        if has_shapes:
            fields[-1] = meta["geometry_name"] or "geometry"
        names, notes = distinct(fields), {"layer": layer} if len(found) > 1 else {}
        notes |= {"read as": encoding} if encoding else {}
        return cls(
            names=names,
            geometry=names[-1] if has_shapes else None,
            shapes={names[-1]: {"crs": meta["crs"]}} if has_shapes else {},
            notes=notes,
            standard_columns=suffix == ".gpx",
            arguments=arguments,
        )

    def batches(
        self, file: Location, names: Sequence[str], start: int, stop: int
    ) -> Iterator[Batch]:
        row = 0
        with (
            gdal.opened(file) as path,
            gdal.rows(file, path, **self.arguments) as (*_, batches),
        ):
            for batch in batches:
                table = pa.Table.from_batches([batch]).rename_columns(self.names)
                yield from base.slices(table.select(names), position=row.__add__)
                row += len(batch)

    def place(self, file: Location, position: int) -> str:
        return f"feature {position + 1}"


def _is_topojson(file: Location) -> bool:
    return b'"Topology"' in file.read(0, 2**12)


def _has_own_keys(path: str, layer: str) -> bool:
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
