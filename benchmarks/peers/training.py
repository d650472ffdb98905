"""Shuffled batches as an xarray user would draw them."""

import numpy as np
import xarray as xr

from benchmarks.peers.storage import store_at


def isel_batches(path, name, batch_size, *, chunks):
    """Yield random points of a variable as `(batch, feature)`, each point once."""
    array = xr.open_zarr(store_at(path), chunks=chunks)[name]
    dims = [dim for dim in array.dims if dim != f"{name}_feature"]
    shape = [array.sizes[dim] for dim in dims]
    order = np.random.default_rng(0).permutation(np.prod(shape))
    for start in range(0, len(order), batch_size):
        indices = np.unravel_index(order[start : start + batch_size], shape)
        points = {dim: xr.Variable("batch", at) for dim, at in zip(dims, indices, strict=True)}
        yield array.isel(points).transpose("batch", ...).values


def xbatcher_windows(path, name, window, *, chunks):
    """Yield contiguous windows in random order, which is all the shuffling that xbatcher has."""
    import xbatcher

    array = xr.open_zarr(store_at(path), chunks=chunks)[name].reset_coords(drop=True)
    whole = {f"{name}_feature": array.sizes[f"{name}_feature"]}
    sizes = {dim: (whole | window)[dim] for dim in array.dims}
    windows = xbatcher.BatchGenerator(array, input_dims=sizes)
    for number in np.random.default_rng(0).permutation(len(windows)):
        yield windows[int(number)].values
