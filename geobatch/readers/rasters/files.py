"""Maps in GeoTIFF or Zarr, read a window at a time."""

import threading
import warnings
import weakref
from abc import ABC, abstractmethod
from contextvars import copy_context
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.errors import InputError, import_extra, suggest
from geobatch.geometry.grid import Grid
from geobatch.io import FileInfo, Location, find_files
from geobatch.quantise import SCALE_ATTRIBUTE
from geobatch.readers.crs import settled_crs
from geobatch.readers.rasters.grids import grid_of, raster_dims
from geobatch.readers.rasters.values import (
    CF_NODATA,
    decoded,
    nodata_values,
    numbers,
    valid_range,
)


class Raster(ABC):
    """Safe to read from several threads."""

    grid: Grid
    block_shape: tuple[int, int]
    """The rows and columns that the file decodes at once."""
    band_names: list[str]
    decoding = ""
    """What else decides the values, if it can come from a file beside the map."""

    @abstractmethod
    def read(self, bands: list[int], rows: slice, columns: slice) -> NDArray[Any]:
        """Return `(bands, rows, columns)` values that have yet to be decoded."""

    def decode(self, bands: list[int], stored: NDArray[Any]) -> NDArray[Any]:
        """Turn `(..., bands)` values into floats, scaled as the file says, with NaN for nodata."""
        return stored.astype(np.promote_types(stored.dtype, np.float32), copy=False)


def raster_files(location: Location) -> list[FileInfo]:
    """List a store's files, or a GeoTIFF and the mask that may lie beside it."""
    mask = location.at(f"{location.url}.msk").stat()
    return sorted([*find_files(location), *filter(None, [mask])], key=lambda file: file.url)


def open_raster(
    location: Location, variable: str | None, crs: str | None, *, override_crs: bool
) -> Raster:
    if location.stat() is None:
        return _Zarr(location, variable, crs, override_crs)
    if not (head := bytes(location.read(0, 512))).startswith((b"II*", b"II+", b"MM\0")):
        from geobatch.readers.formats import other_format

        raise InputError(
            f"{location} is {other_format(head) or 'not a TIFF file'}. A map must be a GeoTIFF or "
            "a Zarr store. Convert other rasters with gdal_translate, or with xarray's to_zarr."
        )
    if variable:
        raise InputError(f"{location} is no Zarr store, so it has no variables. Choose bands.")
    # Users of COGs often turn the listing of folders off, which would hide a mask file.
    with import_extra("rasterio", extra="raster").Env(GDAL_DISABLE_READDIR_ON_OPEN="FALSE"):
        return _GeoTiff(location, crs, override_crs)


class _GeoTiff(Raster):
    def __init__(self, location: Location, crs: str | None, override_crs: bool) -> None:
        self._rasterio = import_extra("rasterio", extra="raster")
        self._location, self._lock = location, threading.Lock()
        # rasterio finds its opener through a context variable, whichever thread reads.
        self._context = copy_context()
        opener = partial(_open_remote, location) if "://" in location.url else None
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # raised below
            file = self._call(self._rasterio.open, location.url, driver="GTiff", opener=opener)
        self._file = file
        weakref.finalize(self, self._context.run, file.close)
        if file.transform.is_identity or file.transform.is_degenerate:
            raise InputError(f"{location} is not georeferenced. Save it with a transform.")
        if any(dtype.startswith("complex") for dtype in file.dtypes):
            raise InputError(f"{location} holds complex numbers. Save their parts as bands.")
        if not (crs := settled_crs(file.crs and file.crs.to_wkt(), crs, override_crs, location)):
            raise InputError(f"{location} has no CRS, so it cannot be placed on Earth. Give crs.")
        self.grid = Grid(crs, file.transform[:6], file.shape)
        self.block_shape = file.block_shapes[0]
        # Asking GDAL for its mask doubles the cost, so the simple kinds are worked out in `decode`.
        flags = {flag.name for band in file.mask_flag_enums for flag in band}
        whole_nodata = flags == {"nodata"} and np.can_cast(file.dtypes[0], np.int32)
        self._masked = not (whole_nodata or flags == {"all_valid"})
        self._nodata = file.nodata if whole_nodata else None
        self._scaling = np.array([file.scales, file.offsets])
        self.decoding = repr((file.nodatavals, file.scales, file.offsets))
        limits = [
            valid_range(
                file.tags() | file.tags(band) | {"scale_factor": scale, "add_offset": offset},
                np.dtype(file.dtypes[0]),
            )
            for band, scale, offset in zip(file.indexes, file.scales, file.offsets, strict=True)
        ]
        self._limits = np.array([one or (-np.inf, np.inf) for one in limits]).T
        self.decoding += repr(limits) if any(limits) else ""
        self.band_names = _distinct_or_numbered(file.descriptions)

    def read(self, bands: list[int], rows: slice, columns: slice) -> NDArray[Any]:
        window = (rows.start, rows.stop), (columns.start, columns.stop)
        indexes = [band + 1 for band in bands]
        stored: NDArray[Any]
        stored = self._call(self._file.read, indexes, window=window, masked=self._masked)
        return np.ma.filled(super().decode(bands, stored), np.nan) if self._masked else stored

    def decode(self, bands: list[int], stored: NDArray[Any]) -> NDArray[Any]:
        values = super().decode(bands, stored)
        if self._nodata is not None:
            values = np.where(values == self._nodata, np.nan, values)
        (scales, offsets), (low, high) = self._scaling[:, bands], self._limits[:, bands]
        if (scales != 1).any() or offsets.any():
            values = values * scales + offsets
        if np.isfinite([low, high]).any():
            values = np.where((values < low) | (values > high), np.nan, values)
        return values

    def _call(self, function: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            with self._lock:
                return self._context.run(function, *arguments, **keywords)
        except self._rasterio.errors.RasterioError as error:
            raise InputError(
                f"{self._location} is a TIFF file that is damaged or cut short. Download it again."
            ) from error


def _open_remote(location: Location, url: str, mode: str = "rb") -> Any:
    """Let GDAL read ranges of a remote file, with our credentials."""
    if not url.startswith(location.url.rpartition("/")[0]):  # rasterio tries a made-up name
        raise FileNotFoundError(url)
    return location.at(url).open()


class _Zarr(Raster):
    def __init__(
        self, location: Location, variable: str | None, crs: str | None, override_crs: bool
    ) -> None:
        import xarray as xr
        import zarr

        options: Any = {"chunks": None, "decode_timedelta": False, "mask_and_scale": False}
        try:  # xarray warns of a store that is not consolidated
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                dataset = xr.open_zarr(location.zarr_store(), **options)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{location} is no GeoTIFF, nor a Zarr store that xarray opens."
            ) from error
        scales = {one.attrs.get(SCALE_ATTRIBUTE) for one in dataset.variables.values()}
        dataset = dataset.set_coords(scales & set(dataset.variables))
        maps = {str(name): dims for name in dataset if (dims := raster_dims(dataset[name]))}
        if not maps:
            raise InputError(
                f"{location} has no variable with coordinates x and y, or lon and lat."
            )
        if variable is None and len(maps) > 1:
            raise InputError(f"{location} has several maps: {', '.join(maps)}. Choose a variable.")
        if (variable := variable or next(iter(maps))) not in maps:
            raise InputError(f"{location} has no map {variable!r}. {suggest(variable, maps)}")
        dims, array = maps[variable], dataset[variable]
        chunks = dict(zip(array.dims, array.encoding["chunks"], strict=True))
        self.block_shape = chunks[dims[0]], chunks[dims[1]]
        array = array.squeeze([d for d in array.dims if array.sizes[d] == 1 and d not in dims])
        others = [dim for dim in array.dims if dim not in dims]
        if len(others) > 1 or array.dtype.kind not in "biuf":
            raise InputError(
                f"{variable} in {location} is {array.dtype} over {array.dims}. A map is numbers, "
                "with at most one more dimension for bands."
            )
        if "fill_value" not in array.encoding:  # older versions of xarray do not pass it on
            stored = zarr.open_array(location.zarr_store(), path=variable, mode="r")
            array.encoding["fill_value"] = stored.fill_value
        alone = dataset.drop_vars(set(maps) - {variable})
        self.grid = grid_of(alone, crs, override_crs=override_crs, source=location)
        self._array, self._bands = array, others
        # What xarray alone would not mask. It changes the checksum of such maps alone.
        nodata = nodata_values(array.variable)
        if set(nodata) != set(numbers(*map(array.attrs.get, CF_NODATA))):
            self.decoding = repr(list(map(float, nodata)))
        self.decoding += str(valid_range(array.attrs, array.dtype) or "")
        labels = [xr.decode_cf(array[dim].coords.to_dataset())[dim].values for dim in others]
        names = [f"{variable}_{label}" for along in labels for label in along]
        self.band_names = _distinct_or_numbered(names or [variable])

    def read(self, bands: list[int], rows: slice, columns: slice) -> NDArray[Any]:
        from geobatch.readers.rasters.decoding import dequantised

        window = dict(zip(self.grid.dims, (rows, columns), strict=True))
        part = self._array.isel(window | dict.fromkeys(self._bands, bands)).to_dataset()
        values = decoded(dequantised(part).variables[self._array.name].load())
        planes = values.transpose(..., *self.grid.dims).values
        return planes.reshape(len(bands), *planes.shape[-2:])


def _distinct_or_numbered(names: Any) -> list[str]:
    if all(names) and len(set(names)) == len(names):
        return list(names)
    return [f"band_{number}" for number in range(1, len(names) + 1)]
