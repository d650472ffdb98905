"""The jobs behind `released/v1-runs`, which the first release wrote. Never write those again.

With that release on the path, `python tests/store/earlier_jobs.py` made them. The folder
in which it ran was then cut from the paths in their receipts.
"""

import os
import subprocess
import sys
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import shapely

import geobatch as gb
from geobatch.encoders import Dense, Network
from geobatch.store import layout, writing

RUNS = Path(__file__).with_name("released") / "v1-runs"
BLOCK_BYTES, CHUNK_BYTES = 2**11, 2**9
UNCHANGED = ("grid", "table", "tiles")
CHANGED = ("centroids", "index", "mask")


def job(name):
    rows = np.arange(200)
    places = pd.DataFrame({"lon": rows * 1.5 - 150, "lat": rows / 4, "id": rows})
    split = shapely.MultiPolygon([shapely.box(179, 0, 180, 1), shapely.box(-180, 0, -179, 1)])
    shapes = geopandas.GeoDataFrame(geometry=[split] * 40, crs=4326)
    wells = geopandas.GeoDataFrame(
        {"kind": "well"}, rows[:40], geometry=shapely.points(10 + rows[:40] / 100, 50), crs=4326
    ).reset_index(drop=True)
    layer = Dense(weight=[[0.3, -0.2, 0.5, 0.4]], bias=[0.5], activation="sine")
    network = Network(position=gb.encoder("wrap"), layers=[layer], dtype="float16")
    return {
        "fine": lambda: gb.GridJob(resolution=0.01, bounds=(9, 44, 11, 46), features=network),
        "grid": lambda: gb.GridJob(resolution=10, features="wrap"),
        "table": lambda: gb.TableJob(places, features="wrap"),
        "tiles": lambda: gb.TileJob(wells, class_column="kind", resolution=250),
        "centroids": lambda: gb.TableJob(shapes, centroids=True, keep=[], features="sphere_c"),
        "index": lambda: gb.TableJob(places[places.id % 3 > 0], features="wrap"),
        "mask": lambda: gb.GridJob(
            resolution=10, features="wrap", mask=shapely.box(165, -60, -165, 60)
        ),
    }[name]()


def write(name, state):
    layout.BLOCK_BYTES, layout.CHUNK_BYTES = BLOCK_BYTES * (8 if name == "fine" else 1), CHUNK_BYTES
    write_block, written = writing.write_block, []

    def write_or_die(*arguments):
        if state == "interrupted" and len(written) == 3:
            os._exit(0)
        written.append(write_block(*arguments))
        return written[-1]

    writing.write_block = write_or_die
    job(name).run(RUNS / f"{name}-{state}", workers=1, progress=False)


if __name__ == "__main__" and sys.argv[1:]:
    write(*sys.argv[1:])
elif __name__ == "__main__":
    for name in (*UNCHANGED, *CHANGED, "fine"):
        for state in ["interrupted"] + ["finished"] * (name not in UNCHANGED):
            subprocess.run([sys.executable, __file__, name, state], check=True)
