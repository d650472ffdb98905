"""Reading a tile store back: one tile's entities, found by position, id or place."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from geobatch.coordinates import check_lonlat, from_lonlat
from geobatch.errors import InputError, StoreError

_ABOUT_TILE = ("tile_id", "tile_crs", "tile_x0", "tile_y0", "tile_lon", "tile_lat")
_NEEDED = {
    **dict.fromkeys((*_ABOUT_TILE, "tile_start", "tile_count"), ("tile",)),
    **dict.fromkeys(("label", "source_id", "geometry"), ("entity",)),
    "mpp": ("entity", "reference_point"),
    "class_name": ("category",),
}


def find_tile(dataset: xr.Dataset, *, lon: float, lat: float) -> int:
    """Return the position of the tile that holds a point; of several, the most centred."""
    size = _tile_size(dataset, _ABOUT_TILE)
    check_lonlat(lon=np.array([lon], float), lat=np.array([lat], float))
    # Only nearby tiles: far from its zone, a projection gives coordinates that mean nothing.
    centres = dataset[["tile_lon", "tile_lat"]].compute()
    reach = size / 50_000
    across = np.abs((centres["tile_lon"].values - lon + 180) % 360 - 180) * np.cos(np.radians(lat))
    near = np.flatnonzero((np.abs(centres["tile_lat"].values - lat) < reach) & (across < 2 * reach))
    corners = dataset[["tile_crs", "tile_x0", "tile_y0"]].isel(tile=near).compute()
    holders = []
    for index, crs, x0, y0 in zip(near, *(v.values for v in corners.values()), strict=True):
        x, y = np.round(from_lonlat(str(crs), lon=lon, lat=lat), 6)
        if x0 <= x < x0 + size and y0 <= y < y0 + size:
            holders.append((np.hypot(x - x0 - size / 2, y - y0 - size / 2), int(index)))
    if not holders:
        raise InputError(
            f"No tile holds longitude {lon:g}, latitude {lat:g}. The point is outside the input, "
            "or its tile had too few entities."
        )
    return min(holders)[1]


def _tile_size(dataset: xr.Dataset, needed: Iterable[str] = _NEEDED) -> float:
    if "geobatch:tile_size" not in dataset.attrs:
        raise StoreError("This Dataset holds no tiles. Open a store that a tile job wrote.")
    if "tile" not in dataset.dims:
        raise InputError("This Dataset has no tile dimension. Select with a list: isel(tile=[3]).")
    for name in needed:
        dims = _NEEDED[name]
        if name not in dataset.variables or dataset.variables[name].dims != dims:
            raise InputError(
                f"This Dataset lacks {name}({', '.join(dims)}). Keep every variable, and filter "
                "tiles with isel, as in isel(tile=(ds.tile_count > 50).values), not with where."
            )
    return float(dataset.attrs["geobatch:tile_size"])


def _check_order(dataset: xr.Dataset) -> None:
    whole = {
        "entity": dataset.attrs["geobatch:entities"],
        "category": dataset.attrs["geobatch:classes"],
    }
    for dim, size in whole.items():
        positions = dataset.indexes.get(dim, pd.RangeIndex(dataset.sizes[dim]))
        if not positions.equals(pd.RangeIndex(size)):
            raise InputError(
                f"This Dataset was sorted or selected along {dim}, so tile_start and label no "
                "longer point at the right things. Select along tile instead."
            )


def checked_tile_size(dataset: xr.Dataset) -> float:
    """Return a tile's side, if the Dataset still has all that its tiles point at."""
    size = _tile_size(dataset)
    _check_order(dataset)
    return size


def load_tile(dataset: xr.Dataset, index: int | str) -> xr.Dataset:
    """Cut a Dataset down to one tile and its entities, and read them."""
    checked_tile_size(dataset)
    if isinstance(index, str):
        if not len(found := np.flatnonzero(dataset["tile_id"].values == index)):
            raise InputError(f"No tile has the id {index!r}.")
        index = int(found[0])
    if not -dataset.sizes["tile"] <= index < dataset.sizes["tile"]:
        raise InputError(f"There is no tile {index}: there are {dataset.sizes['tile']:,}.")
    one = dataset.isel(tile=index)
    one = one.assign(one[["tile_start", "tile_count"]].compute(scheduler="synchronous"))
    start, count = int(one["tile_start"]), int(one["tile_count"])
    return one.isel(entity=slice(start, start + count)).compute(scheduler="synchronous")


def entity_matrix(loaded: xr.Dataset) -> xr.DataArray:
    import shapely

    names, labels, mpp = (loaded[name].values for name in ("class_name", "label", "mpp"))
    one_hot = labels[:, None] == np.arange(len(names))
    coordinates: dict[str, Any] = {name: loaded[name].item() for name in _ABOUT_TILE}
    coordinates |= {
        "feature": [*map(str, names), *map(str, loaded["reference_point"].values)],
        "label": ("entity", labels),
        "class_name": ("entity", names[labels]),
        "source_id": ("entity", loaded["source_id"].values),
        "geometry": ("entity", shapely.from_wkb(loaded["geometry"].values)),
    }
    values = np.hstack([one_hot.astype(mpp.dtype), mpp])
    return xr.DataArray(values, coordinates, ("entity", "feature"), name="entities")
