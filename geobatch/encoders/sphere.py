"""Places as vectors, for the encoders that measure along the sphere."""

from functools import cache

from geobatch.coordinates import Floats
from geobatch.encoders.position.simple import Cartesian3D


def unit_vectors(*, lon: Floats, lat: Floats) -> Floats:
    """Return `(points, 3)` positions on the unit sphere. The same place gives the same bits."""
    return _cartesian().encode(lon=lon, lat=lat)


@cache
def _cartesian() -> Cartesian3D:
    return Cartesian3D(dtype="float64", variant="published")
