"""A derived raster by hand: xarray's apply_ufunc, scikit-learn and to_zarr.

As a script. Arguments: the source, the output, and pca, kmeans or the file of a pickled model.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

SAMPLE = 30_000


def fitted(work, vectors):
    if work not in ("pca", "kmeans"):
        return pickle.loads(Path(work).read_bytes())
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA

    # Of the ways to draw a sample through Dask, a stride is the quickest.
    step = round((vectors[0].size / SAMPLE) ** 0.5)
    some = vectors[:, ::step, ::step].compute()
    table = some.values.reshape(len(some), -1).T
    if work == "pca":
        return PCA(16).fit(table)
    weights = np.cos(np.radians(some.lat.values)).repeat(some.shape[2])
    return KMeans(20, random_state=0).fit(table, sample_weight=weights)


def main(source, output, work):
    vectors = xr.open_zarr(source, consolidated=False).embedding
    model = fitted(work, vectors)
    method = model.transform if work == "pca" else model.predict
    width, dtype = 16 if work == "pca" else 1, np.int16 if work == "kmeans" else np.float32

    def block(values):
        rows = method(values.reshape(-1, values.shape[-1]))
        return rows.reshape(*values.shape[:-1], width).astype(dtype, copy=False)

    result = xr.apply_ufunc(
        block,
        vectors,
        input_core_dims=[[vectors.dims[0]]],
        output_core_dims=[["feature"]],
        dask="parallelized",
        output_dtypes=[dtype],
        dask_gufunc_kwargs={"output_sizes": {"feature": width}},
    )
    with threadpool_limits(1):  # Dask has a thread for each core already
        result.transpose("feature", ...).rename("result").to_zarr(output, consolidated=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
