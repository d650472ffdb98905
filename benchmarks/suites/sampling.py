"""Scattered points from a map that is laid out as AlphaEarth's COGs are.

`scaling_sampling` needs about 20 GB of disk.
"""

import shutil
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr

import geobatch as gb
from benchmarks.harness import GEOBATCH, Result, benchmark, race, race_processes
from benchmarks.suites.scaling import measure
from geobatch.coordinates import from_lonlat, to_lonlat

PEER = [sys.executable, "-m", "benchmarks.peers.rasterio_blocks"]
CRS, WEST, SOUTH, BLOCK, BANDS = "EPSG:32613", 480_000, 4_000_000, 1024, 64


def write_map(path, gigabytes, interleave="band"):
    """Write unit vectors as int8 levels, south up, in blocks of 1,024² cells under Zstandard."""
    import rasterio

    vectors = np.random.default_rng(0).standard_normal((BANDS, BLOCK, BLOCK), np.float32)
    vectors /= np.linalg.norm(vectors, axis=0)
    levels = np.rint(np.sign(vectors) * np.sqrt(np.abs(vectors)) * 127.5).astype(np.int8)
    shape = BLOCK * max(round(4 * gigabytes), 1), BLOCK * 4
    profile = {"tiled": True, "blockxsize": BLOCK, "blockysize": BLOCK, "interleave": interleave}
    profile |= {"compress": "zstd", "zstd_level": 1, "nodata": -128, "bigtiff": "yes"}
    transform = rasterio.Affine(10, 0, WEST, 0, 10, SOUTH)
    with (
        rasterio.Env(GDAL_CACHEMAX=2**28),
        rasterio.open(
            path, "w", "GTiff", *shape[::-1], BANDS, CRS, transform, "int8", **profile
        ) as file,
    ):
        for number, (_, window) in enumerate(file.block_windows()):
            file.write(np.roll(levels, number, axis=1), window=window)
    return shape


def write_points(path, count, shape):
    y, x = np.random.default_rng(1).uniform(0.01, np.subtract(shape, 0.01), (int(count), 2)).T
    lon, lat = to_lonlat(CRS, x=WEST + 10 * x, y=SOUTH + 10 * y)
    pq.write_table(pa.table({"lon": lon, "lat": lat}), path)
    return lon, lat


def job(path, table, output):
    encoder = f"raster_sample:path={path},decode=alphaearth"
    return [*GEOBATCH, "table", table, "-e", encoder, "-o", output]


def least_work(path, lon, lat):
    """Return a function that does only what any reader must: it projects the points, unpacks
    every block, and writes an array of the result's size."""
    import rasterio

    with rasterio.open(path) as file:
        planes = file.indexes if file.interleaving.name == "band" else [1]
        spans = [
            [
                int(file.get_tag_item(f"BLOCK_{key}_{x}_{y}", "TIFF", band))
                for key in ("OFFSET", "SIZE")
            ]
            for (y, x), _ in file.block_windows()
            for band in planes
        ]

    def run():
        from_lonlat(CRS, lon=lon, lat=lat)
        np.ones((len(lon), BANDS), np.float32)
        with pa.memory_map(str(path)) as file:
            for offset, size in spans:
                file.seek(offset)
                pa.decompress(file.read_buffer(size), BLOCK**2 * BANDS // len(planes), "zstd")

    return run


@benchmark
def sampling(context):
    from benchmarks.peers.rasterio_blocks import sample

    path, table = context.scratch / "map.tif", context.scratch / "points.parquet"
    for interleave in ("band", "pixel"):
        shape = write_map(path, context.scale, interleave)
        lon, lat = write_points(table, 1e6 * context.scale, shape)
        work = f"{len(lon):,} points from a 64-band COG of {path.stat().st_size / 1e9:.2g} GB"
        work += f", interleaved by {interleave}"

        def ours(lon=lon, lat=lat):
            encoder = gb.encoder("raster_sample", path=path, decode="alphaearth")
            return encoder.encode(lon=lon, lat=lat)

        def theirs(lon=lon, lat=lat):
            return sample(path, lon, lat)

        np.testing.assert_array_equal(ours(), theirs())
        *seconds, least = race(context, ours, theirs, least_work(path, lon, lat))
        note = f"Zstandard, PROJ and writing take {least:.3g} s: at most {seconds[1] / least:.2g}×"
        yield Result(f"{work}, one core", "rasterio by blocks", *seconds, note)

        outputs = [context.scratch / f"{name}.zarr" for name in ("ours", "theirs")]
        commands = job(path, table, outputs[0]), [*PEER, path, table, outputs[1]]
        seconds = race_processes(context, *zip(commands, outputs, strict=True))
        stores = (xr.open_zarr(output, consolidated=False, chunks=None) for output in outputs)
        np.testing.assert_array_equal(*(store.raster_sample[-(10**5) :].values for store in stores))
        note = "only geobatch can resume, syncs its writes, and never holds all the vectors"
        yield Result(f"Whole: {work}", "rasterio by blocks in threads, to_zarr", *seconds, note)


@benchmark
def scaling_sampling(context):
    path, table, store = (context.scratch / name for name in ("map.tif", "t.parquet", "out.zarr"))

    def run(rows, command=None):
        write_points(table, rows * context.scale, shape)
        shutil.rmtree(store, ignore_errors=True)
        return measure(command or job(path, table, store))

    shape = write_map(path, context.scale)
    _, (tenth_s, tenth_mib), more_rows = run(1e3), run(1e6), run(1e7)
    output = context.scratch / "out.parquet"
    command = [*GEOBATCH, "sample", path, table, "--decode=alphaearth", "--overwrite", "-o", output]
    (few_s, few_mib), (many_s, many_mib) = (run(rows, command) for rows in (1e6, 1e7))
    note = f"peak memory {many_mib:,.0f} MiB, and {few_mib:,.0f} MiB for a tenth"
    yield Result(
        "`geobatch sample`, 10 million rows", "ten times a tenth", many_s, 10 * few_s, note
    )

    shape = write_map(path, 10 * context.scale)
    for work, (seconds, mib) in {
        "10 million points from a COG of 1 GB": more_rows,
        "A million points from a COG of 10 GB": run(1e6),
        "10 million points from a COG of 10 GB": run(1e7),
    }.items():
        note = f"peak memory {mib:,.0f} MiB, and {tenth_mib:,.0f} MiB for a million from 1 GB"
        yield Result(work, "ten times a million from 1 GB", seconds, 10 * tenth_s, note)
