"""What batches need of a store, and the simplest kind of item: a table's row."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import Floats
from geobatch.errors import SettingsError, suggest
from geobatch.query.stored import StoredArray
from geobatch.store.reading import Store
from geobatch.training.order import GROUP_ITEMS, Indices, Slices
from geobatch.training.splits import Split, sample_of
from geobatch.training.windows import LoadedWindow, hold

Batch = dict[str, NDArray[Any]]
Window = dict[str, LoadedWindow]


def pick(window: Window, items: Indices) -> Batch:
    return {name: held.pick(items) for name, held in window.items()}


class Items(ABC):
    """The things that a store is cut into, on a lattice of one or two dimensions."""

    noun: ClassVar[str]
    shape: tuple[int, ...]
    item_bytes: int
    unit_items: int
    """How many neighbouring items cost no more to read than one."""
    group_items: int = GROUP_ITEMS
    size_km: float = 0
    """An item's side, if it has an area that must not reach into another part."""

    def __init__(self, store: Store) -> None:
        self.store = store

    @abstractmethod
    def sample(self) -> tuple[Floats, Floats]:
        """Return the longitudes and latitudes of some items, spread over the store."""

    @abstractmethod
    def valid(self, box: Slices) -> NDArray[np.bool_]: ...

    @abstractmethod
    def parts(self, box: Slices, split: Split) -> NDArray[np.int8]: ...

    @abstractmethod
    def read(self, indices: Indices) -> Window: ...

    def batches(
        self, indices: Indices, edges: Indices, random: np.random.Generator, *, shuffle: bool
    ) -> Iterator[Batch]:
        """Read a window of items now, and return its batches, which are cut at `edges`."""
        window = self.read(indices)
        order = random.permutation(len(indices)) if shuffle else np.arange(len(indices))
        return (pick(window, order[a:b]) for a, b in itertools.pairwise(edges.tolist()))

    def _choose(self, variables: Sequence[str] | None, known: Iterable[str]) -> list[str]:
        """Check the names that the user gave. The default is every feature."""
        choices = list(known)
        names = list(dict.fromkeys(variables or self.store.plan["features"]))
        for name in names:
            if name not in choices:
                raise SettingsError(
                    f"The {self.noun} of {self.store.location} have no variable {name!r}. "
                    + suggest(name, choices)
                )
        return names

    def _along(self, dim: str) -> list[str]:
        return [name for name, array in self.store.layout.arrays.items() if dim in array.dims]

    def _measure(self, names: Iterable[str], dims: Sequence[str]) -> tuple[int, int]:
        """Return the decoded bytes at one position along `dims`, and the positions in a chunk."""
        size, chunk = 0, GROUP_ITEMS
        for array in map(self.store.layout.arrays.__getitem__, names):
            stored = array.item_bytes(dict(zip(array.dims, array.shape, strict=True)), dims)
            size += (
                stored
                * StoredArray(self.store, array.name).dtype.itemsize
                // array.numpy_dtype.itemsize
            )
            chunk = min(chunk, math.prod(array.chunks[array.dims.index(dim)] for dim in dims))
        return size, chunk


class Rows(Items):
    noun = "rows"

    def __init__(self, store: Store, variables: Sequence[str] | None) -> None:
        super().__init__(store)
        self.names = self._choose(variables, self._along("row"))
        self.shape = store.layout.arrays["valid"].shape
        self.item_bytes, self.unit_items = self._measure(self.names, ["row"])

    def sample(self) -> tuple[Floats, Floats]:
        return self._places(sample_of(self.shape[0]))

    def valid(self, box: Slices) -> NDArray[np.bool_]:
        return self.store.window("valid", {"row": box[0]})

    def parts(self, box: Slices, split: Split) -> NDArray[np.int8]:
        lon, lat = self._places(box[0])
        return split.codes(lon=lon, lat=lat)

    def read(self, indices: Indices) -> Window:
        window = {name: hold(self.store, name, {"row": indices}) for name in self.names}
        return window | {"row": LoadedWindow(indices)}

    def _places(self, rows: slice) -> tuple[Floats, Floats]:
        if "lon" not in self.store.layout.arrays:
            raise SettingsError(f"{self.store.location} has no places to split by. Leave out part.")
        return self.store.window("lon", {"row": rows}), self.store.window("lat", {"row": rows})
