"""A tile store as items: padded matrices, batched with others of about their length."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import Floats, to_lonlat
from geobatch.store.reading import Store
from geobatch.training.items import Batch, Items, Window, pick
from geobatch.training.order import Indices, Slices
from geobatch.training.raster_items import OUTLINE
from geobatch.training.splits import Split, sample_of
from geobatch.training.windows import LoadedWindow, take

_PADDING = {"label": -1, "source_id": "", "geometry": b""}


class Tiles(Items):
    noun = "tiles"

    def __init__(
        self, store: Store, variables: Sequence[str] | None, *, max_entities: int | None
    ) -> None:
        super().__init__(store)
        per_entity = self._along("entity")
        names = self._choose(variables or ["mpp", "label"], per_entity + self._along("tile"))
        self.per_entity = [name for name in names if name in per_entity]
        self.per_tile = [name for name in names if name not in per_entity]
        self.max_entities = max_entities
        self.shape = store.layout.arrays["tile_count"].shape
        self.size_km = store.layout.attributes["geobatch:tile_size"] / 1000
        entities = -(-store.layout.arrays["label"].shape[0] // max(self.shape[0], 1))
        entity_bytes, chunk = self._measure(self.per_entity, ["entity"])
        self.item_bytes = entity_bytes * min(entities, max_entities or entities)
        self.unit_items = max(chunk // max(entities, 1), 1)

    def sample(self) -> tuple[Floats, Floats]:
        tiles = {"tile": sample_of(self.shape[0])}
        return self.store.window("tile_lon", tiles), self.store.window("tile_lat", tiles)

    def valid(self, box: Slices) -> NDArray[np.bool_]:
        return np.ones(box[0].stop - box[0].start, bool)

    def parts(self, box: Slices, split: Split) -> NDArray[np.int8]:
        names = ("tile_crs", "tile_x0", "tile_y0")
        systems, x0, y0 = (self.store.window(name, {"tile": box[0]}) for name in names)
        x, y = np.array([x0, y0])[:, :, None] + 1000 * self.size_km * OUTLINE[:, None]
        lon, lat = np.empty_like(x), np.empty_like(y)
        for crs in set(systems):
            own = systems == crs
            lon[own], lat[own] = to_lonlat(crs, x=x[own], y=y[own])
        return split.area_codes(lon=lon, lat=lat)

    def read(self, indices: Indices) -> Window:
        """Read what each tile has one of."""
        values = {name: take(self.store, name, {"tile": indices}) for name in self.per_tile}
        return {name: LoadedWindow(one) for name, one in (values | {"tile": indices}).items()}

    def batches(
        self, indices: Indices, edges: Indices, random: np.random.Generator, *, shuffle: bool
    ) -> Iterator[Batch]:
        starts, counts = self.spans(indices)
        lengths = np.minimum(counts, self.max_entities) if self.max_entities else counts
        spans = list(itertools.pairwise(edges.tolist()))
        order = np.arange(len(indices))
        if shuffle:
            order = np.lexsort([random.permutation(order), lengths])
            starts, counts, lengths = starts[order], counts[order], lengths[order]
            spans = [spans[position] for position in random.permutation(len(spans))]
        ends = np.append(0, lengths.cumsum())
        entities = np.repeat(starts - ends[:-1], lengths) + np.arange(ends[-1])
        # Entities are sorted by class, so cutting a tile short would lose whole classes.
        for tile in np.flatnonzero(lengths < counts):
            kept = np.sort(random.choice(counts[tile], lengths[tile], replace=False))
            entities[ends[tile] : ends[tile + 1]] = starts[tile] + kept
        tiles, rows = self.read(indices), self.entities(entities)
        return (
            pad({name: values[ends[a] : ends[b]] for name, values in rows.items()}, lengths[a:b])
            | pick(tiles, order[a:b])
            for a, b in spans
        )

    def spans(self, tiles: Indices) -> tuple[Indices, Indices]:
        """Return each tile's first entity, and its number of entities."""
        starts, counts = (
            take(self.store, n, {"tile": tiles}) for n in ("tile_start", "tile_count")
        )
        return starts, counts.astype(np.intp)

    def entities(self, indices: Indices) -> Batch:
        return {name: take(self.store, name, {"entity": indices}) for name in self.per_entity}


def pad(rows: Batch, lengths: Indices) -> Batch:
    """Turn the consecutive rows of several tiles into matrices, with a `mask` of the real rows."""
    mask = np.arange(lengths.max()) < lengths[:, None]

    def padded(name: str, values: NDArray[Any]) -> NDArray[Any]:
        out = np.full(mask.shape + values.shape[1:], _PADDING.get(name, 0), values.dtype)
        out[mask] = values
        return out

    matrices = {name: padded(name, values) for name, values in rows.items()}
    return matrices | {"mask": mask} if matrices else {}
