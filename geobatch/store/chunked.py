"""A raster's block that is laid out in its chunks from the start, so that none has to be cut."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from geobatch.store.layout import Region, ShardedArray


class ChunkedBlock:
    """NumPy takes it for the plain `(feature, row, column)` array."""

    def __init__(
        self, array: ShardedArray, region: Region, dtype: DTypeLike, *, whole: bool
    ) -> None:
        """Its cells start out missing, unless the caller is going to write the `whole` of it."""
        self.shape = features, rows, columns = array.shape_of(region)
        _, height, width = array.chunks
        shape = (-(-rows // height), -(-columns // width), features, height, width)
        self.chunks: NDArray[Any] = np.empty(shape, dtype)
        """Shaped (row of chunks, column of chunks, feature, row, column)."""
        if not whole or rows % height or columns % width:
            self.chunks.fill(array.fill)
        self.missing = 0
        """How many of its cells have no value."""
        self.error = 0.0
        """The largest error of interpolation found, as a share of a vector's largest value."""

    def put(self, rows: NDArray[np.intp], columns: NDArray[np.intp], vectors: NDArray[Any]) -> None:
        height, width = self.chunks.shape[3:]
        self.chunks[rows // height, columns // width, :, rows % height, columns % width] = vectors

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        down, _, features, height, _ = self.chunks.shape
        plain = self.chunks.transpose(2, 0, 3, 1, 4).reshape(features, down * height, -1)
        return np.asarray(plain[:, : self.shape[1], : self.shape[2]], dtype, copy=copy)
