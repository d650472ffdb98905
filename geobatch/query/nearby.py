"""Rows and tiles by place. Only their coordinates are read, a block at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from geobatch.coordinates import EARTH_RADIUS_KM, Floats
from geobatch.errors import InputError, SettingsError
from geobatch.geometry.grid import Indices
from geobatch.query.fields import as_indexer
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
    best = Best(k)
    for start, (rows, distances) in _scan(view, partial(_nearest, place, km, k)):
        best.add(start + rows, distances)
    return best.result()


def select_rows(view: View, rows: Indices, **scores: Floats) -> xr.Dataset:
    """Label the rows with the positions that they had, unless they have labels already."""
    [dim] = view.places
    selection = view.dataset.isel({dim: as_indexer(rows)})
    clashes = {name: f"{name}_input" for name in scores if name in selection.data_vars}
    coordinates = {name: (dim, values) for name, values in scores.items()}
    labels = {} if dim in selection.indexes else {dim: rows}
    return selection.rename_vars(clashes).assign_coords({**coordinates, **labels})


def distances_km(place: Place, lon: Floats, lat: Floats) -> Floats:
    """Great-circle distances, by the haversine formula."""
    east, north = np.radians(lon - place[0]), np.radians(lat - place[1])
    across = np.cos(np.radians(lat)) * np.cos(np.radians(place[1]))
    chord = np.sqrt(np.sin(north / 2) ** 2 + across * np.sin(east / 2) ** 2)
    return np.asarray(2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(chord, 1)))


def lowest(costs: Floats, k: int | None) -> tuple[Indices, Floats]:
    """Return the positions and values of the k lowest. NaN is left out; of equals, the first."""
    kept = ~np.isnan(costs)
    if k is not None and kept.sum() > k:
        kept = costs <= np.partition(costs, k - 1)[k - 1]
    positions = np.flatnonzero(kept)
    positions = positions[np.argsort(costs[positions], kind="stable")[:k]]
    return positions, costs[positions]


class Best:
    """The k lowest costs of all that are added, whatever blocks they come in."""

    def __init__(self, k: int | None) -> None:
        if k is not None and not (isinstance(k, int | np.integer) and k > 0):
            raise SettingsError(f"k must be a whole number, 1 or more, but is {k!r}.")
        self._k = k
        self._parts: list[tuple[Indices, Floats]] = [(np.empty(0, np.intp), np.empty(0))]

    def add(self, positions: Indices, costs: Floats) -> None:
        self._parts.append((positions, costs))
        if self._k and len(self._parts) > 64:
            self._parts = [self.result()]

    def result(self) -> tuple[Indices, Floats]:
        positions, costs = map(np.concatenate, zip(*self._parts, strict=True))
        order = np.lexsort((positions, costs))[: self._k]
        return positions[order], costs[order]


def _scan(view: View, function: Callable[[Floats, Floats], Any]) -> list[tuple[int, Any]]:
    lon, lat = map(view.field, view.lonlat_names)
    regions = list(lon.blocks())
    starts = (region[view.places[0]].start for region in regions)
    return list(zip(starts, lon.map(((r, function) for r in regions), lat), strict=True))


def _nearest(
    place: Place, km: float | None, k: int | None, lon: Floats, lat: Floats
) -> tuple[Indices, Floats]:
    distances = distances_km(place, lon, lat)
    return lowest(distances if km is None else np.where(distances <= km, distances, np.nan), k)
