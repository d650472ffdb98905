"""Space2Vec (Mai et al. 2020) and Sphere2Vec (Mai et al. 2023): the same terms at many scales."""

import math
from abc import abstractmethod
from functools import cached_property
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from geobatch.coordinates import Floats
from geobatch.encoders.position.fourier import Angle, Feature, FourierEncoder, cos, sin, times

_DEGREES_PER_RADIAN = 180 / math.pi

# Below 1e-9, the rounding of a float64 longitude begins to show in float32 features.
_Radius = Annotated[float, Field(ge=1e-9, le=1e9)]
_Frequencies = Annotated[
    int, Field(ge=1, description="Number of scales, in geometric steps from min_radius upwards.")
]


class _Multiscale(FourierEncoder):
    frequencies: _Frequencies = 32
    min_radius: _Radius
    max_radius: _Radius

    @model_validator(mode="after")
    def _check_radii(self) -> Self:
        if self.min_radius > self.max_radius:
            raise ValueError(
                f"min_radius ({self.min_radius:g}) is above max_radius ({self.max_radius:g}). "
                "Swap them, or set both."
            )
        return self

    @cached_property
    def width(self) -> int:
        # Counted on one scale, so that an absurd width is refused before its features are listed.
        return len(self.model_copy(update={"frequencies": 1})._features()) * self.frequencies

    def _spaced_frequencies(self, min_radius: float) -> Floats:
        steps = np.linspace(0, 1, self.frequencies)
        return np.asarray(1 / (min_radius * (self.max_radius / min_radius) ** steps))


def _angles(frequency: float, suffix: str = "") -> tuple[Angle, Angle]:
    return Angle(f"lon{suffix}", lon=frequency), Angle(f"lat{suffix}", lat=frequency)


def _scales(frequencies: Floats) -> list[tuple[Angle, Angle]]:
    return [_angles(value, str(scale)) for scale, value in enumerate(frequencies.tolist())]


class _Space2Vec(_Multiscale):
    min_radius: _Radius = Field(
        default=0.005, description="Finest scale, in degrees. Its wavelength is 2π times this."
    )
    max_radius: _Radius = Field(default=360.0, description="Coarsest scale, in degrees.")
    variant: Literal["published", "satclip", "torchspatial"] = Field(
        default="published",
        description="Whose values to give. They agree, but for SatCLIP's space2vec_theory with "
        "an odd number of frequencies.",
    )

    def _scales(self) -> list[tuple[Angle, Angle]]:
        return _scales(self._spaced_frequencies(self.min_radius) * _DEGREES_PER_RADIAN)


class Space2VecGrid(_Space2Vec):
    """Waves along each axis, at many scales."""

    name = "space2vec_grid"

    def _features(self) -> list[Feature]:
        axes = zip(*self._scales(), strict=True)
        return [wave(angle) for axis in axes for angle in axis for wave in (sin, cos)]


class Space2VecTheory(_Space2Vec):
    """Waves in three directions 120° apart, at many scales."""

    name = "space2vec_theory"

    def _features(self) -> list[Feature]:
        directions = {"a": (1, 0), "b": (-0.5, math.sqrt(0.75)), "c": (-0.5, -math.sqrt(0.75))}
        angles = [
            Angle(f"{name}{scale}", lon=east * x.lon, lat=north * y.lat)
            for scale, (x, y) in enumerate(self._scales())
            for name, (east, north) in directions.items()
        ]
        features = [wave(angle) for angle in angles for wave in (sin, cos)]
        if self.variant == "satclip" and self.frequencies % 2:
            # SatCLIP's second half starts afresh with a sine, so the middle one comes twice.
            half = len(angles)
            features[half:] = [wave(angle) for angle in angles for wave in (cos, sin)][half:]
            features[half] = _copy(features[half])
        return features


def _copy(feature: Feature) -> Feature:
    return feature._replace(name=f"{feature.name}_copy")


class _Sphere2Vec(_Multiscale):
    _torchspatial_ignores_min_radius: ClassVar[bool] = False

    min_radius: _Radius = Field(
        default=1e-4,
        description="Finest scale, in radians (degrees for SatCLIP). Its wavelength is 2π times "
        "this.",
    )
    max_radius: _Radius = Field(default=1.0, description="Coarsest scale, in the same unit.")
    variant: Literal["seamless", "published", "satclip", "torchspatial"] = Field(
        default="seamless",
        description="Whose values to give. seamless rounds the published frequencies to whole "
        "numbers, so that nothing jumps at the antimeridian.",
    )

    @abstractmethod
    def _terms(self, x: Angle, y: Angle) -> list[Feature]:
        """Return the columns of one scale, given its longitude and latitude."""

    @property
    def _unit(self) -> float:
        # SatCLIP hands degrees to sine and cosine as if they were radians.
        return _DEGREES_PER_RADIAN if self.variant == "satclip" else 1.0

    def _scales(self) -> list[tuple[Angle, Angle]]:
        ignored = self.variant == "torchspatial" and self._torchspatial_ignores_min_radius
        frequencies = self._spaced_frequencies(1.0 if ignored else self.min_radius)
        if self.variant == "seamless":
            # From the lowest up, each is at least 1 and exceeds the one before.
            floor = np.arange(1.0, self.frequencies + 1)
            excess = np.maximum(np.rint(frequencies[::-1]) - floor, 0)
            frequencies = (floor + np.maximum.accumulate(excess))[::-1]
        return _scales(frequencies * self._unit)

    def _features(self) -> list[Feature]:
        features = [term for x, y in self._scales() for term in self._terms(x, y)]
        if self.variant == "satclip":
            return [twin for feature in features for twin in (feature, _copy(feature))]
        return features

    def _mixed_terms(self, x: Angle, y: Angle) -> list[Feature]:
        lon, lat = _angles(self._unit)
        pairs = (y, lon), (lat, x)
        return [times(lat=cos(v), lon=wave(u)) for wave in (cos, sin) for v, u in pairs]


def _axis_terms(x: Angle, y: Angle) -> list[Feature]:
    return [sin(y), cos(y), sin(x), cos(x)]


def _cartesian_terms(x: Angle, y: Angle) -> list[Feature]:
    return [times(lat=cos(y), lon=wave(x)) for wave in (cos, sin)]


class SphereC(_Sphere2Vec):
    """The point on the unit sphere, at many scales."""

    name = "sphere_c"

    def _terms(self, x: Angle, y: Angle) -> list[Feature]:
        return [sin(y), *_cartesian_terms(x, y)]


class SphereCPlus(_Sphere2Vec):
    """sphere_c, with the waves along each axis."""

    name = "sphere_c_plus"

    def _terms(self, x: Angle, y: Angle) -> list[Feature]:
        return [*_axis_terms(x, y), *_cartesian_terms(x, y)]


class SphereM(_Sphere2Vec):
    """Each coordinate at many scales, times the other unscaled."""

    name = "sphere_m"

    def _terms(self, x: Angle, y: Angle) -> list[Feature]:
        return [sin(y), *self._mixed_terms(x, y)]


class SphereMPlus(_Sphere2Vec):
    """sphere_m, with the waves along each axis."""

    name = "sphere_m_plus"
    _torchspatial_ignores_min_radius = True

    def _terms(self, x: Angle, y: Angle) -> list[Feature]:
        return [*_axis_terms(x, y), *self._mixed_terms(x, y)]


class DFS(_Sphere2Vec):
    """The whole double Fourier sphere: every longitude wave times every latitude wave."""

    name = "dfs"
    _torchspatial_ignores_min_radius = True

    frequencies: _Frequencies = 8
    variant: Literal["seamless", "published", "torchspatial"] = Field(
        default="seamless", description=_Sphere2Vec.model_fields["variant"].description
    )

    @cached_property
    def width(self) -> int:
        return 4 * self.frequencies * (self.frequencies + 1)

    def _terms(self, x: Angle, y: Angle) -> list[Feature]:
        return _axis_terms(x, y)

    def _features(self) -> list[Feature]:
        axes = zip(*self._scales(), strict=True)
        xs, ys = ([wave(angle) for wave in (sin, cos) for angle in axis] for axis in axes)
        return [times(lat=y, lon=x) for x in xs for y in ys] + super()._features()
