"""Fetching chosen chunks of an array: each one once, with its shard's index."""

import math
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from dask.system import CPU_COUNT
from numpy.typing import NDArray

from geobatch.errors import DamagedStoreError
from geobatch.io import Location
from geobatch.io.ahead import map_all
from geobatch.io.local import LocalLocation
from geobatch.store import shards
from geobatch.store.layout import VARIABLE_LENGTH, ShardedArray

Indices = NDArray[np.intp]
Shard = tuple[int, ...]
type Span[Use] = tuple[int, int, Use]
"""A chunk's offset and size within its shard, and what it is wanted for."""

_REQUEST_BYTES = 4 * 2**20
_GAP_BYTES = 2**18
"""Fetching this much in vain costs less than another request."""
_BATCH_BYTES = 2**21
_MANY_CHUNKS = 64
"""Fewer are not worth threads, or loading a kernel."""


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


def _by_shard[Use](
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


def visit_chunks[Use](
    store: Location,
    array: ShardedArray,
    chunks: Indices,
    uses: Iterable[Use],
    visit: Callable[[Use, NDArray[Any] | None], None],
    visit_all: Callable[[list[Use], NDArray[Any]], None] | None = None,
) -> None:
    """Call `visit(use, values)` for each numbered chunk and its use, perhaps from many threads.

    A chunk that holds no data is visited with None. The values last only as long as the call.
    Chunks that are decoded together go to `visit_all` instead, so that it takes the GIL only once.
    """
    wanted, many = _by_shard(array, chunks, uses), len(chunks) >= _MANY_CHUNKS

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

    def one_by_one(uses: list[Use], values: NDArray[Any]) -> None:
        for use, chunk in zip(uses, values, strict=True):
            visit(use, chunk)

    def decode(
        source: int | bytes, left: list[Span[Use]], read: Callable[[int, int], bytes]
    ) -> None:
        if many and array.dtype not in VARIABLE_LENGTH and _has_kernel():
            left = _visit_by_kernel(source, array, left, visit_all or one_by_one)
        for offset, size, use in left:
            visit(use, shards.decode_chunk(array, read(offset, size)))

    def read_local(shard: Shard) -> None:
        def read(offset: int, size: int) -> bytes:
            file.seek(offset)
            return file.read(size)

        with shard_file(store, array, shard) as location, location.open() as file:
            file.seek(max(file.seek(0, os.SEEK_END) - shards.index_bytes(array), 0))
            decode(file.fileno(), list(spans(file.read(), shard)), read)

    def read_remote(shard: Shard) -> None:
        def fetch(run: list[Span[Use]]) -> None:
            first = run[0][0]
            data = file.read(first, run[-1][0] + run[-1][1])
            within = [(offset - first, size, use) for offset, size, use in run]
            decode(data, within, lambda offset, size: data[offset : offset + size])

        with shard_file(store, array, shard) as file:
            runs = _nearby(spans(file.read(-shards.index_bytes(array)), shard))
            map_all(fetch, runs, math.ceil(store.requests_at_once / len(wanted)))

    if isinstance(store, LocalLocation):
        read, threads = read_local, CPU_COUNT if many else 1
    else:
        read, threads = read_remote, store.requests_at_once
    map_all(read if array.sharded else read_plain, list(wanted), threads)


@cache
def _has_kernel() -> bool:
    """Windows has no `pread`, and a build of either library may hide its functions."""
    from numcodecs import blosc

    from geobatch.kernels.decoding import link

    try:
        crc32c = import_module("google_crc32c._crc32c").__file__
        link({"blosc_decompress_ctx": blosc.__file__, "crc32c_value": crc32c, "pread": None})
    except ImportError, AttributeError, OSError, TypeError:
        return False
    return sys.maxsize > 2**32


def _visit_by_kernel[Use](
    source: int | bytes,
    array: ShardedArray,
    spans: list[Span[Use]],
    visit_all: Callable[[list[Use], NDArray[Any]], None],
) -> list[Span[Use]]:
    """Return the spans that are left if a chunk is unsound, for the libraries to say why.

    `source` is a file's descriptor, or the bytes that were fetched.
    """
    from geobatch.kernels.decoding import read_chunks

    chunk_bytes = shards.chunk_bytes(array)
    count = max(min(_BATCH_BYTES // chunk_bytes, len(spans)), 1)
    octets = np.empty((count, chunk_bytes), np.uint8)
    chunks = octets.view(array.numpy_dtype).reshape(count, *array.chunks)
    places = np.array([span[:2] for span in spans], np.uint64).view(np.int64)
    descriptor, fetched = (source, b"") if isinstance(source, int) else (-1, source)
    data = np.frombuffer(fetched, np.uint8)
    for first in range(0, len(spans), count):
        if not read_chunks(descriptor, data, places[first : first + count], octets):
            return spans[first:]
        uses = [span[2] for span in spans[first : first + count]]
        visit_all(uses, chunks[: len(uses)])
    return []


def _nearby[Use](spans: Iterator[Span[Use]]) -> list[list[Span[Use]]]:
    """Group the chunks that lie close together, so that one request brings them all."""
    runs: list[list[Span[Use]]] = []
    end = 0
    for span in sorted(spans, key=lambda span: span[0]):
        if not runs or span[0] - end > _GAP_BYTES or end - runs[-1][0][0] >= _REQUEST_BYTES:
            runs.append([])
        runs[-1].append(span)
        end = span[0] + span[1]
    return runs
