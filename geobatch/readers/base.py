"""What the reader of every format provides."""

import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import pyarrow as pa

from geobatch.errors import InputError
from geobatch.io import Location
from geobatch.readers.options import TableOptions

BATCH_BYTES = 16 * 2**20
BATCH_ROWS = 2**19
"""A batch aims to stay within both, which bounds the memory of a task."""

MAX_COLUMNS = 16_384


class FileError(Exception):
    """A fault of a whole file, in sentences that follow its name."""


class RowError(Exception):
    """A fault at a position, which `Reader.place` can put into words."""

    def __init__(self, position: int, cause: str) -> None:
        super().__init__(position, cause)
        self.position, self.cause = position, cause


def unreadable(file: Location, error: object) -> InputError:
    cause = str(error).strip().rstrip(".")
    return InputError(f"{file} cannot be read: {cause}. Download or export it again.")


@contextmanager
def reading(file: Location) -> Iterator[None]:
    """Turn whatever a reader raises for a bad file into an error that names the file."""
    try:
        yield
    except FileError as error:
        raise InputError(f"{file} cannot be used. {error}") from None
    except UnicodeError as error:
        raise InputError(f"{file} cannot be decoded: {error}. Set `encoding`.") from None
    except (pa.ArrowInvalid, EOFError, zlib.error, zipfile.BadZipFile, OSError) as error:
        # Arrow and gzip report damage as an OSError with no number. Others may pass on a retry.
        if isinstance(error, ConnectionError | TimeoutError) or getattr(error, "errno", None):
            if not isinstance(error, PermissionError):
                raise
            raise InputError(f"{file} cannot be read: {error.strerror}.") from None
        raise unreadable(file, error) from None


class RowBatch(NamedTuple):
    rows: int
    columns: dict[str, pa.Array]
    position: Callable[[int], int]
    """Where in the file each of its rows is."""
    end: int = 0
    """The cut at which the next batch starts, in a file that has several pieces."""
    blank_rows: int = 0
    """How many rows of empty cells were left out."""


@dataclass(kw_only=True)
class Reader(ABC):
    """What is known of one file. If it has several pieces, its fields must be JSON values."""

    typed: ClassVar[bool] = True
    """Whether values come with types. Otherwise they are text, and the whole column decides."""

    names: list[str]
    cuts: list[int] = field(default_factory=lambda: [0, 1])
    """The edges of the pieces that can be read in parallel, in a unit of the reader's own."""
    geometry: str | None = None
    """The column that the file itself declares as its geometry."""
    shapes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The `crs`, and any other GeoParquet facts, of each column that is known to hold geometry."""
    attributes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What the store should note about a column, by the column's name."""
    standard_columns: bool = False
    """Whether the format, not the user, lists the columns. Then the empty ones are left out."""
    decimal_marks: str = "."
    notes: dict[str, str] = field(default_factory=dict)
    """What was decided about the file, for the summary."""

    @classmethod
    @abstractmethod
    def open(cls, file: Location, options: TableOptions) -> Self: ...

    @abstractmethod
    def batches(
        self, file: Location, names: Sequence[str], start: int, stop: int
    ) -> Iterator[RowBatch]:
        """Yield these columns of one piece."""

    def align(self, file: Location, cut: int) -> int:
        """Guess where the piece at this cut starts. The end of the one before will confirm it."""
        return cut

    def label(self, file: Location) -> str:
        return str(file)

    def place(self, file: Location, position: int) -> str:
        return f"row {position + 1}"

    def error_at(self, file: Location, position: int, cause: str) -> InputError:
        return InputError(f"{self.label(file)}, {self.place(file, position)}: {cause}")


def whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def slices(table: pa.Table, *, position: Callable[[int], int], end: int = 0) -> Iterator[RowBatch]:
    """Cut a table into batches of bounded size."""
    step = max(min(BATCH_ROWS, BATCH_BYTES * len(table) // max(table.nbytes, 1)), 1)
    for start in range(0, len(table), step):
        rows = table.slice(start, step)
        columns = {name: whole(rows[name]) for name in rows.column_names}
        yield RowBatch(len(rows), columns, partial(_shifted, position, start), end)


def _shifted(position: Callable[[int], int], start: int, row: int) -> int:
    return position(start + row)
