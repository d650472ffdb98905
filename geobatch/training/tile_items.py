"""A tile store as items: padded matrices, batched with others of about their length."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.training.items import ArrayBatch, Items, Window, pick
from geobatch.training.options import BatchOptions
from geobatch.training.order import Indices
from geobatch.training.sources import Source
from geobatch.training.windows import LoadedWindow

_PADDING = {"label": -1, "source_id": "", "geometry": b""}


class Tiles(Items):
    """Items that each have a run of feature rows, as tiles have their entities."""

    def __init__(self, source: Source, options: BatchOptions) -> None:
        super().__init__(source, options.variables or ["mpp", "label"])
        places, self.max_entities = self.places, options.max_entities
        self.per_entity = [name for name in self.names if name in self._along(places.dims)]
        self.per_tile = [name for name in self.names if name not in self.per_entity]
        entities = -(-places.sizes[places.dims[0]] // max(self.shape[0], 1))
        self.item_bytes *= min(entities, self.max_entities or entities)
        self.unit_items = max(self.unit_items // max(entities, 1), 1)

    def read(self, indices: Indices) -> Window:
        """Read what each tile has one of."""
        values = {name: self.source.take(name, {"tile": indices}) for name in self.per_tile}
        return {name: LoadedWindow(one) for name, one in (values | {"tile": indices}).items()}

    def batches(
        self, indices: Indices, edges: Indices, random: np.random.Generator, *, shuffle: bool
    ) -> Iterator[ArrayBatch]:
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
        starts, counts = (self.source.take(n, {"tile": tiles}) for n in self.places.members or ())
        return starts, counts.astype(np.intp)

    def entities(self, indices: Indices) -> ArrayBatch:
        return {name: self.source.take(name, {"entity": indices}) for name in self.per_entity}


def pad(rows: ArrayBatch, lengths: Indices) -> ArrayBatch:
    """Turn the consecutive rows of several tiles into matrices, with a `mask` of the real rows."""
    mask = np.arange(lengths.max()) < lengths[:, None]

    def padded(name: str, values: NDArray[Any]) -> NDArray[Any]:
        out = np.full(mask.shape + values.shape[1:], _PADDING.get(name, 0), values.dtype)
        out[mask] = values
        return out

    matrices = {name: padded(name, values) for name, values in rows.items()}
    return matrices | {"mask": mask} if matrices else {}
