"""JSON Lines, and a JSON array of records. Each key of a record is a column.

DuckDB parses them, and gives each value as text. Its own choice of types would round large ids.
"""

import io
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from geobatch.io import Location
from geobatch.readers import base, text
from geobatch.readers.base import FileError, Reader, RowBatch
from geobatch.readers.columns import facts
from geobatch.readers.columns.facts import Facts
from geobatch.readers.columns.names import distinct
from geobatch.readers.options import TableOptions

_BATCH_ROWS = 2**15
_SETTINGS = "format = 'auto', maximum_object_size = 67108864"
_STAY_TEXT = {"VARCHAR", "OBJECT", "ARRAY"}


@dataclass(kw_only=True)
class JsonRecordsReader(Reader):
    keys: list[str]
    options: TableOptions

    @classmethod
    def open(cls, file: Location, options: TableOptions) -> Self:
        keys: dict[str, None] = {}
        with _records(file, options) as select:
            for kinds, own in select("json_type(json), json_keys(json)"):
                if kinds.unique().to_pylist() != ["OBJECT"]:
                    raise FileError("Its JSON is no list of records. Save an object for each row.")
                keys |= dict.fromkeys(own.flatten().unique().to_pylist())
        if not keys:
            raise FileError("It is empty.")
        return cls(names=distinct(keys), keys=list(keys), options=options)

    def batches(
        self, file: Location, names: Sequence[str], start: int, stop: int
    ) -> Iterator[RowBatch]:
        keys = (self.keys[self.names.index(name)] for name in names)
        pointers = ["/" + key.replace("~", "~0").replace("/", "~1") for key in keys]
        at = ", ".join(map(text.sql_literal, pointers))
        values, held, row = f"json_extract_string(json, [{at}])", [Facts.NONE] * len(names), 0
        with _records(file, self.options) as select:
            for both in select(f"{values}, json_type(json, [{at}])"):
                for n in range(len(names)):
                    held[n] |= _describe(*(pc.list_element(lists, n) for lists in both))
            types = [facts.settle(own, mark=Facts.POINT) for own in held]
            for [cells] in select(values):
                texts = (pc.list_element(cells, n) for n in range(len(names)))
                columns = list(map(facts.parse, texts, types, held, strict=True))
                yield from base.slices(pa.table(columns, names), position=row.__add__)
                row += len(cells)

    def place(self, file: Location, position: int) -> str:
        return f"record {position + 1}"


def _describe(cells: pa.Array, kinds: pa.Array) -> Facts:
    if _STAY_TEXT & set(kinds.unique().to_pylist()):
        return Facts.TEXT
    # In JSON, 1e100 is a number. Only in text might it be a code.
    others = cells.filter(pc.invert(pc.match_substring_regex(cells, r"\d[.eE]")))
    reals = Facts.NUMBER | Facts.FRACTION if len(others) < len(cells) - cells.null_count else 0
    return facts.describe_cells(others, marks=".")[0] | reals


@contextmanager
def _records(
    file: Location, options: TableOptions
) -> Iterator[Callable[[str], Iterator[list[pa.Array]]]]:
    """Lend a function that selects from the file's records, and yields batches of columns."""

    def select(columns: str) -> Iterator[list[pa.Array]]:
        records = f"read_json_objects({text.sql_literal(path)}, {_SETTINGS})"
        result = database.sql(f"SELECT {columns} FROM {records}")
        return (batch.columns for batch in result.to_arrow_reader(_BATCH_ROWS))

    with tempfile.TemporaryDirectory(prefix="geobatch-") as folder:
        path = str(Path(folder, "records.json"))  # DuckDB takes nothing but a path to UTF-8
        with text.open_text(file, text.container_of(file), options.layer) as stream:
            encoding = options.encoding or json.detect_encoding(stream.read(4))
        with (
            text.open_text(file, text.container_of(file), options.layer) as stream,
            Path(path).open("w", encoding="utf-8") as copy,
        ):
            source, end = io.TextIOWrapper(stream, encoding), ""
            while part := source.read(base.BATCH_BYTES):
                copy.write(part)
                end = part.rstrip()[-1:] or end
        if end == ",":  # DuckDB takes this for the end of an array
            raise FileError("Its JSON is broken or cut short: it ends with a comma.")
        try:
            with text.database_connection().cursor() as database:
                yield select
        except (duckdb.Error, OSError) as error:
            cause = str(error).partition("\n")[0].replace(f' in file "{path}"', "").rstrip(". ")
            raise FileError(f"Its JSON is broken or cut short: {cause}.") from None
