"""Writing a block's shards, and the commit that opens the store once all are durable."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from geobatch.errors import DamagedStoreError
from geobatch.io import Location
from geobatch.io.ahead import SMALL_FILES, map_ahead
from geobatch.io.location import Bytes
from geobatch.store.claim import replace_root, swap_in
from geobatch.store.documents import write_array, write_json
from geobatch.store.layout import Layout, Region, ShardedArray
from geobatch.store.metadata import (
    MISSING,
    RECEIPTS,
    ZARR_JSON,
    array_document,
    finished_root,
    job_folder,
)
from geobatch.store.plan import Plan, ReadInput
from geobatch.store.receipts import ReceiptTable
from geobatch.store.run import Run
from geobatch.store.shards import Values, decode_shard, encode_shard, shape_of
from geobatch.store.status import STATUS

Receipt = tuple[int, int]
"""A shard's size and XXH3-64."""


def receipt_for(shard: Bytes) -> Receipt:
    # Not CRC32C: each chunk ends in its own, which would cancel its content out of the sum.
    return len(shard), xxhash.xxh3_64_intdigest(shard)


def write_block(
    run: Run, plan: Plan, arrays: Iterable[ShardedArray], region: Region, read: ReadInput
) -> dict[str, tuple[int, int, int]]:
    """Compute and store one shard of each array. Return its receipt, and its missing vectors."""

    def write(encoded: tuple[ShardedArray, Values, memoryview]) -> tuple[str, tuple[int, int, int]]:
        array, values, _ = encoded
        missing = _count_missing(array, values, region) if array.feature else 0
        return array.name, (*_write_shard(run, plan, region, *encoded), missing)

    # Shards are encoded in this thread, one after another. Only the waiting is shared out.
    shards = ((*block, encode_shard(*block)) for block in plan.block(arrays, region, read))
    return dict(map_ahead(write, shards, run.store.requests_at_once, writes=True))


def _count_missing(array: ShardedArray, values: NDArray[Any], region: Region) -> int:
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


def write_array_documents(store: Location, arrays: Iterable[ShardedArray]) -> None:
    def write(array: ShardedArray) -> None:
        write_json(store / array.name / ZARR_JSON, array_document(array))

    list(map_ahead(write, arrays, SMALL_FILES, writes=True))


def commit(run: Run, layout: Layout, receipts: ReceiptTable) -> None:
    """Open the store to readers. The root goes last, in one atomic write."""
    run.check_ownership()
    write_json(run.folder / MISSING, receipts.missing())
    write_array(run.folder / RECEIPTS, receipts.rows[:, :2])
    write_array_documents(run.store, layout.arrays.values())
    replace_root(run, finished_root(layout, run.fingerprint))


def finish(run: Run) -> None:
    """Do what follows the commit. Running the job again completes it after a crash."""
    swap_in(run)
    work = job_folder(run.target, run.fingerprint) / run.work.name
    if names := work.children():
        run.target.remove_leftovers()
        for name in set(names) - {STATUS}:  # it goes last: until then, the run shows as going on
            (work / name).delete()
    work.delete()
