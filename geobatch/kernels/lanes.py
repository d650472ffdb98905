"""`Lanes`: sixteen floats that a kernel treats as one number, with `+`, `-` and `*`.

A loop that the compiler vectorises has a scalar remainder, which may round differently, and it
cannot transpose. Here every value takes the same instructions wherever it falls in a block. LLVM
maps the sixteen lanes onto the registers that the CPU has.

A plain number that meets `Lanes` takes their type. Indices are neither checked nor wrapped. One
with too few entries is padded with zeros, so `load(table, row)` reads a row of a `scratch` table.
"""

import ctypes
import operator
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

LANES = 16
_ALIGNMENT = 64  # a cache line
_INT32 = ir.IntType(32)

Lanes = Any
"""Stands for the compiled type in annotations."""

_CPU = {"f16c": False} if config.CPU_NAME else binding.get_host_cpu_features()

AVX512 = bool(_CPU.get("avx512f"))

WRITES_HALF = bool(_CPU.get("f16c", True))
"""Whether `store` can write float16. An x86 without F16C needs a routine that Numba lacks."""


def storable(out: NDArray[Any]) -> NDArray[Any]:
    """Return an output as `store` takes it. Numba has no float16, so that goes in as its bits."""
    return out.view(np.uint16) if out.dtype == np.float16 else out


def scratch(rows: int, dtype: DTypeLike) -> NDArray[Any]:
    """Return an uninitialised `(rows, LANES)` table in which no load straddles two cache lines."""
    spare = np.empty(rows * LANES * np.dtype(dtype).itemsize + _ALIGNMENT, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(spare))  # quicker than `spare.ctypes`
    return np.ndarray((rows, LANES), dtype, spare, -address % _ALIGNMENT)


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, count: int = LANES) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _LanesType) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


register_model(_LanesType)(_LanesModel)


def _intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Declare an instruction. Kernels call it without the first parameter, the typing context."""
    return intrinsic(prefer_literal=True)(definition)  # type: ignore[no-any-return]


def _integers(values: Any) -> Any:
    numbers = list(values)
    return ir.Constant(ir.VectorType(_INT32, len(numbers)), numbers)


def _spread(builder: Any, scalar: Any, count: int = LANES) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined)
    first = builder.insert_element(empty, scalar, _INT32(0))
    return builder.shuffle_vector(first, empty, _integers([0] * count))


def _convert(context: Any, builder: Any, value: Any, kind: Any, target: _LanesType) -> Any:
    """Turn a number, or lanes of either precision, into lanes of the `target` type."""
    if not isinstance(kind, _LanesType):
        return _spread(builder, context.cast(builder, value, kind, target.dtype), target.count)
    if kind == target:
        return value
    resize = builder.fpext if target.dtype.bitwidth > kind.dtype.bitwidth else builder.fptrunc
    return resize(value, context.get_value_type(target))


def _count(kind: Any) -> int:
    return kind.count if isinstance(kind, _LanesType) else LANES


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _suffix(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _elementwise(function: Any, arity: int, emit: Callable[..., Any]) -> Any:
    """Define `function` for lanes of one type and any plain numbers beside them."""

    def result(*kinds: Any) -> Any:
        lanes = {kind for kind in kinds if not isinstance(kind, types.Number)}
        return lanes.pop() if [type(kind) for kind in lanes] == [_LanesType] else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target = signature.return_type
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_convert(context, builder, *pair, target) for pair in pairs))

    typers = {
        1: lambda a: result(a),
        2: lambda a, b: result(a, b),
        3: lambda a, b, c: result(a, b, c),
    }
    type_callable(function)(lambda _: typers[arity])
    for kinds in product((_LanesType, types.Number), repeat=arity):
        if _LanesType in kinds:
            lower_builtin(function, *kinds)(lower)


def _llvm(name: str) -> Callable[..., Any]:
    return lambda builder, *x: _call(builder, f"llvm.{name}.{_suffix(x[0].type)}", x[0].type, *x)


def _choose(comparison: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), b, a)


def multiply_add(a: Any, b: Any, c: Any) -> Lanes:
    """Return `a * b + c`. Where both terms are products, this fixes which one is rounded."""
    return a * b + c


def lesser(a: Any, b: Any) -> Lanes:
    """Return the minimum, or `a` if either is NaN."""
    return np.where(a > b, b, a)


def greater(a: Any, b: Any) -> Lanes:
    """Return the maximum, or `a` if either is NaN."""
    return np.where(a < b, b, a)


def square_root(a: Any) -> Lanes:
    return np.sqrt(a)


_elementwise(operator.add, 2, ir.IRBuilder.fadd)
_elementwise(operator.sub, 2, ir.IRBuilder.fsub)
_elementwise(operator.mul, 2, ir.IRBuilder.fmul)
_elementwise(operator.truediv, 2, ir.IRBuilder.fdiv)
_elementwise(operator.neg, 1, ir.IRBuilder.fneg)
_elementwise(abs, 1, _llvm("fabs"))
_elementwise(round, 1, _llvm("rint"))
_elementwise(square_root, 1, _llvm("sqrt"))
_elementwise(multiply_add, 3, _llvm("fmuladd"))
_elementwise(lesser, 2, _choose(">"))
_elementwise(greater, 2, _choose("<"))


@_intrinsic
def like(_: Any, model: Any, value: Any) -> Any:
    """Return `value`, a number or lanes, as lanes with the type of `model`, an array or lanes."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _convert(context, builder, values[1], value, signature.return_type)

    return _LanesType(model.dtype, _count(model))(model, value), lower


@_intrinsic
def polynomial(_: Any, x: Any, single: Any, double: Any) -> Any:
    """Evaluate the tuple of coefficients, constant first, that suits the precision of `x`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        numbers = cgutils.unpack_tuple(builder, values[1 if x.dtype == types.float32 else 2])
        *lower_terms, total = (_convert(context, builder, n, types.float64, x) for n in numbers)
        for term in reversed(lower_terms):
            total = _llvm("fmuladd")(builder, total, values[0], term)
        return total

    return x(x, single, double), lower


def _address(context: Any, builder: Any, signature: Any, values: Any, count: int = LANES) -> Any:
    """Point at the lanes that start at an index (second argument) of an array (first)."""
    kind, index = signature.args[:2]
    if kind.layout != "C":
        raise TypeError(f"Lanes need a C-contiguous array, not {kind}.")
    pairs = [(values[1], index)]
    if isinstance(index, types.BaseTuple):
        pairs = list(zip(cgutils.unpack_tuple(builder, values[1]), index, strict=True))
    indices = [context.cast(builder, *pair, types.intp) for pair in pairs]
    indices += [context.get_constant(types.intp, 0)] * (kind.ndim - len(indices))
    array = context.make_array(kind)(context, builder, values[0])
    pointer = cgutils.get_item_pointer(context, builder, kind, array, indices)
    lanes = _LanesType(kind.dtype, count)
    return builder.bitcast(pointer, context.get_value_type(lanes).as_pointer())


def _first(builder: Any, count: Any) -> Any:
    return builder.icmp_signed(
        "<", _integers(range(LANES)), _spread(builder, builder.trunc(count, _INT32))
    )


def _is_whole(builder: Any, count: Any) -> Any:
    return builder.icmp_signed(">=", count, count.type(LANES))


@_intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Read sixteen consecutive elements."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=1)

    return _LanesType(array.dtype)(array, index), lower


@_intrinsic
def load_wide(_: Any, array: Any, index: Any, size: Any) -> Any:
    """Read a constant `size` in bytes as one set of lanes, which takes several registers."""
    lanes = _LanesType(array.dtype, size.literal_value * 8 // array.dtype.bitwidth)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, lanes.count), align=1)

    return lanes(array, index, size), lower


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring a cache line into the second-level cache. Any index is safe."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = builder.bitcast(_address(context, builder, signature, values), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *map(_INT32, (0, 2, 1)))

    return types.void(array, index), lower


@_intrinsic
def nonzero_bits(_: Any, lanes: Any) -> Any:
    """Return an integer with a bit set for each lane that is not zero."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flags = builder.fcmp_unordered("!=", values[0], values[0].type(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(lanes.count)), ir.IntType(64))

    return types.uint64(lanes), lower


@_intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """Return the position of the lowest bit that is set. There must be one."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.uint64(types.uint64), lower


@_intrinsic
def load_some(_: Any, array: Any, index: Any, count: Any) -> Any:
    """Read `count` consecutive elements, or sixteen if that is fewer. Other lanes are zero."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _address(context, builder, signature, values)
        vector = context.get_value_type(signature.return_type)
        name = f"llvm.masked.load.{_suffix(vector)}.p0"
        count = builder.select(_is_whole(builder, values[2]), values[2].type(LANES), values[2])
        return _call(
            builder, name, vector, pointer, _INT32(1), _first(builder, count), vector(None)
        )

    return _LanesType(array.dtype)(array, index, types.intp), lower


def _stored(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Convert a value (third argument) to the elements of an array (first)."""
    array, _, kind = signature.args[:3]
    if isinstance(array.dtype, types.Float) or kind == _LanesType(array.dtype):
        return _convert(context, builder, values[2], kind, _LanesType(array.dtype, _count(kind)))
    single = _convert(context, builder, values[2], kind, _LanesType(types.float32))
    if array.dtype == types.int8:
        whole = builder.fptosi(_llvm("rint")(builder, single), ir.VectorType(_INT32, LANES))
        return builder.trunc(whole, ir.VectorType(ir.IntType(8), LANES))
    half = builder.fptrunc(single, ir.VectorType(ir.HalfType(), LANES))
    return builder.bitcast(half, ir.VectorType(ir.IntType(16), LANES))


@_intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write consecutive elements. A uint16 array receives the bits of float16, and int8 rounds."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = _stored(context, builder, signature, values)
        builder.store(vector, _address(context, builder, signature, values, _count(value)), align=1)

    return types.void(array, index, value), lower


def _store_masked(
    context: Any, builder: Any, signature: Any, values: Any, is_whole: Any, mask: Callable[[], Any]
) -> None:
    vector = _stored(context, builder, signature, values)
    pointer = _address(context, builder, signature, values)
    # Without AVX-512 a masked store is slow, so whole lanes take a plain one.
    with builder.if_else(is_whole, likely=True) as (whole, ragged):
        with whole:
            builder.store(vector, pointer, align=1)
        with ragged:
            name = f"llvm.masked.store.{_suffix(vector.type)}.p0"
            _call(builder, name, ir.VoidType(), vector, pointer, _INT32(1), mask())


@_intrinsic
def store_some(_: Any, array: Any, index: Any, value: Any, count: Any) -> Any:
    """Like `store`, but write no more than `count` elements."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        mask = partial(_first, builder, values[3])
        _store_masked(context, builder, signature, values, _is_whole(builder, values[3]), mask)

    return types.void(array, index, value, types.intp), lower


@_intrinsic
def store_where(_: Any, array: Any, index: Any, value: Any, bits: Any) -> Any:
    """Like `store`, but write only the lanes whose bit is set."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        flags = builder.trunc(values[3], ir.IntType(LANES))
        mask = partial(builder.bitcast, flags, ir.VectorType(ir.IntType(1), LANES))
        is_whole = builder.icmp_signed("==", flags, flags.type(-1))
        _store_masked(context, builder, signature, values, is_whole, mask)

    return types.void(array, index, value, types.uint64), lower


@_intrinsic
def transpose(_: Any, table: Any, row: Any) -> Any:
    """Transpose, in place, the sixteen rows of a `scratch` table that start at `row`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        start = _address(context, builder, signature, values)
        pointers = [builder.gep(start, [_INT32(offset)]) for offset in range(LANES)]
        rows = [builder.load(pointer, align=1) for pointer in pointers]
        half = LANES // 2
        zips = [_integers(at + i // 2 + i % 2 * LANES for i in range(LANES)) for at in (0, half)]
        # Each perfect shuffle moves one bit of an element's row number into its column number.
        for _ in range(LANES.bit_length() - 1):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(a, b, order) for a, b in pairs for order in zips]
        for vector, pointer in zip(rows, pointers, strict=True):
            builder.store(vector, pointer, align=1)

    return types.void(table, row), lower
