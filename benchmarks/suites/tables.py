"""The table job, as whole processes on every core."""

import shutil
import sys
import time
from importlib.metadata import version

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import xarray as xr

from benchmarks.harness import (
    GEOBATCH,
    Result,
    benchmark,
    check_same,
    race_processes,
    random_points,
    run,
)
from benchmarks.peers.storage import store_at
from benchmarks.suites.grid import IMPORTS

HARMONICS = "harmonics=spherical_harmonics:degrees=10"
PEER = [sys.executable, "-m", "benchmarks.peers.dask_table"]
KINDS = pa.array(["Entire home", "Private room", "Shared room", "Hotel room"])


def listings(rows, first=0):
    """Return rows like those of a listings file: about 55 bytes each as CSV."""
    lon, lat = random_points(rows, seed=first)
    random = np.random.default_rng(first + 1)
    return pa.table(
        {
            "id": np.arange(first, first + rows) + 10**7,
            "kind": KINDS.take(random.integers(0, len(KINDS), rows)),
            "lat": lat.round(6),
            "lon": lon.round(6),
            "price": random.lognormal(4.5, 1, rows).round(2) + 0.0,
            "reviews": random.integers(0, 500, rows),
        }
    )


def write_csv(path, size):
    options = pyarrow.csv.WriteOptions(quoting_style="none")
    with pyarrow.csv.CSVWriter(path, listings(1).schema, write_options=options) as writer:
        first, step = 0, max(min(2**19, int(size) // 500), 1)
        while path.stat().st_size < size:
            writer.write_table(listings(step, first))
            first += step


def _race(context, encoder, path, kept, *options):
    ours, theirs = context.store("ours.zarr"), context.store("theirs.zarr")
    name = encoder.partition("=")[0]
    seconds = race_processes(
        context,
        ([*GEOBATCH, "table", path, "-e", encoder, "-o", ours, *options], ours),
        ([*PEER, name, path, theirs, *kept], theirs),
    )
    stores = xr.open_zarr(store_at(ours)), xr.open_zarr(store_at(theirs), consolidated=False)
    assert stores[0].sizes["row"] == stores[1].sizes["row"]
    tails = [store.isel(row=slice(-5000, None)) for store in stores]
    check_same(*(tail[name] for tail in tails), tolerance=2e-5)
    for column in kept:
        assert tails[0][column].values.tolist() == tails[1][column].values.tolist()
    return seconds


@benchmark
def parquet_harmonics(context):
    rows, path = int(5e6 * context.scale), context.scratch / "points.parquet"
    pq.write_table(listings(rows).select(["lon", "lat"]), path)
    seconds = _race(context, HARMONICS, path, [])
    peer = f"dask.dataframe {version('dask')}, sphericart {version('sphericart')}"
    work = f"Whole: {rows:,} Parquet rows to 100 harmonics"
    yield Result(work, peer, *seconds, "only geobatch syncs its writes")


@benchmark
def csv_wrap(context):
    path = context.scratch / "listings.csv"
    write_csv(path, 1e9 * context.scale)
    peer = f"dask.dataframe {version('dask')}, NumPy"
    work = f"Whole: {path.stat().st_size / 1e9:.2g} GB CSV to `wrap`"
    note = "the peer holds the table in memory"
    seconds = _race(context, "wrap", path, ["id"], "--keep", "id")
    yield Result(f"{work}, keeping the id", peer, *seconds, note)
    seconds = _race(context, "wrap", path, ["id", "kind", "price", "reviews"])
    yield Result(f"{work}, keeping every column", peer, *seconds, note)


@benchmark
def small_table(context):
    path, out = context.scratch / "listings.csv", context.scratch / "out.zarr"
    pyarrow.csv.write_csv(listings(20_000), path)
    command = [*GEOBATCH, "table", path, "-e", HARMONICS, "-o", out]
    start = time.perf_counter()
    run(command, NUMBA_CACHE_DIR=str(context.scratch / "cache"))
    first = time.perf_counter() - start
    shutil.rmtree(out)
    seconds = race_processes(context, (command, out), (IMPORTS, context.scratch / "nothing"))
    yield Result(
        "Whole: 20,000 CSV rows to 100 harmonics",
        "importing Numba, xarray, zarr and Dask",
        *seconds,
        f"the first run, which compiles, took {first:.1f} s",
    )
