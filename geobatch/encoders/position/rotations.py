"""Local coordinates along several bearings."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from geobatch.coordinates import EARTH_RADIUS_KM, Floats
from geobatch.encoders.base import DTYPE_HELP, Encoder
from geobatch.encoders.fitting import Block, FitData, no_places
from geobatch.encoders.sphere import unit_vectors

_STEPS = 2**28  # whole numbers add up to the same in any order


class Rotations(Encoder):
    """Metres from a centre along several bearings, so that trees can cut the map at any angle."""

    name = "rotations"
    always_fits = True
    instead_of_fitting = "give its centre"

    angles: int = Field(12, ge=1, le=3600, description="How many bearings share a half turn.")
    centre: (
        tuple[Annotated[float, Field(ge=-180, le=180)], Annotated[float, Field(ge=-90, le=90)]]
        | None
    ) = Field(None, description="Its longitude and latitude. Default: the middle of the data.")
    dtype: Literal["float32", "float64"] = Field("float32", description=DTYPE_HELP)

    @property
    def feature_names(self) -> list[str]:
        return [f"along_{bearing:g}" for bearing in self._bearings]

    @property
    def needs_fit(self) -> bool:
        return self.centre is None

    def fitted(self, data: FitData) -> Self:
        if not self.needs_fit:
            return self
        x, y, z, count = np.sum(list(data.scan("centre", _sums)), axis=0)
        if not count:
            raise no_places(self.label())
        centre = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])
        return self.replace(centre=centre.round(6).tolist())

    @property
    def _bearings(self) -> Floats:
        return np.arange(self.angles) * 180 / self.angles

    def _fill(self, out: NDArray[Any], /, *, lon: Floats, lat: Floats) -> None:
        """The map is azimuthal equidistant: distances and bearings from the centre are true."""
        assert self.centre
        (sin_x, sin_y), (cos_x, cos_y) = np.sin(at := np.radians(self.centre)), np.cos(at)
        x, y, z = unit_vectors(lon=lon, lat=lat).T
        level = cos_x * x + sin_x * y
        east, north, up = (
            cos_x * y - sin_x * x,
            cos_y * z - sin_y * level,
            cos_y * level + sin_y * z,
        )
        metres = 1000 * EARTH_RADIUS_KM * np.arctan2(np.hypot(east, north), up)
        heading = np.arctan2(east, north)
        east, north = (metres * wave(heading)[None] for wave in (np.sin, np.cos))
        bearings = np.radians(self._bearings)
        out[:] = east.T * np.sin(bearings) + north.T * np.cos(bearings)


def _sums(block: Block) -> NDArray[np.int64]:
    steps = np.rint(unit_vectors(lon=block.lon, lat=block.lat) * _STEPS).astype(np.int64)
    return np.append(steps.sum(axis=0), len(steps))
