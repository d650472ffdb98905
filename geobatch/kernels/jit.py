"""The one place that sets Numba's options and keeps its disk cache safe."""

import re
import types
import zlib
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from llvmlite import binding

# Dask owns the threads, so kernels are serial and release the GIL. Fused multiply-add is the only
# liberty taken: the other fastmath flags would assume that nothing is NaN, or reorder sums.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}


def helper[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Compile a function that only kernels call. It is inlined into them."""
    return cast(Callable[Parameters, Result], numba.njit(forceinline=True, **_OPTIONS)(function))


def kernel[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Compile a function that Python calls, with positional arguments, on first use.

    Numba numbers a function's cache files without a lock, so workers that compile different
    signatures at once can corrupt them. Here each signature and CPU model gets a cache of its own.
    """
    compiled: dict[Hashable, Any] = {}
    by_look: dict[Hashable, Any] = {}

    @wraps(function)
    def call(*arguments: Any) -> Any:
        if (look := _look(arguments)) not in by_look:
            if (signature := _signature(arguments)) not in compiled:
                compiled.setdefault(signature, _compile(function, signature))
            by_look[look] = compiled[signature]
        return by_look[look](*arguments)

    call.compiled = compiled  # type: ignore[attr-defined]  # for `inspect_asm`
    return cast(Callable[Parameters, Result], call)


def _look(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Tell apart at least what `_signature` does. For one point, that outlasts the kernel."""
    return tuple(
        [
            (one.dtype, one.ndim, one.flags.num)
            if isinstance(one, np.ndarray)
            else (_look(one) if isinstance(one, tuple) else type(one))
            for one in values
        ]
    )


def _signature(value: Any) -> Hashable:
    """Tell Numba's types apart, at a small fraction of the cost of `numba.typeof`."""
    if isinstance(value, np.ndarray):
        flags = value.flags
        order = "C" if flags.c_contiguous else "F" if flags.f_contiguous else "A"
        return value.dtype.char, value.ndim, order, flags.writeable, flags.aligned
    if isinstance(value, tuple):
        return tuple(map(_signature, value))
    return type(value).__name__


def _compile(function: Any, signature: Hashable) -> Any:
    machine = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    identity = signature, machine, _source_checksum(function.__code__.co_filename)
    twin = types.FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    twin.__qualname__ += f"_{zlib.crc32(repr(identity).encode()):08x}"
    try:
        dispatcher = numba.njit(cache=True, **_OPTIONS)(twin)
    except RuntimeError:  # neither the package nor the home folder is writable
        return numba.njit(**_OPTIONS)(twin)
    with suppress(AttributeError, ImportError):
        _load_without_compiler(dispatcher)
    return dispatcher


@cache
def _source_checksum(filename: str) -> int:
    """Cover the helpers that a kernel inlines from other files, which Numba does not watch."""
    path = Path(filename)
    source = path.read_bytes() if path.is_file() else b""  # a notebook's cell has no file
    imported = re.findall(rb"^from geobatch\.kernels\.(\w+) import", source, re.MULTILINE)
    files = (Path(__file__).with_name(f"{name.decode()}.py") for name in imported)
    return zlib.crc32(source, sum(_source_checksum(str(file)) for file in files) % 2**32)


def _load_without_compiler(dispatcher: Any) -> None:
    """Load machine code without first setting up the compiler, which takes a quarter of a second.

    This reaches into Numba. If Numba changes, the code is loaded in its usual way.
    """
    from numba.core.runtime import rtsys

    files = dispatcher._cache
    load_as_usual = files.load_overload

    def load(*arguments: Any, **keywords: Any) -> Any:
        with suppress(Exception):
            rtsys.initialize(dispatcher.targetctx)
            return files._load_overload(*arguments, **keywords)
        return load_as_usual(*arguments, **keywords)

    files.load_overload = load
