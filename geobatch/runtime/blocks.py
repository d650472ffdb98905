"""What a task does with one block of a plan: write it, compare it, or write it again."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.errors import DamagedStoreError
from geobatch.io.ahead import map_ahead
from geobatch.places.base import Read
from geobatch.places.plan import Plan
from geobatch.store.chunked import ChunkedBlock
from geobatch.store.layout import Region, ShardedArray, Task
from geobatch.store.reading import Store
from geobatch.store.run import Run
from geobatch.store.shards import Values, decode_shard, encode_shard, shape_of
from geobatch.store.writing import Receipt, receipt_for


def write_block(
    run: Run, plan: Plan, arrays: Iterable[ShardedArray], region: Region, read: Read
) -> dict[str, tuple[float, ...]]:
    """Compute and store one shard of each array, and return a row of `ReceiptTable` for each."""

    def write(encoded: tuple[ShardedArray, Values, memoryview]) -> tuple[str, tuple[float, ...]]:
        array, values, _ = encoded
        receipt = _write_shard(run, plan, region, *encoded)
        if isinstance(values, ChunkedBlock):
            return array.name, (*receipt, values.missing, values.error)
        return array.name, (*receipt, count_missing(array, values, region) if array.feature else 0)

    # Shards are encoded in this thread, one after another. Only the waiting is shared out.
    shards = ((*block, encode_shard(*block)) for block in plan.block(arrays, region, read))
    return dict(map_ahead(write, shards, run.store.requests_at_once, writes=True))


def count_missing(array: ShardedArray, values: NDArray[Any], region: Region) -> int:
    """Count the rows or cells that have no value at all."""
    if values.dtype.kind != "f" and array.fill_value is None:
        return 0
    axes = tuple(axis for axis, dim in enumerate(array.dims) if dim not in region)
    first = values[tuple(slice(None) if dim in region else 0 for dim in array.dims)]
    is_missing = np.isnan if values.dtype.kind == "f" else partial(np.equal, array.fill_value)
    missing = is_missing(first)
    # The first feature nearly always settles it, and a view of one value does too.
    if missing.any() and any(values.strides):
        missing = is_missing(values).all(axes)
    return int(np.count_nonzero(missing))


def _write_shard(
    run: Run, plan: Plan, region: Region, array: ShardedArray, values: Values, shard: memoryview
) -> Receipt:
    assert shape_of(values) == array.shape_of(region), array.name
    file = run.store / array.key(array.shard_of(region))
    try:
        file.write(shard, exclusive=True)
    except FileExistsError:
        # The task ran before, perhaps on another CPU type. The first good copy stays, so that
        # both runs leave the same receipt whichever finishes last.
        standing = file.read()
        if standing == shard.tobytes() or holds(plan, array, region, standing, values):
            return receipt_for(standing)
        run.check_ownership()
        file.write(shard)
    return receipt_for(shard)


def holds(plan: Plan, array: ShardedArray, region: Region, shard: bytes, values: Values) -> bool:
    try:
        return plan.agrees(array, decode_shard(array, shard, array.shape_of(region)), values)
    except DamagedStoreError:
        return False


def check_values(store: Store, plan: Plan, task: Task) -> dict[str, str]:
    """Compute a task's features exactly, from the stored input, and name those that differ."""
    computable = [array for array in task.arrays if array.feature]
    exact = replace(plan, lattices={})
    return {
        array.name: "not what its encoder gives"
        for array, values in exact.block(computable, task.region, store.read)
        if not plan.agrees(array, store.read([array.name], task.region)[array.name], values)
    }


def rewrite_shards(
    store: Store, plan: Plan, task: Task, arrays: Iterable[ShardedArray], read: Read
) -> dict[str, Receipt]:
    receipts = {}
    for array, values in plan.block(arrays, task.region, read):
        shard = encode_shard(array, values)
        (store.location / task.key(array)).write(shard)
        receipts[array.name] = receipt_for(shard)
    return receipts
