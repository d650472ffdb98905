"""Grid jobs of the learned encoders. See peers/learned.py for set-up.

A peer's cost for each cell does not depend on the grid. So in memory it is timed on a few rows.
"""

import sys
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

import geobatch as gb
from benchmarks.harness import GEOBATCH, Result, benchmark, check_same, race, race_processes
from benchmarks.suites.learned import AGREED_LATITUDE, load_peers, peer_name, random_satclip

PEER_CELLS = 2**14


def _square(context, resolution, cells, crs, west, south):
    side = resolution * round(cells * context.scale**0.5)
    return {
        "resolution": resolution,
        "crs": crs,
        "bounds": (west, south, west + side, south + side),
    }


def _in_degrees(context, cells):
    return _square(context, 0.01, cells, "EPSG:4326", 0, 24)


def _in_utm(context, cells):
    return _square(context, 10, cells, "EPSG:32632", 500_000, 4_500_000)


def _in_memory(context, work, package, encoder, grid, theirs, tolerance):
    """Planning is timed too. `theirs` takes longitudes and latitudes, and gives their vectors."""
    xs, ys = load_peers().cell_centres(grid["resolution"], grid["bounds"])
    rows = max(PEER_CELLS // len(xs), 1)

    def ours():
        raster = gb.GridJob(features={"e": encoder}, **grid).to_xarray().e.data
        # Each block is dropped once it is done, as it would be once it was written or used.
        corners = raster.map_blocks(lambda block: block[:, :rows].copy(), dtype=raster.dtype)
        return corners.compute(scheduler="synchronous")[:, :rows]

    def peer():
        return theirs(*load_peers().to_degrees(grid["crs"], xs, ys[:rows]))

    check_same(ours().reshape(encoder.width, -1).T, peer(), tolerance=tolerance)
    ours_s, theirs_s = race(context, ours, peer)
    theirs_s, cells = theirs_s * len(ys) / rows, len(xs) * len(ys)
    note = f"{cells / ours_s / 1e3:,.0f} against {cells / theirs_s / 1e3:.3g} k cells/s"
    return Result(work, peer_name(package), ours_s, theirs_s, note)


@benchmark
def satclip_on_a_fine_grid(context):
    model, encoder = random_satclip(context, 40)

    def theirs(lon, lat):
        return load_peers().run(model, lon, lat)

    work, grid = "SatCLIP, L=40, at 0.01°, on one core", _in_degrees(context, 2000)
    yield _in_memory(context, work, "torchgeo", encoder, grid, theirs, tolerance=1e-4)


@benchmark
def geoclip_on_a_fine_grid(context):
    model, encoder = load_peers().geoclip(), gb.encoder("geoclip", dtype="int8")

    def theirs(lon, lat):
        return np.multiply(*load_peers().quantised(load_peers().run(model, lat, lon)))

    grids = {"in UTM at 10 m": _in_utm(context, 2048), "at 0.01°": _in_degrees(context, 512)}
    for name, grid in grids.items():
        work = f"GeoCLIP as int8 {name}, on one core"
        result = _in_memory(context, work, "geoclip", encoder, grid, theirs, tolerance=1.5 / 127)
        if grid["crs"] == "EPSG:4326":
            result = replace(result, note=f"{result.note}; {_limit(context, encoder, theirs)}")
        yield result


def _limit(context, encoder, theirs):
    """The finest branch runs at every cell. The next has a node and a check for each four."""
    lon, lat = np.random.default_rng(0).uniform((0, 24), (5, 29), (4096, 2)).T.copy()
    branches = [partial(part.encoder.encode, lon=lon, lat=lat) for part in encoder.parts[1:]]
    middle, finest, peer = race(context, *branches, partial(theirs, lon, lat))
    return f"its two finer branches allow {peer / (finest + middle / 2):.2g}×"


def _whole(context, work, dtype, resolution, crs, bounds):
    _, encoder = random_satclip(context, 40)
    ours, theirs = context.scratch / "ours.zarr", context.scratch / "theirs.zarr"
    grid = ["--resolution", resolution, "--crs", crs, "--bounds", *bounds]
    feature = f"satclip:weights={encoder.weights},dtype={dtype}"
    script = [sys.executable, "-m", "benchmarks.peers.learned", encoder.weights]
    seconds = race_processes(
        context,
        ([*GEOBATCH, "grid", *grid, "-e", feature, "-o", ours], ours),
        ([*script, theirs, dtype, resolution, crs, *bounds], theirs),
    )

    def some_values(path):
        store = xr.open_zarr(path, consolidated=False, chunks=None)
        y, x = (store[dim] for dim in store.satclip.dims[1:])
        agreed = np.flatnonzero((abs(y) < AGREED_LATITUDE) | (crs != "EPSG:4326"))
        part = store.isel({y.name: agreed[::97], x.name: slice(20)})
        return (part.satclip * part.get("satclip_scale", 1)).values

    check_same(*map(some_values, (ours, theirs)), tolerance=1.5 / 127 if dtype == "int8" else 1e-4)
    return Result(f"Whole: {work}", f"Dask blocks, {peer_name('torchgeo')}, `to_zarr`", *seconds)


@benchmark
def satclip_raster(context):
    resolution = 180 / round(720 * context.scale**0.5)
    work = f"{resolution:.3g}° raster of SatCLIP, L=40"
    yield _whole(context, work, "float32", resolution, "EPSG:4326", (-180, -90, 180, 90))


@benchmark
def fine_satclip_rasters(context):
    grids = {"at 0.01°": _in_degrees(context, 2000), "in UTM at 10 m": _in_utm(context, 2048)}
    for name, grid in grids.items():
        yield _whole(context, f"SatCLIP as int8 {name}", "int8", **grid)
