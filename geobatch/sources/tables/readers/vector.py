"""GeoJSON, GeoPackage, shapefiles, GPX and their like, through GDAL."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyogrio

from geobatch.io import Location
from geobatch.sources.shapes import gdal
from geobatch.sources.tables.names import distinct
from geobatch.sources.tables.options import TableOptions
from geobatch.sources.tables.readers import base, suffix_of
from geobatch.sources.tables.readers.base import Batch, Reader

_GPX_LAYERS = ("track_points", "route_points", "waypoints")


@dataclass(kw_only=True)
class VectorReader(Reader):
    arguments: dict[str, Any]

    @classmethod
    def open(cls, file: Location, options: TableOptions) -> Self:
        is_gpx = suffix_of(file.name) == ".gpx"
        with gdal.opened(file) as path:
            found = pyogrio.list_layers(path)
            layers = [name for name, shape in found if shape] or [name for name, _ in found]
            if is_gpx and not options.layer:  # every GPX file has all of its layers
                layers = [name for name in _GPX_LAYERS if _has_rows(path, name)][:1]
            layer = gdal.choose_layer(layers, options.layer, file)
            encoding = options.encoding or gdal.encoding_of(path, layer)
            arguments: dict[str, Any] = {"layer": layer, "encoding": encoding}
            with gdal.rows(file, path, return_fids=True, **arguments) as (meta, columns, batches):
                key, *fields = columns
                # GDAL takes the user's own ids for its key, in GeoJSON and in a GeoPackage.
                is_own = key not in ("fid", "OGC_FID")
                is_json = suffix_of(file.name) in (".geojson", ".json")
                if is_json or key == "fid":
                    ids = next((batch[0].to_numpy() for batch in batches), np.empty(0))
                    is_own = not np.array_equal(ids, np.arange(len(ids)) + (not is_json))
                    key = "id" if is_json else key
        if is_own and key not in fields:
            arguments["return_fids"] = True
            fields.insert(0, key)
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
            standard_columns=is_gpx,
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


def _has_rows(path: str, layer: str) -> bool:
    with pyogrio.open_arrow(path, layer=layer, batch_size=1, use_pyarrow=True) as (_, reader):
        return any(len(batch) for batch in reader)
