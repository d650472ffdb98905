"""Time one row through a store's transformer, or through a step for each encoder.

Arguments: a folder with table.parquet, the features as JSON, and "store" or "steps".
"""

import json
import os
import statistics
import sys
import time

import numpy as np
import pandas as pd

import geobatch as gb

folder, features, way = sys.argv[1], json.loads(sys.argv[2]), sys.argv[3]
os.chdir(folder)
table = pd.read_parquet("table.parquet")
if way == "store":
    store = gb.TableJob(table, features=features).run("store.zarr", overwrite=True, progress=False)
    transform = store.geobatch.transformer().transform
else:
    steps = [gb.interop.EncoderTransformer(one).fit(table) for one in features.values()]

    def transform(row):
        return np.hstack([step.transform(row) for step in steps])


seconds, values = [], []
for row in [table.iloc[[number]] for number in range(300)]:
    start = time.perf_counter()
    values.append(transform(row))
    seconds.append(time.perf_counter() - start)
print(json.dumps({"seconds": statistics.median(seconds), "values": np.vstack(values[:9]).tolist()}))
