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
from geobatch.quantise import SCALE_ATTRIBUTE, SCALE_OF_ATTRIBUTE, dequantise, value_attributes
from geobatch.query.opening import with_positions
from geobatch.store.layout import BlockGroup, ShardedArray


def lazy_dataset(plan: Plan, scratch: Location) -> xr.Dataset:
    variables = {
        array.name: (
            array.dims,
            _values(plan, scratch, group, array),
            value_attributes(array.attributes),
        )
        for group in plan.layout.groups
        for array in group.arrays
        if SCALE_OF_ATTRIBUTE not in array.attributes
    }
    return with_positions(xr.decode_cf(xr.Dataset(variables, attrs=plan.layout.attributes)))


def _values(plan: Plan, scratch: Location, group: BlockGroup, array: ShardedArray) -> Any:
    scales = [one for one in group.arrays if one.name == array.attributes.get(SCALE_ATTRIBUTE)]
    dtype = dequantise(np.empty(0, "float32" if scales else array.numpy_dtype)).dtype

    def block(block_id: tuple[int, ...]) -> NDArray[Any]:
        steps = dict(zip(array.dims, block_id, strict=True))
        region = group.region_at([steps[dim] for dim in group.block])
        in_one_chunk = array
        if array.name in plan.lattices:
            # The spare row keeps features off a power of two, at which they evict one another.
            features, rows, columns = array.shape_of(region)
            in_one_chunk = array.model_copy(update={"chunks": (features, rows + 1, columns)})
        found = plan.block([in_one_chunk, *scales], region, partial(plan.places.read, scratch))
        stored = (np.asarray(values, one.numpy_dtype) for one, values in found)
        return np.asarray(dequantise(*stored, axis=-3 if plan.places.grid else -1))

    if not all(array.shape):
        return np.empty(array.shape, dtype)
    if not group.block:
        return block((0,) * len(array.dims))
    return da.map_blocks(
        block,
        name=f"geobatch_{array.name}-{uuid4().hex}",
        chunks=da.core.normalize_chunks(array.shards, array.shape),
        meta=np.empty((0,) * len(array.dims), dtype),
        dtype=dtype,
    )
