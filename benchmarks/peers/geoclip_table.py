"""GeoCLIP at every row of a table, on every core. See learned.py for set-up.

python -m benchmarks.peers.geoclip_table INPUT OUTPUT
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import zarr

from benchmarks.peers import learned

CHUNK_ROWS = 4096


def main(path, output):
    learned.torch.set_num_threads(1)  # the pool has a thread for each core
    model, table = learned.geoclip(), pq.read_table(path)
    lon, lat = table["lon"].to_numpy(), table["lat"].to_numpy()
    vectors = zarr.open_group(output, mode="w").create_array(
        "geoclip",
        shape=(len(lon), 512),
        chunks=(CHUNK_ROWS, 512),
        dtype="float32",
        compressors=None,
        dimension_names=("row", "feature"),
    )

    def write(start):
        rows = slice(start, start + CHUNK_ROWS)
        vectors[rows] = learned.run(model, lat[rows], lon[rows])

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(write, range(0, len(lon), CHUNK_ROWS)))


if __name__ == "__main__":
    main(*sys.argv[1:])
