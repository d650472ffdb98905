"""One row through a fitted transformer, as a server would send it."""

import json
import statistics
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import geobatch as gb
from benchmarks.harness import Result, benchmark, check_same, run

_WAVES = {
    "wrap": {"encoder": "wrap"},
    "harmonics": {"encoder": "spherical_harmonics", "degrees": 10},
    "sphere": {"encoder": "sphere_m"},
}
_SETS = {
    "of position": _WAVES | {"cell": {"encoder": "bucket_cross"}, "bumps": {"encoder": "rbf"}},
    "with counts and a raster": _WAVES
    | {
        "crowd": {"encoder": "radial_counts"},
        "height": {"encoder": "raster_sample", "path": "height.tif"},
    },
}


@benchmark
def one_row(context):
    """`--data released=` names a checkout of 69c6717, whose five steps are then the peer."""
    import rasterio

    random, here = np.random.default_rng(0), Path(gb.__file__).parents[1]
    rows = random.uniform((-74.2, 40.5, 50), (-73.7, 40.9, 300), (20_000, 3))
    table = pd.DataFrame(rows, columns=["longitude", "latitude", "price"]).assign(kind="flat")
    table.to_parquet(context.scratch / "table.parquet")
    grid = {"crs": "EPSG:4326", "transform": rasterio.Affine(0.001, 0, -74.3, 0, -0.001, 41)}
    size = {"count": 1, "width": 700, "height": 700, "dtype": "float32"}
    with rasterio.open(context.scratch / "height.tif", "w", **grid, **size) as raster:
        raster.write(random.random((1, 700, 700), np.float32))
    released = context.data.get("released")
    peer = f"five `EncoderTransformer` steps {'as released' if released else 'of this checkout'}"
    script = Path(__file__).parents[1] / "peers" / "one_row.py"
    for name, features in _SETS.items():
        # Each side is a process of its own, since the two cannot share one `geobatch`.
        command = [sys.executable, "-P", script, context.scratch, json.dumps(features)]
        sides = ("store", str(here)), ("steps", str((released or here).resolve()))
        turns = [
            [json.loads(run([*command, way], PYTHONPATH=code)) for way, code in sides]
            for _ in range(context.repeats)
        ]
        check_same(turns[0][0]["values"], turns[0][1]["values"], tolerance=1e-9)
        ours, theirs = (statistics.median(turn[n]["seconds"] for turn in turns) for n in (0, 1))
        yield Result(f"One row through five encoders {name}", peer, ours, theirs)
