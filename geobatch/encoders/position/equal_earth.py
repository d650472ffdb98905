"""The position encoder of GeoCLIP."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from geobatch.coordinates import Floats
from geobatch.encoders.base import DTYPE_HELP, Encoder

_A1, _A2, _A3, _A4 = 1.340264, -0.081106, 0.000893, 0.003796
_SCALE = 66.50336 / 180


class EqualEarth(Encoder):
    """The Equal Earth projection (Šavrič et al. 2019), with x from -1 to 1 as GeoCLIP has it."""

    name = "equal_earth"

    dtype: Literal["float32", "float64"] = Field(default="float32", description=DTYPE_HELP)

    @property
    def feature_names(self) -> list[str]:
        return ["x", "y"]

    def _fill(self, out: NDArray[Any], /, *, lon: Floats, lat: Floats) -> None:
        angle = np.arcsin(math.sqrt(0.75) * np.sin(np.radians(lat)))
        square = angle * angle
        sixth = square * square * square
        slope = _A1 + 3 * _A2 * square + sixth * (7 * _A3 + 9 * _A4 * square)
        out[:, 0] = _SCALE / math.sqrt(0.75) * np.radians(lon) * np.cos(angle) / slope
        out[:, 1] = _SCALE * angle * (_A1 + _A2 * square + sixth * (_A3 + _A4 * square))
