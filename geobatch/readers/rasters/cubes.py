"""Anyone's Zarr store or NetCDF file as a Dataset of its stored numbers."""

import json
import threading
import warnings
from collections.abc import Hashable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from geobatch.errors import InputError, StoreError, import_extra
from geobatch.io import Location
from geobatch.readers.rasters.decoding import QUANTISATION
from geobatch.readers.rasters.grids import coordinates_of
from geobatch.readers.rasters.lazy import Key, lazy_variable
from geobatch.readers.rasters.values import decoded

_AS_STORED: dict[str, Any] = {
    "chunks": None,
    "mask_and_scale": False,
    "decode_times": False,
    "decode_timedelta": False,
}
_LINKS = ("grid_mapping", "bounds")
"""Attributes that name another variable, which is then no map."""
_NOT_OPENED = (OSError, ValueError, KeyError, TypeError, IndexError)


def open_zarr(location: Location) -> xr.Dataset:
    root = _document(location)
    if "geobatch_run_is_unfinished" in root:
        raise StoreError(
            f"{location} is unfinished: its job is running or was interrupted. "
            "Run the same job again to finish it."
        )
    attributes = root.get("attributes") or {}
    if isinstance(levels := attributes.get("multiscales"), dict) and levels.get("layout"):
        finest = str(levels["layout"][0]["asset"])
        if ".." not in finest and _document(location / finest).get("node_type") == "group":
            return _with_coordinates(_group(location / finest, attributes | levels["layout"][0]))
    parent: dict[str, Any] = {}
    if "geoemb:type" not in attributes and location.url.rpartition("://")[2].count("/") > 1:
        with suppress(OSError, InputError, StoreError):  # it may be closed to us
            parent = _document(location.at(location.url.rpartition("/")[0])).get("attributes") or {}
    # Tessera says at the root how to decode the group of each zone.
    inherited = {key: value for key, value in parent.items() if key.startswith("geoemb:")}
    return _with_coordinates(_group(location, inherited if QUANTISATION in inherited else {}))


def _document(location: Location) -> dict[str, Any]:
    """Return a node's `zarr.json`, or as much of it as Zarr 2 keeps in `.zattrs`."""
    with suppress(FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return dict(json.loads((location / "zarr.json").read()))
    with suppress(FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return {"attributes": dict(json.loads((location / ".zattrs").read()))}
    return {}


def _group(location: Location, inherited: dict[str, Any]) -> xr.Dataset:
    import zarr
    from zarr.errors import ZarrUserWarning

    store = location.zarr_store()
    try:  # both warn of a store that is not consolidated, or that holds other files
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            warnings.simplefilter("ignore", ZarrUserWarning)
            dataset: xr.Dataset = xr.open_zarr(store, **_AS_STORED)
            groups = (
                [] if dataset.data_vars else sorted(zarr.open_group(store, mode="r").group_keys())
            )
    except _NOT_OPENED as error:
        raise InputError(
            f"{location} is no GeoTIFF, nor a Zarr store that xarray opens."
        ) from error
    if groups:
        raise InputError(
            f"{location} holds the groups {', '.join(groups[:8])}{', …' * (len(groups) > 8)}. "
            f"Open one of them, such as {location / groups[0]}."
        )
    for name, variable in dataset.data_vars.variables.items():
        # xarray gives the shards, where there are any, though their chunks are read one by one.
        blocks = zip(variable.dims, variable.encoding["chunks"], strict=True)
        variable.encoding["preferred_chunks"] = dict(blocks)
        if "fill_value" not in variable.encoding:  # older versions of xarray do not pass it on
            variable.encoding["fill_value"] = zarr.open_array(
                store, path=str(name), mode="r"
            ).fill_value
    kept = {k: v for k, v in inherited.items() if k.startswith(("geoemb:", "proj:", "spatial:"))}
    dataset.attrs = kept | dataset.attrs
    return dataset


class _NetCDF:
    """Neither library that reads the format is safe in threads, so they take turns."""

    def __init__(self, location: Location) -> None:
        self.location, self._lock, self._held = location, threading.RLock(), ExitStack()
        self._dataset: xr.Dataset | None = None

    def __reduce__(self) -> Any:
        return _NetCDF, (self.location,)

    def __del__(self) -> None:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of mapped arrays
            self._held.close()

    @property
    def dataset(self) -> xr.Dataset:
        with self._lock:
            if self._dataset is None:
                self._dataset = self._held.enter_context(self._open())
            return self._dataset

    def _open(self) -> xr.Dataset:
        file: Any
        if (head := bytes(self.location.read(0, 4))) == b"CDF\x05":
            raise InputError(f"{self.location} is in the format CDF-5. Convert it with nccopy -4.")
        is_classic = head.startswith(b"CDF")
        if not is_classic:
            import_extra("h5netcdf", extra="netcdf")
            import_extra("h5py", extra="netcdf")
        if is_classic or "://" not in self.location.url:  # SciPy reads a stream whole
            file = self._held.enter_context(self.location.as_path())
        else:
            file = self._held.enter_context(self.location.open())
        try:
            engine = "scipy" if is_classic else "h5netcdf"
            return xr.open_dataset(file, engine=engine, cache=False, **_AS_STORED)
        except _NOT_OPENED as error:
            raise self._damaged() from error

    def read(self, name: Hashable, key: Key) -> NDArray[Any]:
        with self._lock:
            return np.asarray(self.dataset.variables[name][key].values)

    def _damaged(self) -> InputError:
        return InputError(
            f"{self.location} is damaged or cut short, or is an HDF5 file that is not NetCDF."
        )


def open_netcdf(location: Location) -> xr.Dataset:
    file, variables = _NetCDF(location), {}
    for name, stored in file.dataset.variables.items():
        if stored.ndim < 2 or stored.dtype.kind not in "biuf":
            variables[name] = stored.to_base_variable().compute()
            continue
        variables[name] = lazy_variable(partial(file.read, name), dict(stored.sizes), stored.dtype)
        # What is not cut into chunks lies a row after another.
        rows = dict.fromkeys(stored.dims[:-1], 1) | {stored.dims[-1]: stored.shape[-1]}
        variables[name].attrs = dict(stored.attrs)
        variables[name].encoding = {
            "preferred_chunks": stored.encoding.get("preferred_chunks", rows)
        }
    dataset = xr.Dataset(variables, attrs=file.dataset.attrs).set_coords(file.dataset.coords)
    return _with_coordinates(dataset)


def _with_coordinates(dataset: xr.Dataset) -> xr.Dataset:
    """Decode the axes and the times, and add the axes that only a transform gives."""
    for variable in list(dataset.data_vars.variables.values()):
        about = dataset.attrs | variable.attrs
        dims, transform = about.get("spatial:dimensions", ()), about.get("spatial:transform")
        if transform and len(dims) == 2 and set(dims) <= set(variable.dims) - set(dataset.coords):
            a, b, c, d, e, f = transform[:6]
            if about.get("spatial:registration") == "node":  # it places the first cell's centre
                c, f = c - (a + b) / 2, f - (d + e) / 2
            shape = variable.sizes[dims[0]], variable.sizes[dims[1]]
            placed = coordinates_of((a, b, c, d, e, f), dims, shape)
            if "spatial_ref" in dataset.variables:
                placed["spatial_ref"].attrs |= dataset.variables["spatial_ref"].attrs
            dataset = dataset.assign_coords(placed)
    for name, variable in list(dataset.variables.items()):
        is_time = " since " in str(variable.attrs.get("units"))
        if is_time and variable.dtype.kind in "iuf":
            # Such units as "months since" have no one meaning, so they stay numbers.
            with suppress(ValueError, OverflowError):
                dataset[name] = xr.decode_cf(
                    xr.Dataset({"_": variable.to_base_variable()})
                ).variables["_"]
        elif name in dataset.dims and {"scale_factor", "add_offset"} & set(variable.attrs):
            dataset = dataset.assign_coords({name: decoded(variable.to_base_variable())})
    links = (one.attrs.get(key) for one in dataset.variables.values() for key in _LINKS)
    return dataset.set_coords({*map(str, links), "spatial_ref"} & set(dataset.variables))
