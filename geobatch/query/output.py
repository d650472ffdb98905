"""Files for other programs. Each appears whole or not at all, and replaces none unasked."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from geobatch.errors import InputError, SettingsError
from geobatch.io import Location
from geobatch.io.local import LocalLocation
from geobatch.readers.columns import arrays

TABLE_SUFFIXES = (".parquet", ".csv")
RASTER_SUFFIXES = (".tif", ".tiff")

# A spreadsheet runs a cell that starts like this, quoted or not, unless it is a plain number.
_FORMULA = r"^[=+\-@\t\r]"
_NUMBER = r"^[+-]?[0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?$"


def check_output(target: Location, suffixes: Iterable[str], *, overwrite: bool) -> str:
    """Return the target's suffix, or refuse it before any work is done."""
    if (suffix := PurePosixPath(target.name).suffix.lower()) not in suffixes:
        raise SettingsError(f"The name {target.name} must end in one of {', '.join(suffixes)}.")
    if isinstance(target, LocalLocation) and target.path.is_dir():
        raise SettingsError(f"{target} is a folder. Name a file.")
    if not overwrite and target.stat():
        raise _exists(target)
    target.require_writable()
    return suffix


def _exists(target: Location) -> SettingsError:
    return SettingsError(f"{target} exists. Choose another name, or say overwrite.")


@contextmanager
def new_file(target: Location, *, overwrite: bool) -> Iterator[Path]:
    """Lend a path in a scratch folder, and put that file in the target's place on success."""
    beside = target.path.parent if isinstance(target, LocalLocation) else None
    if beside:
        beside.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".geobatch-export-", dir=beside) as folder:
        yield (path := Path(folder, target.name))
        try:
            target.take(path, exclusive=not overwrite)
        except FileExistsError:  # it has appeared since `check_output`
            raise _exists(target) from None


def write_tables(tables: Iterable[pa.Table], target: Location, *, overwrite: bool) -> None:
    """Write one or more tables of the same schema as Parquet or CSV, by the target's suffix."""
    suffix = check_output(target, TABLE_SUFFIXES, overwrite=overwrite)
    with new_file(target, overwrite=overwrite) as path, path.open("wb") as file:
        (write_csv if suffix == ".csv" else write_parquet)(tables, file)


def write_csv(tables: Iterable[pa.Table], file: Any) -> None:
    for number, table in enumerate(tables):
        columns = list(map(_csv_column, table.column_names, table.columns, strict=True))
        names = _inert(pa.array(table.column_names)).to_pylist()
        options = csv.WriteOptions(include_header=not number)
        csv.write_csv(pa.Table.from_arrays(columns, names), file, options)


def write_parquet(tables: Iterable[pa.Table], file: Any) -> None:
    first = next(rest := iter(tables))
    # Features never repeat, and trying a dictionary on each takes most of the time.
    repeating = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(file, first.schema, use_dictionary=repeating) as writer:
        for table in itertools.chain([first], rest):
            writer.write_table(table)


def _csv_column(name: str, column: Any) -> Any:
    column = arrays.plain(column.combine_chunks())
    if pa.types.is_nested(column.type):
        raise InputError(f"CSV cannot hold the column {name!r} ({column.type}). Write Parquet.")
    if arrays.is_bytes(column.type):
        cells = [None if cell is None else cell.hex() for cell in column.to_pylist()]
        return pa.array(cells, pa.string())
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float32()) if column.type == pa.float16() else column
        return pc.if_else(pc.is_nan(column), None, column)
    return _inert(column) if arrays.is_text(column.type) else column


def _inert(texts: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run."""
    numbers = pc.match_substring_regex(texts, _NUMBER)
    return pc.if_else(numbers, texts, pc.replace_substring_regex(texts, _FORMULA, r"'\0"))
