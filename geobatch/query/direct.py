"""Arrays that queries read without Dask, which would read a whole block for every point."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from dask.system import CPU_COUNT
from numpy.typing import NDArray

from geobatch.geometry.grid import Indices
from geobatch.io import Location
from geobatch.io.ahead import map_all
from geobatch.readers.rasters.lazy import picked
from geobatch.store.layout import BLOCK_BYTES, Region

Selection = Mapping[str, Indices]

_LEAST_VALUES = 2**16
"""Smaller blocks are read several at a time, since each read costs xarray about a millisecond."""


class DirectArray(ABC):
    location: Location
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    """The least that can be read."""
    dtype: np.dtype[Any]

    @abstractmethod
    def window(self, region: Region) -> NDArray[Any]:
        """Return ascending slices of some dimensions, and all of the others."""

    @abstractmethod
    def take(self, indices: dict[str, Indices], selection: Selection | None = None) -> NDArray[Any]:
        """Return `(point, *other dimensions)`, of which only the `selection` is wanted."""

    def renamed(self, names: Mapping[str, str]) -> "DirectArray":
        """Return the same array under other names for its dimensions."""
        return _Renamed(self, names) if names.keys() & set(self.dims) else self


class _Renamed(DirectArray):
    def __init__(self, array: DirectArray, names: Mapping[str, str]) -> None:
        self.array, self.location, self.dtype = array, array.location, array.dtype
        self.shape, self.chunks = array.shape, array.chunks
        self.dims = tuple(names.get(dim, dim) for dim in array.dims)

    def window(self, region: Region) -> NDArray[Any]:
        return self.array.window(self._own(region))

    def take(self, indices: dict[str, Indices], selection: Selection | None = None) -> NDArray[Any]:
        return self.array.take(self._own(indices), self._own(selection or {}))

    def _own[Part](self, parts: Mapping[str, Part]) -> dict[str, Part]:
        return {self.array.dims[self.dims.index(dim)]: part for dim, part in parts.items()}


class StackedArray(DirectArray):
    """Arrays that follow one another along their first dimension."""

    def __init__(self, parts: Sequence[DirectArray]) -> None:
        self.parts, first = parts, parts[0]
        self.starts = np.cumsum([0, *(part.shape[0] for part in parts)])
        self.dims, self.chunks, self.dtype = first.dims, first.chunks, first.dtype
        self.shape = (int(self.starts[-1]), *first.shape[1:])
        self.location = max((part.location for part in parts), key=lambda at: at.requests_at_once)

    def window(self, region: Region) -> NDArray[Any]:
        rows = range(self.shape[0])[region.get(self.dims[0], slice(None))]
        found = [
            self.parts[number].window(region | {self.dims[0]: span})
            for number, span in spans_in(rows, self.starts)
        ]
        return found[0] if len(found) == 1 else np.concatenate(found)

    def take(self, indices: dict[str, Indices], selection: Selection | None = None) -> NDArray[Any]:
        rows = indices[self.dims[0]]
        owners, out = self.starts.searchsorted(rows, "right") - 1, None
        for points in group_by(owners):
            own = {dim: index[points] for dim, index in indices.items()}
            own[self.dims[0]] -= self.starts[number := owners[points[0]]]
            values = self.parts[number].take(own, selection)
            out = np.empty((len(rows), *values.shape[1:]), self.dtype) if out is None else out
            out[points] = values
        return self.parts[0].take(indices, selection) if out is None else out


class FileArray(DirectArray):
    """A variable of `open_dataset`. Each block is read once, as far as points reach into it."""

    def __init__(self, variable: xr.Variable[Any, Any], location: Location) -> None:
        self.variable, self.location = variable, location
        self.dims, self.shape = tuple(map(str, variable.dims)), variable.shape
        self.chunks, self.dtype = tuple(block_shape(variable).values()), variable.dtype

    def window(self, region: Region) -> NDArray[Any]:
        return np.asarray(self.variable.isel(region).values)

    def take(self, indices: dict[str, Indices], selection: Selection | None = None) -> NDArray[Any]:
        variable, chosen = self.variable, selection or {}
        others = {
            dim: len(chosen[dim]) if dim in chosen else size
            for dim, size in zip(self.dims, self.shape, strict=True)
            if dim not in indices
        }
        count, blocks = len(next(iter(indices.values()))), block_shape(self.variable)
        out = np.empty((count, *others.values()), self.dtype)
        if not out.size:
            return out
        sizes = {dim: variable.sizes[dim] for dim in indices}
        tile = grown({dim: blocks[dim] for dim in indices}, sizes, _LEAST_VALUES // out[0].size)
        steps = [indices[dim] // extent for dim, extent in tile.items()]
        tiles = np.ravel_multi_index(steps, [int(step.max()) + 1 for step in steps])

        def read(points: Indices) -> None:
            own = {dim: index[points] for dim, index in indices.items()}
            box = {dim: slice(int(at.min()), int(at.max()) + 1) for dim, at in own.items()}
            cells = {dim: own[dim] - span.start for dim, span in box.items()}
            area = math.prod(span.stop - span.start for span in box.values())
            for slab in slabs(others, blocks, area * out[0].nbytes):
                wanted = {d: as_indexer(at[slab.get(d, slice(None))]) for d, at in chosen.items()}
                target: Any = points, *slab.values()
                out[target] = picked(variable, {**box, **slab, **wanted}, cells).values

        fitting = 8 * BLOCK_BYTES // min(out[0].nbytes * math.prod(tile.values()), 4 * BLOCK_BYTES)
        threads = min(max(CPU_COUNT, self.location.requests_at_once), fitting)
        map_all(read, group_by(np.asarray(tiles)), threads)
        return out


def block_shape(variable: xr.Variable[Any, Any]) -> dict[str, int]:
    blocks = variable.encoding.get("preferred_chunks", {})
    sizes = variable.sizes.items()
    return {str(dim): max(min(int(np.max(blocks.get(dim, size))), size), 1) for dim, size in sizes}


def slabs(others: Mapping[str, int], blocks: Mapping[str, int], nbytes: int) -> list[Region]:
    """Cut a read of `nbytes` along the first of its other dimensions, as a long series needs."""
    if not others:
        return [{}]
    dim, size = next(iter(others.items()))
    step = max(size * BLOCK_BYTES // max(nbytes, 1) // blocks[dim], 1) * blocks[dim]
    return [{dim: slice(start, min(start + step, size))} for start in range(0, size, step)]


def grown(extents: Mapping[str, int], sizes: Mapping[Any, int], items: int) -> dict[str, int]:
    """Double the shortest side of a block for as long as it holds at most so many items."""
    extents = dict(extents)
    while short := [dim for dim in extents if extents[dim] < sizes[dim]]:
        dim = min(reversed(short), key=extents.__getitem__)
        longer = extents | {dim: min(2 * extents[dim], sizes[dim])}
        if math.prod(longer.values()) > items:
            break
        extents = longer
    return extents


def spans_in(rows: range, starts: Indices) -> list[tuple[int, slice]]:
    """Share ascending rows among the parts that begin at `starts`. There is at least one share."""
    spans = []
    for number, (start, stop) in enumerate(itertools.pairwise(starts)):
        first, last = (len(range(rows.start, int(edge), rows.step)) for edge in (start, stop))
        if own := rows[first:last]:
            spans.append((number, slice(int(own[0] - start), int(own[-1] - start) + 1, rows.step)))
    return spans or [(0, slice(0, 0, 1))]


def as_indexer(index: Indices) -> slice | Indices:
    """Return a slice where one will do: Dask then reads no more than it covers."""
    if not len(index):
        return slice(0, 0, 1)
    step = int(index[1] - index[0]) if len(index) > 1 else 1
    if step == 0 or (np.diff(index) != step).any():
        return index
    stop = int(index[-1]) + (1 if step > 0 else -1)
    return slice(int(index[0]), stop if stop >= 0 else None, step)


def group_by(keys: Indices) -> list[Indices]:
    """Return, for each distinct key in ascending order, where it occurs."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []
