"""Fetching chosen chunks of an array: each one once, with its shard's index."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from geobatch.errors import DamagedStoreError
from geobatch.io import Location
from geobatch.io.ahead import map_all
from geobatch.io.local import LocalLocation
from geobatch.store import shards
from geobatch.store.layout import ShardedArray

Use = TypeVar("Use")
Indices = NDArray[np.intp]
Shard = tuple[int, ...]
Span = tuple[int, int, Use]
"""A chunk's offset and size within its shard, and what it is wanted for."""

_REQUEST_BYTES = 4 * 2**20
_GAP_BYTES = 2**18
"""Fetching this much in vain costs less than another request."""


@contextmanager
def shard_file(store: Location, array: ShardedArray, shard: Sequence[int]) -> Iterator[Location]:
    """Every shard is written, if only as an empty index, so an absent one is always damage."""
    key = array.key(shard)
    try:
        yield store / key
    except (FileNotFoundError, DamagedStoreError) as error:
        fault = "it is missing" if isinstance(error, FileNotFoundError) else error
        raise DamagedStoreError(
            f"The shard {key} of {store} is damaged: {fault}. "
            "Mend it with `geobatch verify --repair`."
        ) from None


def chunk_steps(array: ShardedArray) -> list[int]:
    """Chunks are numbered in C order over the whole array. Return the step along each axis."""
    return _steps(_chunk_grid(array))


def _chunk_grid(array: ShardedArray) -> list[int]:
    return [-(-size // extent) for size, extent in zip(array.shape, array.chunks, strict=True)]


def _steps(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def locate_points(array: ShardedArray, indices: Mapping[str, Indices]) -> tuple[Indices, Indices]:
    """Return the number of each point's chunk, and of its cell within that chunk."""
    chunk: Any = None
    cell: Any = None
    for dim, size, extent, count in zip(
        array.dims, array.shape, array.chunks, _chunk_grid(array), strict=True
    ):
        if dim in indices:
            index = np.asarray(indices[dim], np.intp)
            if index.view(np.uintp).max(initial=0) >= max(size, 1):
                raise IndexError(f"An index along {dim} is not within 0 to {size}.")
            outer = index // extent  # several times faster than divmod
            inner = index - outer * extent
            chunk = outer if chunk is None else chunk * count + outer
            cell = inner if cell is None else cell * extent + inner
    return chunk, cell


def run_starts(chunks: Indices) -> Indices:
    """Return where each run of points in one chunk starts."""
    return np.flatnonzero(np.append(len(chunks) > 0, chunks[1:] != chunks[:-1]))


def _by_shard(
    array: ShardedArray, chunks: Indices, uses: Iterable[Use]
) -> dict[Shard, list[tuple[int, Use]]]:
    """Sort the uses of chunks into shards, each with its chunk's number within the shard."""
    counts = shards.chunk_counts(array)
    positions = chunks[:, None] // chunk_steps(array) % _chunk_grid(array)
    outer, inner = np.divmod(positions, counts)
    numbers = (inner @ _steps(counts)).astype(np.intp)
    wanted = defaultdict(list)
    for shard, number, use in zip(outer.tolist(), numbers.tolist(), uses, strict=True):
        wanted[tuple(shard)].append((number, use))
    return wanted


def visit_chunks(
    store: Location,
    array: ShardedArray,
    chunks: Indices,
    uses: Iterable[Use],
    visit: Callable[[Use, NDArray[Any] | None], None],
) -> None:
    """Call `visit(use, values)` for each numbered chunk and its use, perhaps from many threads.

    A chunk that holds no data is visited with None.
    """
    wanted = _by_shard(array, chunks, uses)

    def spans(tail: bytes, shard: Shard) -> Iterator[Span[Use]]:
        numbers, uses = zip(*wanted[shard], strict=True)
        index = shards.decode_index(array, tail).reshape(-1, 2)[list(numbers)].tolist()
        for (offset, size), use in zip(index, uses, strict=True):
            if offset == shards.ABSENT:
                visit(use, None)
            else:
                yield offset, size, use

    def read_plain(shard: Shard) -> None:
        with shard_file(store, array, shard) as file:
            chunk = shards.decode_chunk(array, file.read())
        for _, use in wanted[shard]:
            visit(use, chunk)

    def read_local(shard: Shard) -> None:
        with shard_file(store, array, shard) as location, location.open() as file:
            file.seek(max(file.seek(0, os.SEEK_END) - shards.index_bytes(array), 0))
            for offset, size, use in spans(file.read(), shard):
                file.seek(offset)
                visit(use, shards.decode_chunk(array, file.read(size)))

    def read_remote(shard: Shard) -> None:
        def fetch(run: list[Span[Use]]) -> None:
            first = run[0][0]
            data = memoryview(file.read(first, run[-1][0] + run[-1][1]))
            for offset, size, use in run:
                visit(use, shards.decode_chunk(array, data[offset - first :][:size]))

        with shard_file(store, array, shard) as file:
            runs = _nearby(spans(file.read(-shards.index_bytes(array)), shard))
            map_all(fetch, runs, math.ceil(store.requests_at_once / len(wanted)))

    # A disk gets one thread. Chunks decode so quickly that more would only contend for the GIL.
    read = read_local if isinstance(store, LocalLocation) else read_remote
    map_all(read if array.sharded else read_plain, list(wanted), store.requests_at_once)


def _nearby(spans: Iterator[Span[Use]]) -> list[list[Span[Use]]]:
    """Group the chunks that lie close together, so that one request brings them all."""
    runs: list[list[Span[Use]]] = []
    end = 0
    for span in sorted(spans, key=lambda span: span[0]):
        if not runs or span[0] - end > _GAP_BYTES or end - runs[-1][0][0] >= _REQUEST_BYTES:
            runs.append([])
        runs[-1].append(span)
        end = span[0] + span[1]
    return runs
