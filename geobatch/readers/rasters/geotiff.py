"""A GeoTIFF or VRT as a Dataset of its stored numbers."""

import json
import math
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import Context
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from geobatch.errors import InputError, import_extra
from geobatch.io import Location
from geobatch.readers.rasters.decoding import Tabulated, Unpacking
from geobatch.readers.rasters.grids import coordinates_of
from geobatch.readers.rasters.lazy import Key, lazy_variable, positions
from geobatch.readers.rasters.opener import Opener, shared_context
from geobatch.readers.rasters.tiff_blocks import read_block
from geobatch.readers.rasters.values import (
    NAMES_ATTRIBUTE,
    NAMES_TAG,
    RANGE,
    WHOLE_ATTRIBUTE,
    numbers,
    valid_range,
)
from geobatch.readers.rasters.vrt import Mosaic

BANDS = "band_data"
"""The one variable, named as rioxarray names it."""

HEADER = "geobatch_header"
"""In the Dataset's encoding, as text: what places and scales the values. Stores hold its digest."""

_CACHED_BYTES = 2**25
"""GDAL keeps the blocks that it decodes until the file is closed, up to a share of all memory."""

# Users of COGs often turn the listing of folders off, which would hide a mask file. And GDAL's own
# threads could not find the opener, which rasterio keeps in a context variable.
_SETTINGS = {"GDAL_DISABLE_READDIR_ON_OPEN": "FALSE", "GDAL_NUM_THREADS": 1, "VRT_NUM_THREADS": 1}
_TAGS = ("flag_values", "flag_masks", "flag_meanings", "units", "long_name")

_first_use = threading.Lock()


class _Handle:
    """An open file, which one thread uses at a time."""

    def __init__(self, path: str, driver: str, opener: Opener | None = None) -> None:
        with _first_use:
            self.context = shared_context().copy() if driver == "VRT" else Context()
        self.cached_bytes, self._opener = 0, opener
        options = {"driver": driver, "opener": opener}
        rasterio = import_extra("rasterio", extra="raster")
        unplaced = rasterio.errors.NotGeoreferencedWarning  # it becomes an error later
        with warnings.catch_warnings(action="ignore", category=unplaced):
            self.file = self.call(rasterio.open, path, **options)
        self.close = weakref.finalize(self, self.context.run, self.file.close)

    def call(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        def run() -> Any:
            with import_extra("rasterio", extra="raster").Env(**_SETTINGS):
                return function(*arguments, **keywords)

        with self._opener.raising() if self._opener else nullcontext():
            return self.context.run(run)


class _TiffFile:
    """Each thread that reads is lent a handle of its own, so that they decode side by side."""

    def __init__(self, location: Location, mosaic: Mosaic | None) -> None:
        self.location, self.mosaic = location, mosaic
        self._idle: list[_Handle] = []
        self._absent: set[str] = set()

    def __reduce__(self) -> Any:
        return _TiffFile, (self.location, self.mosaic)

    @contextmanager
    def lent(self) -> Iterator[_Handle]:
        try:
            handle = None
            with suppress(IndexError):
                handle = self._idle.pop()
            yield (handle := handle or self._open())
        except import_extra("rasterio", extra="raster").errors.RasterioError as error:
            for source in self.mosaic.files if self.mosaic else ():
                if not source.stat():
                    raise InputError(
                        f"{self.location} draws on {source}, which is missing."
                    ) from None
            what = "a VRT that has a source" if self.mosaic else "a TIFF file"
            raise InputError(
                f"{self.location} is {what} that is damaged or cut short. Download it again."
            ) from error
        if handle.cached_bytes < _CACHED_BYTES:
            self._idle.append(handle)
        else:
            handle.close()

    def _open(self) -> _Handle:
        url = self.location.url
        if self.mosaic and not self.mosaic.is_local:
            return _Handle(self.mosaic.ROOT, "VRT", Opener(self.mosaic.open, self._absent))
        opener = (
            Opener(partial(_open_remote, self.location), self._absent) if "://" in url else None
        )
        return _Handle(url, "VRT" if self.mosaic else "GTiff", opener)

    def read(self, key: Key, *, masked: bool = False) -> NDArray[Any]:
        bands, *cells = map(positions, key)
        window = tuple((int(along[0]), int(along[-1]) + 1) for along in cells)
        with self.lent() as handle:
            file, indexes = handle.file, [int(band) + 1 for band in bands]
            values: NDArray[Any] | None = None
            if not masked:
                values = handle.call(read_block, self.location, file, indexes, window)
            if values is None:
                values = np.asanyarray(
                    handle.call(file.read, indexes, window=window, masked=masked)
                )
                blocks = zip(window, file.block_shapes[0], strict=True)
                touched = math.prod((-(-stop // n) - start // n) * n for (start, stop), n in blocks)
                handle.cached_bytes += touched * file.count * values.itemsize
        for axis, (along, (start, stop)) in enumerate(zip(cells, window, strict=True), 1):
            if len(along) != stop - start or not isinstance(along, range):
                values = values.take(np.subtract(along, start), axis)
        return values


def _open_remote(location: Location, url: str) -> Any:
    """Let GDAL read ranges of a remote file, with our credentials."""
    if not url.startswith(location.url.rpartition("/")[0]):  # rasterio tries a made-up name
        raise FileNotFoundError(url)
    return location.at(url).open()


def _read_by_band(
    file: _TiffFile, rules: list[Tabulated], dtype: np.dtype[Any], masked: bool, key: Key
) -> NDArray[Any]:
    stored = file.read(key, masked=masked)
    values = np.empty(stored.shape, dtype)
    for band, plane, out in zip(positions(key[0]), np.ma.getdata(stored), values, strict=True):
        out[:] = rules[band](plane)
    if masked:
        values[np.ma.getmaskarray(stored)] = np.nan
    return values


def open_geotiff(location: Location, mosaic: Mosaic | None = None) -> xr.Dataset:
    source = _TiffFile(location, mosaic)
    with source.lent() as handle:
        dataset: xr.Dataset = handle.call(_describe, source, handle.file)
    return dataset


def _describe(source: _TiffFile, file: Any) -> xr.Dataset:
    if file.transform.is_identity or file.transform.is_degenerate:
        raise InputError(f"{source.location} is not georeferenced. Save it with a transform.")
    if any(dtype.startswith("complex") for dtype in file.dtypes):
        raise InputError(f"{source.location} holds complex numbers. Save their parts as bands.")
    if len(set(file.dtypes)) > 1:
        raise InputError(f"The bands of {source.location} differ in type. Give them the same one.")
    stored, tags = np.dtype(file.dtypes[0]), file.tags()
    # Asking GDAL for its mask doubles the cost, so the simple kinds are worked out here.
    flags = {flag.name for band in file.mask_flag_enums for flag in band}
    exact = np.can_cast(stored, np.int32) or not numbers(file.nodatavals)
    masked = not (flags <= {"all_valid", "nodata"} and exact)
    codings = [_coding(file, band, tags, masked) for band in range(file.count)]
    sizes: dict[Any, int] = dict(zip(("band", "y", "x"), (file.count, *file.shape), strict=True))
    if masked or any(coding != codings[0] for coding in codings):
        rules = [Tabulated(Unpacking(coding, {}), stored) for coding in codings]
        packed = any("scale_factor" in coding for coding in codings)
        dtype = np.result_type(stored, np.float64 if packed else np.float32)
        variable = lazy_variable(partial(_read_by_band, source, rules, dtype, masked), sizes, dtype)
        if stored.kind != "f" and not packed:
            variable.attrs[WHOLE_ATTRIBUTE], variable.encoding["dtype"] = 1, stored
    else:
        variable = lazy_variable(source.read, sizes, stored)
        variable.attrs = codings[0]
    about = tags | (file.tags(1) if file.count == 1 else {})
    variable.attrs |= {key: value for key, value in about.items() if key in _TAGS}
    with suppress(KeyError, ValueError, TypeError):
        variable.attrs[NAMES_ATTRIBUTE] = list(map(str, json.loads(about[NAMES_TAG])))
    blocks = dict(
        zip(
            sizes, (file.count, *np.minimum(file.block_shapes[0], file.shape).tolist()), strict=True
        )
    )
    variable.encoding |= {"preferred_chunks": blocks, "grid_mapping": "spatial_ref"}
    names = list(file.descriptions)
    labels = names if all(names) and len(set(names)) == len(names) else list(file.indexes)
    placed = coordinates_of(file.transform[:6], ("y", "x"), file.shape)
    if file.crs:
        placed["spatial_ref"].attrs["crs_wkt"] = file.crs.to_wkt()
    dataset = xr.Dataset({BANDS: variable}, {"band": labels, **placed})
    limits = [valid_range(coding, stored) for coding in codings]
    scaling = f"{(file.nodatavals, file.scales, file.offsets)}{limits if any(limits) else ''}"
    dataset.encoding[HEADER] = f"{file.transform[:6]} {scaling}"
    return dataset


def _coding(file: Any, band: int, tags: dict[str, str], masked: bool) -> dict[str, Any]:
    """Say as CF attributes what a band's numbers mean."""
    coding = {key: text for key, text in (tags | file.tags(band + 1)).items() if key in RANGE}
    if not masked and numbers(nodata := file.nodatavals[band]):
        coding["_FillValue"] = nodata
    if (file.scales[band], file.offsets[band]) != (1, 0):
        coding |= {"scale_factor": file.scales[band], "add_offset": file.offsets[band]}
    return coding
