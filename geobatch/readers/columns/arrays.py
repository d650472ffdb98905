"""Between Arrow and NumPy. Arrow's own conversions import pandas; these do not."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def from_numpy(values: NDArray[Any], *, missing: NDArray[np.bool_] | None = None) -> pa.Array:
    """Wrap numbers or booleans, with nulls where `missing` says."""
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(
        pa.from_numpy_dtype(values.dtype), len(values), [validity(missing), data]
    )


def validity(missing: NDArray[np.bool_] | None) -> pa.Buffer | None:
    return _bits(~missing) if missing is not None and missing.any() else None


def _bits(flags: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def to_numpy(values: pa.Array) -> NDArray[Any]:
    """Convert, without a copy if possible. Null floats become NaN, and null text None."""
    kind, start, stop = values.type, values.offset, values.offset + len(values)
    if pa.types.is_boolean(kind):
        return _unpack(values.buffers()[1], start, stop)
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        return np.asarray(values.to_numpy(zero_copy_only=False))
    dtype = f"float{kind.bit_width}" if pa.types.is_floating(kind) else str(kind)
    numbers = np.frombuffer(memoryview(values.buffers()[1]).toreadonly(), dtype, stop)[start:]
    return np.where(is_null(values), np.nan, numbers) if values.null_count else numbers


def _unpack(bits: pa.Buffer, start: int, stop: int) -> NDArray[np.bool_]:
    octets = np.frombuffer(bits, np.uint8)[start // 8 : -(-stop // 8)]
    return np.unpackbits(octets, bitorder="little").view(bool)[start % 8 :][: stop - start]


def flags(booleans: pa.Array) -> NDArray[np.bool_]:
    """Convert, with False for null."""
    return np.asarray(np.logical_and(to_numpy(booleans), ~is_null(booleans)))


def is_null(values: pa.Array) -> NDArray[np.bool_]:
    return to_numpy(values.is_null()) if values.null_count else np.zeros(len(values), bool)


def texts(*words: str) -> pa.Array:
    encoded = [word.encode() for word in words]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(words), buffers)


def nullify(values: pa.Array, where: NDArray[np.bool_]) -> pa.Array:
    """Return `values` with nulls at the flagged places."""
    return values.take(from_numpy(np.arange(len(values)), missing=where)) if where.any() else values


def empty_as_null(values: pa.Array) -> pa.Array:
    return nullify(values, to_numpy(pc.binary_length(values)) == 0)


def text_buffers(values: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """Return the offsets and the bytes of a `string` or `binary` array."""
    _, offsets, data = values.buffers()
    return (
        np.frombuffer(memoryview(offsets).toreadonly(), np.int32)[values.offset :][
            : len(values) + 1
        ],
        np.frombuffer(memoryview(data or b"").toreadonly(), np.uint8),
    )


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_bytes(kind: pa.DataType) -> bool:
    variable = kind in (pa.binary(), pa.large_binary(), pa.binary_view())
    return bool(variable or pa.types.is_fixed_size_binary(kind))


def plain(values: pa.Array) -> pa.Array:
    """Strip extension types and dictionaries, and give all text and bytes one layout."""
    if isinstance(values.type, pa.BaseExtensionType):
        return plain(values.storage)
    if pa.types.is_dictionary(values.type):
        return plain(values.dictionary_decode())
    if is_text(values.type):
        return values.cast(pa.string())
    return values.cast(pa.binary()) if is_bytes(values.type) else values
