"""A table's other columns, as trees and encoders take them. The target is not among them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from geobatch.coordinates import WGS84, Floats
from geobatch.encoders import Encoder
from geobatch.errors import SettingsError, suggest
from geobatch.readers.columns import arrays, names
from geobatch.readers.columns.attributes import as_categories, as_numbers
from geobatch.readers.table.source import UNNAMED_INDEX
from geobatch.training.examples import Target, named_columns
from geobatch.training.splits import LonLat

MAX_CATEGORIES = 255
"""The most that scikit-learn's trees take."""


@dataclass(frozen=True)
class Covariates:
    """They cover every row, with or without a target, as the features of a table job do."""

    places: LonLat
    columns: dict[str, pa.Array]
    values: dict[str, Floats]
    """The columns that trees can use, as numbers with NaN for gaps."""
    amounts: list[str]
    categories: dict[str, int]
    """The number of values in each column of text."""
    left_out: dict[str, str]
    """The reason for each."""

    @classmethod
    def of(cls, points: pa.Table, target: str, options: Target) -> Self:
        places = LonLat(lon=points["lon"].to_numpy(), lat=points["lat"].to_numpy())
        columns = named_columns(points)
        del columns[target]
        pairs = names.coordinate_pairs(columns, projected=options.crs not in (None, WGS84))
        pair = (options.lon, options.lat) if options.lon else pairs[0] if len(pairs) == 1 else ()
        coordinates = {names.match(name, list(columns)) for name in pair if name}
        values, amounts, categories, left_out = {}, [], {}, {}
        indices = _row_labels(points) if options.keep is None else ()
        for name, column in columns.items():
            if name in coordinates:
                continue
            if name in indices:
                left_out[name] = "row labels"
            elif (numbers := as_numbers(column)) is not None:
                values[name] = numbers
                amounts.append(name)
            elif pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
                times = column.to_numpy(zero_copy_only=False).astype("datetime64[s]")
                values[name] = np.where(np.isnat(times), np.nan, times.astype(np.int64))
            elif not arrays.is_text(column.type):
                left_out[name] = "neither numbers, times nor text"
            else:
                labels, codes = as_categories(name, column)
                if len(labels) > min(MAX_CATEGORIES, len(column) // 2):
                    left_out[name] = f"text with {len(labels):,} values"
                else:
                    values[name], categories[name] = np.where(codes < 0, np.nan, codes), len(labels)
        return cls(places, columns, values, amounts, categories, left_out)

    def __len__(self) -> int:
        return len(self.places["lon"])

    def inputs(self, encoder: Encoder, rows: Any = slice(None)) -> dict[str, Any]:
        """Return what an encoder reads, for these rows. A target is for the caller to add."""
        inputs: dict[str, Any] = {"lon": self.places["lon"][rows], "lat": self.places["lat"][rows]}
        for wanted in set(encoder.inputs) - {*inputs, *["target"] * reads_target(encoder)}:
            if (name := names.match(wanted, list(self.columns))) is None:
                raise SettingsError(
                    f"{encoder.label()} needs {wanted!r}, which is not among the table's other "
                    f"columns. {suggest(wanted, self.columns)}"
                )
            column = self.columns[name].to_numpy(zero_copy_only=False)
            inputs[wanted] = (self.values[name] if name in self.amounts else column)[rows]
        return inputs

    def encode(self, encoder: Encoder, rows: NDArray[np.intp]) -> NDArray[Any]:
        """Fit an encoder to the whole table, and return the features of some rows."""
        order = np.arange(len(self))
        encoded, chosen = order, rows
        if len(order) > 2 * len(rows):  # a few rows of a large table go first, to spare the rest
            order = np.r_[rows, np.delete(order, rows)]
            encoded, chosen = rows, np.arange(len(rows))
        fitted = encoder.fit(**self.inputs(encoder, order))
        return fitted.encode_rows(0, **self.inputs(fitted, encoded))[chosen]


def _row_labels(points: pa.Table) -> set[str]:
    """Name a frame's unnamed index, also as pandas and R save it. It may follow the target."""
    named = zip(named_columns(points), list(points.schema)[3:], strict=True)
    own = [(name, UNNAMED_INDEX.encode() in field.metadata) for name, field in named]
    saved = {names.placeholder(0), "Unnamed: 0"}
    # In a file with no header, every column has a placeholder for a name.
    is_headed = not any(names.is_placeholder(name) for name, _ in own[1:])
    return {name for name, is_index in own if is_index or (is_headed and name in saved)}


def reads_target(encoder: Encoder) -> bool:
    return getattr(encoder, "target", False) is True and encoder.needs_fit
