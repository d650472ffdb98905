"""A plan as a Dataset whose blocks are computed on demand, and never written."""

from dataclasses import dataclass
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
from geobatch.query.opening import decode, with_positions
from geobatch.store.layout import BlockGroup, ShardedArray


@dataclass(frozen=True)
class _Blocks:
    plan: Plan
    scratch: Location
    group: BlockGroup
    array: ShardedArray

    def __call__(self, block_id: tuple[int, ...]) -> NDArray[Any]:
        steps = dict(zip(self.array.dims, block_id, strict=True))
        region = self.group.region_at([steps[dim] for dim in self.group.block])
        read = partial(self.plan.places.read, self.scratch)
        [(_, values)] = self.plan.block([self.array], region, read)
        return np.asarray(values, self.array.numpy_dtype)

    def values(self) -> Any:
        array = self.array
        if not all(array.shape):
            return np.empty(array.shape, array.numpy_dtype)
        if not self.group.block:
            return self((0,) * len(array.dims))
        return da.map_blocks(
            self,
            name=f"geobatch_{array.name}-{uuid4().hex}",
            chunks=da.core.normalize_chunks(array.shards, array.shape),
            meta=np.empty((0,) * len(array.dims), array.numpy_dtype),
            dtype=array.numpy_dtype,
        )


def lazy_dataset(plan: Plan, scratch: Location) -> xr.Dataset:
    variables = {
        array.name: (
            array.dims,
            dequantise(_Blocks(plan, scratch, group, array).values()),
            array.attributes,
        )
        for group in plan.layout.groups
        for array in group.arrays
    }
    return with_positions(xr.decode_cf(decode(xr.Dataset(variables, attrs=plan.layout.attributes))))
