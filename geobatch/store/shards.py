"""A shard as bytes: Zarr's `sharding_indexed` codec over Blosc LZ4 and CRC32C.

Shards are put together here, not by a Zarr library, so that each is one atomic write whose size
and checksum are known, and so that a point costs two small reads.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import google_crc32c
import numpy as np
from numcodecs import VLenBytes, VLenUTF8, blosc
from numpy.typing import NDArray

from geobatch.errors import DamagedStoreError
from geobatch.io.local import aligned_buffer
from geobatch.io.location import Bytes
from geobatch.kernels.packing import prefix_lengths
from geobatch.store.chunked import ChunkedBlock
from geobatch.store.layout import VARIABLE_LENGTH, ShardedArray

Values = Any
"""A NumPy array or a `ChunkedBlock`. Text and bytes may be a list, or Arrow without nulls."""

ABSENT = 2**64 - 1
_CHECKSUM_BYTES = 4
_LEVEL = 1
_WORTHWHILE = 0.9
_CHUNKS_BETWEEN_TRIALS = 15
_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_CRC32C = {"name": "crc32c"}

blosc.use_threads = False  # as Zarr sets it: a chunk is too small to share out


def codecs(array: ShardedArray) -> list[dict[str, Any]]:
    """Describe what this module writes, for the array's `zarr.json`."""
    variable = array.dtype in VARIABLE_LENGTH
    text_codec = "vlen-utf8" if array.dtype == "string" else "vlen-bytes"
    text: dict[str, Any] = {"name": text_codec, "configuration": {}}
    compression = {
        "cname": "lz4",
        "clevel": _LEVEL,
        "shuffle": "noshuffle" if variable else "shuffle",
        "typesize": 1 if variable else array.numpy_dtype.itemsize,
        "blocksize": 0,
    }
    inner = [text if variable else _BYTES, {"name": "blosc", "configuration": compression}, _CRC32C]
    if not array.sharded:
        return inner
    sharding = {
        "chunk_shape": list(array.chunks),
        "codecs": inner,
        "index_codecs": [_BYTES, _CRC32C],
        "index_location": "end",
    }
    return [{"name": "sharding_indexed", "configuration": sharding}]


def shape_of(values: Values) -> tuple[int, ...]:
    return tuple(values.shape) if hasattr(values, "shape") else (len(values),)


def encode_shard(array: ShardedArray, values: Values) -> memoryview:
    """Encode one block. Chunks with nothing but the fill value are left out, the index never."""
    chunks = _chunks_to_store(array, values)
    if array.dtype in VARIABLE_LENGTH:
        packed = [_pack_text(array, chunk) for chunk in chunks.values()]
        frames = _compressed(iter(packed), blosc.NOSHUFFLE)
        plain_bytes = sum(map(len, packed))
    else:
        frames = _compressed((_pad(array, chunk) for chunk in chunks.values()), blosc.SHUFFLE)
        plain_bytes = len(chunks) * chunk_bytes(array)
    overhead = len(chunks) * (blosc.MAX_OVERHEAD + _CHECKSUM_BYTES) + index_bytes(array)
    shard, end = aligned_buffer(plain_bytes + overhead), 0

    def append(data: bytes) -> tuple[int, int]:
        nonlocal end
        start, end = end, end + len(data) + _CHECKSUM_BYTES
        shard[start : end - _CHECKSUM_BYTES] = data
        shard[end - _CHECKSUM_BYTES : end] = _checksum(data)
        return start, end - start

    index = np.full((*chunk_counts(array), 2), ABSENT, "<u8")
    for position, frame in zip(chunks, frames, strict=True):
        index[position] = append(frame)
    if array.sharded:
        append(index.tobytes())
    return shard[:end]


def _chunks_to_store(array: ShardedArray, values: Values) -> dict[tuple[int, ...], Values]:
    if array.sharded and _is_blank(array, values):
        return {}
    chunks = {}
    for position, window in _chunk_windows(array, shape_of(values)):
        if isinstance(values, ChunkedBlock):
            chunk = values.chunks[position[1:]]
        else:
            chunk = values[window[0] if len(window) == 1 else (*window, ...)]
        if not (array.sharded and _is_all_fill(array, chunk)):
            chunks[position] = chunk
    return chunks


def _compressed(chunks: Iterator[Any], shuffle: int) -> Iterator[bytes]:
    """Compress a shard's chunks in turn, but store them plain while that gains too little.

    Features of scattered points shrink by 3%, which would cost more than computing them.
    Stores are compared by their hashes, so this rule is part of the format.
    """
    for chunk in chunks:
        yield (frame := blosc.compress(chunk, b"lz4", _LEVEL, shuffle, blosc.AUTOBLOCKS))
        if len(frame) > _WORTHWHILE * memoryview(chunk).nbytes:
            for skipped in itertools.islice(chunks, _CHUNKS_BETWEEN_TRIALS):
                yield blosc.compress(skipped, b"lz4", 0, shuffle, blosc.AUTOBLOCKS)


def decode_shard(array: ShardedArray, data: bytes, shape: tuple[int, ...]) -> NDArray[Any]:
    """Decode a shard, of which `shape` lies inside the array."""
    if not array.sharded:
        return np.asarray(decode_chunk(array, data)[tuple(map(slice, shape))])
    index = decode_index(array, data[-index_bytes(array) :])
    values = np.full(array.shards, array.fill, array.numpy_dtype)
    for position, window in _chunk_windows(array, shape):
        offset, size = index[position].tolist()
        if offset != ABSENT:
            values[window] = decode_chunk(array, data[offset : offset + size])
    return values[tuple(map(slice, shape))]


def chunk_counts(array: ShardedArray) -> tuple[int, ...]:
    return tuple(shard // chunk for shard, chunk in zip(array.shards, array.chunks, strict=True))


def chunk_bytes(array: ShardedArray) -> int:
    return math.prod(array.chunks) * array.numpy_dtype.itemsize


def index_bytes(array: ShardedArray) -> int:
    return 16 * math.prod(chunk_counts(array)) + _CHECKSUM_BYTES


def decode_index(array: ShardedArray, tail: bytes) -> NDArray[np.uint64]:
    """Return each chunk's offset and size, from the last `index_bytes` of a shard."""
    if len(tail) != index_bytes(array):
        raise DamagedStoreError("it is cut short")
    return np.frombuffer(_checked(tail), "<u8").reshape(*chunk_counts(array), 2)


def decode_chunk(array: ShardedArray, data: bytes) -> NDArray[Any]:
    raw = blosc.decompress(_checked(data))
    if array.dtype in VARIABLE_LENGTH:
        values: NDArray[Any] = _text_codec(array).decode(raw)
    else:
        values = np.frombuffer(raw, array.numpy_dtype)
    if values.size != math.prod(array.chunks):
        raise DamagedStoreError("it belongs to another array")
    return values.reshape(array.chunks)


def _chunk_windows(
    array: ShardedArray, shape: tuple[int, ...]
) -> Iterator[tuple[tuple[int, ...], tuple[slice, ...]]]:
    windows = [
        [slice(start, start + extent) for start in range(0, size, extent)]
        for size, extent in zip(shape, array.chunks, strict=True)
    ]
    positions = itertools.product(*(range(len(axis)) for axis in windows))
    return zip(positions, itertools.product(*windows), strict=True)


def _is_blank(array: ShardedArray, values: Values) -> bool:
    """Tell a view of one missing value, without looking at every cell."""
    return not any(getattr(values, "strides", (1,))) and _is_all_fill(array, values.flat[:1])


def _is_all_fill(array: ShardedArray, chunk: Values) -> bool:
    if array.dtype in VARIABLE_LENGTH:
        return False
    first = chunk.item(0)  # nearly always settles it
    if chunk.dtype.kind == "f":
        return math.isnan(first) and bool(np.isnan(chunk).all())
    return bool(first == array.fill and (chunk == first).all())


def _pad(array: ShardedArray, chunk: Values) -> NDArray[Any]:
    chunk = np.asarray(chunk, array.numpy_dtype)
    if chunk.shape == array.chunks:
        return np.ascontiguousarray(chunk)
    padded = np.full(array.chunks, array.fill, array.numpy_dtype)
    padded[tuple(map(slice, chunk.shape))] = chunk
    return padded


def _pack_text(array: ShardedArray, chunk: Values) -> Any:
    if isinstance(chunk, np.ndarray | list | tuple):
        return _text_codec(array).encode(_pad(array, chunk))
    import pyarrow as pa

    # Straight from Arrow's buffers: a Python object for each row would hold the GIL.
    chunk = chunk.cast(pa.large_binary())
    if isinstance(chunk, pa.ChunkedArray):
        chunk = chunk.combine_chunks()
    _, offsets, data = chunk.buffers()
    offsets = np.frombuffer(offsets, np.int64)[chunk.offset : chunk.offset + len(chunk) + 1]
    data = np.frombuffer(data or b"", np.uint8)
    offsets.flags.writeable = data.flags.writeable = False
    return prefix_lengths(offsets, data, array.chunks[0])


def _text_codec(array: ShardedArray) -> Any:
    return VLenUTF8() if array.dtype == "string" else VLenBytes()


def _checksum(data: Bytes) -> bytes:
    # The library takes an array, but no memoryview.
    return int(google_crc32c.value(np.frombuffer(data, np.uint8))).to_bytes(4, "little")


def _checked(data: Bytes) -> memoryview:
    content = memoryview(data)[:-4]
    if not content or _checksum(content) != data[-4:]:
        raise DamagedStoreError("its checksum is wrong")
    return content
