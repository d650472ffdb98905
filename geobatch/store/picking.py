"""Picking windows and points out of a stored array, from only the chunks that hold them."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.io import Location
from geobatch.kernels.packing import paste_chunk
from geobatch.store import shards
from geobatch.store.chunks import MANY_CHUNKS, Shard, visit_chunks
from geobatch.store.layout import Region, ShardedArray

_FEW_POINTS = 4
_POINTS_AT_ONCE = 1024


def windows(store: Location, array: ShardedArray, regions: Sequence[Region]) -> list[NDArray[Any]]:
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

    visit_chunks(store, array, wanted, copy)
    return outs


def take(
    store: Location, array: ShardedArray, indices: Mapping[str, NDArray[np.intp]]
) -> NDArray[Any]:
    """Return the values at points, given as an index along each dimension that is cut.

    The result is `(point, *other dimensions)`. Each needed chunk is read once.
    """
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

    visit_chunks(store, array, wanted, copy)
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
