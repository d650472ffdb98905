"""Reading a finished store directly, where a lost shard is an error and never missing values."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.encoders import Encoder
from geobatch.encoders.recipes import from_recipe
from geobatch.errors import DamagedStoreError, SettingsError, StoreError, suggest
from geobatch.io import Location
from geobatch.store import shards
from geobatch.store.claim import beside
from geobatch.store.documents import read_array, read_json, with_state
from geobatch.store.layout import Array, Layout, Region
from geobatch.store.metadata import Root
from geobatch.store.report import Report
from geobatch.store.run import PLAN, RECEIPTS, RECIPE, Run


def damaged_shard(store: object, key: str, fault: object) -> DamagedStoreError:
    return DamagedStoreError(
        f"The shard {key} of {store} is damaged: {fault}. Mend it with `geobatch verify --repair`."
    )


@dataclass(frozen=True)
class Store:
    location: Location
    fingerprint: str

    @classmethod
    def open(cls, location: Location) -> "Store":
        root = Root.read(location)
        if root and root.finished:
            return cls(location, root.fingerprint)
        if root or (location.can_rename and Root.read(beside(location))):
            raise StoreError(
                f"{location} is unfinished: its job is running or was interrupted. "
                "Run the same job again to finish it."
            )
        if location.stat() or location.children():
            raise StoreError(f"{location} is not a geobatch store.")
        raise StoreError(f"There is no store at {location}. Check the path.")

    @property
    def run(self) -> Run:
        return Run(self.location, self.location, self.fingerprint)

    @cached_property
    def recipe(self) -> dict[str, Any]:
        """The job as it was given: its kind, settings and input files."""
        return dict(read_json(self.run.folder / RECIPE))

    @cached_property
    def plan(self) -> dict[str, Any]:
        """The stored plan, without its state arrays."""
        return dict(read_json(self.run.folder / PLAN))

    @cached_property
    def layout(self) -> Layout:
        return Layout(**self.plan["layout"])

    def report(self) -> Report:
        stored_bytes = int(read_array(self.run.folder / RECEIPTS)[:, 0].sum())
        summary = self.plan["summary"]
        return Report(self.recipe["job"], self.layout, summary, stored_bytes=stored_bytes)

    def encoder(self, feature: str) -> Encoder:
        features = self.plan["features"]
        if feature not in features:
            raise SettingsError(
                f"The store has no feature {feature!r}. {suggest(feature, features)}"
            )
        return from_recipe(with_state(features[feature], self.run.folder))

    def read(self, names: Sequence[str], region: Region) -> dict[str, NDArray[Any]]:
        """Return one task's block of the named arrays."""
        values = {}
        for array in map(self.layout.arrays.__getitem__, names):
            with self._shard(array, array.shard_of(region)) as file:
                values[array.name] = shards.decode_shard(array, file.read(), array.shape_of(region))
        return values

    def take(self, name: str, **indices: NDArray[np.intp]) -> NDArray[Any]:
        """Return the values at points, given as an index along each dimension that is cut.

        The result is `(point, *other dimensions)`. Each needed chunk is read once.
        """
        array = self.layout.arrays[name]
        axes = [array.dims.index(dim) for dim in indices]
        points = np.zeros((len(array.dims), len(next(iter(indices.values())))), np.intp)
        points[axes] = list(indices.values())
        others = [axis for axis in range(len(array.dims)) if axis not in axes]
        shape = (points.shape[1], *(array.shape[axis] for axis in others))
        out = np.full(shape, array.fill, array.numpy_dtype)
        shard, within = np.divmod(points, np.array(array.shards)[:, None])
        chunk, cell = np.divmod(within, np.array(array.chunks)[:, None])
        for in_shard in _groups(shard):
            with self._shard(array, shard[:, in_shard[0]].tolist()) as file:
                index = _read_index(array, file)
                for group in _groups(chunk[:, in_shard]):
                    rows = in_shard[group]
                    start, size = index[tuple(chunk[:, rows[0]])].tolist()
                    if start != shards.ABSENT:
                        values = shards.decode_chunk(array, file.read(start, start + size))
                        out[rows] = values.transpose(axes + others)[tuple(cell[:, rows][axes])]
        return out

    @contextmanager
    def _shard(self, array: Array, shard: Sequence[int]) -> Iterator[Location]:
        key = array.key(shard)
        try:
            yield self.location / key
        except FileNotFoundError:
            raise damaged_shard(self.location, key, "it is missing") from None
        except DamagedStoreError as fault:
            raise damaged_shard(self.location, key, fault) from None


def _read_index(array: Array, file: Location) -> NDArray[np.uint64]:
    if array.sharded:
        return shards.decode_index(array, file.read(-shards.index_bytes(array)))
    return np.array([0, 2**62], np.uint64).reshape(*shards.chunk_counts(array), 2)  # all of it


def _groups(keys: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    """Split the column numbers of `keys` into groups of equal columns."""
    order = np.lexsort(keys[::-1])
    changes = np.flatnonzero(np.diff(keys[:, order]).any(axis=0)) + 1
    return np.split(order, changes) if order.size else []
