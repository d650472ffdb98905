"""Encoders of a single scale."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from geobatch.coordinates import EARTH_RADIUS_KM, Floats
from geobatch.encoders.base import Encoder
from geobatch.encoders.position.fourier import (
    LAT,
    LON,
    Angle,
    Feature,
    FourierEncoder,
    cos,
    sin,
    times,
)


class Direct(Encoder):
    """Longitude and latitude in radians."""

    name = "direct"
    always_fits = True

    dtype: Literal["float32", "float64"] = Field(
        default="float32", description="Type of the values. float16 would merge places 12 km apart."
    )
    variant: Literal["published", "satclip"] = Field(
        default="published", description="Whose values to give. SatCLIP subtracts π from both."
    )

    @property
    def feature_names(self) -> list[str]:
        return ["lon_radians", "lat_radians"]

    @property
    def feature_lengths_km(self) -> Floats:
        # Each is a ramp, which crosses its range once.
        return np.array([2 * np.pi * EARTH_RADIUS_KM, np.pi * EARTH_RADIUS_KM])

    @property
    def tolerance(self) -> float:
        return 1e-12 if self.dtype == "float64" else super().tolerance

    def _fill(self, out: NDArray[Any], /, *, lon: Floats, lat: Floats) -> None:
        out[:, 0], out[:, 1] = self._radians(lon), self._radians(lat)

    def _fill_grid(self, out: NDArray[Any], /, *, lon: Floats, lat: Floats) -> None:
        out[0] = self._radians(lon).astype(out.dtype)
        out[1] = self._radians(lat).astype(out.dtype)[:, None]

    def _radians(self, degrees: Floats) -> Floats:
        radians = degrees * (np.pi / 180)
        if self.variant == "satclip":
            radians -= np.pi
        return radians


class Cartesian3D(FourierEncoder):
    """The point on the unit sphere."""

    name = "cartesian3d"

    variant: Literal["published", "satclip", "torchspatial"] = Field(
        default="published", description="Whose values to give. All three agree."
    )

    def _features(self) -> list[Feature]:
        x, y = (times(lat=cos(LAT), lon=wave(LON)) for wave in (cos, sin))
        return [x._replace(name="x"), y._replace(name="y"), sin(LAT)._replace(name="z")]


class Wrap(FourierEncoder):
    """Sine and cosine of each coordinate (Mac Aodha et al. 2019)."""

    name = "wrap"

    variant: Literal["published", "satclip", "torchspatial"] = Field(
        default="published",
        description="Whose values to give. SatCLIP orders them otherwise and does not double "
        "latitude; TorchSpatial's are the published ones.",
    )

    def _features(self) -> list[Feature]:
        if self.variant == "satclip":
            return [cos(LON), sin(LON), cos(LAT), sin(LAT)]
        doubled = Angle("2lat", lat=2.0)
        return [sin(LON), sin(doubled), cos(LON), cos(doubled)]
