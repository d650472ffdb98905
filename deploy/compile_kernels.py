"""Run a tiny job of each kind, which leaves its kernels in Numba's cache."""

import tempfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely

import geobatch as gb

POSITIONS = [
    "cartesian3d", "dfs", "direct", "nerf", "rff", "space2vec_grid", "space2vec_theory",
    "sphere_c", "sphere_c_plus", "sphere_m", "sphere_m_plus", "spherical_harmonics", "wrap",
]  # fmt: skip


def main(folder):
    layers = [
        {"kind": "dense", "weight": np.eye(16), "activation": activation}
        for activation in ("sine", "relu", "identity")
    ]
    harmonics = gb.encoder("spherical_harmonics", degrees=4)
    features = [*POSITIONS, gb.encoder("network", position=harmonics, layers=layers)]
    # Only a costly network looks for repeated places.
    wide = [{"kind": "dense", "weight": np.ones(shape)} for shape in [(2048, 16), (1, 2048)]]
    gb.encoder("network", position=harmonics, layers=wide).encode(lon=[0, 0], lat=[0, 0])
    (table := folder / "points.csv").write_text("lon,lat\n24.94,60.17\n-73.99,40.73\n")
    square = shapely.box(24.94, 60.17, 24.96, 60.18)
    shapes = gpd.GeoDataFrame(geometry=[square, square.exterior, square.centroid], crs=4326)
    jobs = [
        gb.GridJob(resolution=10, features=features),
        gb.GridJob(resolution=10, features=features, mask=shapely.box(0, 0, 40, 70)),
        gb.TableJob(table, features=[*features, "buckets", "bucket_cross"]),
        gb.TileJob(shapes, min_entities=1),
    ]
    for number, job in enumerate(jobs):
        job.run(folder / f"{number}.zarr", progress=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
