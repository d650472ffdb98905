"""Receipts, and the commit that opens the store once all its shards are durable."""

import xxhash

from geobatch.io.ahead import SMALL_FILES, map_all
from geobatch.io.location import Bytes
from geobatch.store.claim import replace_root
from geobatch.store.documents import write_array, write_json
from geobatch.store.layout import Layout, ShardedArray
from geobatch.store.metadata import (
    ERRORS,
    MISSING,
    RECEIPTS,
    ZARR_JSON,
    array_document,
    finished_root,
    job_folder,
)
from geobatch.store.receipts import ReceiptTable
from geobatch.store.replacing import swap_in
from geobatch.store.run import Run
from geobatch.store.status import STATUS

Receipt = tuple[int, int]
"""A shard's size and XXH3-64."""


def receipt_for(shard: Bytes) -> Receipt:
    # Not CRC32C: each chunk ends in its own, which would cancel its content out of the sum.
    return len(shard), xxhash.xxh3_64_intdigest(shard)


def commit(run: Run, layout: Layout, receipts: ReceiptTable) -> None:
    """Open the store to readers. The root goes last, in one atomic write."""
    run.check_ownership()
    write_json(run.folder / MISSING, receipts.missing())
    if errors := receipts.errors():
        write_json(run.folder / ERRORS, errors)
    write_array(run.folder / RECEIPTS, receipts.rows[:, :2])

    def describe(array: ShardedArray) -> None:
        write_json(run.store / array.name / ZARR_JSON, array_document(array))

    map_all(describe, list(layout.arrays.values()), SMALL_FILES)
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
