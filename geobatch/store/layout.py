"""Which arrays a store has, how they are cut, and which task writes which shard.

Everything is computed from a task's index. Nothing here lists tasks or shards.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from geobatch.settings import Value

CHUNK_BYTES = 128 * 2**10
BLOCK_BYTES = 32 * 2**20
"""The defaults of a job's `chunk_size` and `block_size`."""

BLOCK_ITEMS = 2**20
"""The most cells or rows in a block, which bounds the temporaries of narrow encoders."""

_LARGEST_PIECE = 8  # in blocks

VARIABLE_LENGTH = ("string", "variable_length_bytes")

Region = dict[str, slice]
"""A range along each dimension that a group cuts."""


def fit_extents(sizes: Sequence[int], items: int, start: Sequence[int] = ()) -> tuple[int, ...]:
    """Return the squarest power-of-two extents that hold at most `items` and suit `sizes`.

    For the same sizes, the extents for fewer items always divide those for more.
    With extents to `start` from, it doubles those.
    """
    extents = list(start) or [1] * len(sizes)
    while 2 * math.prod(extents) <= items:
        short = [axis for axis, size in enumerate(sizes) if extents[axis] < size]
        if not short:
            break
        extents[min(reversed(short), key=extents.__getitem__)] *= 2
    return tuple(extents)


class Grain(NamedTuple):
    """How a job's input is cut. Blocks that hold whole pieces of it read each piece only once."""

    extents: Mapping[str, int]
    item_bytes: int

    def block(self, sizes: Mapping[str, int], item_bytes: int, block_size: int) -> list[int]:
        """Return extents that are multiples of a piece's, unless a single piece is too large."""
        lengths = [max(size, 1) for size in sizes.values()]
        block = [
            min(self.extents.get(dim, 1), size) for dim, size in zip(sizes, lengths, strict=True)
        ]
        most = min(_LARGEST_PIECE * block_size // max(self.item_bytes, item_bytes), 4 * BLOCK_ITEMS)
        while math.prod(block) > max(most, 1):
            axis = int(np.argmax(block))
            block[axis] -= block[axis] // 2
        items = min(
            block_size // item_bytes, 2 * block_size // max(self.item_bytes, 1), BLOCK_ITEMS
        )
        return [
            _rounded_up(size) if extent >= size else extent
            for extent, size in zip(fit_extents(lengths, items, block), lengths, strict=True)
        ]


def _rounded_up(size: int) -> int:
    """Add at most an eighth, to get a length that divides well. A prime gives slivers of chunks."""
    step = 1 << max(size.bit_length() - 4, 0)
    return -(-size // step) * step


def _divided(block: Sequence[int], items: int) -> list[int]:
    """Return extents that divide a block's and hold at most `items`."""
    extents = list(block)
    while math.prod(extents) > max(items, 1):
        size = extents[axis := int(np.argmax(extents))]
        extents[axis] //= next(factor for factor in range(2, size + 1) if size % factor == 0)
    return extents


class Variable(Value):
    """An array as a job declares it, before it is cut."""

    name: str
    dims: tuple[str, ...]
    dtype: str
    """A Zarr v3 data type."""
    attributes: dict[str, Any] = {}  # noqa: RUF012  # pydantic copies defaults
    origin: Literal["constant", "input", "encoder"] = "input"
    """What its values come from: the manifest alone, the staged input, or `feature`'s encoder."""
    feature: str | None = None
    value_bytes: int | None = None
    """The mean size of a value, for variable-length types."""
    fill_value: int | None = None
    """For integers that have a missing value."""

    @property
    def numpy_dtype(self) -> np.dtype[Any]:
        return np.dtype(object if self.dtype in VARIABLE_LENGTH else self.dtype)

    @property
    def fill(self) -> Any:
        if self.dtype in VARIABLE_LENGTH:
            return "" if self.dtype == "string" else b""
        return np.nan if self.numpy_dtype.kind == "f" else self.fill_value or 0

    def item_bytes(self, sizes: Mapping[str, int], cut: Sequence[str] = ()) -> int:
        """Return the bytes for one position along the `cut` dimensions."""
        values = math.prod(sizes[dim] for dim in self.dims if dim not in cut)
        return values * (self.value_bytes or self.numpy_dtype.itemsize)


class ShardedArray(Variable):
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    shards: tuple[int, ...]

    @property
    def sharded(self) -> bool:
        """A shard of one chunk is stored as a plain chunk, which saves readers the index."""
        return self.chunks != self.shards

    @property
    def nbytes(self) -> int:
        return self.item_bytes(dict(zip(self.dims, self.shape, strict=True)))

    def key(self, shard: Sequence[int]) -> str:
        return "/".join([self.name, "c", *map(str, shard)])

    def shard_of(self, region: Region) -> tuple[int, ...]:
        return tuple(
            region[dim].start // extent if dim in region else 0
            for dim, extent in zip(self.dims, self.shards, strict=True)
        )

    def blank(self, region: Region) -> NDArray[Any]:
        """Return a block of missing values that takes no memory."""
        return np.broadcast_to(np.array(self.fill, self.numpy_dtype), self.shape_of(region))

    def shape_of(self, region: Region) -> tuple[int, ...]:
        return tuple(
            region[dim].stop - region[dim].start if dim in region else size
            for dim, size in zip(self.dims, self.shape, strict=True)
        )


class BlockGroup(Value):
    """Arrays that are cut into the same blocks. A task writes one block: a shard of each."""

    sizes: dict[str, int]
    block: dict[str, int]
    arrays: tuple[ShardedArray, ...]

    @classmethod
    def cut(
        cls,
        variables: Sequence[Variable],
        sizes: Mapping[str, int],
        along: Sequence[str] = (),
        *,
        block_size: int = BLOCK_BYTES,
        chunk_size: int = CHUNK_BYTES,
        grain: Grain | None = None,
    ) -> "BlockGroup":
        """Size blocks and chunks in bytes. With no dimension to cut `along`, there is one block."""
        lengths = [sizes[dim] for dim in along]
        item_bytes = [max(variable.item_bytes(sizes, along), 1) for variable in variables]
        items = min(block_size // max(sum(item_bytes), 1), BLOCK_ITEMS)
        block = dict(zip(along, fit_extents(lengths, items), strict=True))
        if grain:
            cut = dict(zip(along, lengths, strict=True))
            block = dict(
                zip(along, grain.block(cut, max(sum(item_bytes), 1), block_size), strict=True)
            )
        arrays = []
        for variable, size in zip(variables, item_bytes, strict=True):
            extents: Sequence[int] = fit_extents(lengths, min(chunk_size // size, items))
            if grain:
                extents = _divided(list(block.values()), chunk_size // size)
            chunk = dict(zip(along, extents, strict=True))
            whole = {dim: max(sizes[dim], 1) for dim in variable.dims}
            arrays.append(
                ShardedArray(
                    **dict(variable),
                    shape=tuple(sizes[dim] for dim in whole),
                    chunks=tuple(chunk.get(dim, whole[dim]) for dim in whole),
                    shards=tuple(block.get(dim, whole[dim]) for dim in whole),
                )
            )
        return cls(sizes=dict(zip(along, lengths, strict=True)), block=block, arrays=tuple(arrays))

    @cached_property
    def counts(self) -> tuple[int, ...]:
        return tuple(-(-self.sizes[dim] // extent) for dim, extent in self.block.items())

    @property
    def tasks(self) -> int:
        return math.prod(self.counts)

    @property
    def block_bytes(self) -> int:
        region = {dim: slice(0, min(extent, self.sizes[dim])) for dim, extent in self.block.items()}
        return sum(
            array.item_bytes(dict(zip(array.dims, array.shape_of(region), strict=True)))
            for array in self.arrays
        )

    def region(self, number: int) -> Region:
        return self.region_at([int(step) for step in np.unravel_index(number, self.counts)])

    def region_at(self, position: Sequence[int]) -> Region:
        return {
            dim: slice(step * extent, min((step + 1) * extent, self.sizes[dim]))
            for (dim, extent), step in zip(self.block.items(), position, strict=True)
        }


class Task(NamedTuple):
    arrays: tuple[ShardedArray, ...]
    region: Region
    rows: slice
    """Its shards' rows in the table of receipts."""

    def key(self, array: ShardedArray) -> str:
        return array.key(array.shard_of(self.region))


class Layout(Value):
    attributes: dict[str, Any] = {}  # noqa: RUF012
    groups: tuple[BlockGroup, ...]

    @cached_property
    def arrays(self) -> dict[str, ShardedArray]:
        return {array.name: array for group in self.groups for array in group.arrays}

    @property
    def tasks(self) -> int:
        return sum(group.tasks for group in self.groups)

    @property
    def shards(self) -> int:
        return sum(group.tasks * len(group.arrays) for group in self.groups)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    def spans(self) -> Iterator[tuple[BlockGroup, range]]:
        """Yield each group with the indices of its tasks."""
        first = 0
        for group in self.groups:
            yield group, range(first, first + group.tasks)
            first += group.tasks

    def task(self, index: int) -> Task:
        row = 0
        for group, span in self.spans():
            width = len(group.arrays)
            if index in span:
                row += (index - span.start) * width
                return Task(group.arrays, group.region(index - span.start), slice(row, row + width))
            row += len(span) * width
        raise IndexError(index)
