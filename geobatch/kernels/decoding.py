"""Reading, checking and decompressing several chunks without the GIL.

From Python, each chunk releases the GIL three times for a few microseconds, and a second thread
gains nothing. This calls the same C functions, those that numcodecs and google-crc32c bundle.
"""

import ctypes
from collections.abc import Mapping

import numpy as np
from llvmlite import binding
from numba import types
from numpy.typing import NDArray

from geobatch.kernels.jit import helper, kernel
from geobatch.kernels.words import uint32_at

_HEADER_BYTES = 16  # of Blosc: four of flags, then the plain size, block size and packed size
_CHECKSUM_BYTES = 4

_pread = types.ExternalFunction(
    "geobatch_pread", types.intp(types.intc, types.uintp, types.uintp, types.int64)
)
_crc32c = types.ExternalFunction("geobatch_crc32c_value", types.uint32(types.uintp, types.uintp))
_decompress = types.ExternalFunction(
    "geobatch_blosc_decompress_ctx", types.intc(types.uintp, types.uintp, types.uintp, types.intc)
)


def link(libraries: Mapping[str, str | None]) -> None:
    """Tell the kernel where its C functions are, given the library that holds each."""
    for name, library in libraries.items():
        address = ctypes.cast(ctypes.CDLL(library)[name], ctypes.c_void_p).value
        binding.add_symbol(f"geobatch_{name}", address)


@kernel
def read_chunks(
    descriptor: int, fetched: NDArray[np.uint8], spans: NDArray[np.int64], out: NDArray[np.uint8]
) -> bool:
    """Decode the chunk at each (offset, size) into a row of `out`. Tell whether all were sound.

    They lie in a file or, if `descriptor` is negative, in `fetched`.
    """
    plain = out.shape[1]
    buffer = np.empty(_HEADER_BYTES + plain + _CHECKSUM_BYTES, np.uint8)  # Blosc never needs more
    for chunk in range(len(spans)):
        offset, size = spans[chunk, 0], spans[chunk, 1]
        if not _HEADER_BYTES <= size - _CHECKSUM_BYTES <= _HEADER_BYTES + plain:
            return False
        if descriptor < 0:
            packed = fetched[offset : offset + size]
            sound = len(packed) == size and _decode(packed, size, out[chunk])
        else:
            sound = _pread(descriptor, buffer.ctypes.data, size, offset) == size
            sound = sound and _decode(buffer, size, out[chunk])
        if not sound:
            return False
    return buffer.size > 0  # keeps it alive for as long as its address is in use


@helper
def _decode(packed: NDArray[np.uint8], size: int, out: NDArray[np.uint8]) -> bool:
    content = size - _CHECKSUM_BYTES
    return bool(
        _crc32c(packed.ctypes.data, content) == uint32_at(packed, content)
        and uint32_at(packed, 12) == content
        and _decompress(packed.ctypes.data, out.ctypes.data, len(out), 1) == len(out)
    )
