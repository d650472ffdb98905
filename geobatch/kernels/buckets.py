"""Bucket ids, and TensorFlow's hash of a pair of them."""

from typing import Any

import numpy as np
from numpy import float32, uint32, uint64
from numpy.typing import NDArray

from geobatch.kernels import Numbers
from geobatch.kernels.jit import helper, kernel

_BATCH = 512
_MULTIPLIER = uint64(0xC6A4A7935BD1E995)


def search_table(boundaries: tuple[float, ...]) -> NDArray[np.float32]:
    """Round the boundaries as TensorFlow does, and pad them to a power of two."""
    table = np.full(2 ** len(boundaries).bit_length(), np.inf, float32)
    table[: len(boundaries)] = boundaries
    return table


@helper
def _search(ids: Numbers, values: Numbers, table: Numbers) -> None:
    """Count the boundaries up to each value. A batch bisects in step, so nothing branches."""
    for i in range(len(values)):
        ids[i] = 0
    step = len(table) // 2
    while step:
        for i in range(len(values)):
            passed = table[uint32(ids[i] + step - 1)] <= float32(values[i])
            ids[i] += step * passed
        step //= 2


@helper
def _mix(x: Any) -> Any:
    return x ^ (x >> uint64(47))


@helper
def _concatenate(fingerprint: Any, value: Any) -> Any:
    mixed = _mix(uint64(value) * _MULTIPLIER) * _MULTIPLIER
    return _mix(_mix((fingerprint ^ _MULTIPLIER ^ mixed) * _MULTIPLIER) * _MULTIPLIER)


@kernel
def fill_buckets(
    out: Numbers,
    lon: Numbers,
    lat: Numbers,
    lon_table: Numbers,
    lat_table: Numbers,
    columns: int,
    hash_buckets: int,
    hash_key: np.uint64,
) -> None:
    """Write both ids if `out` has two columns. Otherwise write their cell, or else its hash."""
    xs, ys = np.empty(_BATCH, uint32), np.empty(_BATCH, uint32)
    hashes = np.empty(_BATCH, uint64)
    for start in range(0, len(out), _BATCH):
        rows = out[start : start + _BATCH]
        _search(xs, lon[start : start + _BATCH], lon_table)
        _search(ys, lat[start : start + _BATCH], lat_table)
        if out.shape[1] == 2:
            for i in range(len(rows)):
                rows[i, 0], rows[i, 1] = xs[i], ys[i]
        elif hash_buckets:
            for i in range(len(rows)):  # apart from the division, which would not vectorise
                hashes[i] = _concatenate(_concatenate(hash_key, ys[i]), xs[i])
            for i in range(len(rows)):
                rows[i, 0] = hashes[i] % uint64(hash_buckets)
        else:
            for i in range(len(rows)):
                rows[i, 0] = ys[i] * columns + xs[i]
