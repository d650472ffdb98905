"""A stored array as xarray sees it: read lazily by geobatch's own reader, narrow types widened."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

from geobatch.quantise import SCALE_ATTRIBUTE, dequantise, value_attributes
from geobatch.query.direct import DirectArray, Selection
from geobatch.store.layout import Region
from geobatch.store.reading import Store


class StoredArray(BackendArray, DirectArray):
    def __init__(self, store: Store, name: str) -> None:
        array = store.layout.arrays[name]
        self.store, self.name, self.dims, self.shape = store, name, array.dims, array.shape
        self.location, self.chunks = store.location, array.chunks
        self.attributes = value_attributes(array.attributes)
        self.scales: str | None = array.attributes.get(SCALE_ATTRIBUTE)
        narrow = self.scales or array.dtype == "float16"
        self.dtype = np.dtype(np.float32) if narrow else array.numpy_dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._index)

    def window(self, region: Region) -> NDArray[Any]:
        return self.windows([region])[0]

    def windows(self, regions: Sequence[Region]) -> list[NDArray[Any]]:
        self.store.check_unreplaced()
        found = self.store.windows(self.name, regions)
        if not self.scales:
            return list(map(dequantise, found))
        scaled = self.store.layout.arrays[self.scales].dims
        [axis] = (axis for axis, dim in enumerate(self.dims) if dim not in scaled)
        pairs = zip(found, self.store.windows(self.scales, regions), strict=True)
        return [dequantise(levels, scales, axis=axis) for levels, scales in pairs]

    def take(
        self, indices: dict[str, NDArray[np.intp]], selection: Selection | None = None
    ) -> NDArray[Any]:
        self.store.check_unreplaced()
        scales = self.store.take(self.scales, **indices) if self.scales else None
        values: NDArray[Any] = dequantise(self.store.take(self.name, **indices), scales)
        for axis, dim in enumerate((dim for dim in self.dims if dim not in indices), 1):
            if selection and dim in selection:
                values = values.take(selection[dim], axis)
        return values

    def _index(self, key: tuple[int | slice, ...]) -> NDArray[Any]:
        slices = (
            part if isinstance(part, slice) else slice(part, part + 1 or None) for part in key
        )
        values = self.window(dict(zip(self.dims, slices, strict=True)))
        return values[(*(slice(None) if isinstance(part, slice) else 0 for part in key), ...)]
