"""A table's block whose rows are copied from elsewhere only as each chunk is written."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


class GatheredRows:
    """NumPy takes it for `source[numbers]`.

    A chunk fits the CPU's cache and needs no fresh pages, unlike the whole block.
    """

    def __init__(self, source: NDArray[Any], numbers: NDArray[np.int64]) -> None:
        self._source, self._numbers = source, numbers
        self.shape = (len(numbers), source.shape[1])
        self.dtype, self.strides = source.dtype, source.strides

    def __getitem__(self, key: tuple[Any, ...]) -> Any:
        """Select a slice of the rows, and any of the columns. Whole rows are still not copied."""
        rows, columns, *_ = key
        numbers = self._numbers[rows]
        if columns == slice(0, self.shape[1]):
            return GatheredRows(self._source, numbers)
        return self._source[numbers, columns]

    def item(self, index: int) -> Any:
        row, column = divmod(index, self.shape[1])
        return self._source.item(self._numbers[row], column)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self._source.take(self._numbers, axis=0), dtype)
