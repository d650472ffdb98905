"""A table's block whose rows are copied from elsewhere only as each chunk is written."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


class GatheredRows:
    """NumPy takes it for `source[numbers]`.

    A chunk fits the CPU's cache, so gathering one at a time is several times as fast as gathering
    the whole block.
    """

    def __init__(self, source: NDArray[Any], numbers: NDArray[np.int64]) -> None:
        self._source, self._numbers = source, numbers
        self.shape = (len(numbers), *source.shape[1:])
        self.dtype, self.strides = source.dtype, source.strides

    def __getitem__(self, key: tuple[Any, ...]) -> "GatheredRows":
        """Select a slice of the rows, and any of the columns."""
        rows, *columns = key
        return GatheredRows(self._source[(slice(None), *columns)], self._numbers[rows])

    def item(self, index: int) -> Any:
        row, column = divmod(index, self._source[0].size)
        return self._source[self._numbers[row]].item(column)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self._source[self._numbers], dtype)
