"""Random points, spread evenly over the area in which a raster has data.

Each point draws a position along the valid area, laid out row after row. So the points depend on
the seed and the cells, and not on how the raster is cut into blocks.
"""

import operator
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from geobatch.coordinates import Floats, whole_turn
from geobatch.errors import InputError, SettingsError
from geobatch.geometry.grid import Grid, Indices
from geobatch.query.direct import group_by
from geobatch.query.fields import Field
from geobatch.query.view import Names, View
from geobatch.store.layout import Region

_MARGIN = 1e-5
"""In cells. No point is so near to an edge that rounding could take it across."""


def random_points(view: View, count: int, seed: int, variables: Names) -> pd.DataFrame:
    if not view.is_raster:
        raise InputError("Random points come from a raster's cells, but this Dataset has rows.")
    for name, number in (("count", count), ("seed", seed)):
        if not (isinstance(number, int | np.integer) and number >= 0):
            raise SettingsError(f"{name} must be a whole number, 0 or more, but is {number!r}.")
    raster, fields = view.raster, view.fields(variables)
    valid = Field("valid", reduce(operator.and_, map(_has_value, fields)), view.places)
    regions, across = list(valid.blocks()), len(valid.spans(raster.x.dim))

    strips = np.empty((raster.y.size, across))  # the valid area of each row of each block
    calls = ((region, partial(_row_areas, raster, region)) for region in regions)
    for number, areas in enumerate(valid.map(calls)):
        strips[regions[number][raster.y.dim], number % across] = areas
    if not strips.any():
        names = " and ".join(field.name for field in fields)
        raise InputError(f"No cell has a value of {names}, so there is nowhere to put a point.")

    along, down, right = np.random.default_rng(seed).random((count, 3)).T
    strip, along = _pick(strips.ravel(), along)
    rows, block_columns = np.divmod(strip, across)
    blocks = valid.block_numbers(rows, valid.block_starts(raster.x.dim)[block_columns])
    groups, columns = group_by(blocks), np.empty(count, np.intp)
    chosen = ((regions[blocks[group[0]]], rows[group], along[group]) for group in groups)
    picks = ((at, partial(_columns, raster, at, *draws)) for at, *draws in chosen)
    for group, found in zip(groups, valid.map(picks), strict=True):
        columns[group] = found
    lon, lat = _within_cells(raster, rows, columns, down, right)
    return pd.DataFrame({"lon": lon, "lat": lat})


def _pick(weights: Floats, draws: Floats) -> tuple[Indices, Floats]:
    """Lay the weights end to end. Return which one each draw from [0, 1) hits, and how far in."""
    ends = weights.cumsum()
    positions = np.clip(draws * ends[-1], 0, np.nextafter(ends[-1], 0))
    picked = ends.searchsorted(positions, "right")
    return picked, 1 - (ends[picked] - positions) / weights[picked]


def _has_value(field: Field) -> xr.Variable[Any, Any]:
    values = field.variable
    known = values != field.missing if values.dtype.kind == "i" else values.notnull()
    return known.any(field.others)


def _valid_areas(raster: Grid, region: Region, valid: NDArray[Any]) -> Floats:
    rows, columns = region.values()
    areas = raster.areas(rows, columns)
    if not raster.in_degrees:
        on_earth = ~np.isnan(raster.window_lonlat(rows, columns)[0]).reshape(areas.shape)
        valid = valid & on_earth & np.isfinite(areas)
    return np.where(valid, areas, 0)


def _row_areas(raster: Grid, region: Region, valid: NDArray[Any]) -> Floats:
    return np.asarray(_valid_areas(raster, region, valid).sum(axis=1))


def _columns(
    raster: Grid, region: Region, at: Indices, draws: Floats, valid: NDArray[Any]
) -> Indices:
    rows, columns = region.values()
    areas, found = _valid_areas(raster, region, valid), np.empty_like(at)
    for group in group_by(at):
        found[group] = columns.start + _pick(areas[at[group[0]] - rows.start], draws[group])[0]
    return found


def _within_cells(
    raster: Grid, rows: Indices, columns: Indices, down: Floats, right: Floats
) -> tuple[Floats, Floats]:
    if raster.in_degrees:  # a cell narrows towards the pole
        radians, y = 2 * np.pi / whole_turn(raster.crs), raster.y
        top, bottom = np.sin((y.edges * radians).clip(-np.pi / 2, np.pi / 2))[[rows, rows + 1],]
        down = (np.arcsin(top + down * (bottom - top)) / radians - y.start) / y.step - rows
    down, right = (share.clip(_MARGIN, 1 - _MARGIN) - 0.5 for share in (down, right))
    lon, lat = _places(raster, rows + down, columns + right)
    # A cell at the rim of a world map lies partly off the Earth.
    lost = np.isnan(lon + lat)
    lon[lost], lat[lost] = _places(raster, rows[lost], columns[lost])
    return lon, lat


def _places(raster: Grid, rows: NDArray[Any], columns: NDArray[Any]) -> tuple[Floats, Floats]:
    return (raster.lonlat if raster.in_degrees else raster.lonlat_on_map)(rows, columns)
