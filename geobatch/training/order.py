"""The order of an epoch: random, yet reading whole chunks, and the same in every process.

Items (rows, cells, patches or tiles) lie on a lattice, cut into groups, which are cut into units
of about a chunk. An epoch takes the groups in random order, a round of them at a time, and a round
takes the units of all its groups in random order. Only the count of each group is kept, so any
process can find any stretch of the epoch without going through the rest.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from geobatch.io.ahead import map_ahead
from geobatch.store.layout import fit_extents

Indices = NDArray[np.intp]
Slices = tuple[slice, ...]
Extents = tuple[int, ...]

GROUP_ITEMS = 2**14
GROUPS_A_ROUND = 128


@dataclass(frozen=True, eq=False)
class ItemOrder:
    shape: tuple[int, ...]
    group_items: int
    select: Callable[[Slices], NDArray[np.bool_]]
    """Flags the items of a box that belong in the epoch."""
    selections_at_once: int = 1

    @cached_property
    def extents(self) -> tuple[int, ...]:
        return fit_extents(self.shape, self.group_items)

    @cached_property
    def groups(self) -> tuple[int, ...]:
        sides = zip(self.shape, self.extents, strict=True)
        return tuple(-(-size // extent) for size, extent in sides)

    @cached_property
    def counts(self) -> NDArray[np.int32]:
        """How many items each group gives."""
        total = math.prod(self.groups)
        return np.fromiter(map(np.count_nonzero, self._selected(range(total))), np.int32, total)

    def unit(self, chunk_items: int, most_items: int) -> Extents:
        """Return the largest part of a chunk, or run of chunks in storage, with so many items."""
        *others, last = fit_extents(self.shape, min(chunk_items, most_items, self.group_items))
        while 2 * last <= self.extents[-1] and 2 * last * math.prod(others) <= most_items:
            last *= 2
        return *others, last

    def stretch(
        self, start: int, stop: int, *, seed: tuple[int, ...] | None, unit: Extents, window: int
    ) -> Iterator[Indices]:
        """Yield the flat indices at positions `start` to `stop` of an epoch, in pieces.

        Without a seed, the epoch is in the order of storage.
        """
        groups = np.flatnonzero(self.counts)
        if seed:
            np.random.default_rng([*seed, 0]).shuffle(groups)
        size = max(GROUPS_A_ROUND, 2 * window // math.prod(self.extents))
        first = 0
        for number, members in enumerate(np.array_split(groups, math.ceil(len(groups) / size))):
            last = first + int(self.counts[members].sum())
            if start < last and first < stop:
                pairs = zip(members.tolist(), self._selected(members), strict=True)
                units = np.concatenate([self._units(*pair, unit) for pair in pairs])
                if seed:
                    units = units[np.random.default_rng([*seed, 1, number]).permutation(len(units))]
                yield units[units >= 0][max(start - first, 0) : stop - first]
            first = last

    def _selected(self, groups: Iterable[int]) -> Iterator[NDArray[np.bool_]]:
        return map_ahead(self.select, map(self._box, groups), self.selections_at_once)

    def _box(self, group: int) -> Slices:
        steps = map(int, np.unravel_index(group, self.groups))
        return tuple(
            slice(step * extent, min((step + 1) * extent, size))
            for step, extent, size in zip(steps, self.extents, self.shape, strict=True)
        )

    def _units(self, group: int, selected: NDArray[np.bool_], unit: Extents) -> Indices:
        """Return a row of flat indices for each unit, with -1 for the items that are left out."""
        box = self._box(group)
        flat = np.arange(box[-1].start, box[-1].stop)
        if len(box) == 2:
            flat = flat + np.arange(box[0].start, box[0].stop)[:, None] * self.shape[1]
        items = np.full(self.extents, -1, np.intp)
        np.copyto(items[tuple(map(slice, flat.shape))], flat, where=selected)
        if len(box) == 2:
            items = items.reshape(-1, unit[0], self.extents[1] // unit[1], unit[1]).swapaxes(1, 2)
        return items.reshape(-1, math.prod(unit))


@dataclass(frozen=True)
class Share:
    """One rank's stretch of an epoch. Every rank has as many batches, or all-reduce would hang."""

    total: int
    batch_size: int
    rank: int
    world_size: int

    @property
    def batches(self) -> int:
        return -(-self.total // (self.batch_size * self.world_size))

    def edges(self, first: int, last: int) -> Indices:
        """Return the positions in the epoch at which these batches start, and the last one ends."""
        start, stop = (self.total * rank // self.world_size for rank in (self.rank, self.rank + 1))
        numbers = np.arange(first, last + 1)
        # A rank that is one item short takes it from its last full batch, to leave none empty.
        return np.minimum(start + numbers * self.batch_size, stop - (self.batches - numbers))


def regroup(pieces: Iterator[Indices], sizes: Iterator[int]) -> Iterator[Indices]:
    """Cut a stream of indices into arrays of the given sizes."""
    held: Indices = np.empty(0, np.intp)
    for size in sizes:
        parts = [held[:size]]
        held, missing = held[size:], size - len(parts[0])
        while missing:
            held = next(pieces)
            parts.append(held[:missing])
            held, missing = held[missing:], missing - len(parts[-1])
        yield np.concatenate(parts)
