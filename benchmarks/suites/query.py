"""Reading a 0.1° raster of 100 harmonics, against xarray on the store that plain Dask writes.

Both stores are open, and in the page cache.
"""

import sys
from functools import partial
from importlib.metadata import version

import numpy as np
import xarray as xr

import geobatch as gb
from benchmarks.harness import Result, benchmark, check_same, race, random_points, run
from benchmarks.peers.storage import store_at

RESOLUTION = 0.1
SINGLE_POINTS = 20
PEER = f"xarray {xr.__version__}"


def _stores(context):
    """Return our Dataset, and the peer's array with and without Dask."""
    ours, theirs = context.data.get("raster"), context.data.get("dask_raster")
    resolution = 180 / round(180 / RESOLUTION * context.scale**0.5)
    if ours is None:
        features = [gb.encoder("spherical_harmonics", degrees=10)]
        job = gb.GridJob(resolution=resolution, features=features)
        job.run(ours := context.store("ours.zarr"), progress=False)
    if theirs is None:
        theirs = context.store("theirs.zarr")
        run([sys.executable, "-m", "benchmarks.peers.dask_grid", resolution, theirs])
    peers = {"with Dask": {}, "without Dask": None}
    return gb.open(ours), {
        how: xr.open_zarr(store_at(theirs), chunks=chunks).harmonics
        for how, chunks in peers.items()
    }


def _along_points(lon, lat):
    return {"lon": xr.DataArray(lon, dims="point"), "lat": xr.DataArray(lat, dims="point")}


def _against_fastest(context, work, call, ours, theirs, peers, *, count=1):
    """`theirs` takes the peer's array. `count` is how many answers a turn gives."""
    contenders = [partial(theirs, array) for array in peers.values()]
    check_same(ours(), contenders[0](), tolerance=2e-5)
    ours_s, *theirs_s = (seconds / count for seconds in race(context, ours, *contenders))
    note = ", ".join(f"{seconds:.3g} s {how}" for how, seconds in zip(peers, theirs_s, strict=True))
    return Result(work, f"{PEER}, `{call}`", ours_s, min(theirs_s), note)


@benchmark
def sample(context):
    dataset, peers = _stores(context)

    def ours(lon, lat):
        return dataset.geobatch.sample(lon=lon, lat=lat)["spherical_harmonics"].values

    singles = np.transpose(random_points(SINGLE_POINTS))
    yield _against_fastest(
        context,
        "`sample`, one point",
        "sel",
        lambda: [ours(lon, lat)[0] for lon, lat in singles],
        lambda array: [array.sel(lon=x, lat=y, method="nearest").values for x, y in singles],
        peers,
        count=SINGLE_POINTS,
    )
    for count in (100, 10_000, 1_000_000):
        points = random_points(count)
        where = _along_points(*points)
        yield _against_fastest(
            context,
            f"`sample`, {count:,} scattered points",
            "sel",
            partial(ours, *points),
            lambda array, where=where: array.sel(where, method="nearest").values.T,
            # Without Dask, xarray spends minutes on the index arrays of so many points.
            peers if count <= 10_000 else {"with Dask": peers["with Dask"]},
        )


@benchmark
def similar(context):
    dataset, peers = _stores(context)
    vector = dataset.geobatch.encoder("spherical_harmonics").encode(lon=[2.35], lat=[48.85])[0]

    def theirs(array):
        query = xr.DataArray(vector / np.linalg.norm(vector), dims="feature")
        scores = xr.dot(array, query) / np.sqrt(xr.dot(array, array, dim="feature"))
        return np.sort(np.partition(scores.values, -10, axis=None)[-10:])[::-1]

    yield _against_fastest(
        context,
        "`similar`, the best 10 of all cells",
        "dot",
        lambda: dataset.geobatch.similar(vector)["similarity"].values,
        theirs,
        {"with Dask": peers["with Dask"]},
    )


@benchmark
def geotiff(context):
    import rasterio
    import rioxarray  # noqa: F401

    dataset, peers = _stores(context)
    part, files = (
        {"lat": slice(1024), "lon": slice(1536)},
        [context.scratch / f"{n}.tif" for n in "ab"],
    )
    theirs = peers["without Dask"][part].rio.set_spatial_dims("lon", "lat")
    options = {"compress": "deflate", "level": 1, "predictor": "yes", "num_threads": "all_cpus"}
    options |= {"driver": "COG", "blocksize": 128, "overview_resampling": "average"}
    seconds = race(
        context,
        lambda: dataset.isel(part).geobatch.export(files[0], overwrite=True),
        lambda: theirs.rio.to_raster(files[1], **options),
    )
    with rasterio.open(files[0]) as one, rasterio.open(files[1]) as other:
        check_same(one.read(100), other.read(100), tolerance=2e-5)
    work = f"`export`, {theirs.nbytes / 1e6:,.0f} MB to a Cloud-Optimised GeoTIFF"
    yield Result(work, f"rioxarray {version('rioxarray')}, `to_raster`", *seconds)
