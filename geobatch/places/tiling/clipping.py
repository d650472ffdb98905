"""Clipping valid shapes in a zone's metres to the tiles that they meet."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geobatch.geometry.flat import (
    Flags,
    Geometries,
    Wkb,
    ranks_within,
    to_shapely,
    to_wkb,
)
from geobatch.geometry.repair import is_collection, of_dimension
from geobatch.kernels.shapes_checks import shift
from geobatch.kernels.shapes_wkb import Integers
from geobatch.places.tiling.lattice import TileLattice

_FAN = 4
"""A shape more than this many tiles across is first cut into as many blocks of tiles, or fewer."""
_MARGIN = 0.375
"""Metres around a block, so that the edges made by cutting it out lie on no tile's edge."""
_BATCH_BYTES = 4 * 2**20


class Pieces(NamedTuple):
    rows: Integers
    """The shape that each is a piece of."""
    cells: Integers
    """The column and row of its tile."""
    wkb: pa.LargeBinaryArray
    """In metres from that tile's corner."""


@dataclass(frozen=True)
class Clipper:
    lattice: TileLattice
    areas: Sequence[Any]
    """Only tiles that meet all of these are wanted."""

    def cut(self, rows: Integers, wkb: pa.LargeBinaryArray) -> Iterator[Pieces]:
        ranges = self.lattice.ranges(Wkb(wkb).flat.bounds())
        for area in self.areas:
            ranges = _overlap(ranges, self.lattice.ranges(shapely.bounds([area])))
        return self._cut(rows, wkb, np.zeros((len(rows), 2)), ranges)

    def _cut(
        self, rows: Integers, wkb: pa.LargeBinaryArray, origins: Any, ranges: Integers
    ) -> Iterator[Pieces]:
        """Cut shapes, each given from its own origin, for a range of tiles.

        Cutting in steps keeps the work near vertices + tiles, where at once it is their product.
        """
        extents = ranges[:, 2:] - ranges[:, :2] + 1
        longest = np.maximum(extents[:, 0], extents[:, 1])
        levels = np.searchsorted(_FAN ** np.arange(1, 16), longest)
        levels[(extents[:, 0] < 1) | (extents[:, 1] < 1)] = -1
        sizes = np.asarray(pc.binary_length(wkb))
        for level in np.flatnonzero(np.bincount(levels + 1)[1:]):
            span, chosen = int(_FAN**level), np.flatnonzero(levels == level)
            blocks = -(-extents[chosen] // span)
            counts = blocks[:, 0] * blocks[:, 1]
            owners = np.repeat(chosen, counts)
            steps = np.divmod(ranks_within(counts), np.repeat(blocks[:, 0], counts))[::-1]
            cells = ranges[owners, :2] + span * np.column_stack(steps)
            for area in self.areas:
                if not (wanted := self.lattice.meet(area, cells, span)).all():
                    owners, cells = owners[wanted], cells[wanted]
            for batch in batches(sizes[owners], _BATCH_BYTES):
                owner, cell = owners[batch], cells[batch]
                margin = _MARGIN if span > 1 else 0
                corners = cell * float(self.lattice.stride) - margin
                side = self.lattice.side(span) + 2 * margin
                kept, pieces = clip_to_squares(wkb.take(owner), corners - origins[owner], side)
                owner, cell, corners = owner[kept], cell[kept], corners[kept]
                if span == 1:
                    yield Pieces(rows[owner], cell, pieces)
                    continue
                reach = self.lattice.ranges(Wkb(pieces).flat.bounds() + np.tile(corners, 2))
                block = _overlap(np.hstack([cell, cell + span - 1]), ranges[owner])
                yield from self._cut(rows[owner], pieces, corners, _overlap(block, reach))


def batches(sizes: Integers, limit: int) -> Iterator[slice]:
    """Cut items into runs of about `limit` bytes."""
    starts = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // limit, prepend=-1))
    return (slice(*ends) for ends in pairwise([*starts.tolist(), len(sizes)]))


def clip_to_squares(
    column: pa.LargeBinaryArray, corners: Any, side: float
) -> tuple[Integers, pa.LargeBinaryArray]:
    """Return which shapes have a piece in their square, and those pieces, from its corner."""
    wkb = Wkb(column)
    flat, on_edge = wkb.flat, np.empty(len(column), bool)
    shift(flat.xy, flat.shape_offsets, corners, float(side), on_edge)
    column, (west, south, east, north) = wkb.moved_to(flat.xy), flat.bounds().T
    inside = (west >= 0) & (south >= 0) & (east <= side) & (north <= side)
    if inside.all():
        return np.arange(len(column)), column
    crossing = np.flatnonzero(~inside)
    several_rings = flat.has_area & (np.diff(flat.first_path) > 1)
    shapes = to_shapely(column.take(crossing))
    pieces = _clip(shapes, side, on_edge[crossing], several_rings[crossing])
    filled = ~shapely.is_empty(pieces)
    kept = np.concatenate([np.flatnonzero(inside), crossing[filled]])
    return kept, pa.concat_arrays([column.filter(inside), to_wkb(pieces[filled])])


def _clip(shapes: Geometries, side: float, on_edge: Flags, several_rings: Flags) -> Geometries:
    """Clip with GEOS's quick method where it is right, and with its general one elsewhere.

    The quick one loses what lies on the square's edge, and misjoins rings that touch each other
    or pass through a corner.
    """
    pieces, careful = shapes.copy(), on_edge | is_collection(shapes)
    try:
        pieces[~careful] = shapely.clip_by_rect(shapes[~careful], 0, 0, side, side)
    except shapely.errors.GEOSException:
        careful[:] = True
    doubtful = several_rings & ~careful
    careful[doubtful] = ~shapely.is_valid(pieces[doubtful])
    pieces[careful] = shapely.intersection(shapes[careful], shapely.box(0, 0, side, side))
    plain = careful & ~is_collection(shapes)
    pieces[plain] = of_dimension(pieces[plain], shapely.get_dimensions(shapes[plain]))
    return pieces


def _overlap(ranges: Integers, others: Integers) -> Integers:
    first, last = np.maximum(ranges[:, :2], others[:, :2]), np.minimum(ranges[:, 2:], others[:, 2:])
    return np.hstack([first, last])
