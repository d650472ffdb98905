"""Spherical harmonics as a location encoder (Rußwurm et al. 2024)."""

from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from geobatch.coordinates import EARTH_RADIUS_KM, Floats
from geobatch.encoders.inputs import read_only
from geobatch.encoders.position.fourier import COS, SIN, Waves
from geobatch.encoders.position.separable import SeparableEncoder
from geobatch.kernels.harmonics import fill_harmonics
from geobatch.kernels.lanes import LANES, scratch, storable
from geobatch.kernels.separable import RUN


class SphericalHarmonics(SeparableEncoder):
    """Real spherical harmonics: smooth everywhere, the poles and the antimeridian included.

    Column l² + l + m holds degree l and order m.
    """

    name = "spherical_harmonics"

    degrees: int = Field(
        default=10, ge=1, description="Number of degrees, counted from 0. Gives degrees² features."
    )
    variant: Literal["published", "satclip", "satclip_closed_form", "torchspatial"] = Field(
        default="published",
        description="Whose signs and scales to use. published is orthonormal; satclip is what "
        "the pretrained SatCLIP models take.",
    )

    @property
    def width(self) -> int:
        return self.degrees**2

    @property
    def feature_names(self) -> list[str]:
        return [f"l{n}_m{order}" for n in range(self.degrees) for order in range(-n, n + 1)]

    @property
    def feature_lengths_km(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.pi * EARTH_RADIUS_KM / self._column_degrees()

    @property
    def tolerance(self) -> float:
        # Near the poles, the last bit of sin(lat) moves degree l by about l² such bits.
        return max(1e-12, 2e-16 * self.width) if self.dtype == "float64" else super().tolerance

    @cached_property
    def pairing(self) -> NDArray[np.intp]:
        degree = self._column_degrees()
        order: NDArray[np.intp] = np.arange(self.width) - degree * (degree + 1)
        return (order + self.degrees - 1)[None]

    def longitude_terms(self, lon: Floats) -> NDArray[Any]:
        return self._along_lon.table(lon, self._table_dtype)

    def latitude_factors(self, lat: Floats) -> NDArray[Any]:
        out = np.empty((1, self.width, len(lat)), self._table_dtype)
        self._run(out[0], read_only(np.zeros(len(lat))), read_only(lat), factors_only=True)
        return out

    def _fill(self, out: NDArray[Any], /, *, lon: Floats, lat: Floats) -> None:
        self._run(out, lon, lat, factors_only=False)

    def _run(self, out: NDArray[Any], lon: Floats, lat: Floats, *, factors_only: bool) -> None:
        size = 2 * self.degrees
        legendre = scratch(size, np.float64)
        tables = scratch(size + RUN + size + LANES, self._table_dtype)
        waves, staged = tables[:size], tables[size:]
        fill_harmonics(storable(out), factors_only, lon, lat, self._steps, legendre, waves, staged)

    def _column_degrees(self) -> NDArray[np.intp]:
        degrees = np.arange(self.degrees)
        return np.repeat(degrees, 2 * degrees + 1)

    @cached_property
    def _along_lon(self) -> Waves:
        orders = range(1 - self.degrees, self.degrees)
        return Waves.along(0, np.array([(SIN if m < 0 else COS, abs(m)) for m in orders]))

    @cached_property
    def _steps(self) -> Floats:
        """The kernel's recurrence, with the variant's signs and scales folded in."""
        n, m = np.array(np.tril_indices(self.degrees), dtype=np.float64)
        diagonal = n == m
        with np.errstate(divide="ignore", invalid="ignore"):
            a = np.sqrt(np.where(diagonal, (2 * n + 1) / (2 * n), (4 * n**2 - 1) / (n**2 - m**2)))
            b = np.where(m < n - 1, -a * np.sqrt(((n - 1) ** 2 - m**2) / (4 * (n - 1) ** 2 - 1)), 0)
        # The peers measure angles from the south pole and the antimeridian, which flips signs.
        analytic = self.variant in ("satclip", "torchspatial")
        if analytic:
            a = -a
        elif self.variant == "satclip_closed_form":
            a = np.where(diagonal, a, -a)
        zonal_scale = np.pi if analytic else 1.0
        a[0] = zonal_scale / np.sqrt(4 * np.pi)
        a[diagonal & (n == 1)] *= np.sqrt(2) / zonal_scale  # every higher order inherits this
        return np.stack([a, b], axis=1)
