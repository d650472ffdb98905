"""Each job against itself on a tenth of the input: time should grow tenfold, and memory not at all.

These need about 30 GB of disk.
"""

import shutil
import sys
import time
from dataclasses import replace

import pyarrow.parquet as pq

from benchmarks.harness import GEOBATCH, Result, benchmark, run
from benchmarks.suites.tables import listings, write_csv

# In a process of its own, since a child's peak starts from the size of its parent.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
EPOCH = """
import sys
from geobatch.training import Batches
for batch in Batches(sys.argv[1], batch_size=1024): pass
"""


def measure(command):
    """Return the seconds, and the peak resident MiB of the largest process."""
    start = time.perf_counter()
    peak = int(run([sys.executable, "-c", PEAK, *command]))
    return time.perf_counter() - start, peak / (2**20 if sys.platform == "darwin" else 2**10)


def _against_a_tenth(context, work, make_command):
    """`make_command(scale, output)` writes any input. A first tiny run compiles the kernels."""
    figures, output = [], context.scratch / "out.zarr"
    for share in (0.001, 0.1, 1):
        shutil.rmtree(output, ignore_errors=True)
        figures.append(measure(make_command(share * context.scale, output)))
    _, (tenth_s, tenth_mib), (whole_s, whole_mib) = figures
    note = f"peak memory {whole_mib:,.0f} MiB, and {tenth_mib:,.0f} MiB for a tenth"
    return Result(work, "ten times a tenth", whole_s, 10 * tenth_s, note)


def _raster(scale, output):
    resolution = 180 / round(3600 * scale**0.5)
    return [
        *GEOBATCH,
        "grid",
        "--resolution",
        resolution,
        "-e",
        "spherical_harmonics",
        "-o",
        output,
    ]


@benchmark
def scaling_grid(context):
    def epoch(scale, output):
        run(_raster(scale, output))
        return [sys.executable, "-c", EPOCH, output]

    yield _against_a_tenth(context, "0.05° raster of 100 harmonics", _raster)
    yield _against_a_tenth(context, "An epoch of its cells", epoch)


@benchmark
def scaling_derive(context):
    from benchmarks.suites.derive import embedding_raster

    def regions(scale, output):
        source = embedding_raster(replace(context, scale=scale), f"{scale}.zarr", gigabytes=20)
        features = ["-e", "pca", "-e", "kmeans:clusters=20"]
        return [*GEOBATCH, "derive", source, *features, "-o", output]

    yield _against_a_tenth(context, "PCA and k-means over a raster of 20 GB", regions)


@benchmark
def scaling_tables(context):
    def parquet(scale, output):
        path, rows = context.scratch / "rows.parquet", int(1e8 * scale)
        with pq.ParquetWriter(path, listings(1).schema) as writer:
            for first in range(0, rows, 10**7):
                writer.write_table(listings(min(10**7, rows - first), first), 2 * 10**6)
        return [*GEOBATCH, "table", path, "-e", "wrap", "-o", output]

    def text(scale, output):
        write_csv(path := context.scratch / "rows.csv", 5e9 * scale)
        return [*GEOBATCH, "table", path, "-e", "wrap", "-o", output]

    yield _against_a_tenth(context, "100 million Parquet rows to `wrap`", parquet)
    yield _against_a_tenth(context, "5 GB of CSV to `wrap`", text)


@benchmark
def scaling_tiles(context):
    from benchmarks import maps

    def extract(scale, output):
        path = context.scratch / f"{scale}.osm.pbf"
        maps.write_extract(path, maps.make_map(int(5e6 * scale)))
        return [*GEOBATCH, "tiles", path, "-o", output]

    yield _against_a_tenth(context, "5 million shapes of a PBF file, in over 19,000 tiles", extract)
