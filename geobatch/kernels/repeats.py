"""Finding the places that occur more than once, and copying their vectors."""

import numpy as np
from numpy.typing import NDArray

from geobatch.kernels.jit import helper, kernel

_ODD = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio
_HALF = np.uint64(32)


@helper
def _mixed(bits: np.uint64) -> np.uint64:
    # Round coordinates differ only in their high bits, which a product alone never moves down.
    bits = (bits ^ (bits >> _HALF)) * _ODD
    return bits ^ (bits >> _HALF)


@kernel
def number_places(
    places: NDArray[np.uint64], slots: NDArray[np.uint32], known: NDArray[np.uint64], count: int
) -> tuple[NDArray[np.int64], int]:
    """Return each place's row in `known`, and how many rows are now in use.

    A place is the bits of its two coordinates. A new one is added after the first `count` rows,
    or gets -1 if there is no room. `slots` is a hash table of rows counted from 1. Its length is
    a power of two, and greater than that of `known`.
    """
    numbers, last = np.empty(len(places), np.int64), len(slots) - 1
    for row in range(len(places)):
        lon, lat = places[row, 0], places[row, 1]
        slot = np.int64(_mixed(_mixed(lon) + lat)) & last
        number = np.int64(slots[slot]) - 1
        while number >= 0 and (known[number, 0] != lon or known[number, 1] != lat):
            slot = (slot + 1) & last
            number = np.int64(slots[slot]) - 1
        if number < 0 and count < len(known):
            known[count, 0], known[count, 1] = lon, lat
            number, count = np.int64(count), count + 1
            slots[slot] = count
        numbers[row] = number
    return numbers, count


@kernel
def spread_rows(rows: NDArray[np.uint8], numbers: NDArray[np.int64]) -> None:
    """`rows[:] = rows[numbers]` in place, where no number is greater than its own index."""
    for row in range(len(rows) - 1, -1, -1):
        if numbers[row] != row:
            source, target = rows[numbers[row]], rows[row]
            for byte in range(len(source)):
                target[byte] = source[byte]
