"""A plan as a Dataset whose blocks are computed on demand, and never written."""

from functools import partial
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from geobatch.io import Location
from geobatch.places.plan import Plan
from geobatch.quantise import dequantise
from geobatch.query.opening import with_positions
from geobatch.readers.rasters.values import dequantised
from geobatch.store.layout import BlockGroup, ShardedArray


def lazy_dataset(plan: Plan, scratch: Location) -> xr.Dataset:
    variables = {
        array.name: (array.dims, dequantise(_values(plan, scratch, group, array)), array.attributes)
        for group in plan.layout.groups
        for array in group.arrays
    }
    stored = xr.Dataset(variables, attrs=plan.layout.attributes)
    return with_positions(xr.decode_cf(dequantised(stored)))


def _values(plan: Plan, scratch: Location, group: BlockGroup, array: ShardedArray) -> Any:
    def block(block_id: tuple[int, ...]) -> NDArray[Any]:
        steps = dict(zip(array.dims, block_id, strict=True))
        region = group.region_at([steps[dim] for dim in group.block])
        [(_, values)] = plan.block([array], region, partial(plan.places.read, scratch))
        return np.asarray(values, array.numpy_dtype)

    if not all(array.shape):
        return np.empty(array.shape, array.numpy_dtype)
    if not group.block:
        return block((0,) * len(array.dims))
    return da.map_blocks(
        block,
        name=f"geobatch_{array.name}-{uuid4().hex}",
        chunks=da.core.normalize_chunks(array.shards, array.shape),
        meta=np.empty((0,) * len(array.dims), array.numpy_dtype),
        dtype=array.numpy_dtype,
    )
