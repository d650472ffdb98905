"""Variables that read and decode only what is asked of them, with no Dask graph."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike, NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

Key = tuple[slice | NDArray[np.intp], ...]
"""For each dimension, an ascending slice with all three of its numbers, or ascending positions."""

type Variable = xr.Variable[Any, Any]

_POINT = "_point"


class _LazyArray(BackendArray):
    def __init__(
        self, read: Callable[[Key], NDArray[Any]], shape: Sequence[int], dtype: DTypeLike
    ) -> None:
        self.read, self.shape, self.dtype = read, tuple(shape), np.dtype(dtype)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._index)

    def _index(self, given: tuple[Any, ...]) -> NDArray[Any]:
        key = tuple(map(_plain, given, self.shape, strict=True))
        shape = [len(positions(part)) for part in key]
        values = self.read(key) if all(shape) else np.empty(shape, self.dtype)
        dropped = (0 if isinstance(part, int | np.integer) else slice(None) for part in given)
        return values[(*dropped, ...)]


def _plain(part: Any, size: int) -> slice | NDArray[np.intp]:
    if isinstance(part, slice):
        return slice(*part.indices(size))
    return part if np.ndim(part) else slice(int(part) % size, int(part) % size + 1, 1)


def positions(part: slice | NDArray[np.intp]) -> range | NDArray[np.intp]:
    return range(part.start, part.stop, part.step) if isinstance(part, slice) else part


def lazy_variable(
    read: Callable[[Key], NDArray[Any]], sizes: dict[Hashable, int], dtype: DTypeLike
) -> Variable:
    array = _LazyArray(read, list(sizes.values()), dtype)
    return xr.Variable(tuple(sizes), indexing.LazilyIndexedArray(array))


def mapped(
    function: Callable[..., NDArray[Any]], dtype: DTypeLike, first: Variable, *others: Variable
) -> Variable:
    """Apply an elementwise function when values are read. `first` has every dimension."""
    result: Variable
    if first.chunks:
        options: Any = {"dask": "parallelized", "output_dtypes": [dtype], "keep_attrs": False}
        result = xr.apply_ufunc(function, first, *others, **options)
    else:
        result = lazy_variable(_Mapping(function, first, others), dict(first.sizes), dtype)
    result.attrs = dict(first.attrs)
    kept = ("preferred_chunks", "grid_mapping")
    result.encoding = {key: first.encoding[key] for key in kept if key in first.encoding}
    return result


class _Mapping:
    def __init__(
        self, function: Callable[..., NDArray[Any]], first: Variable, others: Sequence[Variable]
    ) -> None:
        self.function, self.inputs = function, (first, *others)

    def __call__(self, key: Key) -> NDArray[Any]:
        region = dict(zip(self.inputs[0].dims, key, strict=True))
        return self.of([one.isel(region, missing_dims="ignore") for one in self.inputs])

    def of(self, parts: Sequence[Any]) -> NDArray[Any]:
        first, *others = parts
        aligned = (part.compute().set_dims(first.dims).values for part in others)
        return self.function(first.values, *aligned)


def picked(
    variable: Variable, region: Mapping[str, Any], cells: Mapping[str, NDArray[np.intp]]
) -> Variable:
    """Read a region, and return `(point, *others)` of cells within it. Only those are decoded."""
    data: Any = variable._data
    mapping = getattr(getattr(data, "array", None), "read", None)
    if isinstance(mapping, _Mapping) and all(part == slice(None) for part in data.key.tuple):
        parts = [picked(one, region, cells) for one in mapping.inputs]
        return xr.Variable(parts[0].dims, mapping.of(parts))
    block = variable.isel(region, missing_dims="ignore").compute()
    if not (own := [dim for dim in cells if dim in block.dims]):
        return block
    block = block.transpose(*own, ...)
    values = block.values[tuple(cells[dim] for dim in own)]
    return xr.Variable((_POINT, *block.dims[len(own) :]), values)
