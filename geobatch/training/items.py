"""A source's places as the items of batches."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import Floats
from geobatch.errors import SettingsError, suggest
from geobatch.store.layout import Region
from geobatch.training.order import GROUP_ITEMS, Indices, Slices
from geobatch.training.sources import Source
from geobatch.training.splits import SAMPLE, Split, sample_of
from geobatch.training.windows import LoadedWindow

ArrayBatch = dict[str, NDArray[Any]]
Window = dict[str, LoadedWindow]


def pick(window: Window, items: Indices) -> ArrayBatch:
    return {name: held.pick(items) for name, held in window.items()}


class Items:
    """The items of a store's places, such as rows or cells, along one or two dimensions."""

    group_items: int = GROUP_ITEMS

    def __init__(self, source: Source, variables: Sequence[str] | None) -> None:
        self.source, self.places = source, (places := source.places)
        self.noun, self.shape, self.size_km = places.noun, places.shape, places.size_km
        stored = self._along(places.dims) + self._along(places.item_dims)
        wanted = self._choose(variables, [*stored, *places.lonlat])
        self.names = [name for name in wanted if name in stored]
        self.computed = [name for name in wanted if name not in stored]
        """The coordinates of a grid's cells, which are not stored for each."""
        source.prepare(self.names)
        self.item_bytes, self.unit_items = self._measure(self.names, places.dims)
        """An item's size, and how many neighbouring items cost no more to read than one."""

    def sample(self) -> tuple[Floats, Floats]:
        """Return the longitudes and latitudes of some items, spread over the store."""
        count = round(SAMPLE ** (1 / len(self.shape)))
        region = self._region(tuple(sample_of(size, count) for size in self.places.shape))
        if grid := self.places.grid:
            return grid.window_lonlat(*region.values())
        return self.places.centres(self.source.read, region)

    def valid(self, box: Slices) -> NDArray[np.bool_]:
        return self.source.valid(self._region(box))

    def parts(self, box: Slices, split: Split) -> NDArray[np.int8]:
        if outlines := self.places.outlines(self.source.read, self._region(box)):
            return split.area_codes(lon=outlines[0], lat=outlines[1])
        lon, lat = self.places.centres(self.source.read, self._region(box))
        return split.codes(lon=lon, lat=lat)

    def read(self, indices: Indices) -> Window:
        if not self.places.grid:
            points = {self.places.item_dims[0]: indices}
            position = {dim: LoadedWindow(index) for dim, index in points.items()}
        else:
            rows = indices // self.shape[1]  # several times faster than divmod
            cells = rows, indices - rows * self.shape[1]
            points, position = dict(zip(self.places.dims, cells, strict=True)), self._cell(*cells)
        return {name: self.source.hold(name, points) for name in self.names} | position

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
        names = list(dict.fromkeys(variables or self.source.features))
        if not names:
            raise SettingsError(f"{self.source.label} has no features. Name some in variables.")
        for name in names:
            if name not in choices:
                raise SettingsError(
                    f"The {self.noun} of {self.source.label} have no variable {name!r}. "
                    + suggest(name, choices)
                )
        return names

    def _along(self, dims: Sequence[str]) -> list[str]:
        return [name for name, own in self.source.dims.items() if set(dims) <= set(own)]

    def _region(self, box: Slices) -> Region:
        return dict(zip(self.places.item_dims, box, strict=True))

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
        for shape in map(self.source.shape, names):
            if not set(dims) <= set(shape.sizes):  # a tile's own variables, which weigh little
                continue
            size += shape.value_bytes * math.prod(
                n for d, n in shape.sizes.items() if d not in dims
            )
            chunk = min(chunk, math.prod(shape.chunks[dim] for dim in dims))
        return size, chunk
