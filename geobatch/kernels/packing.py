"""Rearrangements of memory that NumPy does slowly, or cannot do in one pass."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.kernels.jit import kernel

_ROWS_IN_CACHE = 64


def set_columns(out: NDArray[Any], columns: NDArray[np.intp], rows: NDArray[Any]) -> None:
    """`out[:, columns] = rows.T`, for two arrays of one type."""
    bits = f"u{out.itemsize}"  # Numba has no float16
    _set_columns(out.view(bits), columns, rows.view(bits))


@kernel
def _set_columns(out: NDArray[Any], columns: NDArray[np.intp], rows: NDArray[Any]) -> None:
    for first in range(0, len(columns), _ROWS_IN_CACHE):
        some, block = columns[first : first + _ROWS_IN_CACHE], rows[first:]
        for feature in range(len(out)):
            target = out[feature]
            for row in range(len(some)):
                target[np.uint64(some[row])] = block[row, feature]


@kernel
def prefix_lengths(
    offsets: NDArray[np.int64], data: NDArray[np.uint8], count: int
) -> NDArray[np.uint8]:
    """Turn Arrow's offsets and bytes into Zarr's variable-length chunk of `count` items.

    That is the count, then each item behind its length, all as little-endian uint32. Items past
    the last offset are empty.
    """
    out = np.zeros(4 * (count + 1) + offsets[-1] - offsets[0], np.uint8)
    for byte in range(4):
        out[byte] = (count >> (8 * byte)) & 0xFF
    position = 4
    for item in range(offsets.size - 1):
        source = data[offsets[item] : offsets[item + 1]]
        target = out[position : position + 4 + source.size]
        for byte in range(4):
            target[byte] = (source.size >> (8 * byte)) & 0xFF
        for byte in range(source.size):
            target[4 + byte] = source[byte]
        position += target.size
    return out
