"""The double Fourier sphere: products of a wave in longitude and a wave in latitude.

An encoder of this family is a list of `Feature`, written with `sin`, `cos` and `times`.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import EARTH_RADIUS_KM, Floats
from geobatch.encoders.inputs import read_only
from geobatch.encoders.position.separable import SeparableEncoder
from geobatch.kernels.lanes import scratch, storable
from geobatch.kernels.separable import ROWS_PER_FREQUENCY, RUN, fill_waves

SIN, COS, NEGATED_SIN = range(ROWS_PER_FREQUENCY)

Wave = tuple[int, float]
"""`SIN` or `COS`, and a frequency in cycles per turn of the globe."""

ZERO: Wave = (SIN, 0.0)
ONE: Wave = (COS, 0.0)


class Angle(NamedTuple):
    """A multiple of longitude plus a multiple of latitude, both in radians."""

    name: str
    lon: float = 0.0
    lat: float = 0.0


class Feature(NamedTuple):
    """A sum of one or two products, each of a longitude wave and a latitude wave."""

    name: str
    products: Sequence[tuple[Wave, Wave]]


LON = Angle("lon", lon=1.0)
LAT = Angle("lat", lat=1.0)


def sin(angle: Angle) -> Feature:
    name, x, y = angle
    return _sum(f"sin_{name}", ((SIN, x), (COS, y)), ((COS, x), (SIN, y)))


def cos(angle: Angle) -> Feature:
    name, x, y = angle
    return _sum(f"cos_{name}", ((COS, x), (COS, y)), ((SIN, x), (SIN, -y)))


def times(*, lat: Feature, lon: Feature) -> Feature:
    """Multiply a function of latitude alone by a function of longitude alone."""
    return Feature(f"{lat.name}_{lon.name}", [(lon.products[0][0], lat.products[0][1])])


def _sum(name: str, *products: tuple[Wave, Wave]) -> Feature:
    return Feature(name, [product for product in products if ZERO not in product])


@dataclass(frozen=True)
class Waves:
    """Features as the arrays that `fill_waves` takes."""

    frequencies: Floats
    lon_count: int
    rows: NDArray[np.uint32]

    @classmethod
    def of(cls, waves: Floats) -> Self:
        """Compile an array of `Wave` whose shape is `(products, axes, features, 2)`."""
        functions, signed = waves[..., 0], waves[..., 1]
        functions = np.where((functions == SIN) & (signed < 0), NEGATED_SIN, functions)
        sizes = np.abs(signed)
        lon, lat = (np.array(sorted({0.0, *sizes[:, axis].flat})) for axis in (0, 1))
        slots = np.stack([lon.searchsorted(sizes[:, 0]), lat.searchsorted(sizes[:, 1])], axis=1)
        slots[:, 1] += (slots[:, 1] > 0) * (len(lon) - 1)  # both axes share frequency zero
        rows = np.ascontiguousarray(slots * ROWS_PER_FREQUENCY + functions, np.uint32)
        return cls(np.concatenate([lon[1:], lat[1:]]), len(lon) - 1, rows)

    @classmethod
    def along(cls, axis: int, waves: Floats) -> Self:
        """Compile `(features, 2)` waves of longitude (axis 0) or of latitude (axis 1)."""
        products = np.full((1, 2, len(waves), 2), ONE)
        products[0, axis] = waves
        return cls.of(products)

    def fill(self, out: NDArray[Any], lon: Floats, lat: Floats, *, feature_major: bool) -> None:
        dtype = np.promote_types(out.dtype, np.float32)
        size = ROWS_PER_FREQUENCY * (len(self.frequencies) + 1)
        tables = scratch(size + RUN, dtype)
        fill_waves(
            storable(out),
            feature_major,
            lon,
            lat,
            self.frequencies,
            self.lon_count,
            self.rows,
            tables[:size],
            tables[size:],
        )

    def table(self, degrees: Floats, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Return `(features, len(degrees))` values of waves that lie along one axis."""
        out = np.empty((self.rows.shape[2], len(degrees)), dtype)
        degrees = read_only(degrees)
        self.fill(out, degrees, degrees, feature_major=True)
        return out


class FourierEncoder(SeparableEncoder):
    """An encoder that is a choice of terms and frequencies."""

    @abstractmethod
    def _features(self) -> list[Feature]:
        """Return the columns, in order."""

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self._features()]

    @cached_property
    def width(self) -> int:
        return len(self.feature_names)

    @property
    def feature_lengths_km(self) -> Floats:
        highest: Floats = np.abs(self._waves[..., 1]).max(axis=(0, 1))
        return np.pi * EARTH_RADIUS_KM / highest

    @property
    def tolerance(self) -> float:
        # A frequency or an angle that is off in its last bits shifts the phase by this much.
        phase_error = 8 * np.finfo(float).eps * np.pi * self._at_points.frequencies.max()
        return max(1e-12 if self.dtype == "float64" else super().tolerance, float(phase_error))

    @property
    def pairing(self) -> NDArray[np.intp]:
        return self._along_lon[1]

    def longitude_terms(self, lon: Floats) -> NDArray[Any]:
        return self._along_lon[0].table(lon, self._table_dtype)

    def latitude_factors(self, lat: Floats) -> NDArray[Any]:
        return self._along_lat.table(lat, self._table_dtype).reshape(*self.pairing.shape, len(lat))

    def _fill(self, out: NDArray[Any], /, *, lon: Floats, lat: Floats) -> None:
        self._at_points.fill(out, lon, lat, feature_major=False)

    @cached_property
    def _waves(self) -> Floats:
        sums = [feature.products for feature in self._features()]
        longest = max(map(len, sums))
        padded = [[*products, (ONE, ZERO)][:longest] for products in sums]
        return np.array(padded).transpose(1, 2, 0, 3)

    @cached_property
    def _at_points(self) -> Waves:
        return Waves.of(self._waves)

    @cached_property
    def _along_lon(self) -> tuple[Waves, NDArray[np.intp]]:
        _, first, pairing = np.unique(self._at_points.rows[:, 0], True, True)
        terms = self._waves[:, 0].reshape(-1, 2)[first]
        return Waves.along(0, terms), pairing.reshape(len(self._waves), -1)

    @cached_property
    def _along_lat(self) -> Waves:
        return Waves.along(1, self._waves[:, 1].reshape(-1, 2))
