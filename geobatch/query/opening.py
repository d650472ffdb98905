"""A store, several of them, or anyone's raster, as a plain xarray Dataset."""

import os
from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import pandas as pd
import xarray as xr
from xarray.core.indexing import LazilyIndexedArray

from geobatch.errors import NotAStoreError, SettingsError
from geobatch.io import Location, PathLike, StorageOptions, locate
from geobatch.io.ahead import map_all
from geobatch.places.georeference import GRID_MAPPING
from geobatch.query.additions import added_variables
from geobatch.query.origin import Origin
from geobatch.query.stored import StoredArray
from geobatch.readers.columns import frame_index
from geobatch.readers.crs import settled_crs
from geobatch.store.documents import read_json
from geobatch.store.metadata import ZARR_JSON
from geobatch.store.reading import Store


def open(
    path: PathLike | Sequence[PathLike],
    *,
    decode: str | None = None,
    crs: str | None = None,
    override_crs: bool = False,
    storage_options: StorageOptions = None,
) -> xr.Dataset:
    """Open a finished store, or anyone's raster or table of vectors, as a lazy Dataset.

    Variables stored as int8 or float16 come as float32. Those that xarray added are shown too.
    Reading a shard that is lost or altered raises an error, where Zarr alone gives missing values.

    Parameters
    ----------
    path
        A store, a GeoTIFF, a VRT, a NetCDF file, a Zarr store, or Parquet with a column of vectors.
        A list is joined: stores with equal encoders by rows, and those of the same places side by
        side.
    decode
        "alphaearth" or "tessera", for a file whose attributes do not say how it is quantised.
    crs
        The CRS of a file that declares none.
    override_crs
        Use `crs` even where the file declares another.
    """
    paths = [path] if isinstance(path, str | os.PathLike) else list(path)
    if not paths:
        raise SettingsError("The list of stores is empty. Give at least one.")
    locations = [locate(one, storage_options) for one in paths]
    at_once = max(location.requests_at_once for location in locations)
    found = map_all(store_at, locations, at_once) if paths[1:] else [store_at(locations[0])]
    if all(found) and (decode or override_crs):
        raise SettingsError(
            f"{locations[0]} is a geobatch store, which says itself how to decode and place its "
            f"values. Leave {'decode' if decode else 'override_crs'} out."
        )

    def open_one(store: Store | None, location: Location) -> xr.Dataset:
        if not store:
            from geobatch.query.foreign import open_foreign

            return open_foreign(location, decode=decode, crs=crs, override_crs=override_crs)
        if crs and all(found):
            settled_crs(store.manifest["places"].get("crs", "EPSG:4326"), crs, None, location)
        return open_store(store)

    datasets = list(map(open_one, found, locations, strict=True))
    if len(datasets) == 1:
        return datasets[0]
    from geobatch.query.joining import join

    return join(locations, datasets)


def store_at(location: Location) -> Store | None:
    """Return the finished store that is there, or None if it is a file of others that opens."""
    try:
        return Store.open(location)
    except NotAStoreError:
        from geobatch.readers.rasters.opening import format_of

        if format_of(location):
            return None
        if not (location.stat() or location.children()):
            raise
    raise NotAStoreError(
        f"{location} is not a geobatch store, nor a GeoTIFF, a VRT, a NetCDF file, a Zarr store or "
        "a Parquet table of vectors."
    )


def open_store(store: Store) -> xr.Dataset:
    """There is a Dask chunk for each shard."""
    root = read_json(store.location / ZARR_JSON)
    added = added_variables(store, root)
    arrays = [StoredArray(store, name) for name in store.layout.arrays]
    scales = {array.scales for array in arrays}
    variables = {
        array.name: xr.Variable(array.dims, LazilyIndexedArray(array), deepcopy(array.attributes))
        for array in arrays
        if array.name not in scales
    }
    if GRID_MAPPING in variables and not variables[GRID_MAPPING].dims:
        # Only its attributes mean anything, and xarray deletes its chunk when it writes it again.
        variables[GRID_MAPPING] = variables[GRID_MAPPING].copy(data=np.zeros((), np.int32))
    attributes = store.layout.attributes | root.get("attributes", {})
    opened = xr.decode_cf(xr.Dataset(variables, attrs=attributes))
    chunks = {dim: extent for group in store.layout.groups for dim, extent in group.block.items()}
    token = f"{store.location}:{store.fingerprint}"
    opened = opened.chunk({dim: chunks.get(str(dim), -1) for dim in opened.dims}, token=token)
    # xarray decodes times and fill values itself, and notes that it did in the encoding.
    plain = {
        array.name: array
        for array in arrays
        if array.name in variables
        and not {"units", "_FillValue"} & set(opened.variables[array.name].encoding)
    }
    stores = dict.fromkeys(variables, (store,))
    origin = Origin(opened, plain, stores, dict.fromkeys(store.manifest["features"], store))
    dataset = origin.dataset()
    if added is not None:
        dataset.update(added)
    return with_positions(dataset)


def with_positions(dataset: xr.Dataset) -> xr.Dataset:
    """Number what `tile_start` and `label` point at, so that a reordering shows."""
    dataset = dataset.set_coords(frame_index.levels(dataset.variables))  # so selections keep it
    if "geobatch:entities" not in dataset.attrs:
        return dataset
    dims = ("entity", "category")
    return dataset.assign_coords({dim: pd.RangeIndex(dataset.sizes[dim]) for dim in dims})
