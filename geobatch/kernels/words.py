"""Unaligned reads and copies of a fixed size, each in an instruction or two."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from geobatch.kernels.jit import helper


@helper
def uint32_at(data: Any, start: int) -> int:
    """Read four bytes, little-endian."""
    value = 0
    for byte in range(4):
        value |= int(data[start + byte]) << (8 * byte)
    return value


def _pointer(context: Any, builder: Any, call: Any, argument: int) -> Any:
    signature, values = call
    array = context.make_array(signature.args[argument])(context, builder, values[argument])
    return builder.gep(array.data, [values[argument + 1]])


def _copy_16_bytes(_: Any, source: Any, start: Any, target: Any, position: Any) -> Any:
    def emit(context: Any, builder: Any, *call: Any) -> Any:
        origin, destination = (_pointer(context, builder, call, argument) for argument in (0, 2))
        cgutils.raw_memcpy(builder, destination, origin, context.get_constant(types.intp, 16), 1)
        return context.get_dummy_value()

    return types.void(source, types.intp, target, types.intp), emit


copy_16_bytes: Callable[[Any, int, Any, int], None] = intrinsic(_copy_16_bytes)
