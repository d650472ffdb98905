"""What all learned encoders share: their output types, and weights that are read once."""

from abc import abstractmethod
from typing import Any, Literal

import numpy as np
from pydantic import Field

from geobatch.encoders.base import Encoder
from geobatch.io import StorageOptions


class LearnedEncoder(Encoder):
    """An encoder that may name a file of weights. `resolved` gives one that holds them."""

    dtype: Literal["float32", "float16", "float64", "int8"] = Field(
        default="float32",
        description="Type of the values. A store keeps int8 with a scale for each vector, while "
        "encode still gives float32.",
    )
    normalize: bool = Field(default=False, description="Scale each vector to a length of 1.")

    @property
    def output_dtype(self) -> np.dtype[Any]:
        return np.dtype("float32" if self.dtype == "int8" else self.dtype)

    @property
    def tolerance(self) -> float:
        return {"float64": 1e-10, "float16": 1e-3}.get(self.dtype, 1e-4)

    def resolved(self, storage_options: StorageOptions = None) -> Any:
        # Kept as `cached_property` would keep it, which cannot take the options.
        if "_resolved" not in vars(self):
            if (read := self._read(storage_options)) is self:
                return self
            vars(self)["_resolved"] = read
        return vars(self)["_resolved"]

    @abstractmethod
    def _read(self, storage_options: StorageOptions) -> "LearnedEncoder":
        """Return an encoder that holds the weights: itself, if it does already."""


def numbered_features(count: int) -> list[str]:
    return [f"e{index}" for index in range(count)]
