"""What all encoders over vectors share: their inputs, and the rule for missing values."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from geobatch.encoders.base import Encoder
from geobatch.encoders.context.base import Distinct
from geobatch.encoders.inputs import as_numbers
from geobatch.encoders.vectors.fitting import VectorBlock, VectorData
from geobatch.errors import InputError, SettingsError
from geobatch.kernels.vectors import incomplete_rows

Vectors = NDArray[np.floating[Any]]
"""A row for each item, in float32 or float64."""


class VectorEncoder(Encoder):
    """Joins its inputs into one vector for each item. If a value is missing, so is the result."""

    input: Distinct[str] = Field(
        default=(),
        description="The variable to read, or several to join in this order. It may be left out "
        "if the source has only one.",
    )
    widths: tuple[int, ...] | None = Field(
        default=None, repr=False, description="How many values each input has. Fitting sets it."
    )

    @property
    def takes_vectors(self) -> bool:
        return True

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.input or ("vectors",)) if self.takes_vectors else super().inputs

    @property
    def output_dtype(self) -> np.dtype[Any]:
        return np.dtype("float32" if self.dtype == "int8" else self.dtype)

    @property
    def tolerance(self) -> float:
        return 1e-3 if self.discrete or self.dtype == "float16" else 1e-4

    def reading(self, widths: Mapping[str, int]) -> Self:
        """Return the encoder for inputs of these widths, or say why they do not suit it."""
        found = tuple(widths[name] for name in self.inputs)
        if (needed := sum(self.widths or ()) or self._values_needed) not in (None, sum(found)):
            raise SettingsError(
                f"{self.label()} takes {needed:,} values for each place, but "
                f"{' with '.join(self.inputs)} has {sum(found):,}."
            )
        return self if found == self.widths else self.replace(widths=found)

    def check_labels(self, labels: Mapping[str, Sequence[str]]) -> None:
        """Raise if the names of the inputs' features show that they do not suit it."""

    def require_fitted(self) -> None:
        if self.takes_vectors and self.needs_fit:
            raise SettingsError(
                f"{self.label()} has to see its input first. Use it in a derive job, or use the "
                f"encoder that its fit({self.inputs[0]}=...) returns."
            )
        super().require_fitted()

    def fit(self, **inputs: ArrayLike) -> Encoder:
        if not self.takes_vectors:
            return super().fit(**inputs)
        count, columns, _ = self._columns(inputs)
        vectors = joined([columns[name] for name in self.inputs])
        block = VectorBlock(np.arange(count), np.ones(count), vectors.__getitem__)
        data = VectorData(count, lambda _, summarise: [summarise([block])])
        return self.reading(_widths(columns)).fitted_to(data)

    def fitted_to(self, data: VectorData) -> Self:
        """Like `fit`, for a source of any size. It follows `reading`."""
        return self

    @property
    def _values_needed(self) -> int | None:
        """The width of the joined vector, if a model fixes it."""
        return None

    def _joined(self, columns: Mapping[str, NDArray[Any]]) -> Vectors:
        self.reading(_widths(columns))
        return joined([columns[name] for name in self.inputs])

    def _column(self, name: str, values: ArrayLike) -> NDArray[Any]:
        if not self.takes_vectors:
            return super()._column(name, values)
        is_narrow = getattr(values, "dtype", None) in (np.float32, np.float16)
        if is_narrow and not np.ma.isMaskedArray(values):
            column = np.ascontiguousarray(values, np.float32)
        else:
            column = as_numbers(name, values)  # type: ignore[assignment]
        if column.ndim > 2:
            raise InputError(
                f"{name} must have a row for each place, but its shape is {column.shape}."
            )
        return column

    def _missing(self, name: str, column: NDArray[Any]) -> NDArray[np.bool_]:
        if not self.takes_vectors:
            return super()._missing(name, column)
        return incomplete_rows(joined([column]))


def joined(columns: list[NDArray[Any]]) -> Vectors:
    """Put vectors and single values side by side."""
    is_joined = len(columns) == 1 and columns[0].ndim == 2
    return np.ascontiguousarray(columns[0] if is_joined else np.column_stack(columns))


def _widths(columns: Mapping[str, NDArray[Any]]) -> dict[str, int]:
    return {name: column.shape[1] if column.ndim == 2 else 1 for name, column in columns.items()}
