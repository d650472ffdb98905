"""GeoJSON, GeoPackage, shapefiles, GPX and their like, through GDAL."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyogrio

from geobatch.io import Location
from geobatch.sources.shapes.layers import choose_layer, gdal_path
from geobatch.sources.tables.names import distinct
from geobatch.sources.tables.options import TableOptions
from geobatch.sources.tables.readers import base, suffix_of
from geobatch.sources.tables.readers.base import Batch, FileError, Reader

_GPX_LAYERS = ("track_points", "route_points", "waypoints")
_BATCH_ROWS = 2**15


@dataclass(kw_only=True)
class VectorReader(Reader):
    arguments: dict[str, Any]

    @classmethod
    def open(cls, file: Location, options: TableOptions) -> Self:
        is_gpx = suffix_of(file.name) == ".gpx"
        with _gdal(file) as path:
            found = pyogrio.list_layers(path)
            layers = [name for name, shape in found if shape] or [name for name, _ in found]
            if is_gpx and not options.layer:  # every GPX file has all of its layers
                layers = [name for name in _GPX_LAYERS if _has_rows(path, name)][:1]
            layer = choose_layer(layers, options.layer, file)
            arguments = {"layer": layer, "encoding": options.encoding, "use_pyarrow": True}
            with pyogrio.open_arrow(path, return_fids=True, **arguments) as (meta, reader):
                key, *fields = reader.schema.names
                # GDAL takes the user's own ids for its key, in GeoJSON and in a GeoPackage.
                is_own = key not in ("fid", "OGC_FID")
                is_json = suffix_of(file.name) in (".geojson", ".json")
                if is_json or key == "fid":
                    ids = next((batch[0].to_numpy() for batch in reader), np.empty(0))
                    is_own = not np.array_equal(ids, np.arange(len(ids)) + (not is_json))
                    key = "id" if is_json else key
        if is_own and key not in fields:
            arguments["return_fids"] = True
            fields.insert(0, key)
        has_shapes = meta["geometry_type"] is not None
        if has_shapes:
            fields[-1] = meta["geometry_name"] or "geometry"
        names = distinct(fields)
        # GeoPackage spells "no CRS" as two reserved ones.
        crs = None if "Undefined" in (meta["crs"] or "")[:30] else meta["crs"]
        return cls(
            names=names,
            geometry=names[-1] if has_shapes else None,
            shapes={names[-1]: {"crs": crs}} if has_shapes else {},
            notes={"layer": layer} if len(found) > 1 else {},
            standard_columns=is_gpx,
            arguments=arguments,
        )

    def batches(
        self, file: Location, names: Sequence[str], start: int, stop: int
    ) -> Iterator[Batch]:
        row = 0
        with (
            _gdal(file) as path,
            pyogrio.open_arrow(path, batch_size=_BATCH_ROWS, **self.arguments) as (_, reader),
        ):
            for batch in reader:
                table = pa.Table.from_batches([batch]).rename_columns(self.names)
                yield from base.slices(table.select(names), position=row.__add__)
                row += len(batch)

    def place(self, file: Location, position: int) -> str:
        return f"feature {position + 1}"


def _has_rows(path: str, layer: str) -> bool:
    with pyogrio.open_arrow(path, layer=layer, batch_size=1, use_pyarrow=True) as (_, reader):
        return any(len(batch) for batch in reader)


@contextmanager
def _gdal(file: Location) -> Iterator[str]:
    try:
        with gdal_path(file) as path:
            yield path
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        cause = str(error).partition("; It might help")[0].rstrip(".")
        raise FileError(
            f"{cause}. Save it again as a GeoPackage, GeoJSON, CSV or Parquet."
        ) from None
