"""Encoders whose scales suit data of a given extent."""

import json
import math
from collections.abc import Iterator
from typing import Any

from geobatch.coordinates import EARTH_RADIUS_KM
from geobatch.encoders import Encoder, encoder
from geobatch.training.splits import KM_PER_DEGREE, rounded

_HALF_TURN_KM = 180 * KM_PER_DEGREE
_SMALLEST_EXTENT_KM = 0.1
_KM_PER_UNIT = {
    "space2vec_grid": KM_PER_DEGREE,
    "space2vec_theory": KM_PER_DEGREE,
    "sphere_c_plus": EARTH_RADIUS_KM,
    "sphere_m": EARTH_RADIUS_KM,
}


def candidates(extent_km: float) -> Iterator[Encoder]:
    """Yield each family, from about the size of the data down to a hundredth of it."""
    extent_km = max(extent_km, _SMALLEST_EXTENT_KM)
    yield from map(encoder, ("wrap", "cartesian3d"))
    for degrees in (5, 10, 20, 30):
        if _HALF_TURN_KM / degrees < extent_km:
            yield encoder("spherical_harmonics", degrees=degrees)
    for name in _KM_PER_UNIT:
        yield from (_multiscale(name, extent_km, share) for share in (2, 8, 32, 128))
    for share in (4, 16, 64):
        yield encoder("rff", frequencies=512, sigma=rounded(extent_km / share))
    yield from (encoder("rbf", count=count) for count in (32, 128, 512))
    yield from (encoder("bucket_cross", bins=bins) for bins in (8, 20))


def default_encoder(extent_km: float) -> Encoder:
    """Harmonics for data that spans continents, and plane waves for a region."""
    if extent_km > _HALF_TURN_KM / 2:
        return encoder("spherical_harmonics", degrees=10)
    return _multiscale("space2vec_theory", max(extent_km, _SMALLEST_EXTENT_KM), 16)


def _multiscale(name: str, extent_km: float, share: int) -> Encoder:
    """Wavelengths run from twice the extent down to one `share` of it."""
    finest, coarsest = (
        rounded(wavelength / (2 * math.pi) / _KM_PER_UNIT[name])
        for wavelength in (extent_km / share, 2 * extent_km)
    )
    frequencies = 2 * round(math.log2(2 * share))
    return encoder(name, frequencies=frequencies, min_radius=finest, max_radius=coarsest)


def parameters(chosen: Encoder) -> dict[str, Any]:
    """Return what was given to an encoder, without its state."""
    given = chosen.model_dump(
        mode="json", exclude={"content"}, exclude_unset=True, exclude_none=True
    )
    return {key: value for key, value in given.items() if '"$array"' not in json.dumps(value)}


def spell(chosen: Encoder) -> str:
    """Write an encoder as the command line takes it."""
    pairs = ",".join(f"{key}={value}" for key, value in parameters(chosen).items())
    return f"{chosen.label()}:{pairs}" if pairs else chosen.label()


def as_toml(chosen: Encoder) -> str:
    """Write an encoder as a pipeline file's table. JSON's values are TOML's too."""
    given = {"encoder": chosen.label()} | parameters(chosen)
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in given.items())
    return "\n".join([f"[features.{chosen.label()}]", *lines])
