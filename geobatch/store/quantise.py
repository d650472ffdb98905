"""Vectors as int8, each with a scale of its own: a value is its level times that scale."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

SCALE_ATTRIBUTE = "geobatch:scale"
"""On an int8 variable, the name of the variable that holds its scales."""

NO_DATA = -128
_LEVELS = 127


def scale_name(feature: str) -> str:
    return f"{feature}_scale"


def quantise(values: NDArray[Any], *, axis: int) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Return the levels and scales of the vectors along `axis`. A missing one has a NaN scale."""
    largest = np.maximum(values.max(axis, keepdims=True), -values.min(axis, keepdims=True))
    scales = np.where(np.isfinite(largest), largest / _LEVELS, np.nan).astype(np.float32)
    levels = values / np.maximum(scales, np.finfo(np.float32).tiny)
    np.fmax(np.rint(levels, out=levels), NO_DATA, out=levels)  # fmax replaces NaN
    return levels.astype(np.int8), scales.squeeze(axis)
