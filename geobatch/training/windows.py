"""A window of one variable, held as it was read. Batches pick their items from it at random."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from geobatch.kernels.packing import set_columns
from geobatch.quantise import dequantise
from geobatch.query.stored import StoredArray
from geobatch.store.chunks import locate_points, run_starts, visit_chunks
from geobatch.store.reading import Store
from geobatch.training.order import Indices

_WORTH_WHOLE_CHUNKS = 0.6
"""The share of its chunks that a window must use, for them to be kept whole."""


class LoadedWindow(NamedTuple):
    values: NDArray[Any]
    positions: Indices | None = None
    """Where in `values` each item is, unless they are in the items' order."""
    scales: NDArray[Any] | None = None
    """For each item, if the values are int8 levels."""

    def pick(self, items: Indices) -> NDArray[Any]:
        rows = items if self.positions is None else self.positions.take(items)
        scales = None if self.scales is None else self.scales.take(items)
        values: NDArray[Any] = dequantise(self.values.take(rows, axis=0), scales)
        return values


def take(store: Store, name: str, points: dict[str, Indices]) -> NDArray[Any]:
    """Read points, decoded as `geobatch.open` decodes them."""
    array = StoredArray(store, name)
    values = array.take(points)
    if values.dtype.kind == "i" and {"_FillValue", "units"} & set(array.attributes):
        import xarray as xr

        values = xr.decode_cf(xr.Dataset({"v": (array.dims, values, array.attributes)})).v.values
    return values


def hold(store: Store, name: str, points: dict[str, Indices]) -> LoadedWindow:
    """Read a feature at points that come in runs of one chunk, without sorting or moving them."""
    array = store.layout.arrays[name]
    if not array.feature:
        return LoadedWindow(take(store, name, points))
    axes = [array.dims.index(dim) for dim in points]
    chunk, cell = locate_points(array, points)
    starts = run_starts(chunk)
    chunks, slots = np.unique(chunk[starts], return_inverse=True)
    cells = math.prod(array.chunks[axis] for axis in axes)
    if len(chunk) < _WORTH_WHOLE_CHUNKS * len(chunks) * cells or len(axes) == len(array.dims):
        return LoadedWindow(take(store, name, points))

    store.check_unreplaced()
    values = np.empty((len(chunks), cells, math.prod(array.chunks) // cells), array.numpy_dtype)
    features = np.arange(values.shape[2])

    def keep(slot: int, stored: NDArray[Any] | None) -> None:
        if stored is None:
            values[slot] = array.fill
        elif axes[0]:  # a raster has its features first
            set_columns(values[slot], features, stored.reshape(-1, cells))
        else:
            values[slot] = stored

    visit_chunks(store.location, array, chunks, range(len(chunks)), keep)
    cell += np.repeat(slots * cells, np.diff(starts, append=len(chunk)))
    scales = StoredArray(store, name).scales
    levels = values.reshape(-1, values.shape[-1])
    return LoadedWindow(levels, cell, take(store, scales, points) if scales else None)
