"""How many of a store's places have values, and in which blocks, from a sample of the blocks."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import WGS84
from geobatch.geometry.grid import Grid
from geobatch.places.base import Places
from geobatch.places.grid import GridCells
from geobatch.places.plan import Plan
from geobatch.store.layout import BlockGroup, Region

_FEWEST_BLOCKS, _MOST_BLOCKS = 512, 4096
_CELLS_TO_COUNT = 2**28
_CELLS_TO_PROJECT = 2**18


class Survey(NamedTuple):
    """Some blocks of a group, by number, and what they hold."""

    blocks: NDArray[np.intp]
    stands_for: NDArray[np.float64]
    """How many of the group's blocks each one represents."""
    items: NDArray[np.float64]
    """The cells or rows that have values."""
    in_chunks: NDArray[np.float64]
    """The cells or rows of the chunks that are stored. A chunk on a coast is stored whole."""
    exact: bool

    @property
    def total(self) -> int:
        return round(float(self.items @ self.stands_for))


def has_gaps(places: Places) -> bool:
    """Tell whether these are cells that may lie outside a mask, or off the map."""
    return isinstance(places, GridCells) and (places.mask is not None or places.crs != WGS84)


def survey(places: Places, group: BlockGroup) -> Survey:
    """Count within a bounded number of blocks, spread evenly over those that can have values."""
    most = np.clip(_CELLS_TO_COUNT // math.prod(group.block.values()), _FEWEST_BLOCKS, _MOST_BLOCKS)
    blocks = _spread(range(group.tasks), most)
    stands_for = np.full(len(blocks), group.tasks / len(blocks))
    if not has_gaps(places) or tuple(group.block) != places.dims:
        regions = map(group.region, blocks.tolist())
        sides = [[side.stop - side.start for side in region.values()] for region in regions]
        items = np.prod(sides, axis=1, dtype=float)
        return Survey(blocks, stands_for, items, items, len(blocks) == group.tasks)
    assert isinstance(places, GridCells)
    bare = blocks[:0]
    if places.mask_cells:
        touched = places.mask_cells.touched_blocks(*group.block.values()).ravel()
        bare, candidates = blocks[~touched[blocks]], np.flatnonzero(touched)
        blocks = _spread(candidates, most)
        stands_for = np.concatenate(
            [
                np.full(len(blocks), len(candidates) / max(len(blocks), 1)),
                np.full(len(bare), (group.tasks - len(candidates)) / max(len(bare), 1)),
            ]
        )
    chunk = max(group.arrays, key=lambda array: array.nbytes).chunks[-2:]
    counts = np.zeros((2, len(stands_for)))
    for position, number in enumerate(blocks.tolist()):
        kept = places.in_mask(region := group.region(number))
        if places.crs != WGS84:
            kept &= _on_map(places.grid, region, _CELLS_TO_PROJECT // len(blocks))
        counts[:, position] = np.count_nonzero(kept), _cells_in_chunks(kept, *chunk)
    exact = places.crs == WGS84 and bool((stands_for[: len(blocks)] == 1).all())
    return Survey(np.concatenate([blocks, bare]), stands_for, counts[0], counts[1], exact)


def describe_filled(plan: Plan) -> dict[str, str]:
    """Return a line of the summary with the cells that have values, if some may have none."""
    if not has_gaps(plan.places):
        return {}
    found, cells = survey(plan.places, plan.layout.groups[-1]), math.prod(plan.places.shape)
    rounded = min(round(float(f"{found.total:.3g}")), cells)
    count = f"{found.total:,}" if found.exact or found.total == cells else f"about {rounded:,}"
    return {"cells with values": f"{count} of {cells:,} ({100 * found.total / cells:.3g}%)"}


def _spread(numbers: Sequence[int] | NDArray[np.intp], most: int) -> NDArray[np.intp]:
    """Pick one at random from each of `most` stretches. A fixed step might follow a column."""
    edges = np.linspace(0, len(numbers), min(most, len(numbers)) + 1).round().astype(np.intp)
    picks = np.random.default_rng(0).integers(edges[:-1], edges[1:])
    return np.array([numbers[pick] for pick in picks.tolist()], np.intp)


def _on_map(grid: Grid, region: Region, points: int) -> NDArray[np.bool_]:
    """Cut a block into about so many patches, and let the middle cell speak for each."""
    sides, cuts = [region[dim] for dim in grid.dims], math.isqrt(points) + 1
    edges = [np.unique(np.linspace(side.start, side.stop, cuts, dtype=int)) for side in sides]
    rows, columns = np.meshgrid(*((one[:-1] + one[1:]) // 2 for one in edges), indexing="ij")
    found = np.isfinite(grid.lonlat_on_map(rows.ravel(), columns.ravel())[0]).reshape(rows.shape)
    return found.repeat(np.diff(edges[1]), axis=1).repeat(np.diff(edges[0]), axis=0)


def _cells_in_chunks(kept: NDArray[np.bool_], height: int, width: int) -> int:
    if kept.all():
        return kept.size
    padded = np.pad(kept, [(0, -kept.shape[0] % height), (0, -kept.shape[1] % width)])
    bands = padded.reshape(-1, height, padded.shape[1]).any(axis=1)
    stored = np.count_nonzero(bands.reshape(len(bands), -1, width).any(axis=2))
    return min(int(stored) * height * width, kept.size)
