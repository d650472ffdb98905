"""Encoders whose scales suit data of a given extent."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from geobatch.coordinates import EARTH_RADIUS_KM, Floats
from geobatch.encoders import Encoder, encoder
from geobatch.readers.inputs import DIGEST, Data
from geobatch.readers.options import ENCODER_OPTIONS, TableOptions
from geobatch.training.covariates import Covariates
from geobatch.training.examples import Examples
from geobatch.training.splits import KM_PER_DEGREE, extent_km, rounded

MAX_FEATURES = 2048

_HALF_TURN_KM = 180 * KM_PER_DEGREE
_SMALLEST_EXTENT_KM = 0.1
_KM_PER_UNIT = {
    "space2vec_grid": KM_PER_DEGREE,
    "space2vec_theory": KM_PER_DEGREE,
    "sphere_c_plus": EARTH_RADIUS_KM,
    "sphere_m": EARTH_RADIUS_KM,
}
# The sizes go together, since a few large blocks are too little evidence to choose among them.
_NEIGHBOURHOODS = (("nearby", (5, 20, 100, 400), "mean"), ("variety", (30,), "std"))
_MOST_VALUES, _MOST_TAGS, _MOST_TAG_COLUMNS = 16, 12, 3
_INPUT_NAMES = ("lon", "lat", "geometry", "target", "time", "time_unit")
"""A column of such a name would be taken for another input of a job."""
_LAYER_OPTIONS = TableOptions.model_fields.keys() - {"keep", "centroids", *ENCODER_OPTIONS}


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


def tree_candidates(
    data: Examples, covariates: Covariates, block_km: float, table: Data, options: TableOptions
) -> Iterator[tuple[str, Encoder]]:
    """Yield, with a name for each, what trees cannot work out from a row by themselves."""
    extent = max(extent_km(**data.places), _SMALLEST_EXTENT_KM)
    yield "rotations", encoder("rotations", angles=12)
    if extent > _HALF_TURN_KM / 2:
        yield "harmonics", encoder("spherical_harmonics", degrees=5)
    radii = [rounded(1000 * extent / share) for share in (512, 128, 32)]
    yield "density", encoder("radial_counts", radii=radii)

    values = _most_regional(covariates, data)
    for name, sizes, stat in _NEIGHBOURHOODS:
        if values and (k := [size for size in sizes if 10 * size <= len(covariates)]):
            yield name, encoder("neighbours", k=k, values=values, stats=[stat])
    if data.has_mean:
        block = {"target": True, "block_km": block_km}
        yield "target_nearby", encoder("neighbours", k=[5, 50], stats=["weighted_mean"], **block)

    reading = options.model_dump(mode="json", include=_LAYER_OPTIONS, exclude_defaults=True)
    layer = {"path": table[0] if isinstance(table, tuple) and len(table) == 1 else table} | (
        {"options": reading} if reading else {}
    )
    tags = [name for name, count in covariates.categories.items() if 1 < count <= _MOST_TAGS]
    tags = [name for name in tags if _forms_regions(covariates.values[name][data.rows], data)]
    for number, name in enumerate(tags[:_MOST_TAG_COLUMNS], 1):
        plain = re.fullmatch(r"\w{1,40}", name, re.ASCII)
        yield f"to_{name if plain else number}", encoder("distance", category=name, **layer)


def _forms_regions(codes: Floats, data: Examples) -> bool:
    """Tell whether the nearest other place has the same category, far more often than by chance.

    A row is at 0 m from its own category, and a new row is not. Where categories mingle, trees
    would read the category from that 0, and fail on new rows.
    """
    rows = np.flatnonzero(~np.isnan(codes))
    rows = rows[np.unique(data.lon[rows] + 1j * data.lat[rows], return_index=True)[1]]
    if len(rows) < 2:
        return False
    own = codes[rows]
    nearest = encoder("neighbours", k=1, values="code").fit_encode(**data[rows].places, code=own)
    chance = 1 - np.square(np.bincount(own.astype(np.int64)) / len(own)).sum()
    return bool((nearest[:, 0] != own).mean() < chance / 4)


def _most_regional(covariates: Covariates, data: Examples) -> list[str]:
    """Name the columns to average. Of too many, take those in which neighbours agree most."""
    amounts = {name: covariates.values[name] for name in covariates.amounts}
    names = [
        name
        for name, values in amounts.items()
        if name not in _INPUT_NAMES
        and not np.isinf(values).any()
        and len(np.unique(values[~np.isnan(values)])) > 1
    ]
    if len(names) <= _MOST_VALUES:
        return names
    import pandas as pd

    own = pd.DataFrame({name: amounts[name][data.rows] for name in names}).rank()
    means = encoder("neighbours", k=5, values=names).fit_encode(**data.places, **own)
    best = own.corrwith(pd.DataFrame(means[:, :-1], columns=names)).nlargest(_MOST_VALUES)
    return [name for name in names if name in best.index]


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


def as_toml(chosen: Encoder, name: str | None = None) -> str:
    """Write an encoder as a pipeline file's table."""
    lines = [f"[features.{name or chosen.label()}]"]
    for key, value in ({"encoder": chosen.label()} | parameters(chosen)).items():
        if isinstance(value, dict) and DIGEST in value:
            lines.append(f'{key} = "table.parquet"  # save the data frame under this name')
        else:
            lines.append(f"{key} = {toml_value(value)}")
    return "\n".join(lines)


def toml_value(value: Any) -> str:
    """JSON's values are TOML's too, except for tables."""
    if isinstance(value, dict):
        pairs = (f"{toml_value(key)} = {toml_value(item)}" for key, item in value.items())
        return f"{{ {', '.join(pairs)} }}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
