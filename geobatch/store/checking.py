"""Finding and mending the damage in a finished store, a task's shards at a time."""

import json
import random
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.errors import DamagedStoreError
from geobatch.io.ahead import SMALL_FILES, map_ahead
from geobatch.store.documents import read_array, write_json
from geobatch.store.layout import Layout, ShardedArray, Task
from geobatch.store.metadata import RECEIPTS, ZARR_JSON, array_document, finished_root
from geobatch.store.plan import Plan, ReadInput
from geobatch.store.reading import Store
from geobatch.store.shards import encode_shard
from geobatch.store.writing import Receipt, receipt_for


def read_receipts(store: Store) -> NDArray[np.uint64]:
    receipts = read_array(file := store.run.folder / RECEIPTS)
    if receipts.shape != (store.layout.shards, 2):
        raise DamagedStoreError(f"{file} does not fit the store. Run the job into a new store.")
    return receipts.copy()


def check_shards(store: Store, task: Task, receipts: NDArray[np.uint64]) -> dict[str, str]:
    """Compare a task's shards with its receipts, and give the fault of each array that differs."""

    def check(shard: tuple[ShardedArray, list[int]]) -> tuple[str, str | None]:
        array, (size, checksum) = shard
        try:
            found = receipt_for((store.location / task.key(array)).read())
        except FileNotFoundError:
            return array.name, "missing"
        fault = "cut short" if found[0] < size else "altered"
        return array.name, None if found == (size, checksum) else fault

    shards = zip(task.arrays, receipts.tolist(), strict=True)
    checked = map_ahead(check, shards, store.location.requests_at_once)
    return {name: fault for name, fault in checked if fault}


def pick_tasks(layout: Layout, count: int) -> list[int]:
    """Choose random tasks among those that run encoders."""
    computed = [
        index
        for sweep, span in layout.spans()
        if any(array.origin == "encoder" for array in sweep.arrays)
        for index in random.sample(span, min(count, len(span)))
    ]
    return computed[:count]


def check_values(store: Store, plan: Plan, task: Task) -> dict[str, str]:
    """Compute a task's arrays again, from the stored input, and name those that differ."""
    computable = [array for array in task.arrays if array.origin != "input"]
    return {
        array.name: "not what its encoder gives"
        for array, values in plan.block(computable, task.region, store.read)
        if not plan.agrees(array, store.read([array.name], task.region)[array.name], values)
    }


def rewrite_shards(
    store: Store, plan: Plan, task: Task, arrays: Iterable[ShardedArray], read: ReadInput
) -> dict[str, Receipt]:
    receipts = {}
    for array, values in plan.block(arrays, task.region, read):
        shard = encode_shard(array, values)
        (store.location / task.key(array)).write(shard)
        receipts[array.name] = receipt_for(shard)
    return receipts


def check_documents(store: Store, *, repair: bool) -> dict[str, str]:
    """Check each `zarr.json` against the plan. What a user has added to one is no damage."""

    def check(key: str, expected: dict[str, Any]) -> str | None:
        try:
            found = json.loads((store.location / key).read())
        except FileNotFoundError:
            found = None
        except ValueError:
            found = {}
        if (mended := _overlay(found, expected)) == found:
            return None
        if repair:
            write_json(store.location / key, mended)
        return "missing" if found is None else "altered"

    documents = dict(_documents(store))
    faults = map_ahead(
        lambda key: check(key, documents[key]), documents, SMALL_FILES, writes=repair
    )
    return {key: fault for key, fault in zip(documents, faults, strict=True) if fault}


def _documents(store: Store) -> Iterator[tuple[str, dict[str, Any]]]:
    for array in store.layout.arrays.values():
        yield f"{array.name}/{ZARR_JSON}", array_document(array)
    root = finished_root(store.layout, store.fingerprint)
    del root["attributes"]["geobatch:version"]  # that of the writer, not of this reader
    yield ZARR_JSON, root


def _overlay(found: Any, expected: Any) -> Any:
    if not (isinstance(found, Mapping) and isinstance(expected, Mapping)):
        return expected
    return {**found, **{key: _overlay(found.get(key), value) for key, value in expected.items()}}
