"""Unaligned reads, copies and comparisons of a fixed size, each in an instruction or two."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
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


def _load_8_bytes(_: Any, source: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, *call: Any) -> Any:
        word = context.get_value_type(types.uint64)
        pointer = builder.bitcast(_pointer(context, builder, call, 0), word.as_pointer())
        return builder.load(pointer, align=1)

    return types.uint64(source, types.intp), emit


def _match_64_bytes(_: Any, source: Any, start: Any, byte: Any) -> Any:
    def emit(context: Any, builder: Any, *call: Any) -> Any:
        octets = ir.VectorType(ir.IntType(8), 64)
        pointer = builder.bitcast(_pointer(context, builder, call, 0), octets.as_pointer())
        first = builder.insert_element(octets(ir.Undefined), call[1][2], ir.IntType(32)(0))
        copies = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), 64)(None))
        equal = builder.icmp_unsigned("==", builder.load(pointer, align=1), copies)
        return builder.bitcast(equal, ir.IntType(64))

    return types.uint64(source, types.intp, types.uint8), emit


def _count_bits(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, values: builder.ctpop(values[0])


count_bits: Callable[[Any], int] = intrinsic(_count_bits)
match_64_bytes: Callable[[Any, int, int], Any] = intrinsic(_match_64_bytes)
"""A bit for each of 64 bytes, the first lowest: whether it equals the given one."""
copy_16_bytes: Callable[[Any, int, Any, int], None] = intrinsic(_copy_16_bytes)
load_8_bytes: Callable[[Any, int], Any] = intrinsic(_load_8_bytes)
