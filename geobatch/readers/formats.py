"""Which format a file is in. Each has one reader, imported when a file needs it."""

import json
import re
import zipfile
from importlib import import_module
from pathlib import PurePosixPath

from geobatch.errors import InputError
from geobatch.io import FileInfo, Location, find_files
from geobatch.readers.base import MAX_COLUMNS, FileError, Reader
from geobatch.readers.options import TableOptions

_GEOJSON = (".geojson", ".geojsonl", ".geojsons")
_SUFFIXES = {
    "delimited": (".csv", ".tsv", ".tab", ".psv"),
    "parquet": (".parquet", ".parq", ".pq", ".geoparquet", ".gpq"),
    "feather": (".feather", ".arrow", ".ipc"),
    "json_records": (".jsonl", ".ndjson"),
    "sheet": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "vector": (*_GEOJSON, ".gpkg", ".shp", ".gpx", ".fgb", ".kml", ".kmz"),
}
_KNOWN = {suffix for suffixes in _SUFFIXES.values() for suffix in suffixes}
# In a folder, these are the layers, and other tables are taken for notes or copies.
_LAYERS = (*_SUFFIXES["parquet"], ".gpkg", ".shp", ".zip", ".geojson", ".json", ".fgb")
_SIDECARS = (".shx", ".dbf", ".prj", ".cpg")
_SIGNATURES = {b"PAR1": "parquet", b"ARROW1": "feather", b"\xd0\xcf\x11\xe0": "sheet"}
_HEAD_BYTES = 2**20
_JSON_RECORD = re.compile(r'\s*(\[\s*(\{\s*["}]|\]\s*$|\[)|\{\s*")')
_GEOJSON_MEMBERS = {"type", "id", "crs", "bbox", "features", "geometry", "properties"}
_HTML = rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|table)[\s>]"
# How the formats that are not read begin, once any compression is undone.
_OTHER_FORMATS = {
    "a NetCDF file": rb"CDF[\x01\x02\x05]",
    "an HDF5 or NetCDF-4 file": rb"\x89HDF\r\n",
    "an HDF4 file": rb"\x0e\x03\x13\x01",
    "a GRIB file": rb"GRIB...[\x01\x02]",
    "a TIFF raster": rb"II[*+]\0|MM\0[*+]",
    "a picture": rb"\x89PNG|\xff\xd8\xff",
    "R data (RDS or RData)": rb"(RD[ABX][23]\n)?[XB]\n\0",
    "a Stata file": rb"<stata_dta>|[\x6e-\x73][\x01\x02]\x01\0",
    "an SPSS file": rb"\$FL[23]",
    "a SAS file": rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}",
    "a MATLAB file": rb"MATLAB \d\.\d MAT",
    "a NumPy array": rb"\x93NUMPY",
    "a Python pickle": rb"\x80[\x02-\x05][\x95c}\]]",
    "an SQLite database or a GeoPackage without the suffix .gpkg": rb"SQLite format 3\0",
    "a DuckDB database": rb".{8}DUCK[\0-\xff]\0",
    "an ORC file": rb"ORC[\0-\x1f][\0-\x1f]",
    "an Avro file": rb"Obj\x01",
    "a Feather file of version 1": rb"FEA1\0",
    "an Arrow stream": rb"\xff\xff\xff\xff",
    "an OpenStreetMap extract, which is no table": rb".{6}OSMHeader",
    "a 7-Zip, RAR or tar archive": rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]",
    "a PDF document": rb"%PDF-",
    "an HTML page": _HTML,
    "an XML document": rb"(\xef\xbb\xbf)?\s*<\?xml",
}


def reader_type(name: str) -> type[Reader]:
    module = import_module(f"geobatch.readers.{name}")
    found: type[Reader] = getattr(module, f"{name.title().replace('_', '')}Reader")
    return found


def open_reader(file: Location, options: TableOptions) -> tuple[str, Reader]:
    """Return the name of the file's format, and its reader."""
    reader = reader_type(kind := format_of(file, options.layer)).open(file, options)
    reader.decimal_marks = options.decimal or reader.decimal_marks
    if len(reader.names) > MAX_COLUMNS:
        raise FileError(f"It has {len(reader.names):,} columns; the limit is {MAX_COLUMNS:,}.")
    return kind, reader


def plain_name(name: str) -> PurePosixPath:
    """Return a file's name without the suffix of any compression."""
    return PurePosixPath(re.sub(r"(?i)\.(gz|zstd?|bz2|xz)$", "", name))


def suffix_of(name: str) -> str:
    return plain_name(name).suffix.lower()


def format_of(file: Location, member: str | None = None) -> str:
    """Tell by the first bytes where they are clear: many an .xls is text, and a .csv a workbook."""
    from geobatch.readers import text

    suffix, start = suffix_of(file.name), file.read(0, 256)
    if suffix == ".frame":
        return "frame"
    if found := [kind for mark, kind in _SIGNATURES.items() if start.startswith(mark)]:
        return found[0]
    names = [file.name]
    if start.startswith(b"PK\x03\x04"):
        with file.open() as raw, zipfile.ZipFile(raw) as archive:
            names = archive.namelist()
        if {"[Content_Types].xml", "META-INF/manifest.xml"} & set(names):
            return "sheet"
    # A failed download often leaves an error page under the name of the file.
    if any(suffix_of(name) in _SUFFIXES["vector"] for name in names) and not re.match(_HTML, start):
        return "vector"
    with text.open_text(file, text.container_of(file), member) as stream:
        head = stream.read(_HEAD_BYTES)
    if name := other_format(head):
        raise FileError(f"It is {name}. Give a table, such as CSV, Parquet or a GeoPackage.")
    words = head.decode(json.detect_encoding(head), "replace")
    if suffix in (".json", *_SUFFIXES["json_records"]) or _JSON_RECORD.match(words):
        return "vector" if _is_geojson(words.lstrip()) else "json_records"
    return next((kind for kind in ("parquet", "feather") if suffix in _SUFFIXES[kind]), "delimited")


def other_format(head: bytes) -> str | None:
    """Name the format of a file that begins like this, if it is known and is no table."""
    return next((name for name, mark in _OTHER_FORMATS.items() if re.match(mark, head, re.S)), None)


def _is_geojson(head: str) -> bool:
    """Tell GeoJSON and its relatives from records, by the first object."""
    if not head.startswith("{"):
        return False
    try:
        first, _ = json.JSONDecoder(strict=False).raw_decode(head)
    except ValueError:  # it is longer than any record, or its reader will say where it is broken
        return True
    if "geometryType" in first:  # Esri's JSON
        return True
    if str(first.get("type")).lower() in ("feature", "featurecollection", "topology"):
        return not first.keys().isdisjoint(("geometry", "properties", "features", "objects"))
    is_bare = first.keys() <= {*_GEOJSON_MEMBERS, "coordinates", "geometries"}
    return is_bare and not first.keys() <= {"id", "geometry"}


def table_files(location: Location) -> tuple[list[FileInfo], list[FileInfo]]:
    """Return the files of a table in row order, and the others that were found beside them."""
    found = sorted(find_files(location), key=lambda file: natural(file.url))
    if any(file.url == f"{location.url}/zarr.json" for file in found):
        raise InputError(
            f"{location} is a Zarr store. Give the table that it was made from, or an export of it."
        )
    suffixes = [suffix_of(file.url) for file in found]
    kinds = [name for name, own in _SUFFIXES.items() if set(own) & set(suffixes)]
    if len(kinds) > 1:
        mixed = sorted(_KNOWN.intersection(suffixes))
        raise InputError(
            f"{location} holds files of several formats ({', '.join(mixed)}). "
            f"Choose with a pattern, such as '*{mixed[0]}'."
        )
    files: tuple[list[FileInfo], list[FileInfo]] = [], []
    for file, suffix in zip(found, suffixes, strict=True):
        # Hive and Athena give their files no suffix.
        if not kinds or suffix in _KNOWN or suffix in ("", ".zip"):
            files[0].append(file)
        elif ".shp" not in suffixes:
            files[1].append(file)
    return files


def layer_files(location: Location, also: tuple[str, ...] = ()) -> list[FileInfo]:
    """Return the files that hold shapes. They may be of several formats, or end in `also`."""
    layers = [file for file in find_files(location) if file.url.lower().endswith(_LAYERS + also)]
    return sorted(layers, key=lambda file: natural(file.url)) or table_files(location)[0]


def may_be_a_part(file: Location) -> bool:
    """Tell whether its format splits a table into files. In the others, each is a layer."""
    return suffix_of(file.name) not in (*_SUFFIXES["vector"], ".zip", ".json")


def sidecars(file: Location) -> list[FileInfo]:
    """List the files beside this one that hold part of its content."""
    others = []
    if file.url.lower().endswith(".shp"):
        others = [file.url[:-4] + suffix for suffix in (*_SIDECARS, *map(str.upper, _SIDECARS))]
    elif file.url.lower().endswith(".gpkg"):
        others = [f"{file.url}-wal"]  # edits that QGIS has saved. Merely opening leaves it empty
    return [info for url in others if (info := file.at(url).stat()) and info.size]


def natural(name: str) -> tuple[list[str | int], str]:
    """Sort part.2 before part.10, and class 2 before class 10."""
    words = re.split(r"([0-9]{1,18})", name)
    return [int(word) if odd % 2 else word for odd, word in enumerate(words)], name
