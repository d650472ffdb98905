"""A table that repeats its places, as whole processes. See peers/learned.py for set-up."""

import os
import sys
from functools import partial
from importlib.metadata import version

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr

from benchmarks.harness import GEOBATCH, Result, benchmark, race, race_processes, random_points
from geobatch.io import locate
from geobatch.io.ahead import map_all
from geobatch.io.local import aligned_buffer

PEER = [sys.executable, "-m", "benchmarks.peers.geoclip_table"]
PEER_SHARE = 2**16 / 1e6  # whole chunks for each of its threads, or idle cores would be scaled up


def _disk_seconds(context, nbytes):
    """Write as many bytes as the store has, from two threads, with nothing computed."""
    shard, folder = aligned_buffer(2**25), locate(context.scratch / "plain")
    shard[:] = np.random.default_rng(0).bytes(len(shard))
    files = [folder / str(number) for number in range(nbytes // len(shard))]
    write = partial(map_all, lambda file: file.write(shard), files, 2)
    return race(context, write, before=lambda _: (folder.delete(), os.sync()))[0]


@benchmark
def repeated_places(context):
    rows, places = int(1e6 * context.scale), int(1e4 * context.scale)
    lon, lat = random_points(places)
    chosen = np.random.default_rng(1).integers(0, places, rows)
    table = pa.table({"lon": lon[chosen], "lat": lat[chosen]})
    share = round(rows * PEER_SHARE)
    contenders = []
    for name, count in {"ours": rows, "share": share, "start": 1}.items():
        path, out = context.scratch / f"{name}.parquet", context.scratch / f"{name}.zarr"
        pq.write_table(table.slice(0, count), path)
        ours = [*GEOBATCH, "table", path, "-e", "geoclip", "-o", out]
        contenders.append((ours if name == "ours" else [*PEER, path, out], out))
    ours_s, share_s, start_s = race_processes(context, *contenders)

    stores = (xr.open_zarr(out, consolidated=False, chunks=None) for _, out in contenders[:2])
    tails = (store.geoclip[max(share - 5000, 0) : share].values for store in stores)
    np.testing.assert_allclose(*tails, rtol=0, atol=1e-4)
    yield Result(
        f"Whole: GeoCLIP on {rows:,} rows at {places:,} places",
        f"geoclip {version('geoclip')} on every row, PyTorch {version('torch')}, zarr",
        ours_s,
        start_s + (share_s - start_s) * rows / share,
        f"the peer ran {share:,} rows in {share_s:.3g} s, and all but its {start_s:.2g} s of "
        "start-up is scaled up; only geobatch syncs its writes, and the disk alone takes "
        f"{_disk_seconds(context, rows * 2048):.2g} s for them",
    )
