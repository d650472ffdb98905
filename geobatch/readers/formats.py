"""One reader for each format, imported when a file needs it."""

import re
import zipfile
from importlib import import_module
from pathlib import PurePosixPath

from geobatch.errors import InputError
from geobatch.io import FileInfo, Location, find_files
from geobatch.readers.base import Reader

_SUFFIXES = {
    "delimited": (".csv", ".tsv", ".tab", ".psv"),
    "parquet": (".parquet", ".parq", ".pq", ".geoparquet"),
    "sheet": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "vector": (".geojson", ".geojsonl", ".geojsons", ".gpkg", ".shp", ".gpx", ".fgb", ".kml"),
}
_KNOWN = {suffix for suffixes in _SUFFIXES.values() for suffix in suffixes}


def reader_type(name: str) -> type[Reader]:
    found: type[Reader] = getattr(
        import_module(f"geobatch.readers.{name}"), f"{name.title()}Reader"
    )
    return found


def suffix_of(name: str) -> str:
    return PurePosixPath(name.lower().removesuffix(".gz")).suffix


def format_of(file: Location) -> str:
    """Tell by the first bytes where they are clear: many an .xls is text, and a .csv a workbook."""
    suffix, start = suffix_of(file.name), file.read(0, 4)
    if suffix == ".frame":
        return "frame"
    if start == b"PAR1" or suffix in _SUFFIXES["parquet"]:
        return "parquet"
    if start == b"\xd0\xcf\x11\xe0":
        return "sheet"
    names = [file.name]
    if start == b"PK\x03\x04":
        with file.open() as raw, zipfile.ZipFile(raw) as archive:
            names = archive.namelist()
        if {"[Content_Types].xml", "META-INF/manifest.xml"} & set(names):
            return "sheet"
    is_vector = suffix == ".json" or any(suffix_of(name) in _SUFFIXES["vector"] for name in names)
    return "vector" if is_vector else "delimited"


def table_files(location: Location) -> tuple[list[FileInfo], list[FileInfo]]:
    """Return the files of a table in row order, and the others that were found beside them."""
    found = sorted(find_files(location), key=lambda file: (_natural(file.url), file.url))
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


def with_companions(root: Location, file: FileInfo) -> list[FileInfo]:
    if suffix_of(file.url) not in (".shp", ".gpkg"):
        return [file]
    from geobatch.readers.gdal import with_sidecars

    return with_sidecars(root.at(file.url))


def _natural(url: str) -> list[str | int]:
    """Sort part.2 before part.10."""
    return [int(word) if odd % 2 else word for odd, word in enumerate(re.split(r"([0-9]+)", url))]
