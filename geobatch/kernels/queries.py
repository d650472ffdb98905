"""The inner loops of queries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.kernels.jit import kernel


@kernel
def add_weighted(
    out: NDArray[Any],
    points: NDArray[np.intp],
    vectors: NDArray[Any],
    cells: NDArray[np.intp],
    weights: NDArray[Any],
) -> None:
    """`out[points] += weights * vectors[cells]`, where a point may come more than once."""
    for term in range(points.size):
        target, source, weight = out[points[term]], vectors[cells[term]], weights[term]
        for feature in range(target.size):
            target[feature] += weight * source[feature]
