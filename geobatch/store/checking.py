"""Finding and mending the damage in a finished store, a task's shards at a time."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from geobatch.errors import DamagedStoreError
from geobatch.io.ahead import SMALL_FILES, map_ahead, map_all
from geobatch.store.documents import read_array, write_json
from geobatch.store.layout import ShardedArray, Task
from geobatch.store.metadata import RECEIPTS, ZARR_JSON, array_document, finished_root
from geobatch.store.reading import Store
from geobatch.store.writing import receipt_for


def read_receipts(store: Store) -> NDArray[np.uint64]:
    receipts = read_array(file := store.run.folder / RECEIPTS)
    if receipts.shape != (store.layout.shards, 2):
        raise DamagedStoreError(f"{file} does not fit the store. Run the job into a new store.")
    return receipts.copy()


def check_shards(store: Store, task: Task, receipts: ArrayLike) -> dict[str, str]:
    """Compare a task's shards with its receipts, and give the fault of each array that differs."""

    def check(shard: tuple[ShardedArray, list[int]]) -> tuple[str, str | None]:
        array, (size, checksum) = shard
        try:
            found = receipt_for((store.location / task.key(array)).read())
        except FileNotFoundError:
            return array.name, "missing"
        fault = "cut short" if found[0] < size else "altered"
        return array.name, None if found == (size, checksum) else fault

    shards = zip(task.arrays, np.asarray(receipts, np.uint64).tolist(), strict=True)
    checked = map_ahead(check, shards, store.location.requests_at_once)
    return {name: fault for name, fault in checked if fault}


def check_documents(store: Store, *, repair: bool) -> dict[str, str]:
    """Check each `zarr.json` against the manifest. What a user has added to one is no damage."""

    root = finished_root(store.layout, store.fingerprint)
    del root["attributes"]["geobatch:version"]  # that of the writer, not of this reader
    root["attributes"]["geobatch:format_version"] = store.manifest["format_version"]
    arrays = store.layout.arrays.values()
    documents = {f"{array.name}/{ZARR_JSON}": array_document(array) for array in arrays}
    documents[ZARR_JSON] = root

    def check(key: str) -> str | None:
        try:
            found = json.loads((store.location / key).read())
        except FileNotFoundError:
            found = None
        except ValueError:
            found = {}
        if (mended := _overlay(found, documents[key])) == found:
            return None
        if repair:
            write_json(store.location / key, mended)
        return "missing" if found is None else "altered"

    faults = map_all(check, list(documents), SMALL_FILES)
    return {key: fault for key, fault in zip(documents, faults, strict=True) if fault}


def _overlay(found: Any, expected: Any) -> Any:
    if not (isinstance(found, Mapping) and isinstance(expected, Mapping)):
        return expected
    return {**found, **{key: _overlay(found.get(key), value) for key, value in expected.items()}}
