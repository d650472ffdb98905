"""A text file's bytes, and its dialect."""

import gzip
import io
import re
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from geobatch.errors import InputError, suggest
from geobatch.io import Location
from geobatch.readers.base import FileError
from geobatch.readers.formats import suffix_of
from geobatch.readers.options import Quoting

Container = Literal["plain", "gzip", "zip", "zstd", "bz2", "xz"]

# In these, a byte that looks like a delimiter or a line end is one, so a file can be cut anywhere.
DIRECT_ENCODINGS = ("utf-8", "iso8859-1", "cp874", *(f"cp{page}" for page in range(1250, 1259)))
_SIGNATURES: dict[Container, bytes] = {
    "gzip": rb"\x1f\x8b\x08",
    "zip": rb"PK\x03",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # a frame, or one to skip
    "bz2": rb"BZh[1-9]1AY&SY",
    "xz": rb"\xfd7zXZ",
}


def container_of(file: Location) -> Container:
    start = file.read(0, 10)
    return next((name for name, mark in _SIGNATURES.items() if re.match(mark, start)), "plain")


@contextmanager
def open_text(
    file: Location, container: Container, member: str | None, encoding: str = "utf-8"
) -> Iterator[Any]:
    """Open a stream of bytes: in the encoding if that is a direct one, or else in UTF-8."""
    with ExitStack() as stack:
        stream: Any = stack.enter_context(file.open())
        if container == "gzip":
            stream = stack.enter_context(gzip.open(stream))
        elif container == "zip":
            archive = stack.enter_context(zipfile.ZipFile(stream))
            stream = stack.enter_context(archive.open(_member(file, archive, member)))
        elif container == "xz":
            stream = stack.enter_context(_open_xz(stream))
        elif container != "plain":
            unpacked = pa.CompressedInputStream(pa.PythonFile(stream, "r"), container)
            stream = stack.enter_context(io.BufferedReader(unpacked))
        if encoding not in DIRECT_ENCODINGS:
            stream = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8")
        yield stream


@contextmanager
def _open_xz(packed: Any) -> Iterator[Any]:
    import lzma  # some builds of Python lack it

    try:
        with lzma.open(packed) as stream:
            yield stream
    except lzma.LZMAError as error:
        raise OSError(str(error)) from None  # as gzip and Arrow report damage


def _member(file: Location, archive: zipfile.ZipFile, wanted: str | None) -> str:
    names = [
        name
        for name in archive.namelist()
        if not name.endswith("/") and not name.rpartition("/")[2].startswith(".")
    ]
    if wanted is not None:
        if wanted not in names:
            raise InputError(f"{file} holds no {wanted!r}. {suggest(wanted, names)}")
        return wanted
    tables = [name for name in names if suffix_of(name) in (".csv", ".tsv")] or names
    if len(tables) != 1:
        raise InputError(
            f"{file} holds {len(tables)} files: {', '.join(tables):.300}. Choose one with `layer`."
        )
    return tables[0]


@cache
def database_connection() -> Any:
    import duckdb

    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(config={"threads": 1, "enable_external_file_cache": False, **offline})


def sql_literal(text: object) -> str:
    return "'{}'".format(str(text).replace("'", "''"))


def detect_dialect(sample: str, delimiter: str | None) -> tuple[str, Quoting]:
    import duckdb

    given = f", delim = {sql_literal(delimiter)}" if delimiter else ""
    with tempfile.TemporaryDirectory(prefix="geobatch-") as folder:
        path = Path(folder, "sample.csv")  # the sniffer takes nothing but a path
        path.write_bytes(sample.encode())
        try:
            with database_connection().cursor() as database:
                [(found, quote, escape)] = database.execute(
                    f"SELECT Delimiter, Quote, Escape FROM sniff_csv({sql_literal(path)}{given}, "
                    "all_varchar = true, ignore_errors = true, skip = 0, comment = '')"
                ).fetchall()
        except duckdb.Error as error:
            raise FileError("Its dialect is unclear. Give `delimiter` and `quoting`.") from error
    if quote == '"':
        return found, "backslash" if escape == "\\" else "double"
    # Tab-separated files often hold quotes that are only text. Elsewhere that is more likely a
    # fault, and a sample without any quote says nothing about the rows after it.
    return found, "none" if found == "\t" and '"' in sample else "double"
