"""A short copy of fixed size, which Numba cannot otherwise do in one instruction."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _copy_16_bytes(_: Any, source: Any, start: Any, target: Any, position: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        origin, destination = (
            builder.gep(
                context.make_array(signature.args[n])(context, builder, values[n]).data,
                [values[n + 1]],
            )
            for n in (0, 2)
        )
        cgutils.raw_memcpy(builder, destination, origin, context.get_constant(types.intp, 16), 1)
        return context.get_dummy_value()

    return types.void(source, types.intp, target, types.intp), emit


copy_16_bytes: Callable[[Any, int, Any, int], None] = intrinsic(_copy_16_bytes)
