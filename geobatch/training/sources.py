"""What batches are read from."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from geobatch.encoders import Encoder
from geobatch.io.local import LocalLocation
from geobatch.places import Places
from geobatch.query.stored import StoredArray
from geobatch.store.layout import Region
from geobatch.store.reading import Store
from geobatch.training.order import Indices
from geobatch.training.windows import LoadedWindow, hold, take


class Shape(NamedTuple):
    sizes: dict[str, int]
    chunks: dict[str, int]
    """The least that can be read."""
    dtype: np.dtype[Any]
    value_bytes: int


class Source(ABC):
    label: str
    places: Places
    dims: Mapping[str, Sequence[str]]
    """Those of each variable."""
    features: Sequence[str]
    """The variables that a batch holds by default."""
    is_local: bool = True
    requests_at_once: int = 1

    def prepare(self, names: Collection[str]) -> None:  # noqa: B027
        """Get ready to read these variables, and those that place the items."""

    @abstractmethod
    def shape(self, name: str) -> Shape: ...

    @abstractmethod
    def encoder(self, name: str) -> Encoder | None: ...

    @abstractmethod
    def take(self, name: str, points: dict[str, Indices]) -> NDArray[Any]:
        """Return `(point, *other dimensions)`."""

    @abstractmethod
    def windows(self, name: str, regions: Sequence[Region]) -> list[NDArray[Any]]:
        """Return ranges of the places, which are the last dimensions of each result."""

    def hold(self, name: str, points: dict[str, Indices]) -> LoadedWindow:
        return LoadedWindow(self.take(name, points))

    def read(self, names: Sequence[str], region: Region) -> dict[str, NDArray[Any]]:
        return {name: self.windows(name, [region])[0] for name in names}

    def valid(self, region: Region) -> NDArray[np.bool_]:
        return self.places.valid(self.read, region)


class StoreSource(Source):
    def __init__(self, store: Store) -> None:
        self.store, self.label, self.places = store, str(store.location), Places.of(store)
        self.dims = {name: array.dims for name, array in store.layout.arrays.items()}
        self.features = list(store.manifest["features"])
        self.is_local = isinstance(store.location, LocalLocation)
        self.requests_at_once = store.location.requests_at_once

    def shape(self, name: str) -> Shape:
        array, dtype = self.store.layout.arrays[name], StoredArray(self.store, name).dtype
        sizes, chunks = (dict(zip(array.dims, n, strict=True)) for n in (array.shape, array.chunks))
        return Shape(sizes, chunks, dtype, array.value_bytes or dtype.itemsize)

    def encoder(self, name: str) -> Encoder | None:
        return self.store.encoder(name) if name in self.features else None

    def take(self, name: str, points: dict[str, Indices]) -> NDArray[Any]:
        return take(self.store, name, points)

    def windows(self, name: str, regions: Sequence[Region]) -> list[NDArray[Any]]:
        return StoredArray(self.store, name).windows(regions)

    def hold(self, name: str, points: dict[str, Indices]) -> LoadedWindow:
        return hold(self.store, name, points)

    def read(self, names: Sequence[str], region: Region) -> dict[str, NDArray[Any]]:
        return {name: self.store.window(name, region) for name in names}
