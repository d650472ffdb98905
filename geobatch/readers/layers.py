"""Vector layers: GeoParquet through Arrow, and the other formats through GDAL."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from geobatch.coordinates import WGS84, crs_text
from geobatch.errors import InputError, SettingsError, suggest
from geobatch.geometry.antimeridian import rings_of, unwrapped_wkb
from geobatch.geometry.flat import Geometries, Wkb, plain_wkb, to_shapely
from geobatch.io import FileInfo, Location, PathLike, StorageOptions, find_files, locate
from geobatch.readers import gdal
from geobatch.readers.encoding import checked_text
from geobatch.readers.partitions import partition_values

PARQUET_SUFFIXES = (".parquet", ".geoparquet", ".parq", ".pq")
LAYER_SUFFIXES = (*PARQUET_SUFFIXES, ".gpkg", ".shp", ".zip", ".geojson", ".json", ".fgb")
_BATCH_ROWS = 2**14


@dataclass(frozen=True)
class Layer:
    """Rows of a vector layer, in the file's order."""

    wkb: pa.LargeBinaryArray
    """Two-dimensional WKB, and null where a row has no shape."""
    columns: dict[str, pa.Array]
    crs: str

    @property
    def shapes(self) -> Geometries:
        return to_shapely(self.wkb)


def read_layer(
    path: PathLike,
    *,
    columns: Sequence[str] = (),
    layer: str | None = None,
    crs: str | None = None,
    storage_options: StorageOptions = None,
) -> Layer:
    """Read a whole layer from a file, or from a folder that holds one.

    `layer` picks one of a file's several layers. `crs` stands in for one that the file lacks.
    Shapes that cross the antimeridian come back unwrapped.
    """
    file = _only_layer(locate(path, storage_options))
    batches = list(stream_layer(file, columns=columns, layer=layer, crs=crs))
    if not batches:
        raise InputError(f"{file} has no rows.")
    joined = {name: pa.concat_arrays([part.columns[name] for part in batches]) for name in columns}
    crs, rings = batches[0].crs, rings_of(file.url)
    shapes = [unwrapped_wkb(Wkb(part.wkb), crs, rings).column for part in batches]
    return Layer(pa.concat_arrays(shapes), joined, crs)


def layer_files(path: PathLike, storage_options: StorageOptions = None) -> list[FileInfo]:
    """List the files that `read_layer` reads: a shapefile has several."""
    return gdal.with_sidecars(_only_layer(locate(path, storage_options)))


def find_layers(location: Location, suffixes: tuple[str, ...] = LAYER_SUFFIXES) -> list[Location]:
    """Return the file itself, or the layers in a folder or among a pattern's matches."""
    urls = sorted(file.url for file in find_files(location))
    if not (layers := [location.at(url) for url in urls if url.lower().endswith(suffixes)]):
        raise InputError(f"{location} holds no shapes. Give a file of {', '.join(suffixes)}.")
    return layers


def stream_layer(
    file: Location, *, columns: Sequence[str] = (), layer: str | None = None, crs: str | None = None
) -> Iterator[Layer]:
    """Yield one file's rows, a batch at a time."""
    names = list(dict.fromkeys(columns))
    parquet = file.url.lower().endswith(PARQUET_SUFFIXES)
    try:
        with _open_parquet(file, names) if parquet else _open_gdal(file, names, layer) as opened:
            declared, batches = opened
            known = layer_crs(declared or crs, file)
            for shapes, batch in batches:
                if len(batch):
                    yield Layer(plain_wkb(shapes), {name: batch[name] for name in names}, known)
    except (pa.ArrowInvalid, OSError, zipfile.BadZipFile) as error:
        raise gdal.unreadable(file, error) from None


def layer_crs(declared: Any, source: object) -> str:
    if not declared:
        raise InputError(
            f"{source} has no CRS, so its coordinates cannot be placed on Earth. Save it with one "
            "(a shapefile keeps it in the .prj file), as in GeoDataFrame.set_crs."
        )
    try:
        return crs_text(declared)
    except SettingsError as error:
        raise InputError(f"{source}: {error}") from None


def check_columns(wanted: Sequence[str], present: Sequence[str], source: object) -> None:
    for name in wanted:
        if name not in present:
            alike = [other for other in present if other.lower() == name.lower()]
            hint = f"Did you mean {alike[0]!r}?" if alike else suggest(name, present)
            raise InputError(f"{source} has no column {name!r}. {hint}")


def _only_layer(location: Location) -> Location:
    first, *others = find_layers(location)
    if others:
        raise InputError(f"{location} holds {len(others) + 1} layers. Name one, such as {first}.")
    return first


_Opened = tuple[Any, Iterator[tuple[pa.Array, pa.RecordBatch]]]
"""The CRS that a file declares, and its batches, each with its WKB."""


@contextmanager
def _open_parquet(file: Location, columns: list[str]) -> Iterator[_Opened]:
    import pyarrow.parquet as pq

    from geobatch.readers.geoparquet import check_edges, geoarrow_to_wkb, shape_columns

    with file.open() as stream:
        reader = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        if not (found := shape_columns(reader, file)):
            raise InputError(f"{file} has no geometry column. Save it as GeoParquet.")
        name, shape = next(iter(found.items()))
        own, folders = reader.schema_arrow.names, partition_values(file.url)
        check_columns(columns, [*own, *folders], file)
        stored = [name, *(column for column in columns if column in own)]
        batches = reader.iter_batches(_BATCH_ROWS, columns=stored, use_threads=False)

        def shapes(batch: pa.RecordBatch) -> pa.Array:
            wkb = geoarrow_to_wkb(batch[name], shape.get("encoding", "WKB"))
            if shape.get("edges", "planar") == "planar":
                return wkb
            check_edges(wkb, shape, file)
            # A great circle always takes the short way, whichever way its ring runs.
            return unwrapped_wkb(Wkb(plain_wkb(wkb)), WGS84, "short").column

        def values(batch: pa.RecordBatch) -> pa.RecordBatch:
            for key in set(columns) - set(own):
                value = pa.scalar(folders[key] or None, pa.string())
                batch = batch.append_column(key, pa.repeat(value, len(batch)))
            return checked_text(batch, file)

        yield shape["crs"], ((shapes(batch), values(batch)) for batch in batches)


@contextmanager
def _open_gdal(file: Location, columns: list[str], layer: str | None) -> Iterator[_Opened]:
    import pyogrio

    with gdal.opened(file) as path:
        if layer or not path.lower().endswith("json"):  # GDAL parses all of it at each opening
            layers = [name for name, shape in pyogrio.list_layers(path) if shape]
            layer = gdal.choose_layer(layers, layer, file)
        arguments: dict[str, Any] = {"layer": layer, "encoding": gdal.encoding_of(path, layer)}
        with gdal.rows(file, path, columns=columns, **arguments) as (meta, names, batches):
            if not set(columns) <= set(names):
                check_columns(columns, pyogrio.read_info(path, **arguments)["fields"], file)
            geometry = meta["geometry_name"] or "wkb_geometry"
            yield meta["crs"], ((batch[geometry], batch) for batch in batches)
