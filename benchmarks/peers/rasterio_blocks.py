"""AlphaEarth's vectors at a table's points, as a careful rasterio user would read them.

python -m benchmarks.peers.rasterio_blocks MAP TABLE OUTPUT
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyproj
import rasterio

LEVELS = np.arange(256, dtype=np.uint8).view(np.int8)
VALUES = np.where(LEVELS == -128, np.nan, np.sign(LEVELS) * (LEVELS / 127.5) ** 2).astype("float32")


def sample(path, lon, lat, threads=1):
    """Sort the points by block, and read each block once."""
    with rasterio.open(path) as file:
        x, y = pyproj.Transformer.from_crs(4326, file.crs, always_xy=True).transform(lon, lat)
        columns, rows = np.floor(~file.transform * (x, y)).astype(np.intp)
        height, width = file.block_shapes[0]
        out = np.empty((len(lon), file.count), np.float32)
        blocks = rows // height * -(-file.width // width) + columns // width
    order = np.argsort(blocks, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1)

    def read(share):
        # GDAL's default cache would outgrow the memory allowed, and is slower too.
        with rasterio.Env(GDAL_CACHEMAX=2**25), rasterio.open(path) as file:
            for points in share:
                window = file.block_window(
                    1, rows[points[0]] // height, columns[points[0]] // width
                )
                block = file.read(window=window)
                levels = block[:, rows[points] % height, columns[points] % width]
                out[points] = VALUES[levels.T.view(np.uint8)]

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read, (groups[first::threads] for first in range(threads))))
    return out


def main(path, table, output):
    import pandas as pd
    import xarray as xr

    frame = pd.read_parquet(table)
    lon, lat = frame.lon.to_numpy(), frame.lat.to_numpy()
    vectors = sample(path, lon, lat, os.process_cpu_count())
    variables = {
        "raster_sample": (("row", "band"), vectors),
        "lon": ("row", lon),
        "lat": ("row", lat),
    }
    encoding = {"raster_sample": {"chunks": (2**16, vectors.shape[1])}}
    xr.Dataset(variables).to_zarr(output, consolidated=False, encoding=encoding)


if __name__ == "__main__":
    main(*sys.argv[1:])
