"""An epoch of shuffled batches, with every core and a warm page cache."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version

import numpy as np
import pandas as pd
from dask.system import CPU_COUNT

import geobatch as gb
from benchmarks.harness import Result, benchmark, check_same, race, random_points
from benchmarks.peers import training as peers
from geobatch.training import Batches

ITEMS = 2**21
BATCH = 1024
PATCH = 32
PEER_SECONDS = 1  # a peer's epoch would take minutes, so it is timed for this long and scaled up
FEATURES = {"harmonics": {"encoder": "spherical_harmonics", "degrees": 10}}


def _drain(batches):
    for _ in batches:
        pass


def _sequential(store):
    """The fastest plain read that geobatch has: a shard at a time, on every core."""
    group = store.layout.groups[-1]

    def read(number):
        store.window("harmonics", group.region(number))

    with ThreadPoolExecutor(CPU_COUNT) as pool:
        _drain(pool.map(read, range(group.tasks)))


def _seconds_an_item(batches, items_each):
    next(batches)  # opening and planning are free
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < PEER_SECONDS and next(batches, None) is not None:
        count += 1
    return (time.perf_counter() - start) / (count * items_each)


def _epoch(context, work, path, rivals, **options):
    """`rivals` gives each peer's function of `chunks`, and the items in one of its batches."""
    batches = Batches(path, **options)
    ours, plain = race(
        context, lambda: _drain(Batches(path, **options)), partial(_sequential, batches.store)
    )
    theirs, peer = min(
        (batches.count * _seconds_an_item(draw(chunks=chunks), each), peer)
        for (peer, (draw, each)), chunks in itertools.product(rivals.items(), (None, {}))
    )
    rate = batches.store.layout.arrays["harmonics"].nbytes / ours / 1e9
    note = f"{rate:.2g} GB/s, {plain / ours:.0%} of a sequential read"
    return Result(work, peer, ours, theirs, note)


def _rivals(path, window):
    return {
        f"xarray {version('xarray')}, random `isel`": (
            partial(peers.isel_batches, path, "harmonics", BATCH),
            BATCH,
        ),
        f"xbatcher {version('xbatcher')}, contiguous batches": (
            partial(peers.xbatcher_windows, path, "harmonics", window),
            BATCH,
        ),
    }


@benchmark
def table_batches(context):
    path = context.store("table.zarr")
    lon, lat = random_points(int(ITEMS * context.scale))
    frame = pd.DataFrame({"lon": lon, "lat": lat})
    stored = gb.TableJob(frame, features=FEATURES).run(path, progress=False).harmonics
    batch = next(iter(Batches(path, batch_size=32)))
    check_same(batch["harmonics"], stored.isel(row=batch["row"]), tolerance=0)
    rivals = _rivals(path, {"row": BATCH})
    yield _epoch(context, "Shuffled rows", path, rivals, batch_size=BATCH)


@benchmark
def raster_batches(context):
    path = context.store("raster.zarr")
    resolution = 180 / (PATCH * round(np.sqrt(ITEMS * context.scale / 2) / PATCH))
    stored = gb.GridJob(resolution=resolution, features=FEATURES).run(path, progress=False)
    batch = next(iter(Batches(path, batch_size=1, patch=PATCH)))
    rows, columns = (slice(start, start + PATCH) for start in batch["cell"][0])
    check_same(batch["harmonics"][0], stored.harmonics[:, rows, columns], tolerance=0)
    window = {"lat": PATCH, "lon": PATCH}
    yield _epoch(context, "Shuffled cells", path, _rivals(path, window), batch_size=BATCH)
    patches = partial(peers.xbatcher_windows, path, "harmonics", window)
    rivals = {f"xbatcher {version('xbatcher')}": (patches, 1)}
    yield _epoch(context, f"Shuffled patches of {PATCH}", path, rivals, batch_size=32, patch=PATCH)
