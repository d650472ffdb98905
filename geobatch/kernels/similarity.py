"""How alike vectors are."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.kernels.jit import kernel

_TILE = 256


@kernel
def compare(vectors: NDArray[Any], query: NDArray[np.float64], cosine: bool) -> NDArray[np.float64]:
    """Return each row's cosine to `query`, or its distance.

    In float64, because the cosines of neighbouring cells differ by less than float32 can tell.
    """
    out = np.empty(len(vectors))
    length = np.sqrt((query * query).sum())
    for start in range(0, len(vectors), _TILE):
        count = min(_TILE, len(vectors) - start)
        dots, squares = np.zeros(count), np.zeros(count)
        for feature in range(query.size):
            column, wanted = vectors[start : start + count, feature], query[feature]
            centre = 0.0 if cosine else wanted
            for point in range(count):
                value = column[point] - centre
                dots[point] += value * wanted
                squares[point] += value * value
        for point in range(count):
            norm = np.sqrt(squares[point])
            out[start + point] = dots[point] / (norm * length) if cosine else norm
    return out
