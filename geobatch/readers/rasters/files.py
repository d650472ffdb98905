"""Maps in GeoTIFF or Zarr, read a window at a time."""

import threading
import warnings
import weakref
from abc import ABC, abstractmethod
from contextvars import copy_context
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import WGS84, Floats, crs_text
from geobatch.errors import InputError, import_extra, suggest
from geobatch.io import FileInfo, Location, find_files
from geobatch.readers.rasters.conventions import (
    crs_units_per,
    metres_per_unit,
    nodata_values,
    unpacked,
)

Affine = tuple[float, float, float, float, float, float]
"""x = a × column + b × row + c and y = d × column + e × row + f, from the first cell's corner."""

_X_NAMES, _Y_NAMES = ("x", "lon", "longitude"), ("y", "lat", "latitude")


class Raster(ABC):
    """Safe to read from several threads."""

    shape: tuple[int, int]
    block_shape: tuple[int, int]
    """The rows and columns that the file decodes at once."""
    band_names: list[str]
    affine: Affine
    crs: Any
    """As the file declares it, or None."""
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


def open_raster(location: Location, variable: str | None = None, crs: str | None = None) -> Raster:
    """`crs` is that of a map that declares none."""
    if location.stat() is None:
        return _Zarr(location, variable, crs)
    if variable:
        raise InputError(f"{location} is no Zarr store, so it has no variables. Choose bands.")
    # Users of COGs often turn the listing of folders off, which would hide a mask file.
    with import_extra("rasterio", extra="raster").Env(GDAL_DISABLE_READDIR_ON_OPEN="FALSE"):
        return _GeoTiff(location)


class _GeoTiff(Raster):
    def __init__(self, location: Location) -> None:
        self._rasterio = import_extra("rasterio", extra="raster")
        self._location, self._lock = location, threading.Lock()
        # rasterio finds its opener through a context variable, whichever thread reads.
        self._context = copy_context()
        opener = self._opener(location) if "://" in location.url else None
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # raised below
            file = self._call(self._rasterio.open, location.url, driver="GTiff", opener=opener)
        self._file = file
        weakref.finalize(self, self._context.run, file.close)
        if file.transform.is_identity or file.transform.is_degenerate:
            raise InputError(f"{location} is not georeferenced. Save it with a transform.")
        if any(dtype.startswith("complex") for dtype in file.dtypes):
            raise InputError(f"{location} holds complex numbers. Save their parts as bands.")
        self.shape, self.affine = file.shape, file.transform[:6]
        self.block_shape = file.block_shapes[0]
        # Asking GDAL for its mask doubles the cost, so the simple kinds are worked out in `decode`.
        flags = {flag.name for band in file.mask_flag_enums for flag in band}
        whole_nodata = flags == {"nodata"} and np.can_cast(file.dtypes[0], np.int32)
        self._masked = not (whole_nodata or flags == {"all_valid"})
        self._nodata = file.nodata if whole_nodata else None
        self._scaling = np.array([file.scales, file.offsets])
        self.decoding = repr((file.nodatavals, file.scales, file.offsets))
        self.crs = file.crs.to_wkt() if file.crs else None
        self.band_names = _distinct_or_numbered(file.descriptions)

    def read(self, bands: list[int], rows: slice, columns: slice) -> NDArray[Any]:
        window = (rows.start, rows.stop), (columns.start, columns.stop)
        numbers = [band + 1 for band in bands]
        stored: NDArray[Any]
        stored = self._call(self._file.read, numbers, window=window, masked=self._masked)
        return np.ma.filled(super().decode(bands, stored), np.nan) if self._masked else stored

    def decode(self, bands: list[int], stored: NDArray[Any]) -> NDArray[Any]:
        values = super().decode(bands, stored)
        if self._nodata is not None:
            values = np.where(values == self._nodata, np.nan, values)
        scales, offsets = self._scaling[:, bands]
        return (
            np.asarray(values * scales + offsets)
            if (scales != 1).any() or offsets.any()
            else values
        )

    @staticmethod
    def _opener(location: Location) -> Any:
        """Let GDAL read ranges of a remote file, with our credentials."""

        def opener(url: str, mode: str = "rb") -> Any:
            if not url.startswith(location.url.rpartition("/")[0]):  # rasterio tries a made-up name
                raise FileNotFoundError(url)
            return location.at(url).open()

        return opener

    def _call(self, function: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            with self._lock:
                return self._context.run(function, *arguments, **keywords)
        except self._rasterio.errors.RasterioError as error:
            raise InputError(
                f"{self._location} cannot be read as a GeoTIFF. Download it again, or convert it "
                "with gdal_translate."
            ) from error


class _Zarr(Raster):
    def __init__(self, location: Location, variable: str | None, crs: str | None) -> None:
        import xarray as xr
        import zarr

        try:
            with warnings.catch_warnings(
                action="ignore", category=RuntimeWarning
            ):  # unconsolidated
                options: Any = {"chunks": None, "decode_timedelta": False, "mask_and_scale": False}
                dataset = xr.open_zarr(location.zarr_store(), **options)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{location} is no GeoTIFF, nor a Zarr store that xarray opens."
            ) from error
        maps = {str(name): axes for name in dataset if (axes := _map_axes(dataset[name]))}
        if not maps:
            raise InputError(
                f"{location} has no variable with coordinates x and y, or lon and lat."
            )
        if variable is None and len(maps) > 1:
            raise InputError(f"{location} has several maps: {', '.join(maps)}. Choose a variable.")
        if (variable := variable or next(iter(maps))) not in maps:
            raise InputError(f"{location} has no map {variable!r}. {suggest(variable, maps)}")
        y, x = maps[variable]
        array = dataset[variable]
        if "geobatch:scale" in array.attrs:
            raise InputError(
                f"{variable} in {location} is stored as int8 with a scale for each cell. "
                "Sample it with geobatch.open(...).geobatch.sample."
            )
        array = array.squeeze(
            [dim for dim in array.dims if array.sizes[dim] == 1 and dim not in (y, x)]
        )
        others = [dim for dim in array.dims if dim not in (y, x)]
        if len(others) > 1 or array.dtype.kind not in "biuf":
            raise InputError(
                f"{variable} in {location} is {array.dtype} over {array.dims}. A map is numbers, "
                "with at most one more dimension for bands."
            )
        if "fill_value" not in array.encoding:  # older versions of xarray do not pass it on
            stored = zarr.open_array(location.zarr_store(), path=variable, mode="r")
            array.encoding["fill_value"] = stored.fill_value
        nodata = nodata_values(array.variable)
        self._variable, self._axes, self._bands = unpacked(array.variable, nodata), (y, x), others
        # What the CF conventions do not declare. It changes the checksum of such maps alone.
        declared = {key: array.attrs.get(key) for key in ("_FillValue", "missing_value")}
        by_cf = nodata_values(xr.Variable((), np.zeros((), array.dtype), declared))
        if nodata != by_cf:
            self.decoding = repr(list(map(float, nodata)))
        self.shape = array.sizes[y], array.sizes[x]
        chunks = dict(zip(dataset[variable].dims, array.encoding["chunks"], strict=True))
        self.block_shape = chunks[y], chunks[x]
        units = {axis: str(array[axis].attrs.get("units")) for axis in (x, y)}
        self.crs = _declared_crs(dataset, array, units[x]) or (WGS84 if x.lower() != "x" else None)
        crs = crs_text(self.crs) if self.crs else crs
        (left, width), (top, height) = (
            _spacing(unpacked(array[axis].variable, []).values * factor, axis, location)
            for axis in (x, y)
            for factor in [np.float64(crs_units_per(units[axis], crs) if crs else 1)]
        )
        self.affine = width, 0.0, left, 0.0, height, top
        labels = (
            xr.decode_cf(array[others[0]].coords.to_dataset())[others[0]].values if others else []
        )
        self.band_names = _distinct_or_numbered([f"{variable}_{v}" for v in labels] or [variable])

    def read(self, bands: list[int], rows: slice, columns: slice) -> NDArray[Any]:
        window = dict(zip(self._axes, (rows, columns), strict=True)) | dict.fromkeys(
            self._bands, bands
        )
        stored = self._variable.isel(window).load().transpose(..., *self._axes).values
        return np.asarray(stored).reshape(len(bands), *stored.shape[-2:])


def _distinct_or_numbered(names: Any) -> list[str]:
    if all(names) and len(set(names)) == len(names):
        return list(names)
    return [f"band_{number}" for number in range(1, len(names) + 1)]


def _map_axes(array: Any) -> tuple[str, str] | None:
    dims = {str(dim).lower(): str(dim) for dim in array.dims if dim in array.coords}
    pairs = zip(_Y_NAMES, _X_NAMES, strict=True)
    return next(((dims[y], dims[x]) for y, x in pairs if y in dims and x in dims), None)


def _spacing(centres: Floats, axis: str, location: Location) -> tuple[float, float]:
    """Return the edge of the first cell, and the step."""
    even, step = np.linspace(float(centres[0]), float(centres[-1]), len(centres), retstep=True)
    if not (step and np.abs(centres - even).max() <= abs(step) / 20):  # float32 labels wobble
        raise InputError(f"{axis} in {location} is not evenly spaced. Resample the map to a grid.")
    return float(even[0] - step / 2), float(step)


def _declared_crs(dataset: Any, array: Any, units: str) -> Any:
    """Look where the CF conventions, Zarr's proj convention and GDAL put it."""
    mapping = array.attrs.get("grid_mapping", "spatial_ref")
    places: list[Any] = [
        array.attrs,
        dataset[mapping].attrs if mapping in dataset.variables else {},
        dataset.attrs,
    ]
    for attributes in places:
        for key in ("crs_wkt", "spatial_ref", "proj:code", "proj:wkt2", "proj:projjson"):
            if attributes.get(key):
                return attributes[key]
        if "_CRS" in attributes:
            return attributes["_CRS"].get("wkt")
        if "grid_mapping_name" in attributes:
            from pyproj import CRS

            # CF gives the false origin in the unit of the coordinates, and pyproj takes metres.
            origin = {"false_easting", "false_northing"} & set(attributes)
            metres = {key: float(attributes[key]) * (metres_per_unit(units) or 1) for key in origin}
            return CRS.from_cf(attributes | metres).to_wkt()
    return None
