"""Encoders whose features are sines of a linear map of their input."""

import math
from abc import abstractmethod
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from geobatch.coordinates import EARTH_RADIUS_KM, Floats
from geobatch.encoders.base import DTYPE_HELP, MAX_WIDTH, Encoder, FloatDtype
from geobatch.encoders.fitting import Bounds
from geobatch.encoders.inputs import read_only
from geobatch.encoders.sphere import unit_vectors
from geobatch.encoders.state import Array
from geobatch.errors import InputError
from geobatch.io import StorageOptions
from geobatch.kernels.lanes import LANES
from geobatch.kernels.waves import fill_plane_waves

_SINE, _COSINE = 0.0, 0.25  # phases, in turns
_BATCH = 2**13


class PlaneWaves(Encoder):
    always_fits = True

    dtype: FloatDtype = Field("float32", description=DTYPE_HELP)

    @abstractmethod
    def _waves(self) -> Floats:
        """Return each feature's cycles per unit of each axis, above its phase in turns."""

    def _points(self, **inputs: Floats) -> Floats:
        return unit_vectors(lon=inputs["lon"], lat=inputs["lat"])

    @property
    def _amplitude(self) -> float:
        return 1.0

    @property
    def tolerance(self) -> float:
        # An input that is off in its last bits shifts the phase by this much.
        phase_error = 16 * np.pi * np.finfo(float).eps * np.abs(self._padded[:-1]).max()
        return max(super().tolerance, float(phase_error))

    @cached_property
    def _padded(self) -> Floats:
        waves = self._waves()
        return np.ascontiguousarray(np.pad(waves, [(0, 0), (0, -waves.shape[1] % LANES)]))

    def _fill(self, out: NDArray[Any], /, **inputs: Floats) -> None:
        for start in range(0, len(out), _BATCH):
            rows = slice(start, start + _BATCH)
            points = self._points(**{name: column[rows] for name, column in inputs.items()})
            fill_plane_waves(out[rows], read_only(points), self._padded, self._amplitude)


class NeRF(PlaneWaves):
    """Sines and cosines of the point on the unit sphere, in octaves (Mildenhall et al. 2020)."""

    name = "nerf"

    frequencies: int = Field(16, ge=1, le=32, description="How many octaves, from 1 to 32.")
    variant: Literal["published", "torchspatial"] = Field(
        "published", description="Whose order of columns. TorchSpatial puts all the sines first."
    )

    @property
    def feature_names(self) -> list[str]:
        return [f"{('sin', 'cos')[c]}_{'xyz'[axis]}_{octave}" for axis, octave, c in self._terms.T]

    @property
    def feature_lengths_km(self) -> Floats:
        return np.asarray(EARTH_RADIUS_KM / 2.0 ** self._terms[1])

    @property
    def _terms(self) -> NDArray[np.int64]:
        """Each feature's axis, its octave, and whether it is a cosine."""
        terms = np.indices((3, self.frequencies, 2))
        return (terms if self.variant == "published" else np.moveaxis(terms, 3, 1)).reshape(3, -1)

    def _waves(self) -> Floats:
        axis, octave, cosine = self._terms
        return np.vstack([np.eye(3)[:, axis] * 2.0 ** (octave - 1), cosine * _COSINE])


class Sinusoidal(PlaneWaves):
    """The transformer's position encoding of any number (Vaswani et al. 2017)."""

    name = "sinusoidal"

    column: str = Field("value", min_length=1, description="The input, or table column, to encode.")
    frequencies: int = Field(
        32, ge=1, le=MAX_WIDTH // 2, description="How many pairs of a sine and a cosine."
    )
    base: float = Field(
        10000.0, ge=1, description="Wavelengths run from 2π × scale to nearly base times that."
    )
    scale: float = Field(1.0, gt=0, description="The value is first divided by this.")

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def feature_names(self) -> list[str]:
        return [f"{wave}_{pair}" for pair in range(self.frequencies) for wave in ("sin", "cos")]

    def _points(self, **inputs: Floats) -> Floats:
        values = inputs[self.column]
        if np.isinf(values).any():
            raise InputError(
                f"{self.column} holds an infinity, which has no sine. Make it missing."
            )
        return values.reshape(-1, 1)

    def _waves(self) -> Floats:
        lengths = (
            2 * np.pi * self.scale * self.base ** (np.arange(self.frequencies) / self.frequencies)
        )
        return np.array([np.repeat(1 / lengths, 2), [_SINE, _COSINE] * self.frequencies])


class RandomFourier(PlaneWaves):
    """Random waves whose dot product approximates a Gaussian kernel (Rahimi and Recht 2007)."""

    name = "rff"

    frequencies: int = Field(
        256, ge=1, le=MAX_WIDTH, description="How many features, unless weights are given."
    )
    sigma: float | None = Field(
        None,
        gt=0,
        description="The kernel's width in km. Default: a mixture, from 640 m to 6,400 km. For "
        "TorchSpatial it is 1 / √rbf_kernel_size, and by default 1.",
    )
    seed: int = Field(0, ge=0, description="Picks the random waves.")
    variant: Literal["published", "torchspatial"] = Field(
        "published",
        description="Waves through the unit sphere, or TorchSpatial's over a flat map of bounds.",
    )
    bounds: Bounds | None = Field(
        None, description="West, south, east and north of TorchSpatial's map. Default: the globe."
    )
    weights: Array | None = Field(
        None, description="The waves themselves: `(3, features)`, or `(2, features)` on a flat map."
    )
    phases: Array | None = Field(None, description="Their phases, in radians.")

    @model_validator(mode="after")
    def _check_waves(self) -> Self:
        if self.bounds and not self._flat:
            raise ValueError('bounds are only for variant="torchspatial". Omit them.')
        if self.weights is None and self.phases is None:
            return self
        if self.weights is None or self.phases is None:
            raise ValueError("weights and phases go together. Give both or neither.")
        wanted = (3 - self._flat, self.phases.size)
        if self.phases.ndim != 1 or not self.phases.size or self.weights.shape != wanted:
            raise ValueError(
                f"weights of shape {self.weights.shape} and phases of shape {self.phases.shape} do "
                'not fit. Give (3, n) and (n,), or (2, n) with variant="torchspatial".'
            )
        if not all(np.isfinite(part.astype(float)).all() for part in (self.weights, self.phases)):
            raise ValueError("weights and phases must be finite.")
        return self

    @property
    def feature_names(self) -> list[str]:
        return [f"wave_{index}" for index in range(self.width)]

    @property
    def width(self) -> int:
        return self.frequencies if self.phases is None else len(self.phases)

    @property
    def feature_lengths_km(self) -> Floats:
        weights = self._drawn[0]
        if self._flat:
            weights = weights / np.radians(self._map[1])[:, None]
        with np.errstate(divide="ignore"):
            return np.asarray(np.pi * EARTH_RADIUS_KM / np.linalg.norm(weights, axis=0))

    def resolved(self, storage_options: StorageOptions = None) -> Self:
        # Stored, so that a store does not depend on how NumPy draws numbers.
        weights, phases = self._drawn
        return self.replace(weights=weights, phases=phases)

    @property
    def _flat(self) -> bool:
        return self.variant == "torchspatial"

    @property
    def _map(self) -> tuple[Floats, Floats]:
        """The centre of the flat map, and half its size."""
        low, high = np.reshape(self.bounds or (-180.0, -90.0, 180.0, 90.0), (2, 2))
        return (low + high) / 2, (high - low) / 2

    @property
    def _amplitude(self) -> float:
        return math.sqrt(2 / self.width)

    @cached_property
    def _drawn(self) -> tuple[Floats, Floats]:
        if self.weights is not None and self.phases is not None:
            return self.weights.astype(float), self.phases.astype(float)
        random = np.random.default_rng(self.seed)
        normal = random.standard_normal((3 - self._flat, self.frequencies))
        if self._flat:
            sigma: Any = self.sigma or 1.0
        elif self.sigma:
            sigma = self.sigma / EARTH_RADIUS_KM
        else:
            sigma = np.geomspace(1, 1e-4, self.frequencies)
        return normal / sigma, random.uniform(0, 2 * np.pi, self.frequencies)

    def _points(self, **inputs: Floats) -> Floats:
        if not self._flat:
            return super()._points(**inputs)
        centre, half = self._map
        return (np.column_stack([inputs["lon"], inputs["lat"]]) - centre) / half

    def _waves(self) -> Floats:
        weights, phases = self._drawn
        return np.vstack([weights / (2 * np.pi), phases / (2 * np.pi) + _COSINE])
