"""A store as a plain xarray Dataset."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from xarray.core.indexing import LazilyIndexedArray

from geobatch.io import PathLike, StorageOptions, locate
from geobatch.places.georeference import GRID_MAPPING
from geobatch.query.additions import added_variables
from geobatch.query.stored import StoredArray
from geobatch.readers.columns import frame_index
from geobatch.store.documents import read_json
from geobatch.store.metadata import ZARR_JSON
from geobatch.store.reading import Store

_ORIGIN = "geobatch"


@dataclass(frozen=True, eq=False, repr=False)
class Origin:
    """The store behind a Dataset, and how to tell that the Dataset still shows it unchanged."""

    store: Store
    opened: xr.Dataset
    """The Dataset as it was opened, out of the user's reach."""

    @staticmethod
    def of(dataset: xr.Dataset) -> "Origin | None":
        origin = dataset.encoding.get(_ORIGIN)
        return origin if isinstance(origin, Origin) else None

    def shows(self, dataset: xr.Dataset, name: str) -> bool:
        """Tell whether a variable holds the whole stored array of that name."""
        stored = self.opened.variables.get(name)
        return stored is not None and same_history(dataset.variables[name], stored)

    def is_foreign(self, dataset: xr.Dataset, name: str) -> bool:
        """Tell whether a variable is known to come from another store."""
        encoding = dataset.variables[name].encoding if name in dataset.variables else {}
        return bool(encoding.get(_ORIGIN, self.store.fingerprint) != self.store.fingerprint)

    def __repr__(self) -> str:
        return f"Origin({self.store.location})"

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def dask_name(variable: xr.Variable[Any, Any]) -> str | None:
    """Dask's name for an array stands for its values: any slice, sum or edit has another."""
    return None if variable.__dask_graph__() is None else variable.data.name


def same_history(one: xr.Variable[Any, Any], opened: xr.Variable[Any, Any]) -> bool:
    return one.dims == opened.dims and dask_name(one) == dask_name(opened) is not None


def open(path: PathLike, *, storage_options: StorageOptions = None) -> xr.Dataset:
    """Open a finished store lazily, with a Dask chunk for each shard.

    Variables stored as int8 or float16 come as float32. Those that xarray added are shown too.
    Reading a shard that is lost or altered raises an error, where Zarr alone gives missing values.
    """
    store = Store.open(locate(path, storage_options))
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
    dataset = opened.copy(deep=True)  # an assignment changes a Dask array in place
    for name in store.manifest["features"]:
        dataset.variables[name].encoding[_ORIGIN] = store.fingerprint
    if added is not None:
        dataset.update(added)
    dataset = with_positions(dataset)
    dataset.encoding[_ORIGIN] = Origin(store, opened)
    return dataset


def with_positions(dataset: xr.Dataset) -> xr.Dataset:
    """Number what `tile_start` and `label` point at, so that a reordering shows."""
    dataset = dataset.set_coords(frame_index.levels(dataset.variables))  # so selections keep it
    if "geobatch:entities" not in dataset.attrs:
        return dataset
    dims = ("entity", "category")
    return dataset.assign_coords({dim: pd.RangeIndex(dataset.sizes[dim]) for dim in dims})
