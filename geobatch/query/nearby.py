"""Rows and tiles by place. Only their coordinates are read, a block at a time."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import xarray as xr

from geobatch.coordinates import EARTH_RADIUS_KM, Floats, arc_radians
from geobatch.errors import InputError, SettingsError
from geobatch.geometry.grid import Indices
from geobatch.query.direct import as_indexer
from geobatch.query.view import View

Place = tuple[float, float]


def rows_where(view: View, chosen: Callable[[Floats, Floats], Indices]) -> xr.Dataset:
    found = [start + rows for start, rows in _scan(view, chosen)]
    return select_rows(view, np.concatenate([np.empty(0, np.intp), *found]))


def near(view: View, place: Place, km: float | None, k: int | None) -> xr.Dataset:
    if view.is_raster:
        raise InputError("A raster has cells everywhere. Use geobatch.sample or geobatch.clip.")
    if km is None and k is None:
        raise SettingsError("Say how near: give km, or the number k, or both.")
    if km is not None and not km >= 0:
        raise SettingsError(f"km must be 0 or more, but is {km}.")
    rows, distances = nearest_rows(view, place, km, k)
    return select_rows(view, rows, distance_km=distances)


def nearest_rows(
    view: View, place: Place, km: float | None, k: int | None
) -> tuple[Indices, Floats]:
    blocks = _scan(view, partial(_nearest, place, km, k))
    return best_of(((start + rows, distances) for start, (rows, distances) in blocks), k)


def select_rows(view: View, rows: Indices, **scores: Floats) -> xr.Dataset:
    """Label the rows with the positions that they had, unless they have labels already."""
    [dim] = view.places
    selection = view.dataset.isel({dim: as_indexer(rows)})
    clashes = {name: f"{name}_input" for name in scores if name in selection.data_vars}
    coordinates = {name: (dim, values) for name, values in scores.items()}
    labels = {} if dim in selection.indexes else {dim: rows}
    return selection.rename_vars(clashes).assign_coords({**coordinates, **labels})


def distances_km(place: Place, lon: Floats, lat: Floats) -> Floats:
    return EARTH_RADIUS_KM * arc_radians(*place, lon, lat)


def lowest(costs: Floats, k: int | None) -> tuple[Indices, Floats]:
    """Return the positions and values of the k lowest. NaN is left out; of equals, the first."""
    kept = ~np.isnan(costs)
    if k is not None and kept.sum() > k:
        kept = costs <= np.partition(costs, k - 1)[k - 1]
    positions = np.flatnonzero(kept)
    positions = positions[np.argsort(costs[positions], kind="stable")[:k]]
    return positions, costs[positions]


def best_of(blocks: Iterable[tuple[Indices, Floats]], k: int | None) -> tuple[Indices, Floats]:
    """Return the positions and costs of the k lowest, given those of each block."""
    if k is not None and not (isinstance(k, int | np.integer) and k > 0):
        raise SettingsError(f"k must be a whole number, 1 or more, but is {k!r}.")
    positions, costs, waiting = np.empty(0, np.intp), np.empty(0), iter(blocks)
    while batch := list(islice(waiting, 64 if k else None)):
        positions, costs = map(np.concatenate, zip((positions, costs), *batch, strict=True))
        order = np.lexsort((positions, costs))[:k]
        positions, costs = positions[order], costs[order]
    return positions, costs


def _scan(view: View, function: Callable[[Floats, Floats], Any]) -> Iterator[tuple[int, Any]]:
    lon, lat = map(view.field, view.kind.lonlat)
    regions = list(lon.blocks())
    starts = (region[view.places[0]].start for region in regions)
    return zip(starts, lon.map(((region, function) for region in regions), lat), strict=True)


def _nearest(
    place: Place, km: float | None, k: int | None, lon: Floats, lat: Floats
) -> tuple[Indices, Floats]:
    distances = distances_km(place, lon, lat)
    return lowest(distances if km is None else np.where(distances <= km, distances, np.nan), k)
