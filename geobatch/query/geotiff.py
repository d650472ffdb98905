"""A raster as a Cloud-Optimised GeoTIFF, written a block at a time."""

import itertools
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from geobatch.errors import InputError, ResourceError, import_extra
from geobatch.kernels.resampling import halve
from geobatch.query.classes import Classes
from geobatch.query.fields import Field
from geobatch.query.view import Names, View, only

_MAX_BANDS = 65_535
_TILE_BYTES = 16 * 2**20
_CACHE_MB = 256


def write_cog(view: View, name: Names, path: Path) -> None:
    """`path` lies in a scratch folder: GDAL's COG driver only copies, from a plain file."""
    rasterio = import_extra("rasterio", extra="raster")
    copy = import_extra("rasterio.shutil", extra="raster").copy
    view = _north_up(view)
    raster, field = view.raster, only(view.fields(name))
    bands = view.feature_names(field) or [field.name]
    dtype = np.dtype(np.float32) if field.dtype == np.float16 else field.dtype
    _check_size(field, dtype, path)
    _check_crs(rasterio, raster.crs)
    # A tile holds every band, and GDAL keeps several in memory.
    pixel_bytes = len(bands) * dtype.itemsize
    tile = next((side for side in (256, 128) if side**2 * pixel_bytes <= _TILE_BYTES), 128)
    plain = path.with_name(f"plain-{path.name}")
    profile = {
        "driver": "GTiff",
        "bigtiff": "yes",
        "interleave": "band",
        "sparse_ok": True,
        "tiled": True,
        "blockxsize": tile,
        "blockysize": tile,
        "width": raster.x.size,
        "height": raster.y.size,
        "count": len(bands),
        "crs": raster.crs,
        "transform": rasterio.Affine(*raster.transform),
        "dtype": dtype.name,
        "nodata": field.missing,
    }
    # Users of COGs often turn the listing of folders off, which would hide the overviews.
    with rasterio.Env(GDAL_CACHEMAX=_CACHE_MB * 2**20, GDAL_DISABLE_READDIR_ON_OPEN="FALSE"):
        with rasterio.open(plain, "w", **profile) as file:
            file.descriptions = bands
            if classes := Classes.of(field.variable.attrs):
                file.update_tags(**classes.tags)
            first = 1
            for slab in field.slabs():
                _write_blocks(file, slab, dtype, list(range(first, first + slab.width)))
                first += slab.width
        _write_overviews(rasterio, plain, profile, discrete=not field.blends)
        copy(
            plain,
            path,
            driver="COG",
            blocksize=tile,
            compress="deflate",
            level=1,
            predictor="yes",
            overviews="force_use_existing",
            bigtiff="if_safer",
            num_threads="all_cpus",
        )


def _write_overviews(rasterio: Any, path: Path, profile: dict[str, Any], *, discrete: bool) -> None:
    """Halve a file again and again, into the .ovr files that GDAL takes for its overviews.

    Its own way is five times slower with many bands.
    """
    while max(profile["width"], profile["height"]) > profile["blockxsize"]:
        profile = profile | {side: -(-profile[side] // 2) for side in ("width", "height")}
        finer, path = path, path.with_name(f"{path.name}.ovr")
        with rasterio.open(finer) as source, rasterio.open(path, "w", **profile) as target:
            step = max(_TILE_BYTES // 16 // profile["blockxsize"] ** 2, 1)
            for (_, window), first in itertools.product(
                target.block_windows(), range(0, target.count, step)
            ):
                bands = target.indexes[first : first + step]
                doubled = tuple((2 * start, 2 * stop) for start, stop in window.toranges())
                cells = source.read(bands, window=doubled)
                target.write(cells[:, ::2, ::2] if discrete else halve(cells), bands, window=window)


def _north_up(view: View) -> View:
    x, y = view.raster.x, view.raster.y
    flips = {axis.dim: slice(None, None, -1) for axis in (x, y) if (axis.step > 0) == (axis is y)}
    return View(view.dataset.isel(flips)) if flips else view


def _check_crs(rasterio: Any, crs: str) -> None:
    """GDAL would put a CRS that GeoTIFF cannot express into a second file, without a word."""
    cell = {"width": 1, "height": 1, "count": 1, "transform": rasterio.Affine.scale(2, -2)}
    with rasterio.Env(GDAL_PAM_ENABLED="NO"), rasterio.MemoryFile() as trial:
        trial.open(driver="GTiff", dtype="uint8", crs=crs, **cell).close()
        with trial.open() as file:
            if not (file.crs and (file.crs.is_projected or file.crs.is_geographic)):
                raise InputError(
                    "GeoTIFF cannot express this raster's CRS. Read the store with rioxarray or "
                    "GDAL 3.13, or make the grid in a CRS that has an EPSG code."
                )


def _check_size(field: Field, dtype: np.dtype[Any], path: Path) -> None:
    if field.width > _MAX_BANDS:
        raise InputError(f"A GeoTIFF holds {_MAX_BANDS:,} bands at most. Select fewer features.")
    needed = 2.7 * field.variable.size * dtype.itemsize  # both files, with their overviews
    if needed > (free := shutil.disk_usage(path.parent).free):
        raise ResourceError(
            f"This export needs up to {needed / 2**30:,.1f} GiB while it runs, and the disk has "
            f"{free / 2**30:,.1f} GiB free. Export a smaller window."
        )


def _write_blocks(file: Any, field: Field, dtype: np.dtype[Any], bands: list[int]) -> None:
    blocks = field.map(((region, np.atleast_3d) for region in field.blocks()), at_once=4)
    for region, values in zip(field.blocks(), blocks, strict=True):
        window = tuple((span.start, span.stop) for span in region.values())
        planes = np.moveaxis(values.reshape(*values.shape[:2], -1), -1, 0)
        file.write(np.ascontiguousarray(planes, dtype), bands, window=window)
