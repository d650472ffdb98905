"""Reading a vector file through GDAL, with a guard for each way in which that goes wrong unseen."""

import logging
import re
import shutil
import struct
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa
import pyogrio

from geobatch.errors import InputError
from geobatch.io import Location, locate
from geobatch.readers import formats, geojson, gpx, kml, properties, text
from geobatch.readers.base import unreadable
from geobatch.readers.encoding import SAMPLE_BYTES, detect_encoding, encoding_note

_ZIPPED = (".shp", ".gpkg", ".geojson", ".fgb")
_ZIPPED_ALONE = (".geojsonl", ".geojsons", ".gpx", ".kml")  # beside the others, these are copies
_BATCH_ROWS = 2**14
# Times come as text, because GDAL drops their offsets unless the format fixes one for the column.
_ARROW = {"batch_size": _BATCH_ROWS, "use_pyarrow": True, "datetime_as_string": True}

_Rows = tuple[dict[str, Any], list[str], Iterator[pa.RecordBatch]]


@contextmanager
def opened(file: Location) -> Iterator[str]:
    """Lend the path that GDAL knows the file by."""
    # FlatGeobuf's own way to Arrow gives corrupt offsets after a row that has no shape.
    pyogrio.set_gdal_config_options({"OGR_FLATGEOBUF_STREAM_BASE_IMPL": "YES"})
    try:
        with _path(file) as path:
            # pyogrio takes these for parts of a URL, in all but GDAL's own kinds of path.
            is_plain = path.startswith("/vsi") or not {"!", ";"} & set(path)
            yield path if is_plain else f"/vsisubfile/0,{path}"
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise unreadable(file, str(error).partition("; It might help")[0]) from None


def read_xml(file: Location, path: str, layer: str | None) -> tuple[dict[str, Any], pa.Table]:
    """Read a layer of GPX or KML whole, with its values as they are written."""
    suffix = layer_suffix(file, path)
    source = file.open() if suffix == ".kmz" else open_bytes(path)
    with unparsed_values_ignored(), parsing(file), source as raw:
        read = gpx.read if suffix == ".gpx" else kml.read
        return read(raw, path, str(layer))


def layer_suffix(file: Location, path: str) -> str:
    """Return the suffix of the file, or of the layer in it if it is an archive."""
    if path.startswith("/vsizip/"):
        return formats.suffix_of(path)
    suffix = formats.suffix_of(file.name)
    # Under any other name, it is here because its content is JSON.
    return suffix if suffix in (*_ZIPPED, *_ZIPPED_ALONE, ".kmz") else ".json"


@contextmanager
def rows(file: Location, path: str, **arguments: Any) -> Iterator[_Rows]:
    """Lend what pyogrio says of a layer, the names of its columns, and its batches."""

    def batches(reader: Any, times: list[str]) -> Iterator[pa.RecordBatch]:
        left = pyogrio.read_info(path)["features"] if path.lower().endswith(".fgb") else 0
        kinds = _time_types(path, times, arguments) if times else {}
        for batch in reader:
            left -= len(batch)
            for name, own in kinds.items():
                position = batch.schema.get_field_index(name)
                batch = batch.set_column(position, name, properties.column(batch[name], own))
            yield batch
        if left > 0:
            raise unreadable(file, "it is cut short")

    with pyogrio.open_arrow(path, **_ARROW | arguments) as (meta, reader):
        if "Undefined" in (meta["crs"] or "")[:30]:  # GeoPackage's two spellings of "no CRS"
            meta["crs"] = None
        fields = zip(meta["fields"], meta["ogr_types"], strict=True)
        times = [name for name, kind in fields if kind == "OFTDateTime"]
        yield meta, reader.schema.names, batches(reader, times)


def _time_types(
    path: str, names: list[str], arguments: dict[str, Any]
) -> dict[str, list[pa.DataType]]:
    """Find the types that fit each column. None fits one where only some times have an offset."""
    kinds = dict.fromkeys(names, properties.TIMES)
    arguments = _ARROW | arguments | {"columns": names, "read_geometry": False}
    with pyogrio.open_arrow(path, **arguments) as (_, reader):
        for batch in reader:
            kinds = {name: properties.fitting(own, batch[name]) for name, own in kinds.items()}
    return kinds


@contextmanager
def unparsed_values_ignored() -> Iterator[None]:
    """Silence GDAL about the values of a GPX or KML file, which are not taken from it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s)Value .* parsed incompletely")
        yield


def open_bytes(path: str) -> AbstractContextManager[IO[bytes]]:
    """Open what `opened` gave the path of, and undo any compression."""
    zipped = re.fullmatch(r"/vsizip/\{(.*?)\}/(.*)", path)
    file = locate(zipped[1] if zipped else path.removeprefix("/vsisubfile/0,"))
    return text.open_text(file, text.container_of(file), zipped[2] if zipped else None)


@contextmanager
def parsing(file: Location) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except UnicodeError:
        raise InputError(f"{file} holds text that is not UTF-8. Save it as UTF-8.") from None
    except ValueError as error:
        raise unreadable(file, error) from None
    except AttributeError, KeyError, TypeError:
        raise unreadable(file, "a feature or its CRS is not laid out as the format asks") from None


def encoding_of(path: str, layer: str | None) -> str | None:
    """Tell the encoding of a shapefile that declares none, whose bytes GDAL leaves as they are."""
    if not (path.startswith("/vsizip/") or path.lower().endswith(".shp")):
        return None
    if path.lower().endswith(geojson.SUFFIXES):
        return None
    if (info := pyogrio.read_info(path, layer=layer))["encoding"] == "UTF-8":
        return None
    arguments = {"layer": layer, "encoding": info["encoding"], "use_pyarrow": True}
    sample = "\n".join([*info["fields"], ""])
    with pyogrio.open_arrow(path, read_geometry=False, **arguments) as (_, reader):
        for batch in reader:
            texts = (column.drop_null() for column in batch.columns if column.type == pa.string())
            sample += "\n".join(cell for column in texts for cell in column.to_pylist())
            if len(sample) > SAMPLE_BYTES:
                break
    data = sample.encode(info["encoding"])
    encoding: str = detect_encoding(data) or info["encoding"]
    if encoding != "utf-8":
        logging.getLogger("geobatch").warning(
            "%s: %s A .cpg file beside the shapefile can also name it.",
            PurePosixPath(path).name,
            encoding_note(data, encoding),
        )
    return encoding


def _check_shapefile_lengths(file: Location) -> None:
    """GDAL reads the lost end of a .shp as rows with no shape, and that of a .dbf as no rows."""
    for info in filter(None, [file.stat(), *formats.sidecars(file)]):
        suffix, needed = info.url[-4:].lower(), 0
        if suffix == ".shp":
            needed = 2 * int.from_bytes(file.at(info.url).read(24, 28), "big")
        elif suffix == ".dbf" and info.size >= 12:
            rows, header, row = struct.unpack("<IHH", file.at(info.url).read(4, 12))
            needed = header + rows * row
        if info.size < needed:
            raise unreadable(file, f"its {suffix} file is cut short")


@contextmanager
def _path(file: Location) -> Iterator[str]:
    _check_shapefile_lengths(file)
    sidecars = formats.sidecars(file)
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
    names = [name for name in names if not name.name.startswith(".")]  # macOS adds such twins
    for suffixes in (_ZIPPED, _ZIPPED_ALONE, geojson.SUFFIXES):
        if layers := [name for name in names if name.suffix.lower() in suffixes]:
            break
    if len(layers) == 1:
        return str(layers[0])
    if len(places := {(name.parent, name.suffix.lower()) for name in layers}) == 1:
        folder, suffix = places.pop()
        if suffix == ".shp":
            return "/".join(folder.parts)
    raise InputError(f"{file} holds {len(layers)} layers. Unpack it, and name one file.")
