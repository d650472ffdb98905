"""A store as a plain xarray Dataset."""

from dataclasses import dataclass

import xarray as xr

from geobatch.io import PathLike, StorageOptions, locate
from geobatch.store.quantise import SCALE_ATTRIBUTE
from geobatch.store.reading import Store
from geobatch.store.strict import StrictStore

_ORIGIN = "geobatch"


@dataclass(frozen=True)
class Origin:
    """The store behind a Dataset, and how to tell that the Dataset still shows it unchanged."""

    store: Store
    dask_names: dict[str, str]
    """Dask names an array after its whole history, so any slice or sum has another name."""

    @staticmethod
    def of(dataset: xr.Dataset) -> "Origin | None":
        origin = dataset.encoding.get(_ORIGIN)
        return origin if isinstance(origin, Origin) else None

    def shows(self, dataset: xr.Dataset, name: str) -> bool:
        data = dataset.variables[name]._data
        return name in self.dask_names and getattr(data, "name", None) == self.dask_names[name]


def open(path: PathLike, *, storage_options: StorageOptions = None) -> xr.Dataset:
    """Open a finished store lazily, with a Dask chunk for each shard and int8 decoded.

    Reading a shard that is lost or altered raises an error, where Zarr alone gives missing values.
    """
    store = Store.open(locate(path, storage_options))
    chunks = {dim: extent for sweep in store.layout.sweeps for dim, extent in sweep.block.items()}
    dataset = xr.open_zarr(StrictStore.of(store), consolidated=True, zarr_format=3, chunks=None)
    token = f"{store.location}:{store.fingerprint}"
    dataset = decode(dataset.chunk(dict.fromkeys(dataset.dims, -1) | chunks, token=token))
    names = {
        str(name): value.data.name for name, value in dataset.variables.items() if value.chunks
    }
    dataset.encoding[_ORIGIN] = Origin(store, names)
    return dataset


def decode(dataset: xr.Dataset) -> xr.Dataset:
    """Turn int8 levels and their scales back into float32 vectors."""
    for name, levels in list(dataset.data_vars.variables.items()):
        attributes = dict(levels.attrs)
        if scales := attributes.pop(SCALE_ATTRIBUTE, None):
            dataset[name] = (levels.dims, (levels * dataset.variables[scales]).data, attributes)
            del dataset[scales]
    return dataset
