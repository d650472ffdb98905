"""Picking windows and points out of a stored array, from only the chunks that hold them."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.io import Location
from geobatch.kernels.vectors import copy_planes
from geobatch.store.chunks import chunk_steps, locate_points, run_starts, visit_chunks
from geobatch.store.layout import Region, ShardedArray

_POINTS_AT_ONCE = 1024


def windows(store: Location, array: ShardedArray, regions: Sequence[Region]) -> list[NDArray[Any]]:
    outs = [np.empty(tuple(map(len, _ranges(array, one))), array.numpy_dtype) for one in regions]

    def copy(use: Any, chunk: NDArray[Any] | None) -> None:
        number, target, source = use
        outs[number][target] = array.fill if chunk is None else chunk[source]

    _visit_windows(store, array, regions, copy)
    return outs


def cell_vectors(store: Location, array: ShardedArray, region: Region) -> NDArray[Any]:
    """Return a window of a `([time,] feature, y, x)` raster as `(time, y, x, feature)`."""
    *steps, features, height, width = map(len, _ranges(array, region))
    out = np.empty((math.prod(steps), height, width, features), array.numpy_dtype)

    def copy_all(uses: Sequence[Any], chunks: NDArray[Any]) -> None:
        boxes, per_chunk = [], array.chunks[0] if steps else 1
        for number, (_, target, source) in enumerate(uses):
            (down, across), first = source[-2:], source[0].start if steps else 0
            window = down.start, across.start, down.stop - down.start, across.stop - across.start
            for at, step in enumerate(range(len(out))[target[0]] if steps else [0], first):
                corner = step * height + target[-2].start, target[-1].start
                boxes.append((number * per_chunk + at, *window, *corner))
        planes = chunks.reshape(-1, *array.chunks[-3:])
        copy_planes(out.reshape(-1, width, features), planes, boxes)

    def copy(use: Any, chunk: NDArray[Any] | None) -> None:
        if chunk is None:
            (out[use[1][0]] if steps else out)[:, *use[1][-2:]] = array.fill
        else:
            copy_all([use], chunk)

    _visit_windows(store, array, [region], copy, copy_all)
    return out


def _ranges(array: ShardedArray, region: Region) -> list[range]:
    sizes = zip(array.dims, array.shape, strict=True)
    return [range(size)[region.get(dim, slice(None))] for dim, size in sizes]


def _visit_windows(
    store: Location, array: ShardedArray, regions: Sequence[Region], *visits: Callable[..., None]
) -> None:
    """Visit each chunk with its region's number, and its slices in that region and in itself."""
    chunks, uses, steps = [], [], chunk_steps(array)
    for position, region in enumerate(regions):
        axes = map(_pieces, _ranges(array, region), array.chunks, steps, strict=True)
        for pieces in itertools.product(*axes):
            number, source, target = zip(*pieces, strict=True) if pieces else [()] * 3
            chunks.append(sum(number))
            uses.append((position, target, source))
    visit_chunks(store, array, np.array(chunks, np.intp), uses, *visits)


def take(
    store: Location, array: ShardedArray, indices: Mapping[str, NDArray[np.intp]]
) -> NDArray[Any]:
    """Return the values at points, given as an index along some dimensions.

    The result is `(point, *other dimensions)`. Each needed chunk is read once.
    """
    if array.dims[0] not in indices and array.chunks[0] != (steps := array.shape[0]):  # as time is
        count = len(next(iter(indices.values())))
        each = {dim: np.repeat(index, steps) for dim, index in indices.items()}
        values = take(store, array, {array.dims[0]: np.tile(np.arange(steps), count), **each})
        return values.reshape(count, steps, *values.shape[1:])
    axes = [axis for axis, dim in enumerate(array.dims) if dim in indices]
    others = [axis for axis in range(len(array.dims)) if axis not in axes]
    chunks, cells = locate_points(array, indices)
    order = chunks.argsort()
    chunks, cells = chunks[order], cells[order]
    out = np.empty((len(order), *(array.shape[axis] for axis in others)), array.numpy_dtype)
    layout, shape = axes + others, (-1, *out.shape[1:])

    def copy(span: tuple[int, int], chunk: NDArray[Any] | None) -> None:
        start, stop = span
        if chunk is None:
            out[order[start:stop]] = array.fill
            return
        table = chunk.transpose(layout).reshape(shape)
        if stop - start > len(table):
            table = np.ascontiguousarray(table)
        for first in range(start, stop, _POINTS_AT_ONCE):
            part = slice(first, min(first + _POINTS_AT_ONCE, stop))
            out[order[part]] = table[cells[part]]

    starts = run_starts(chunks)
    spans = itertools.pairwise([*starts.tolist(), len(chunks)])
    visit_chunks(store, array, chunks[starts], spans, copy)
    return out


def _pieces(wanted: range, extent: int, step: int) -> Iterator[tuple[Any, ...]]:
    """Cut an axis into chunks: each one's share of its number, source and target."""
    done = 0
    while done < len(wanted):
        chunk, first = divmod(wanted[done], extent)
        size = min(len(range(first, extent, wanted.step)), len(wanted) - done)
        source = slice(first, first + size * wanted.step, wanted.step)
        yield chunk * step, source, slice(done, done + size)
        done += size
