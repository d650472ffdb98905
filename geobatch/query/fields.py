"""One variable of the Dataset in hand, read from the store only while it is provably that."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr
from dask.base import compute
from dask.delayed import delayed
from numpy.typing import NDArray

from geobatch.encoders import Encoder
from geobatch.geometry.grid import Indices
from geobatch.query.opening import Origin, same_history
from geobatch.query.stored import StoredArray
from geobatch.readers.rasters.values import DISCRETE_ATTRIBUTE, WHOLE_ATTRIBUTE, with_gaps
from geobatch.store.layout import BLOCK_BYTES, Region, fit_extents

RegionCall = tuple[Region, Callable[..., Any]]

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
        self.discrete = kind != "f" or bool(variable.attrs.get(DISCRETE_ATTRIBUTE))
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
    """A stored array, or a selection from it."""

    def __init__(
        self,
        name: str,
        variable: xr.Variable[Any, Any],
        places: tuple[str, ...],
        origin: Origin,
        selection: Mapping[str, Indices],
    ) -> None:
        super().__init__(name, variable, places)
        self.origin, self.selection = origin, selection
        self.array = StoredArray(origin.store, name)
        self.layout = origin.store.layout.arrays[name]

    @cached_property
    def encoder(self) -> Encoder:
        return self.origin.store.encoder(self.name)

    def in_store(self, dim: str, index: Indices) -> Indices:
        return self.selection[dim][index] if dim in self.selection else index

    def selected(self, vectors: NDArray[Any]) -> NDArray[Any]:
        """Keep the features that the Dataset has, of vectors as the store has them."""
        for axis, dim in enumerate(self.others, 1):
            if dim in self.selection:
                vectors = vectors.take(self.selection[dim], axis)
        return vectors

    def take(self, *indices: Indices) -> NDArray[Any]:
        pairs = zip(self.places, indices, strict=True)
        return self.selected(self.array.take({dim: self.in_store(dim, at) for dim, at in pairs}))

    def lazy(self, region: Region) -> Any:
        window: dict[str, Any] = dict(region)
        for dim, index in self.selection.items():
            window[dim] = part = as_indexer(index[region.get(dim, slice(None))])
            if not isinstance(part, slice) or part.step < 0:
                return super().lazy(region)
        # Dask would read all of the block, however small the region is.
        return delayed(partial(_read, self.array, window, self.axes))()

    def chunk_extent(self, dim: str) -> int:
        size, extent = self.variable.sizes[dim], self.layout.chunks[self.layout.dims.index(dim)]
        if dim not in self.selection:
            return extent
        return size // len(np.unique(self.selection[dim] // extent))


def field_of(dataset: xr.Dataset, name: str, places: tuple[str, ...]) -> Field:
    variable, origin = dataset.variables[name], Origin.of(dataset)
    stored = origin.opened.variables.get(name) if origin else None
    # xarray decodes times and fill values itself, and notes that it did in the encoding.
    is_plain = stored is not None and not {"units", "_FillValue"} & set(stored.encoding)
    if origin and stored is not None and is_plain and with_gaps(variable) is variable:
        if same_history(variable, stored):
            return StoredField(name, variable, places, origin, {})
        # The coordinates suggest a selection. Making it again proves that nothing else happened.
        if variable.chunks and variable.dims == stored.dims and variable.size:
            selection = dict(_guess_selection(dataset, origin.opened, variable.dims))
            indexers = {dim: as_indexer(index) for dim, index in selection.items()}
            if same_history(variable, stored.isel(indexers)):
                return StoredField(name, variable, places, origin, selection)
    return Field(name, variable, places)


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


def _guess_selection(
    dataset: xr.Dataset, opened: xr.Dataset, dims: Iterable[Any]
) -> Iterator[tuple[str, Indices]]:
    """Yield the store's positions along each dimension whose labels show a selection."""
    for dim in filter(dataset.indexes.__contains__, dims):
        labels, size = dataset.indexes[dim], opened.sizes[dim]
        if dim not in opened.indexes:  # `clip` and `near` label rows with their positions
            index = labels.values if labels.dtype.kind == "i" else np.array([-1])
        elif dim == "lon":  # across the antimeridian, `clip` adds 360
            first, second = opened.indexes[dim][[0, min(1, size - 1)]]
            turned = (labels.values - first + (second - first) / 4) % 360
            index = opened.indexes[dim].get_indexer(first + turned, method="nearest")
        else:
            index = opened.indexes[dim].get_indexer(labels)
        if 0 <= index.min() <= index.max() < size and not np.array_equal(index, np.arange(size)):
            yield dim, np.asarray(index, np.intp)


def _read(array: StoredArray, window: Region, axes: tuple[int, ...]) -> NDArray[Any]:
    return array.window(window).transpose(axes)
