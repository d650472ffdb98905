"""One variable of the Dataset in hand, read from the store only while it is provably that."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import compute
from dask.delayed import delayed
from numpy.typing import NDArray

from geobatch.encoders import Encoder
from geobatch.geometry.grid import Indices
from geobatch.query.direct import DirectArray, FileArray, Selection, as_indexer, slabs
from geobatch.query.origin import Origin, same_history
from geobatch.readers.rasters.values import WHOLE_ATTRIBUTE, is_discrete, with_gaps
from geobatch.store.layout import BLOCK_BYTES, Region, fit_extents

RegionCall = tuple[Region, Callable[..., Any]]

MANY_BLOCKS = 2**18
"""Dask makes a task for each block of a selection, and a global mosaic has millions."""

_GEOREFERENCE = ("spatial:", "proj:", "zarr_conventions", "grid_mapping", "coordinates")


class Field:
    """Values over `places`, the dimensions of cells, rows or tiles. In every result those come
    first, and the other dimensions after them. They are computed by Dask, or are in memory."""

    def __init__(self, name: str, variable: xr.Variable[Any, Any], places: tuple[str, ...]) -> None:
        self._given, variable = variable, with_gaps(variable)
        self.name, self.variable, self.places = name, variable, places
        self.others = tuple(str(dim) for dim in variable.dims if dim not in places)
        self.other_shape = tuple(variable.sizes[dim] for dim in self.others)
        self.width = int(np.prod(self.other_shape))
        self.axes = variable.get_axis_num([*places, *self.others])
        kind = variable.dtype.kind
        self.discrete = kind != "f" or is_discrete(variable)
        self.blends = not (self.discrete or variable.attrs.get(WHOLE_ATTRIBUTE))
        """Whether a value between two cells' values makes sense."""
        self.missing = -1 if kind == "i" else np.nan
        self.dtype = variable.dtype if kind in "if" else np.result_type(variable.dtype, np.float32)
        """A type that holds both its values and `missing`."""

    def take(self, *indices: Indices) -> NDArray[Any]:
        """Return the values at points, given as an index along each of `places`."""
        along = self.places[0]
        points = {dim: xr.Variable(along, at) for dim, at in zip(self.places, indices, strict=True)}
        # Only the points are decoded, which spares all other cells.
        taken = with_gaps(self._given.isel(points).compute())
        return np.ascontiguousarray(taken.transpose(along, ...).values, self.dtype)

    def lazy(self, region: Region) -> Any:
        """Return a Dask value for a region that lies within one block."""
        part = self.variable.isel(region)
        if part.chunks:
            return part.data.transpose(self.axes)
        return delayed(partial(np.transpose, part.values, self.axes))()

    def block_starts(self, dim: str) -> Indices:
        """Return where, along one of `places`, each block starts that is read in one piece."""
        if self.variable.chunks:
            return np.cumsum([0, *self.variable.chunksizes[dim][:-1]])
        sizes = [self.variable.sizes[place] for place in self.places]
        extents = fit_extents(sizes, BLOCK_BYTES // max(self.width * self.dtype.itemsize, 1))
        return np.arange(0, self.variable.sizes[dim], extents[self.places.index(dim)])

    def slabs(self) -> list["Field"]:
        """Cut it along its first other dimension, where a block of all steps would be too large."""
        if not self.variable.chunks or not self.variable.size:
            return [self]
        blocks = {str(dim): max(sizes) for dim, sizes in self.variable.chunksizes.items()}
        nbytes = math.prod(map(blocks.__getitem__, self.places)) * self.width * self.dtype.itemsize
        parts = slabs(dict(zip(self.others, self.other_shape, strict=True)), blocks, nbytes)
        if len(parts) == 1:
            return [self]
        return [self._part(part) for part in parts]

    def _part(self, slab: Region) -> "Field":
        return Field(self.name, self._given.isel(slab), self.places)

    def chunk_extent(self, dim: str) -> int:
        """Return how many neighbours along one of `places` cost no more to read than one."""
        return self.variable.sizes[dim]

    @property
    def plain_attributes(self) -> dict[str, Any]:
        """Its attributes, less those that place a raster."""
        attributes = self.variable.attrs.items()
        return {key: value for key, value in attributes if not str(key).startswith(_GEOREFERENCE)}

    def blank(self, vectors: NDArray[Any]) -> NDArray[np.bool_]:
        """Flag the points that have no value at all."""
        table = vectors.reshape(len(vectors), self.width)
        lacks: Any = np.isnan if table.dtype.kind == "f" else lambda values: values == -1
        flags: NDArray[np.bool_] = lacks(table[:, 0])
        if flags.any():
            flags[flags] = lacks(table[flags]).all(axis=1)
        return flags

    def spans(self, dim: str) -> list[slice]:
        edges = [*self.block_starts(dim).tolist(), self.variable.sizes[dim]]
        return [slice(start, stop) for start, stop in itertools.pairwise(edges) if start < stop]

    def blocks(self) -> Iterator[Region]:
        for spans in itertools.product(*map(self.spans, self.places)):
            yield dict(zip(self.places, spans, strict=True))

    def block_numbers(self, *indices: Indices) -> Indices:
        starts = list(map(self.block_starts, self.places))
        blocks = [
            one.searchsorted(at, "right") - 1 for one, at in zip(starts, indices, strict=True)
        ]
        return np.asarray(np.ravel_multi_index(blocks, list(map(len, starts))))

    def map(
        self, calls: Iterable[RegionCall], *companions: "Field", at_once: int = 1024
    ) -> Iterator[Any]:
        """Apply each function to its region's values: on the cluster, if there is one."""
        waiting = iter(calls)
        while batch := list(itertools.islice(waiting, at_once)):
            tasks = [
                delayed(function)(*(field.lazy(region) for field in (self, *companions)))
                for region, function in batch
            ]
            yield from compute(*tasks)


class StoredField(Field):
    """An array of a store or a file, or a selection from it."""

    def __init__(
        self,
        name: str,
        variable: xr.Variable[Any, Any],
        places: tuple[str, ...],
        origin: Origin,
        selection: Selection,
    ) -> None:
        super().__init__(name, variable, places)
        self.origin, self.selection, self.array = origin, selection, origin.arrays[name]
        self._dropped = [dim for dim in self.array.dims if dim not in variable.dims]
        """The dimensions of which one step was chosen."""

    @property
    def place_encoder(self) -> Encoder | None:
        """The encoder that wrote it, if that needs nothing but a longitude and a latitude."""
        if self.name not in self.origin.features or self._dropped:
            return None
        self.origin.features[self.name].check_unreplaced()
        return self._encoder if set(self._encoder.inputs) == {"lon", "lat"} else None

    @cached_property
    def _encoder(self) -> Encoder:
        return self.origin.encoder(self.name)

    def in_store(self, dim: str, index: Indices) -> Indices:
        return self.selection[dim][index] if dim in self.selection else index

    def selected(self, vectors: NDArray[Any]) -> NDArray[Any]:
        """Keep the features that the Dataset has, of vectors as the store has them."""
        for axis, dim in enumerate(self.others, 1):
            if dim in self.selection:
                vectors = vectors.take(self.selection[dim], axis)
        return vectors

    def take(self, *indices: Indices) -> NDArray[Any]:
        points = {dim: self.selection[dim].repeat(len(indices[0])) for dim in self._dropped}
        points |= {d: self.in_store(d, at) for d, at in zip(self.places, indices, strict=True)}
        wanted = {dim: self.selection[dim] for dim in self.others if dim in self.selection}
        return np.asarray(self.array.take(points, wanted), self.dtype)

    def lazy(self, region: Region) -> Any:
        # Dask would read all of the block, however small the region is.
        return delayed(read)() if (read := self.reader(region)) else super().lazy(region)

    def reader(self, region: Region) -> Callable[[], NDArray[Any]] | None:
        """Return a function that reads a region, unless the selection jumps about in it."""
        window: dict[str, Any] = dict(region)
        for dim, index in self.selection.items():
            window[dim] = part = as_indexer(index[region.get(dim, slice(None))])
            if not isinstance(part, slice) or part.step < 0:
                return None
        dropped = tuple(map(self.array.dims.index, self._dropped))
        return partial(_read, self.array, window, dropped, self.axes)

    def detached(self) -> xr.Variable[Any, Any]:
        """Return the variable, with a Dask graph that leaves out the rest of a vast file.

        To compute any part of an array, Dask first lists all of its blocks.
        """
        whole = self.origin.opened.variables[self.name].data
        if not isinstance(self.array, FileArray) or whole.npartitions <= MANY_BLOCKS:
            return self.variable
        chosen = {dim: as_indexer(index) for dim, index in self.selection.items()}
        part = self.array.variable.isel(chosen).isel(dict.fromkeys(self._dropped, 0))
        old = self.variable.data
        # The name stays, since the values do.
        options = {"name": old.name, "chunks": old.chunks, "meta": old._meta}
        return self.variable.copy(deep=False, data=da.map_blocks(_BlockReader(part), **options))

    def _part(self, slab: Region) -> Field:
        sizes = self.variable.sizes
        chosen = {dim: self.in_store(dim, np.arange(sizes[dim])[at]) for dim, at in slab.items()}
        variable = self.variable.isel(slab)
        return StoredField(
            self.name, variable, self.places, self.origin, {**self.selection, **chosen}
        )

    def chunk_extent(self, dim: str) -> int:
        size, extent = self.variable.sizes[dim], self.array.chunks[self.array.dims.index(dim)]
        if dim not in self.selection:
            return extent
        return size // len(np.unique(self.selection[dim] // extent))


class _BlockReader:
    def __init__(self, variable: xr.Variable[Any, Any]) -> None:
        self.variable = variable

    def __call__(self, block_info: Any) -> NDArray[Any]:
        spans = block_info[None]["array-location"]
        return np.asarray(self.variable[tuple(itertools.starmap(slice, spans))].values)


def field_of(dataset: xr.Dataset, name: str, places: tuple[str, ...]) -> Field:
    variable, origin = dataset.variables[name], Origin.of(dataset)
    if origin and name in origin.arrays and with_gaps(variable) is variable:
        if same_history(variable, stored := origin.opened.variables[name]):
            return StoredField(name, variable, places, origin, {})
        # The coordinates suggest a selection. Making it again proves that nothing else happened.
        if variable.chunks and {*places} <= {*variable.dims} <= {*stored.dims} and variable.size:
            selection = dict(_guess_selection(dataset, origin.opened, stored.dims))
            indexers = {
                dim: as_indexer(index) if dim in variable.dims else int(index[0])
                for dim, index in selection.items()
            }
            if any(same_history(variable, one) for one in _selections(stored, indexers, places)):
                return StoredField(name, variable, places, origin, selection)
    return Field(name, variable, places)


def _selections(
    stored: xr.Variable[Any, Any], indexers: dict[str, Any], places: tuple[str, ...]
) -> Iterator[xr.Variable[Any, Any]]:
    """Select in one go, and as people do: a time step and then an area, or the other way round."""
    yield stored.isel(indexers)
    area = {dim: part for dim, part in indexers.items() if dim in places}
    rest = {dim: part for dim, part in indexers.items() if dim not in places}
    # A list of labels has another history than a slice of the same ones.
    listed = {dim: np.arange(stored.sizes[dim])[part] for dim, part in rest.items()}
    for others in (rest, listed) if rest else ():
        yield stored.isel(area).isel(others) if area else stored.isel(others)
        if area and stored.data.npartitions <= MANY_BLOCKS:
            yield stored.isel(others).isel(area)


def _guess_selection(
    dataset: xr.Dataset, opened: xr.Dataset, dims: Iterable[Any]
) -> Iterator[tuple[str, Indices]]:
    """Yield the store's positions along each dimension whose labels show a selection."""
    for dim in filter(dataset.coords.__contains__, dims):
        labels, size = np.ravel(dataset.variables[dim].values), opened.sizes[dim]
        own = opened.indexes.get(dim)
        if own is None:  # `clip` and `near` label rows with their positions
            index = labels if labels.dtype.kind == "i" else np.array([-1])
        elif not own.is_unique:
            continue
        elif dim == "lon" and own.is_monotonic_increasing:  # `clip` may add 360
            first, second = own[[0, min(1, size - 1)]]
            turned = (labels - first + (second - first) / 4) % 360
            index = own.get_indexer(first + turned, method="nearest")
        else:
            index = own.get_indexer(labels)
        is_whole = dim in dataset.dims and np.array_equal(index, np.arange(size))
        if 0 <= index.min() <= index.max() < size and not is_whole:
            yield dim, np.asarray(index, np.intp)


def _read(
    array: DirectArray, window: Region, dropped: tuple[int, ...], axes: tuple[int, ...]
) -> NDArray[Any]:
    return array.window(window).squeeze(dropped).transpose(axes)
