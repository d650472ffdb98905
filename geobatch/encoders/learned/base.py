"""What all learned encoders share: their output types, and weights that are read once."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from geobatch.encoders.base import NARROW_HELP, Encoder, NarrowDtype
from geobatch.encoders.inputs import read_only
from geobatch.encoders.learned.repeats import DistinctPlaces
from geobatch.io import StorageOptions
from geobatch.kernels.repeats import spread_rows
from geobatch.quantise import LEVELS

_ROUNDINGS = 48  # about how many roundings of a typical value make up a network's noise


@dataclass(frozen=True)
class Part:
    """One of the networks whose sum is an encoder. Each is interpolated at a spacing of its own."""

    encoder: "LearnedEncoder"
    finest_km: float
    taps: int
    """The nodes along each axis to interpolate from. With kinks, more than 4 do not help."""
    cost: float
    """The multiply-adds for one point."""
    cost_on_a_grid: float

    @property
    def noise(self) -> float:
        """How far rounding alone may move a value, however small that value is."""
        limits = np.finfo(self.encoder.output_dtype)
        return float(_ROUNDINGS * limits.eps * self.encoder.typical_size + limits.tiny**0.5)


class LearnedEncoder(Encoder):
    """An encoder that may name a file of weights. `resolved` gives one that holds them."""

    dtype: NarrowDtype = Field(default="float32", description=NARROW_HELP)
    normalize: bool = Field(default=False, description="Scale each vector to a length of 1.")

    @property
    def output_dtype(self) -> np.dtype[Any]:
        return np.dtype("float32" if self.dtype == "int8" else self.dtype)

    @property
    def tolerance(self) -> float:
        return {"float64": 1e-10, "float16": 1e-3}.get(self.dtype, 1e-4)

    @property
    def error_bound(self) -> float:
        """How far interpolation may move a value, as a share of its vector's largest."""
        return 0.25 / LEVELS if self.dtype == "int8" else self.tolerance

    @cached_property
    def typical_size(self) -> float:
        """A vector's largest value, as the median over the globe."""
        spots = np.arange(64)
        lat = np.degrees(np.arcsin((2 * spots + 1) / len(spots) - 1))
        wide = self if self.output_dtype.itemsize > 2 else self.replace(dtype="float32")
        vectors = wide.encode(lon=spots * 137.5 % 360 - 180, lat=lat)
        return float(np.median(np.nan_to_num(np.abs(vectors).max(axis=1))))

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        """What a grid may interpolate: nothing, unless we know the model and its finest scale."""
        return self._parts() if self._is_built_in and self.finest_km else ()

    @cached_property
    def skips_repeats(self) -> bool:
        """Whether a place that occurs again is copied. A user's class is always given every row."""
        return self._is_built_in and self._is_costly()

    @property
    def same_in_any_batch(self) -> bool:
        """Whether a place gets the same bits whichever places are encoded with it."""
        return False

    @property
    def _is_built_in(self) -> bool:
        return type(self).__module__.startswith("geobatch.")

    def _is_costly(self) -> bool:
        """Tell whether computing a vector takes far longer than finding and copying one."""
        return True

    def _filled(self, count: int, columns: dict[str, NDArray[Any]]) -> NDArray[Any]:
        if count < 2 or not self.skips_repeats:
            return super()._filled(count, columns)
        places = DistinctPlaces(count)
        numbers = places.number(columns["lon"], columns["lat"])
        if places.count == count:
            return super()._filled(count, columns)
        out, distinct = np.empty((count, self.width), self._working_dtype), slice(places.count)
        coordinates = places.coordinates(distinct)
        self._fill(out[distinct], **{name: read_only(one) for name, one in coordinates.items()})
        spread_rows(out.view(np.uint8), numbers)
        return out

    def _parts(self) -> tuple[Part, ...]:
        return ()

    def _unrounded(self, **changes: Any) -> Self:
        """Return it with values that are neither narrowed nor normalised, so that they add up."""
        if not (changes or self.normalize or self.dtype == "float16"):
            return self
        dtype = "float64" if self.dtype == "float64" else "float32"
        return self.replace(dtype=dtype, normalize=False, **changes)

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
