"""Each hand-written part of the store, against the library call that could replace it."""

from functools import partial
from importlib.metadata import version
from unittest import mock

import numpy as np
import zarr

import geobatch as gb
from benchmarks.harness import Result, benchmark, check_same, race, random_points
from geobatch.io import locate
from geobatch.store import chunks, shards
from geobatch.store.reading import Store


def _raster(context):
    features = {"h": gb.encoder("spherical_harmonics", degrees=10)}
    job = gb.GridJob(resolution=180 / round(900 * context.scale**0.5), features=features)
    return job.run(path := context.store("raster.zarr"), progress=False), Store.open(locate(path))


@benchmark
def chunk_decoder(context):
    """The kernel that decodes chunks without the GIL. The library gets its best thread count."""
    dataset, _ = _raster(context)
    lon, lat = random_points(10_000)
    works = {
        "10,000 points": lambda: dataset.geobatch.sample(lon=lon, lat=lat).h.values,
        "`similar`": lambda: dataset.geobatch.similar(lon=2.35, lat=48.85).similarity.values,
    }

    def without_kernel(work, threads):
        with mock.patch.multiple(chunks, _has_kernel=lambda: False, CPU_COUNT=threads):
            return work()

    for name, work in works.items():
        others = [partial(without_kernel, work, threads) for threads in (1, chunks.CPU_COUNT)]
        check_same(work(), others[0](), tolerance=0)
        ours, *theirs = race(context, work, *others)
        yield Result(
            f"Decoding chunks: {name}", f"numcodecs {version('numcodecs')}", ours, min(theirs)
        )


@benchmark
def shard_assembly(context):
    _, store = _raster(context)
    array = store.layout.arrays["h"]
    values = store.window("h", store.layout.groups[-1].region(0))
    library = zarr.create_array(
        zarr.storage.MemoryStore(),
        shape=values.shape,
        dtype=values.dtype,
        chunks=array.chunks,
        shards=array.shards,
        fill_value=np.nan,
        compressors=shards.codecs(array)[0]["configuration"]["codecs"][1:],
    )
    seconds = race(
        context,
        lambda: shards.encode_shard(array, values),
        lambda: library.set_basic_selection(..., values),
    )
    yield Result(
        f"Assembling a shard of {values.nbytes / 1e6:.0f} MB", f"zarr {version('zarr')}", *seconds
    )
