"""The second stage: parts of the input, cut into pieces and spilled in the order of their tiles."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from geobatch.coordinates import Box
from geobatch.errors import InputError
from geobatch.io import Location
from geobatch.places.tiling.clipping import Clipper
from geobatch.places.tiling.lattice import TileLattice, from_keys, to_keys
from geobatch.places.tiling.projecting import Projection, projections
from geobatch.places.tiling.reading import MapFile, joined, part_file
from geobatch.places.tiling.zones import Zone
from geobatch.readers.spill import read_table, write_table

MOST_TILES_COVERED = 20 * 10**6
_FILE_BYTES = 40 * 2**20
_SOURCE_BIT, _PART_BIT = 42, 22
"""A piece's `place` packs its input, part and row, so that it sorts in the order of the input."""
_BLOCK = 16
"""Land polygons are cut only within the blocks of this many tiles a side that have entities."""


@dataclass(frozen=True)
class Portion:
    """Some of an input's parts."""

    source: MapFile
    crs: str
    parts: range
    labels: tuple[int, ...]
    """The store's label for each of the parts' own."""


@dataclass(frozen=True)
class Cutter:
    folder: Location
    lattice: TileLattice
    bounds: Box | None
    list_blocks: bool = False
    blocks: Sequence[int] | None = None
    """If given, only tiles in these blocks are wanted."""

    def __call__(self, portion: Portion) -> dict[str, Any]:
        counts: Counter[str] = Counter()
        files: dict[str, Any] = {}
        blocks: set[int] = set()
        tables = (table for part in portion.parts for table in self._pieces(portion, part, counts))
        for table in joined(tables, _FILE_BYTES):
            keys = np.asarray(table["key"])
            name = f"pieces/{portion.source.number}-{portion.parts.start}-{len(files)}.arrow"
            table = table.take(np.argsort(keys, kind="stable"))
            files[name] = [
                *write_table(self.folder / name, table, sorted_by="key"),
                int(keys.max()),
            ]
            if self.list_blocks:
                zones, cells = from_keys(np.unique(keys))
                blocks.update(to_keys(zones, cells // _BLOCK * _BLOCK).tolist())
        return {"files": files, "blocks": sorted(blocks), "counts": dict(counts)}

    def _pieces(self, portion: Portion, part: int, counts: Counter[str]) -> Iterator[pa.Table]:
        source = portion.source
        shapes = read_table(part_file(self.folder, source.number, part))
        labels = np.array(portion.labels, np.int16)[np.asarray(shapes["label"])]
        runs = projections(shapes["geometry"], portion.crs, source.file.name, source.rings)
        for first, projection in runs:
            if source.is_land:
                _check_land(projection, source)
            else:
                self._check_size(projection, source)
            for keys, rows, wkb in self._clip(projection, counts):
                yield pa.table(
                    {
                        "key": keys,
                        "place": (source.number << _SOURCE_BIT | part << _PART_BIT) + first + rows,
                        "label": labels[first + rows],
                        "source_id": shapes["source_id"].take(first + rows),
                        "partial": shapes["partial"].take(first + rows),
                        "geometry": wkb,
                    }
                )

    def _clip(self, projection: Projection, counts: Counter[str]) -> Iterator[tuple[Any, Any, Any]]:
        placed = np.zeros(len(projection.bounds), bool)
        for zone, rows, wkb in projection.into_zones(self.lattice, self.bounds, self._zones()):
            areas = self._areas(zone)
            if len(rows) and not shapely.is_empty(areas).any():
                for pieces in Clipper(self.lattice, areas).cut(rows, wkb):
                    placed[pieces.rows] = True
                    yield to_keys(zone.number, pieces.cells), pieces.rows, pieces.wkb
        counts.update(projection.count(placed))

    def _zones(self) -> Sequence[Zone]:
        if self.blocks is None:
            return self.lattice.zones
        numbers = np.unique(from_keys(np.array(self.blocks))[0])
        return [self.lattice.zones[number] for number in numbers]

    def _areas(self, zone: Zone) -> list[Any]:
        areas = [self.lattice.area(zone, (box,)) for box in (zone.own, self.bounds) if box]
        if self.blocks is not None:
            zones, cells = from_keys(np.array(self.blocks))
            corners = cells[zones == zone.number].T
            areas.append(shapely.union_all(self.lattice.squares(corners, corners, _BLOCK)))
            shapely.prepare(areas[-1])
        return areas

    def _check_size(self, projection: Projection, source: MapFile) -> None:
        """Refuse a continent in small tiles before it fills the disk."""
        tiles = projection.large_area(self.bounds) / self.lattice.stride**2
        if tiles > MOST_TILES_COVERED:
            raise InputError(
                f"The polygons of {source.file.name} cover about {tiles / 1e6:,.0f} million tiles, "
                f"and the limit is {MOST_TILES_COVERED // 10**6} million. "
                "Give bounds, or a larger tile_size."
            )


def source_of(places: Any) -> Any:
    """Return the number of the input that each piece came from."""
    return places >> _SOURCE_BIT


def ranges_of(files: Mapping[str, Sequence[int]], batches: int) -> list[tuple[int, int, list[str]]]:
    """Split the tiles into ranges with about so many batches of pieces, and name their files.

    `files` gives the first key of each of a file's batches, and then its last key.
    """
    keys = np.sort(np.concatenate([samples[:-1] for samples in files.values()]))
    starts = np.unique(keys[::batches]).tolist()
    stops = [*starts[1:], max(samples[-1] for samples in files.values()) + 1]
    return [
        (start, stop, [name for name, at in files.items() if at[0] < stop and at[-1] >= start])
        for start, stop in zip(starts, stops, strict=True)
    ]


def _check_land(projection: Projection, source: MapFile) -> None:
    if not (projection.source.flat.has_area | projection.empty).all():
        raise InputError(
            f"{source.file} has lines or points, but land must be polygons. Coastlines are not "
            "enough: give land polygons, such as Natural Earth's."
        )
