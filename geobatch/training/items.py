"""A store's places as the items of batches."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import Floats
from geobatch.errors import SettingsError, suggest
from geobatch.places import Places
from geobatch.query.stored import StoredArray
from geobatch.store.layout import Region
from geobatch.store.reading import Store
from geobatch.training.order import GROUP_ITEMS, Indices, Slices
from geobatch.training.splits import SAMPLE, Split, sample_of
from geobatch.training.windows import LoadedWindow, hold

ArrayBatch = dict[str, NDArray[Any]]
Window = dict[str, LoadedWindow]


def pick(window: Window, items: Indices) -> ArrayBatch:
    return {name: held.pick(items) for name, held in window.items()}


class Items:
    """The items of a store's places, such as rows or cells, along one or two dimensions."""

    group_items: int = GROUP_ITEMS

    def __init__(self, store: Store, variables: Sequence[str] | None) -> None:
        self.store, self.places = store, (places := Places.of(store))
        self.noun, self.shape, self.size_km = places.noun, places.shape, places.size_km
        stored = self._along(places.dims) + self._along(places.item_dims)
        wanted = self._choose(variables, [*stored, *places.lonlat])
        self.names = [name for name in wanted if name in stored]
        self.computed = [name for name in wanted if name not in stored]
        """The coordinates of a grid's cells, which are not stored for each."""
        self.item_bytes, self.unit_items = self._measure(self.names, places.dims)
        """An item's size, and how many neighbouring items cost no more to read than one."""

    def sample(self) -> tuple[Floats, Floats]:
        """Return the longitudes and latitudes of some items, spread over the store."""
        count = round(SAMPLE ** (1 / len(self.shape)))
        region = self._region(tuple(sample_of(size, count) for size in self.places.shape))
        if grid := self.places.grid:
            return grid.window_lonlat(*region.values())
        return self.places.centres(self._windows, region)

    def valid(self, box: Slices) -> NDArray[np.bool_]:
        return self.places.valid(self._windows, self._region(box))

    def parts(self, box: Slices, split: Split) -> NDArray[np.int8]:
        if outlines := self.places.outlines(self._windows, self._region(box)):
            return split.area_codes(lon=outlines[0], lat=outlines[1])
        lon, lat = self.places.centres(self._windows, self._region(box))
        return split.codes(lon=lon, lat=lat)

    def read(self, indices: Indices) -> Window:
        if not self.places.grid:
            points = {self.places.item_dims[0]: indices}
            position = {dim: LoadedWindow(index) for dim, index in points.items()}
        else:
            rows = indices // self.shape[1]  # several times faster than divmod
            cells = rows, indices - rows * self.shape[1]
            points, position = dict(zip(self.places.dims, cells, strict=True)), self._cell(*cells)
        return {name: hold(self.store, name, points) for name in self.names} | position

    def batches(
        self, indices: Indices, edges: Indices, random: np.random.Generator, *, shuffle: bool
    ) -> Iterator[ArrayBatch]:
        """Read a window of items now, and return its batches, which are cut at `edges`."""
        window = self.read(indices)
        order = random.permutation(len(indices)) if shuffle else np.arange(len(indices))
        return (pick(window, order[a:b]) for a, b in itertools.pairwise(edges.tolist()))

    def _choose(self, variables: Sequence[str] | None, known: Iterable[str]) -> list[str]:
        """Check the names that the user gave. The default is every feature."""
        choices = list(known)
        names = list(dict.fromkeys(variables or self.store.manifest["features"]))
        for name in names:
            if name not in choices:
                raise SettingsError(
                    f"The {self.noun} of {self.store.location} have no variable {name!r}. "
                    + suggest(name, choices)
                )
        return names

    def _along(self, dims: Sequence[str]) -> list[str]:
        arrays = self.store.layout.arrays
        return [name for name, array in arrays.items() if set(dims) <= set(array.dims)]

    def _region(self, box: Slices) -> Region:
        return dict(zip(self.places.item_dims, box, strict=True))

    def _windows(self, names: Sequence[str], region: Region) -> dict[str, NDArray[Any]]:
        return {name: self.store.window(name, region) for name in names}

    def _cell(self, rows: Indices, columns: Indices, *, offset: float = 0) -> Window:
        """Return the position of cells, and the place that lies `offset` cells further in."""
        position: ArrayBatch = {"cell": np.column_stack([rows, columns])}
        if self.computed and (grid := self.places.grid):
            lonlat = grid.lonlat(rows + offset, columns + offset)
            place = zip(self.places.lonlat, lonlat, strict=True)
            position |= {name: values for name, values in place if name in self.computed}
        return {name: LoadedWindow(values) for name, values in position.items()}

    def _measure(self, names: Iterable[str], dims: Sequence[str]) -> tuple[int, int]:
        """Return the decoded bytes at one position along `dims`, and the positions in a chunk."""
        size, chunk = 0, GROUP_ITEMS
        for array in (self.store.layout.arrays[name] for name in names):
            if not set(dims) <= set(array.dims):  # a tile's own variables, which weigh little
                continue
            stored = array.item_bytes(dict(zip(array.dims, array.shape, strict=True)), dims)
            decoded = StoredArray(self.store, array.name).dtype
            size += stored * decoded.itemsize // array.numpy_dtype.itemsize
            chunk = min(chunk, math.prod(array.chunks[array.dims.index(dim)] for dim in dims))
        return size, chunk
