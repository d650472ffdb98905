"""Vector layers: GeoParquet through Arrow, and the other formats through GDAL."""

import json
import shutil
import struct
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from pydantic import TypeAdapter, ValidationError

from geobatch.coordinates import WGS84, Crs
from geobatch.errors import InputError, suggest
from geobatch.io import FileInfo, Location, PathLike, StorageOptions, find_files, locate
from geobatch.sources.shapes.flat import Geometries, plain_wkb, to_shapely, to_wkb

PARQUET_SUFFIXES = (".parquet", ".geoparquet", ".pq")
LAYER_SUFFIXES = (*PARQUET_SUFFIXES, ".gpkg", ".shp", ".zip", ".geojson", ".json", ".fgb")
_SIDECARS = (".shx", ".dbf", ".prj", ".cpg")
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
    """
    file = _only_layer(locate(path, storage_options))
    batches = list(stream_layer(file, columns=columns, layer=layer, crs=crs))
    if not batches:
        raise InputError(f"{file} has no rows.")
    joined = {name: pa.concat_arrays([part.columns[name] for part in batches]) for name in columns}
    return Layer(pa.concat_arrays([part.wkb for part in batches]), joined, batches[0].crs)


def layer_files(path: PathLike, storage_options: StorageOptions = None) -> list[FileInfo]:
    """List the files that `read_layer` reads: a shapefile has several."""
    return with_sidecars(_only_layer(locate(path, storage_options)))


def find_layers(location: Location, suffixes: tuple[str, ...] = LAYER_SUFFIXES) -> list[Location]:
    """Return the file itself, or the layers in a folder or among a pattern's matches."""
    urls = sorted(file.url for file in find_files(location))
    if not (layers := [location.at(url) for url in urls if url.lower().endswith(suffixes)]):
        raise InputError(f"{location} holds no shapes. Give a file of {', '.join(suffixes)}.")
    return layers


def with_sidecars(file: Location) -> list[FileInfo]:
    """List a file and those beside it that hold part of its content."""
    others = []
    if file.url.lower().endswith(".shp"):
        others = [file.url[:-4] + suffix for suffix in (*_SIDECARS, *map(str.upper, _SIDECARS))]
    elif file.url.lower().endswith(".gpkg"):
        others = [f"{file.url}-wal"]  # edits that QGIS has saved. Merely opening leaves it empty
    beside = [info for url in others if (info := file.at(url).stat()) and info.size]
    return [*filter(None, [file.stat()]), *beside]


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
        raise _unreadable(file, error) from None


def layer_crs(declared: Any, source: object) -> str:
    if not declared:
        raise InputError(
            f"{source} has no CRS, so its coordinates cannot be placed on Earth. Save it with one "
            "(a shapefile keeps it in the .prj file), as in GeoDataFrame.set_crs."
        )
    try:
        return TypeAdapter(Crs).validate_python(declared)
    except ValidationError as error:
        raise InputError(f"{source}: {error.errors()[0]['ctx']['error']}") from None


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


def _unreadable(file: Location, error: object) -> InputError:
    cause = str(error).strip().rstrip(".")
    return InputError(f"{file} cannot be read: {cause}. Download or export it again.")


_Opened = tuple[Any, Iterator[tuple[pa.Array, pa.RecordBatch]]]
"""The CRS that a file declares, and its batches, each with its WKB."""


@contextmanager
def _open_parquet(file: Location, columns: list[str]) -> Iterator[_Opened]:
    import pyarrow.parquet as pq

    with file.open() as stream:
        reader = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        name, encoding, crs = _geometry_column(reader, file)
        check_columns(columns, reader.schema_arrow.names, file)
        batches = reader.iter_batches(_BATCH_ROWS, columns=[name, *columns], use_threads=False)
        yield crs, ((geoarrow_to_wkb(batch[name], encoding), batch) for batch in batches)


def _geometry_column(reader: Any, file: Location) -> tuple[str, str, Any]:
    """Return the name, encoding and CRS. GeoParquet reads no `crs` as WGS84, and null as none."""
    metadata = reader.metadata.metadata or {}
    if b"geo" in metadata:
        geo = json.loads(metadata[b"geo"])
        column = geo["columns"][geo["primary_column"]]
        return geo["primary_column"], column["encoding"], column.get("crs", WGS84)
    for column in reader.schema:
        logical = json.loads(column.logical_type.to_json())
        if logical["Type"] in ("Geometry", "Geography"):
            crs = logical.get("crs") or WGS84
            if crs.startswith("projjson:"):
                crs = metadata.get(crs.removeprefix("projjson:").encode(), b"").decode()
            return column.name, "WKB", crs.replace("srid:", "EPSG:")
    raise InputError(f"{file} has no geometry column. Save it as GeoParquet.")


def geoarrow_to_wkb(column: pa.Array, encoding: str) -> pa.Array:
    """Return WKB as it is, and GeoArrow's nested lists of points as WKB."""
    if encoding == "WKB":
        return column
    values = column.storage if isinstance(column, pa.ExtensionArray) else column
    offsets: list[Any] = []
    while not pa.types.is_struct(values.type):
        offsets.insert(0, np.asarray(values.offsets))
        values = values.values
    xy = np.column_stack([values.field(axis).to_numpy(zero_copy_only=False) for axis in "xy"])
    shapes = shapely.from_ragged_array(shapely.GeometryType[encoding.upper()], xy, offsets or None)
    shapes[np.asarray(column.is_null())] = None
    return to_wkb(shapes)


@contextmanager
def _open_gdal(file: Location, columns: list[str], layer: str | None) -> Iterator[_Opened]:
    import pyogrio

    # FlatGeobuf's own way to Arrow gives corrupt offsets after a row that has no shape.
    pyogrio.set_gdal_config_options({"OGR_FLATGEOBUF_STREAM_BASE_IMPL": "YES"})
    try:
        with gdal_path(file) as path:
            if layer or not path.lower().endswith("json"):  # GDAL parses all of it at each opening
                layers = [name for name, shape in pyogrio.list_layers(path) if shape]
                layer = choose_layer(layers, layer, file)
            rows = pyogrio.read_info(path)["features"] if path.lower().endswith(".fgb") else 0
            with pyogrio.open_arrow(
                path, layer=layer, columns=columns, batch_size=_BATCH_ROWS, use_pyarrow=True
            ) as (meta, reader):
                if not set(columns) <= set(reader.schema.names):
                    check_columns(columns, pyogrio.read_info(path, layer=layer)["fields"], file)
                # GeoPackage spells "no CRS" as two reserved ones.
                crs = None if "Undefined" in (meta["crs"] or "")[:30] else meta["crs"]
                yield crs, _at_least(rows, reader, meta["geometry_name"] or "wkb_geometry")
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise _unreadable(file, error) from None


def _at_least(rows: int, reader: Any, geometry: str) -> Iterator[tuple[pa.Array, pa.RecordBatch]]:
    for batch in reader:
        rows -= len(batch)
        yield batch[geometry], batch
    if rows > 0:
        raise OSError("it is cut short")


def _check_shapefile_lengths(file: Location) -> None:
    """GDAL reads the lost end of a .shp as rows with no shape, and that of a .dbf as no rows."""
    for info in with_sidecars(file):
        suffix, needed = info.url[-4:].lower(), 0
        if suffix == ".shp":
            needed = 2 * int.from_bytes(file.at(info.url).read(24, 28), "big")
        elif suffix == ".dbf" and info.size >= 12:
            rows, header, row = struct.unpack("<IHH", file.at(info.url).read(4, 12))
            needed = header + rows * row
        if info.size < needed:
            raise _unreadable(file, f"its {suffix} file is cut short")


def choose_layer(layers: list[str], wanted: str | None, file: Location) -> str:
    if not layers:
        raise InputError(f"{file} has no layer with shapes.")
    if wanted in layers:
        return wanted
    if wanted is not None:
        raise InputError(f"{file} has no layer {wanted!r}. {suggest(wanted, layers)}")
    if len(layers) > 1:
        raise InputError(f"{file} has several layers: {', '.join(layers)}. Choose one with layer.")
    return layers[0]


@contextmanager
def gdal_path(file: Location) -> Iterator[str]:
    _check_shapefile_lengths(file)
    sidecars = with_sidecars(file)[1:]
    with file.as_path() as path:
        if file.url.lower().endswith(".zip"):
            yield f"/vsizip/{{{path}}}/{_zipped_layer(path, file)}"
        elif not sidecars or path.as_posix() == file.url:
            yield str(path)
        else:  # GDAL looks for a shapefile's other files beside it
            with tempfile.TemporaryDirectory() as folder:
                shutil.copyfile(path, Path(folder, file.name))
                for other in (file.at(info.url) for info in sidecars):
                    Path(folder, other.name).write_bytes(other.read())
                yield str(Path(folder, file.name))


def _zipped_layer(path: Path, file: Location) -> str:
    """Name the archive's layer, or the folder of its shapefiles, which GDAL opens as layers."""
    with zipfile.ZipFile(path) as archive:
        names = [PurePosixPath(name) for name in archive.namelist()]
    layers = [
        name
        for name in names
        if name.suffix.lower() in (".shp", ".gpkg", ".geojson", ".fgb")
        and not name.name.startswith(".")  # macOS adds such a twin of each file
    ]
    if len(layers) == 1:
        return str(layers[0])
    if len(places := {(name.parent, name.suffix.lower()) for name in layers}) == 1:
        folder, suffix = places.pop()
        if suffix == ".shp":
            return "/".join(folder.parts)
    raise InputError(f"{file} holds {len(layers)} layers. Unpack it, and name one file.")
