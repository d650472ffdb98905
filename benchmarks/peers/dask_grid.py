"""A global raster of harmonics without geobatch: Dask blocks, sphericart and `to_zarr`.

python -m benchmarks.peers.dask_grid RESOLUTION OUTPUT
"""

import os
import sys

os.environ["OMP_NUM_THREADS"] = "1"  # Dask owns the threads, which is also the faster way

import dask.array as da
import numpy as np
import sphericart
import xarray as xr

from benchmarks.peers.position import unit_vectors
from benchmarks.peers.storage import store_at

DEGREES = 10
BLOCK = 256


def harmonics(lat, lon):
    points = unit_vectors(*np.meshgrid(lon, lat), np.float32).reshape(-1, 3)
    values = sphericart.SphericalHarmonics(DEGREES - 1).compute(points)
    return values.T.reshape(-1, len(lat), len(lon))


def main(resolution, output):
    lon = -180 + (np.arange(round(360 / resolution)) + 0.5) * resolution
    lat = 90 - (np.arange(round(180 / resolution)) + 0.5) * resolution
    axes = da.from_array(lat, BLOCK), "y", da.from_array(lon, BLOCK), "x"
    values = da.blockwise(harmonics, "fyx", *axes, new_axes={"f": DEGREES**2}, dtype=np.float32)
    raster = xr.DataArray(values, {"lat": lat, "lon": lon}, ("feature", "lat", "lon"))
    raster.to_dataset(name="harmonics").to_zarr(store_at(output))


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2])
