"""Encoders whose features split into a part for longitude and a part for latitude."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from geobatch.coordinates import Floats
from geobatch.encoders.base import DTYPE_HELP, MAX_WIDTH, Encoder, FloatDtype
from geobatch.kernels.lanes import LANES, storable
from geobatch.kernels.separable import fill_grid

_TABLE_VALUES = 2**18  # a window's tables stay in the cache, however long and thin the grid


class SeparableEncoder(Encoder):
    """An encoder in which every feature is one product, or the sum of two, of this form:

        feature[k] at (x, y) = sum over p of
            longitude_terms(lon)[pairing[p, k], x] * latitude_factors(lat)[p, k, y]

    So along a row of latitude the features are a sparse linear map of a few longitude terms. A
    grid costs one multiplication per value, and a linear layer can be folded into that map.

    Both tables take degrees, as contiguous float64 that is present, in range and wrapped. They
    are float64 if the encoder is, and otherwise float32.
    """

    fills_float16 = True
    always_fits = True

    dtype: FloatDtype = Field(default="float32", description=DTYPE_HELP)

    @model_validator(mode="after")
    def _check_width(self) -> Self:
        if self.width > MAX_WIDTH:
            raise ValueError(
                f"these settings give {self.width:,} features, and the limit is {MAX_WIDTH:,}. "
                "Ask for fewer."
            )
        return self

    @property
    @abstractmethod
    def pairing(self) -> NDArray[np.intp]:
        """`(products, width)`: the longitude term that goes with each latitude factor."""

    @abstractmethod
    def longitude_terms(self, lon: Floats) -> NDArray[Any]:
        """Return the distinct functions of longitude, as `(terms, len(lon))`."""

    @abstractmethod
    def latitude_factors(self, lat: Floats) -> NDArray[Any]:
        """Return what multiplies those terms, as `(products, width, len(lat))`."""

    @property
    def _table_dtype(self) -> np.dtype[Any]:
        return np.promote_types(self.dtype, np.float32)

    def _fill_grid(self, out: NDArray[Any], /, *, lon: Floats, lat: Floats) -> None:
        pairing = self.pairing
        rows = max(_TABLE_VALUES // pairing.size // LANES, 1) * LANES
        columns = max(_TABLE_VALUES // (int(pairing.max()) + 1) // LANES, 64) * LANES
        for left in range(0, len(lon), columns):
            terms = self.longitude_terms(lon[left : left + columns])
            for top in range(0, len(lat), rows):
                factors = self.latitude_factors(lat[top : top + rows])
                fill_grid(storable(out), top, left, terms, factors, pairing)
