"""Reading a vector file through GDAL, with a guard for each way in which that goes wrong unseen."""

import shutil
import struct
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from geobatch.errors import InputError, suggest
from geobatch.io import FileInfo, Location
from geobatch.sources.encoding import SAMPLE_BYTES, checked_text, detect_encoding

_SIDECARS = (".shx", ".dbf", ".prj", ".cpg")
_BATCH_ROWS = 2**14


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
    file: Location, path: str, **arguments: Any
) -> Iterator[tuple[dict[str, Any], list[str], Iterator[pa.RecordBatch]]]:
    """Lend what pyogrio says of a layer, the names of its columns, and its batches."""
    import pyogrio

    def batches(reader: Any) -> Iterator[pa.RecordBatch]:
        left = pyogrio.read_info(path)["features"] if path.lower().endswith(".fgb") else 0
        for batch in reader:
            left -= len(batch)
            yield checked_text(batch, file)
        if left > 0:
            raise unreadable(file, "it is cut short")

    arguments = {"batch_size": _BATCH_ROWS, "use_pyarrow": True} | arguments
    with pyogrio.open_arrow(path, **arguments) as (meta, reader):
        if "Undefined" in (meta["crs"] or "")[:30]:  # GeoPackage's two spellings of "no CRS"
            meta["crs"] = None
        yield meta, reader.schema.names, batches(reader)


def encoding_of(path: str, layer: str | None) -> str | None:
    """Tell the encoding of a shapefile that declares none, whose bytes GDAL leaves as they are."""
    import pyogrio

    if not (path.startswith("/vsizip/") or path.lower().endswith(".shp")):
        return None
    if (info := pyogrio.read_info(path, layer=layer))["encoding"] == "UTF-8":
        return None
    arguments = {"layer": layer, "encoding": info["encoding"], "use_pyarrow": True}
    sample = "".join(info["fields"])
    with pyogrio.open_arrow(path, read_geometry=False, **arguments) as (_, reader):
        for batch in reader:
            texts = (column.drop_null() for column in batch.columns if column.type == pa.string())
            sample += " ".join(cell for column in texts for cell in column.to_pylist())
            if len(sample) > SAMPLE_BYTES:
                break
    return detect_encoding(sample.encode(info["encoding"])) or info["encoding"]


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
