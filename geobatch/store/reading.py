"""Reading a finished store directly, where a lost shard is an error and never missing values."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.encoders import Encoder
from geobatch.encoders.recipes import from_recipe
from geobatch.errors import SettingsError, StoreError, suggest
from geobatch.io import Location
from geobatch.io.ahead import map_ahead
from geobatch.io.local import LocalLocation
from geobatch.kernels.packing import paste_chunk
from geobatch.store import shards
from geobatch.store.chunks import MANY_CHUNKS, Shard, shard_file, visit_chunks
from geobatch.store.claim import beside
from geobatch.store.documents import read_array, read_json, with_state
from geobatch.store.layout import Layout, Region, ShardedArray
from geobatch.store.metadata import MISSING, PLAN, RECEIPTS, RECIPE, Root
from geobatch.store.report import Report
from geobatch.store.run import Run

_FEW_POINTS = 4
_POINTS_AT_ONCE = 1024


@dataclass(frozen=True)
class Store:
    location: Location
    fingerprint: str

    @classmethod
    def open(cls, location: Location) -> "Store":
        root = Root.read(location)
        if root and root.finished:
            bare = cls(location, root.fingerprint)
            guarded = location.guarded(bare._require_plan, latest=bare.run.folder / RECEIPTS)
            return cls(guarded, root.fingerprint)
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
        return dict(read_json(self._plan_file))

    @cached_property
    def layout(self) -> Layout:
        return Layout(**self.plan["layout"])

    def report(self) -> Report:
        stored_bytes = int(read_array(self.run.folder / RECEIPTS)[:, 0].sum())
        summary = self.plan["summary"] | {
            f"missing in {feature}": f"{count:,} of {total:,} ({count / max(total, 1):.1%})"
            for feature, (count, total) in self.missing().items()
        }
        return Report(self.recipe["job"], self.layout, summary, stored_bytes=stored_bytes)

    def missing(self) -> dict[str, tuple[int, int]]:
        """Return how many of each feature's rows or cells have no value, and how many it has."""
        return dict(read_json(file)) if (file := self.run.folder / MISSING).stat() else {}

    def check_unreplaced(self) -> None:
        """Raise if another job has overwritten the store. A remote one is `guarded` instead."""
        if isinstance(self.location, LocalLocation):
            self._require_plan()

    def _require_plan(self) -> None:
        if not self._plan_file.stat():
            raise StoreError(
                f"{self.location} was replaced or removed after it was opened. Open it again."
            )

    @cached_property
    def _plan_file(self) -> Location:
        return self.run.folder / PLAN

    def encoder(self, feature: str) -> Encoder:
        features = self.plan["features"]
        if feature not in features:
            raise SettingsError(
                f"The store has no feature {feature!r}. {suggest(feature, features)}"
            )
        return from_recipe(with_state(features[feature], self.run.folder))

    def read(self, names: Sequence[str], region: Region) -> dict[str, NDArray[Any]]:
        """Return one task's block of the named arrays."""

        def read(array: ShardedArray) -> NDArray[Any]:
            with shard_file(self.location, array, array.shard_of(region)) as file:
                return shards.decode_shard(array, file.read(), array.shape_of(region))

        arrays = map(self.layout.arrays.__getitem__, names)
        return dict(
            zip(names, map_ahead(read, arrays, self.location.requests_at_once), strict=True)
        )

    def window(self, name: str, region: Region) -> NDArray[Any]:
        """Return any ascending slices of an array, reading only the chunks that they touch."""
        return self.windows(name, [region])[0]

    def windows(self, name: str, regions: Sequence[Region]) -> list[NDArray[Any]]:
        array = self.layout.arrays[name]
        counts = shards.chunk_counts(array)
        steps = [math.prod(counts[axis + 1 :]) for axis in range(len(counts))]
        outs, wanted = [], defaultdict(list)
        for region in regions:
            ranges = [
                range(size)[region.get(dim, slice(None))]
                for dim, size in zip(array.dims, array.shape, strict=True)
            ]
            outs.append(out := np.empty(tuple(map(len, ranges)), array.numpy_dtype))
            for pieces in itertools.product(*map(_pieces, ranges, array.chunks, counts, steps)):
                shard, number, source, target = zip(*pieces, strict=True) if pieces else [()] * 4
                wanted[shard].append((sum(number), (out, target, source)))

        in_words = len(counts) == 3 and array.chunks[2] * array.numpy_dtype.itemsize % 16 == 0
        in_words &= sum(map(len, wanted.values())) >= MANY_CHUNKS

        def copy(use: Any, chunk: NDArray[Any] | None) -> None:
            out, target, source = use
            values = array.fill if chunk is None else chunk[source]
            if in_words and chunk is not None and values.shape == chunk.shape:
                top, left = target[1].start, target[2].start * out.itemsize
                paste_chunk(out.view(np.uint8), top, left, chunk.view(np.uint8))
            else:
                out[target] = values

        visit_chunks(self.location, array, wanted, copy)
        return outs

    def take(self, name: str, /, **indices: NDArray[np.intp]) -> NDArray[Any]:
        """Return the values at points, given as an index along each dimension that is cut.

        The result is `(point, *other dimensions)`. Each needed chunk is read once.
        """
        array = self.layout.arrays[name]
        axes = [axis for axis, dim in enumerate(array.dims) if dim in indices]
        others = [axis for axis in range(len(array.dims)) if axis not in axes]
        order, cells, wanted = _sort_into_chunks(array, indices)
        out = np.empty((len(order), *(array.shape[axis] for axis in others)), array.numpy_dtype)
        layout, shape = axes + others, (-1, *out.shape[1:])

        def copy(span: tuple[int, int], chunk: NDArray[Any] | None) -> None:
            start, stop = span
            if chunk is None:
                out[order[start:stop]] = array.fill
                return
            table = chunk.transpose(layout).reshape(shape)
            if stop - start <= _FEW_POINTS:  # plain indexing is several times quicker to set up
                for point in range(start, stop):
                    out[order[point]] = table[cells[point]]
                return
            if stop - start > len(table):
                table = np.ascontiguousarray(table)
            for first in range(start, stop, _POINTS_AT_ONCE):
                part = slice(first, min(first + _POINTS_AT_ONCE, stop))
                out[order[part]] = table[cells[part]]

        visit_chunks(self.location, array, wanted, copy)
        return out


def _pieces(wanted: range, extent: int, count: int, step: int) -> Iterator[tuple[Any, ...]]:
    """Cut an axis into chunks: each one's shard, share of its number, source and target."""
    done = 0
    while done < len(wanted):
        chunk, first = divmod(wanted[done], extent)
        size = min(len(range(first, extent, wanted.step)), len(wanted) - done)
        source = slice(first, first + size * wanted.step, wanted.step)
        yield chunk // count, chunk % count * step, source, slice(done, done + size)
        done += size


def _sort_into_chunks(
    array: ShardedArray, indices: Mapping[str, NDArray[np.intp]]
) -> tuple[NDArray[np.intp], NDArray[np.intp], dict[Shard, list[tuple[int, tuple[int, int]]]]]:
    """Return the points in storage order, their cells within chunks, and each chunk's points."""
    counts = shards.chunk_counts(array)
    grid = [-(-size // extent) for size, extent in zip(array.shape, array.shards, strict=True)]
    shard: Any = 0
    number: Any = 0
    cell: Any = 0
    for axis, dim in enumerate(array.dims):
        if dim in indices:
            index, extent = np.asarray(indices[dim], np.intp), array.chunks[axis]
            if index.view(np.uintp).max(initial=0) >= max(array.shape[axis], 1):
                raise IndexError(f"An index along {dim} is not within 0 to {array.shape[axis]}.")
            chunk, within = np.divmod(index, extent)
            outer, inner = np.divmod(chunk, counts[axis])
            shard, number = shard * grid[axis] + outer, number * counts[axis] + inner
            cell = cell * extent + within
    per_shard = math.prod(counts)
    keys = shard * per_shard + number
    order = keys.argsort()
    keys = keys[order]
    starts = [0, *((keys[1:] != keys[:-1]).nonzero()[0] + 1).tolist()] if len(keys) else []
    found = defaultdict(list)
    spans = itertools.pairwise([*starts, len(keys)])
    for key, span in zip(keys[starts].tolist(), spans, strict=True):
        found[key // per_shard].append((key % per_shard, span))
    wanted = {tuple(map(int, np.unravel_index(key, grid))): uses for key, uses in found.items()}
    return order, cell[order], wanted
