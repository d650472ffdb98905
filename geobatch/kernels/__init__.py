"""Numba functions: arrays in, arrays out."""

from typing import Any

from numpy.typing import NDArray

Numbers = NDArray[Any]
