"""Writing a block's shards, and the commit that opens the store once all are durable."""

import re
import zlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from geobatch.errors import DamagedStoreError
from geobatch.io import Location
from geobatch.store.claim import swap_in
from geobatch.store.documents import write_array, write_json
from geobatch.store.layout import Array, Layout, Region
from geobatch.store.metadata import ZARR_JSON, array_document, finished_root, job_folder
from geobatch.store.plan import Plan, ReadInput
from geobatch.store.run import RECEIPTS, WRITE_STAGE, Run, small_io_pool
from geobatch.store.shards import Values, decode_shard, encode_shard

Receipt = tuple[int, int]
"""A shard's size and CRC-32."""

_BATCH = 4096


def receipt_for(shard: bytes) -> Receipt:
    # Not CRC32C: each chunk ends in its own, which would cancel its content out of the sum.
    return len(shard), zlib.crc32(shard)


def write_block(
    run: Run, plan: Plan, arrays: Iterable[Array], region: Region, read: ReadInput
) -> dict[str, Receipt]:
    """Compute and store one shard of each array, and describe the shards as they stand."""
    return {
        array.name: _write_shard(run, plan, array, region, values)
        for array, values in plan.block(arrays, region, read)
    }


def _write_shard(run: Run, plan: Plan, array: Array, region: Region, values: Values) -> Receipt:
    shape = getattr(values, "shape", None)
    assert ((len(values),) if shape is None else shape) == array.shape_of(region), array.name
    shard = encode_shard(array, values)
    file = run.store / array.key(array.shard_of(region))
    try:
        file.write(shard, exclusive=True)
    except FileExistsError:
        # The task ran before, perhaps on another CPU type. The first good copy stays, so that
        # both runs leave the same receipt whichever finishes last.
        standing = file.read()
        if standing == shard or _holds(plan, array, region, standing, values):
            return receipt_for(standing)
        run.check_ownership()
        file.write(shard)
    return receipt_for(shard)


def _holds(plan: Plan, array: Array, region: Region, shard: bytes, values: Values) -> bool:
    try:
        return plan.agrees(array, decode_shard(array, shard, array.shape_of(region)), values)
    except DamagedStoreError:
        return False


def gather_receipts(run: Run, layout: Layout) -> NDArray[np.uint64]:
    """Fold every task's receipt into one table, with a row for each shard."""
    table = np.zeros((layout.shards, 2), np.uint64)
    for first in range(0, layout.tasks, _BATCH):
        indices = range(first, min(first + _BATCH, layout.tasks))
        for index, receipt in zip(indices, run.load_receipts(WRITE_STAGE, indices), strict=True):
            task = layout.task(index)
            table[task.rows] = [receipt[array.name] for array in task.arrays]
    return table


def tasks_with_lost_shards(
    store: Location, layout: Layout, receipts: NDArray[np.uint64]
) -> list[int]:
    """Compare a listing with the receipts: a long run gives shards time to go missing."""
    lost: set[int] = set()
    for sweep, span in layout.spans():
        for column, array in enumerate(sweep.arrays if span else ()):
            first = layout.task(span.start).rows.start + column
            expected = receipts[first :: len(sweep.arrays), 0][: len(span)].reshape(sweep.counts)
            found = np.zeros_like(expected)
            axes = [array.dims.index(dim) for dim in sweep.block]
            folder = store / array.name
            for file in folder.walk():
                key = file.url[len(folder.url) + 1 :]
                if re.fullmatch("c" + "/[0-9]+" * len(array.dims), key):
                    steps = [int(step) for step in key.split("/")[1:]]
                    found[tuple(slice(steps[axis], steps[axis] + 1) for axis in axes)] = file.size
            lost.update((span.start + np.flatnonzero(found != expected)).tolist())
    return sorted(lost)


def write_array_documents(store: Location, arrays: Iterable[Array]) -> None:
    def write(array: Array) -> None:
        write_json(store / array.name / ZARR_JSON, array_document(array))

    with small_io_pool() as pool:
        list(pool.map(write, arrays))


def commit(run: Run, layout: Layout, receipts: NDArray[np.uint64]) -> None:
    """Open the store to readers. The root goes last, in one atomic write."""
    run.check_ownership()
    write_array(run.folder / RECEIPTS, receipts)
    write_array_documents(run.store, layout.arrays.values())
    write_json(run.store / ZARR_JSON, finished_root(layout, run.fingerprint))


def finish(run: Run) -> None:
    """Do what follows the commit. Running the job again completes it after a crash."""
    swap_in(run)
    work = job_folder(run.target, run.fingerprint) / run.work.name
    if work.children():
        run.target.remove_leftovers()
    work.delete()
