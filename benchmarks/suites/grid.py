"""The grid job and the command's start, as whole processes on every core."""

import sys
from importlib.metadata import version

import xarray as xr

from benchmarks.harness import (
    GEOBATCH,
    Result,
    benchmark,
    check_same,
    race,
    race_processes,
    run,
)
from benchmarks.peers.storage import store_at

IMPORTS = [sys.executable, "-c", "import numba, xarray, zarr, dask.array, distributed"]


@benchmark
def harmonics_raster(context):
    resolution = 180 / round(1800 * context.scale**0.5)
    ours, theirs = context.store("ours.zarr"), context.store("theirs.zarr")
    job = ["grid", "--resolution", resolution, "-e", "harmonics=spherical_harmonics:degrees=10"]
    seconds = race_processes(
        context,
        ([*GEOBATCH, *job, "-o", ours], ours),
        ([sys.executable, "-m", "benchmarks.peers.dask_grid", resolution, theirs], theirs),
    )
    band = {"lat": slice(100, 110)}
    check_same(*(xr.open_zarr(store_at(s)).harmonics[band] for s in (ours, theirs)), tolerance=2e-5)
    peer = f"Dask, sphericart {version('sphericart')}, zarr {version('zarr')}"
    work = f"Whole: {resolution:.3g}° raster of 100 harmonics"
    yield Result(work, peer, *seconds, "only geobatch syncs its writes")


@benchmark
def start_up(context):
    seconds = race(context, lambda: run([*GEOBATCH, "--help"]), lambda: run(IMPORTS))
    yield Result("`geobatch --help`", "importing Numba, xarray, zarr and Dask", *seconds)
