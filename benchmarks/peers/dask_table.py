"""A table's features as a Dask user would write them: dask.dataframe, then `to_zarr`.

python -m benchmarks.peers.dask_table {harmonics,wrap} INPUT OUTPUT [KEPT_COLUMN ...]
"""

import os
import sys

os.environ["OMP_NUM_THREADS"] = "1"  # Dask owns the threads, which is also the faster way

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import xarray as xr

from benchmarks.peers.storage import store_at


def wrap(lon, lat):
    lon, lat = np.radians(lon), 2 * np.radians(lat)
    return np.column_stack([np.sin(lon), np.sin(lat), np.cos(lon), np.cos(lat)]).astype("float32")


def harmonics(lon, lat):
    import sphericart

    from benchmarks.peers.position import unit_vectors

    return sphericart.SphericalHarmonics(9).compute(unit_vectors(lon, lat, np.float32))


def main(encoder, path, output, *kept):
    encode, width = {"wrap": (wrap, 4), "harmonics": (harmonics, 100)}[encoder]
    names = ["lon", "lat", *kept]
    if path.endswith(".csv"):
        frame = dd.read_csv(path, usecols=names)
    else:
        frame = dd.read_parquet(path, columns=names)
    # Zarr needs the lengths first. Holding the table in memory saves parsing it a second time.
    frame = frame.persist()
    lengths = tuple(frame.map_partitions(len).compute())
    rows = 2**24 // (4 * width)
    columns = {name: frame[name].to_dask_array(lengths=lengths).rechunk(rows) for name in names}
    features = da.map_blocks(
        encode,
        columns["lon"],
        columns["lat"],
        new_axis=1,
        chunks=(columns["lon"].chunks[0], width),
        meta=np.empty((0, 0), "float32"),
    )
    variables = {name: ("row", values) for name, values in columns.items()}
    variables[encoder] = (("row", "feature"), features)
    with dask.config.set(scheduler="threads"):
        xr.Dataset(variables).to_zarr(store_at(output), consolidated=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
