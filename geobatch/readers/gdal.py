"""Reading a vector file through GDAL, with a guard for each way in which that goes wrong unseen."""

import logging
import re
import shutil
import struct
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from geobatch.errors import InputError, suggest
from geobatch.io import FileInfo, Location
from geobatch.readers import geojson, gpx, properties
from geobatch.readers.encoding import SAMPLE_BYTES, checked_text, detect_encoding, encoding_note

_SIDECARS = (".shx", ".dbf", ".prj", ".cpg")
_ZIPPED = (".shp", ".gpkg", ".geojson", ".fgb")
_ZIPPED_ALONE = (".geojsonl", ".geojsons", ".gpx", ".kml")  # beside the others, these are copies
_BATCH_ROWS = 2**14
# Times come as text, because GDAL drops their offsets unless the format fixes one for the column.
_ARROW = {"batch_size": _BATCH_ROWS, "use_pyarrow": True, "datetime_as_string": True}

_Rows = tuple[dict[str, Any], list[str], Iterator[pa.RecordBatch]]


def with_sidecars(file: Location) -> list[FileInfo]:
    """List a file and those beside it that hold part of its content."""
    others = []
    if file.url.lower().endswith(".shp"):
        others = [file.url[:-4] + suffix for suffix in (*_SIDECARS, *map(str.upper, _SIDECARS))]
    elif file.url.lower().endswith(".gpkg"):
        others = [f"{file.url}-wal"]  # edits that QGIS has saved. Merely opening leaves it empty
    beside = [info for url in others if (info := file.at(url).stat()) and info.size]
    return [*filter(None, [file.stat()]), *beside]


@contextmanager
def opened(file: Location) -> Iterator[str]:
    """Lend the path that GDAL knows the file by."""
    import pyogrio

    # FlatGeobuf's own way to Arrow gives corrupt offsets after a row that has no shape.
    pyogrio.set_gdal_config_options({"OGR_FLATGEOBUF_STREAM_BASE_IMPL": "YES"})
    try:
        with _path(file) as path:
            # pyogrio takes these for parts of a URL, in all but GDAL's own kinds of path.
            is_plain = path.startswith("/vsi") or not {"!", ";"} & set(path)
            yield path if is_plain else f"/vsisubfile/0,{path}"
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise unreadable(file, str(error).partition("; It might help")[0]) from None


@contextmanager
def rows(
    file: Location, path: str, *, survey: geojson.GeoJson | None = None, **arguments: Any
) -> Iterator[_Rows]:
    """Lend what pyogrio says of a layer, the names of its columns, and its batches.

    GeoJSON is read twice, unless this is given the `survey` that an earlier call lent.
    """
    suffix, opener = layer_suffix(file, path), partial(_open, path)
    if suffix in geojson.SUFFIXES and not survey:
        with _parsing(file):
            encoding, columns = arguments.get("encoding"), arguments.get("columns")
            survey = geojson.GeoJson.survey(opener, encoding, columns)
    if survey:
        meta = {
            "crs": survey.crs,
            "geometry_name": "",
            "geometry_type": "Unknown",
            "survey": survey,
        }
        yield meta, [*survey.names.values(), "wkb_geometry"], _parsed(file, survey.batches(opener))
    else:
        with (_gpx_rows if suffix == ".gpx" else _gdal_rows)(file, path, **arguments) as layer:
            yield layer


def layer_suffix(file: Location, path: str) -> str:
    """Return the suffix of the file, or of the layer in it if it is an archive."""
    return PurePosixPath(path if path.startswith("/vsizip/") else file.name).suffix.lower()


@contextmanager
def _gdal_rows(file: Location, path: str, **arguments: Any) -> Iterator[_Rows]:
    import pyogrio

    def batches(reader: Any, times: list[str]) -> Iterator[pa.RecordBatch]:
        left = pyogrio.read_info(path)["features"] if path.lower().endswith(".fgb") else 0
        kinds = _time_types(path, times, arguments) if times else {}
        for batch in reader:
            left -= len(batch)
            for name, own in kinds.items():
                position = batch.schema.get_field_index(name)
                batch = batch.set_column(position, name, properties.column(batch[name], own))
            yield checked_text(batch, file)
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
    import pyogrio

    kinds = dict.fromkeys(names, properties.TIMES)
    arguments = _ARROW | arguments | {"columns": names, "read_geometry": False}
    with pyogrio.open_arrow(path, **arguments) as (_, reader):
        for batch in reader:
            kinds = {name: properties.fitting(own, batch[name]) for name, own in kinds.items()}
    return kinds


@contextmanager
def _gpx_rows(file: Location, path: str, *, layer: str, **_: Any) -> Iterator[_Rows]:
    import pyogrio

    with unparsed_values_ignored():
        meta, table = pyogrio.read_arrow(path, layer=layer)
    with _parsing(file), _open(path) as raw:
        wrong, right = gpx.values(raw, layer, table.schema)
        *names, shapes = (name for name in table.column_names if name not in wrong)
        table = pa.table({name: table[name] for name in names} | right | {shapes: table[shapes]})
    yield meta, table.column_names, iter(table.to_batches(_BATCH_ROWS))


@contextmanager
def unparsed_values_ignored() -> Iterator[None]:
    """Silence GDAL about the values of a GPX file, which are not taken from it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s)Value .* parsed incompletely")
        yield


@contextmanager
def _open(path: str) -> Iterator[IO[bytes]]:
    """Open what `opened` gave the path of."""
    if zipped := re.fullmatch(r"/vsizip/\{(.*?)\}/(.*)", path):
        with zipfile.ZipFile(zipped[1]) as archive, archive.open(zipped[2]) as member:
            yield member
    else:
        with Path(path.removeprefix("/vsisubfile/0,")).open("rb") as raw:
            yield raw


@contextmanager
def _parsing(file: Location) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InputError(f"{file} holds text that is not UTF-8. Save it as UTF-8.") from None
    except ValueError as error:
        raise unreadable(file, error) from None
    except (AttributeError, KeyError, TypeError):
        raise unreadable(file, "a feature or its CRS is not laid out as the format asks") from None


def _parsed(file: Location, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    with _parsing(file):
        yield from (checked_text(batch, file) for batch in batches)


def encoding_of(path: str, layer: str | None) -> str | None:
    """Tell the encoding of a shapefile that declares none, whose bytes GDAL leaves as they are."""
    import pyogrio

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


def unreadable(file: Location, error: object) -> InputError:
    cause = str(error).strip().rstrip(".")
    return InputError(f"{file} cannot be read: {cause}. Download or export it again.")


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
            raise unreadable(file, f"its {suffix} file is cut short")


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
def _path(file: Location) -> Iterator[str]:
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
    names = [name for name in names if not name.name.startswith(".")]  # macOS adds such twins
    layers = [name for name in names if name.suffix.lower() in _ZIPPED] or [
        name for name in names if name.suffix.lower() in _ZIPPED_ALONE
    ]
    if len(layers) == 1:
        return str(layers[0])
    if len(places := {(name.parent, name.suffix.lower()) for name in layers}) == 1:
        folder, suffix = places.pop()
        if suffix == ".shp":
            return "/".join(folder.parts)
    raise InputError(f"{file} holds {len(layers)} layers. Unpack it, and name one file.")
