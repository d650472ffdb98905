"""Places with a value to predict, read from any table that a table job reads."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import Field

from geobatch.coordinates import Floats
from geobatch.errors import InputError
from geobatch.io import StorageOptions
from geobatch.readers.columns import arrays, facts, names
from geobatch.readers.options import ColumnName, TableOptions
from geobatch.readers.table.source import read_points
from geobatch.training.splits import LonLat

MAX_CLASSES = 1000
_FEWEST_ROWS = 20
_NUMBER = r"^-?((0|[1-9]\d*)({0}\d*)?|{0}\d+)([eE][+-]\d+|e\d\d?)?$"


class Target(TableOptions):
    target: ColumnName = Field(description="The column to predict.")
    task: Literal["regression", "classes"] | None = Field(
        default=None, description="regression or classes. Default: regression, for numbers."
    )
    log: bool = Field(default=False, description="Predict log(1 + target), as suits prices.")

    def read(self, table: Any, storage_options: StorageOptions = None) -> "Examples":
        """Read the rows that have both a place and a target."""
        return self.examples(*self.points(table, storage_options, others=()))

    def points(
        self, table: Any, storage_options: StorageOptions, *, others: tuple[str, ...] | None
    ) -> tuple[pa.Table, str]:
        """Read every row, with the target and other columns: all, if None. Name the target."""
        options = {name: getattr(self, name) for name in TableOptions.model_fields}

        def read(keep: tuple[str, ...] | None) -> pa.Table:
            return read_points(table, storage_options=storage_options, **options | {"keep": keep})

        points = read(None if others is None else (self.target, *others))
        if others != () and (name := names.match(self.target, list(named_columns(points)))):
            return points, name
        # Only the reader can find a column by its position.
        alone = named_columns(points if others == () else read((self.target,)))
        if not alone:  # a coordinate is not kept a second time
            raise InputError(f"{self.target!r} holds the places themselves. Choose another target.")
        return points, next(iter(alone))

    def examples(self, points: pa.Table, name: str) -> "Examples":
        column = named_columns(points)[name]
        if arrays.is_text(column.type):
            column = arrays.empty_as_null(column)
            is_declared = any(names.match(one, [name]) or one == self.target for one in self.text)
            if self.task == "regression" or not (self.task or is_declared):
                column = self._numbers_among_text(name, column)
        missing = column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
        kept = points["valid"].to_numpy() & ~missing
        if kept.sum() < _FEWEST_ROWS:
            raise InputError(
                f"Only {kept.sum()} rows have both a place and a value of {name!r}. "
                f"It takes at least {_FEWEST_ROWS}."
            )
        lon, lat = (points[axis].to_numpy()[kept] for axis in ("lon", "lat"))
        values, classes = self._values(name, column.filter(kept))
        name = f"log1p({name})" if self.log else name
        rows, skipped = np.flatnonzero(kept), int((~kept).sum())
        return Examples(name, lon, lat, values, classes, rows, skipped, self.log)

    def _numbers_among_text(self, name: str, column: pa.Array) -> pa.Array:
        """A stray cell makes a column of numbers text, but must not make it classes."""
        cells = facts.tidy(column.cast(pa.string()))
        present = ~arrays.is_null(cells)
        matches = {
            mark: arrays.flags(pc.match_substring_regex(cells, _NUMBER.format(f"[{mark}]")))
            for mark in self.decimal or ".,"
        }
        numbers = max(matches.values(), key=np.count_nonzero)
        if 2 * numbers.sum() <= present.sum():
            return column
        strays = present & ~numbers
        held, cleaned = facts.describe_cells(arrays.nullify(cells, strays), marks=".,")
        kind = facts.settle(held, mark=facts.marks_of(self.decimal or "."))
        is_labels = pa.types.is_integer(kind) and cells.null_count == column.null_count
        if is_labels and not strays.any() and not self.task:
            return column  # whole numbers that the table itself holds as text
        classes = "If these are classes, set `task` to 'classes'."
        if strays.any() and self.on_invalid == "raise":
            row = int(strays.argmax())
            raise InputError(
                f"{name!r} holds numbers, but row {row + 1} of the data is "
                f"{cells[row].as_py()!r:.40} ({strays.sum():,} of {len(cells):,} rows are such "
                f"text). Mend it, or set `on_invalid` to 'mask' to leave such rows out. {classes}"
            )
        if arrays.is_text(kind):
            raise InputError(f"The numbers in {name!r} are ambiguous. Set `decimal`. {classes}")
        if not strays.any() and not self.task:
            raise InputError(
                f"{name!r} holds numbers as text. Set `task` to 'regression' or 'classes'."
            )
        return facts.parse(cleaned, kind, held)

    def _values(self, name: str, column: pa.Array) -> tuple[NDArray[Any], tuple[str, ...]]:
        kind = column.type
        numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind)
        numeric = numeric or pa.types.is_decimal(kind)
        if not (numeric or arrays.is_text(kind) or pa.types.is_boolean(kind)):
            raise InputError(
                f"{name!r} holds {kind}. Choose a column of numbers, text or booleans."
            )
        if self.task == "classes" or not numeric:
            if self.task == "regression" or self.log:
                raise InputError(
                    f"{name!r} is read as classes, such as {column[0].as_py()!r:.40}, but "
                    "regression and log need numbers. Clean the column, or leave the option out."
                )
            return _as_classes(name, column)
        values = column.cast(pa.float64(), safe=False).to_numpy()
        if (wrong := np.isinf(values) | (self.log & (values <= -1))).any():
            remedy = "Leave out log" if np.isfinite(values[wrong][0]) else "Remove such rows"
            raise InputError(f"{name!r} holds {values[wrong][0]:g}, which cannot be fit. {remedy}.")
        return np.log1p(values) if self.log else values, ()


def named_columns(points: pa.Table) -> dict[str, pa.Array]:
    """Return the columns that `read_points` kept, under the names that they have in the table."""
    columns = {}
    for field, chunks in list(zip(points.schema, points.columns, strict=True))[3:]:
        column = chunks.combine_chunks()
        name = field.metadata[b"original_name"].decode() or field.name
        columns[name] = column.dictionary_decode() if pa.types.is_dictionary(field.type) else column
    return columns


def _as_classes(name: str, column: pa.Array) -> tuple[NDArray[Any], tuple[str, ...]]:
    distinct = column.unique().sort()
    if len(distinct) > min(MAX_CLASSES, len(column) // 2):
        raise InputError(
            f"{name!r} has {len(distinct):,} different values, such as "
            f"{distinct[-1].as_py()!r:.40}, in {len(column):,} rows. Classes must be at most "
            f"{MAX_CLASSES:,} and half the rows. If these are numbers, remove the other text."
        )
    codes = pc.index_in(column, distinct).to_numpy().astype(np.int64)
    return codes, tuple(distinct.cast(pa.string()).to_pylist())


@dataclass(frozen=True)
class Examples:
    name: str
    lon: Floats
    lat: Floats
    values: NDArray[Any]
    """Numbers, or positions in `classes`."""
    classes: tuple[str, ...]
    rows: NDArray[np.intp]
    """Their positions in the table."""
    skipped: int = 0
    """The rows that lack a place or a target."""
    is_log: bool = False

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Self:
        arrays = {name: getattr(self, name)[rows] for name in ("lon", "lat", "values", "rows")}
        return replace(self, **arrays)

    @property
    def as_given(self) -> NDArray[Any]:
        """The targets as the table holds them, which is how a job's encoder would read them."""
        return np.expm1(self.values) if self.is_log else self.values

    @property
    def places(self) -> LonLat:
        return {"lon": self.lon, "lat": self.lat}

    @property
    def has_mean(self) -> bool:
        return self.classes in ((), ("0", "1"), ("false", "true"))

    def require_variety(self) -> None:
        if (self.values == self.values[0]).all():
            raise InputError(f"{self.name!r} is the same in every row. Choose another target.")

    def at_most(self, count: int, seed: int) -> Self:
        if len(self) <= count:
            return self
        return self[np.sort(np.random.default_rng(seed).choice(len(self), count, replace=False))]
