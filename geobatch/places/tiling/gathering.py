"""The third stage: all the pieces of a range of tiles, as those tiles' entities."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geobatch.coordinates import Box
from geobatch.geometry.flat import (
    Flags,
    Geometries,
    offsets_of,
    replace,
    to_shapely,
    to_wkb,
)
from geobatch.geometry.repair import of_dimension
from geobatch.io import Location
from geobatch.io.ahead import map_ahead
from geobatch.kernels.shapes_wkb import Integers
from geobatch.places.tiling.cutting import source_of
from geobatch.places.tiling.lattice import TileLattice, from_keys
from geobatch.places.tiling.reading import LAND_AREA
from geobatch.readers.spill import read_range, write_table

_SAME_OBJECT_METRES = 100
"""Whole copies further apart than this share an id only because an extract was renumbered."""
_LEAST_LAND = 1e-2
"""In square metres. Less is a sliver that rounding left between two waters."""


@dataclass(frozen=True)
class Coverage:
    """What an input says about the tiles that it reaches."""

    number: int
    is_osm: bool
    box: Box | None
    coastline: bool


@dataclass(frozen=True)
class Gatherer:
    folder: Location
    lattice: TileLattice
    sources: Sequence[Coverage]
    min_entities: int
    classes: int
    water: Sequence[int]
    land: int | None
    has_land_polygons: bool

    def __call__(self, item: tuple[int, tuple[int, int, list[str]]]) -> dict[str, Any]:
        number, (start, stop, files) = item
        read = partial(read_range, start=start, stop=stop)
        parts = map_ahead(
            read, (self.folder / file for file in files), self.folder.requests_at_once
        )
        table = pa.concat_tables(map(pa.table, parts)).combine_chunks()
        counts: Counter[str] = Counter()
        is_shore = np.asarray(table["label"]) == LAND_AREA
        shore = table.filter(is_shore)
        pieces = table.filter(~is_shore) if is_shore.any() else table
        keys, tiles = np.unique(np.asarray(pieces["key"]), return_inverse=True)
        sources = source_of(np.asarray(pieces["place"]))

        def covered_by(chosen: list[Coverage]) -> Flags:
            return self._covered(chosen, keys, tiles, sources)

        inside = covered_by(list(self.sources))
        has_land = np.full(len(keys), self.land is not None)
        if not self.has_land_polygons:
            extracts = [source for source in self.sources if source.is_osm]
            has_land &= covered_by([source for source in extracts if not source.coastline])
            has_land &= ~covered_by([source for source in extracts if source.coastline])
        pieces, single = self._merge_copies(pieces, tiles, sources)
        sizes = np.bincount(tiles[single], minlength=len(keys))
        kept = inside & (sizes >= self.min_entities)
        counts["dropped: second copies from overlapping extracts"] = int((~single).sum())
        reasons = {"outside the extract's box": ~inside, "with too few entities": inside & ~kept}
        for reason, dropped in reasons.items():
            counts[f"dropped: tiles {reason}"] = int(dropped.sum())
            counts[f"dropped: entities of tiles {reason}"] = int(sizes[dropped].sum())
        rows = np.flatnonzero(single & kept[tiles])
        found = {"tiles": int(kept.sum()), "counts": dict(+counts)}
        if not len(rows):
            return found | {"entities": 0, "classes": [0] * self.classes, "bytes": [0, 0]}
        land = self._land(keys[kept & has_land], pieces, rows, shore)
        rows = np.concatenate([rows, len(pieces) + np.arange(len(land))])
        return found | self._write(number, pa.concat_tables([pieces, land]), rows)

    def _covered(
        self, chosen: list[Coverage], keys: Integers, tiles: Integers, sources: Integers
    ) -> Flags:
        """Flag the tiles that meet an input's declared box or, if it has none, its shapes."""
        covered = np.zeros(len(keys), bool)
        covered[tiles[np.isin(sources, [one.number for one in chosen if not one.box])]] = True
        if boxes := tuple(one.box for one in chosen if one.box):
            zones, cells = from_keys(keys)
            for zone in np.unique(zones):
                area = self.lattice.area(self.lattice.zones[zone], boxes)
                covered[zones == zone] |= self.lattice.meet(area, cells[zones == zone])
        return covered

    def _merge_copies(
        self, pieces: pa.Table, tiles: Integers, sources: Integers
    ) -> tuple[pa.Table, Flags]:
        """Flag one piece for each OpenStreetMap object in a tile, however many extracts have it."""
        single = np.ones(len(pieces), bool)
        rows = np.flatnonzero(np.isin(sources, [one.number for one in self.sources if one.is_osm]))
        if not len(rows):
            return pieces, single
        ids = np.asarray(pieces["source_id"].chunk(0).take(rows).dictionary_encode().indices)
        objects = tiles[rows] * len(rows) + ids
        if np.diff(np.sort(objects)).all():
            return pieces, single
        is_cut = np.asarray(pieces["partial"])
        order = np.lexsort((np.asarray(pieces["place"])[rows], is_cut[rows], objects))
        rows, is_first = rows[order], np.diff(objects[order], prepend=-1) != 0
        copies, firsts = rows[~is_first], rows[is_first][np.cumsum(is_first) - 1][~is_first]
        single[copies] = False
        wkb = pieces["geometry"].chunk(0)
        differ = np.asarray(pc.not_equal(wkb.take(copies), wkb.take(firsts)))
        merged: dict[int, Any] = {}
        for copy, first in zip(copies[differ].tolist(), firsts[differ].tolist(), strict=True):
            one, other = to_shapely(wkb.take([first, copy]))
            if is_cut[first]:  # each extract has only its own side of it
                merged[first] = shapely.union(merged.get(first, one), other)
            elif not is_cut[copy]:
                single[copy] = not shapely.dwithin(one, other, _SAME_OBJECT_METRES)
        wkb = replace(wkb, np.array(list(merged)), to_wkb(np.array(list(merged.values()), object)))
        return pieces.set_column(pieces.column_names.index("geometry"), "geometry", wkb), single

    def _land(self, keys: Integers, pieces: pa.Table, rows: Integers, shore: pa.Table) -> pa.Table:
        """Return a land entity for each of the tiles that has any."""
        if self.has_land_polygons:
            land = _unions(keys, shore)
        else:
            land = np.full(len(keys), shapely.box(0, 0, self.lattice.size, self.lattice.size))
        waters = pieces.take(rows[np.isin(np.asarray(pieces["label"])[rows], self.water)])
        water = _unions(keys, waters)
        wet = ~shapely.is_missing(water)
        land[wet] = shapely.difference(land[wet], water[wet])
        dry = shapely.area(land) > _LEAST_LAND
        count = int(dry.sum())
        columns = [
            keys[dry],
            np.zeros(count, np.int64),
            np.full(count, self.land or 0, np.int16),
            ["land"] * count,
            np.zeros(count, bool),
            to_wkb(land[dry]),
        ]
        return pa.table(columns, schema=pieces.schema)

    def _write(self, number: int, pieces: pa.Table, rows: Integers) -> dict[str, Any]:
        place, label, key = (np.asarray(pieces[name])[rows] for name in ("place", "label", "key"))
        keys, tiles, sizes = np.unique(key, return_inverse=True, return_counts=True)
        order = np.argsort(place, kind="stable")
        order = order[np.argsort((tiles * self.classes + label)[order], kind="stable")]
        entities = pieces.select(["label", "source_id", "geometry"]).take(rows[order])
        places = {"tile_start": offsets_of(sizes)[:-1], "tile_count": sizes.astype(np.int32)}
        described = pa.table(places | self.lattice.describe(keys))
        write_table(self.folder / f"entities/{number}.arrow", entities)
        write_table(self.folder / f"tiles/{number}.arrow", described)
        return {
            "entities": len(entities),
            "classes": np.bincount(label, minlength=self.classes).tolist(),
            "bytes": [entities[name].nbytes for name in ("source_id", "geometry")],
        }


def _unions(keys: Integers, pieces: pa.Table) -> Geometries:
    """Return the union of each tile's polygons, or None where it has none."""
    pieces = pieces.filter(np.isin(np.asarray(pieces["key"]), keys))
    shapes = to_shapely(pieces["geometry"].combine_chunks())
    areas = shapely.get_dimensions(shapes) == 2
    tiles = np.searchsorted(keys, np.asarray(pieces["key"])[areas])
    order = np.lexsort((np.asarray(pieces["place"])[areas], tiles))
    shapes = of_dimension(shapes[areas][order], np.full(len(order), 2))
    found, starts, sizes = np.unique(tiles[order], return_index=True, return_counts=True)
    unions = np.full(len(keys), None)
    unions[found] = shapes[starts]
    for tile, start, size in zip(found, starts, sizes, strict=True):
        if size > 1:
            unions[tile] = shapely.union_all(shapes[start : start + size])
    return unions
