"""Small operations on Arrow arrays."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def flags(booleans: pa.Array) -> NDArray[np.bool_]:
    """Convert to NumPy, with False for null."""
    return np.asarray(booleans.fill_null(False))


def is_null(values: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(values.is_null())


def nullify(values: pa.Array, where: NDArray[np.bool_]) -> pa.Array:
    """Return `values` with nulls at the flagged places."""
    return values.take(pa.array(np.arange(len(values)), mask=where)) if where.any() else values


def empty_as_null(values: pa.Array) -> pa.Array:
    return nullify(values, np.asarray(pc.binary_length(values)) == 0)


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
