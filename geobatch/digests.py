"""Digests of a user's own code and models, which are alike in every process."""

import copyreg
import dis
import hashlib
import inspect
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_PLAIN = (type(None), bool, int, float, complex, str, bytes, os.PathLike, np.generic)
# What pydantic and abc put on a class. An encoder's fields reach the recipe as settings.
_MACHINERY = ("__", "_abc_", "model_")


def code_digest(kind: type) -> str:
    """Digest a class's methods and constants, and the functions and data that they use."""
    return _digest(_Walk().describe(kind))


def state_digest(model: Any) -> str:
    """Digest all that pickling keeps. The pickle itself changes when a model is loaded again."""
    return _digest(_state(model, ()))


def send_by_value(kind: type) -> None:
    """Like a notebook, a lone file beside the user's script is not installed on the workers."""
    module = sys.modules.get(kind.__module__)
    if module and not (module.__package__ or kind.__module__ == "__main__" or is_installed(kind)):
        cloudpickle.register_pickle_by_value(module)


def is_installed(value: Any) -> bool:
    """Tell whether a module, class or function is part of geobatch, Python or a library."""
    name = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
    if name.partition(".")[0] in ("geobatch", *sys.builtin_module_names):
        return True
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name != "__main__" and file.startswith(_LIBRARIES)


def _digest(description: Any) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()[:32]


def _state(value: Any, owners: tuple[int, ...]) -> Any:
    if isinstance(value, bytes | bytearray):
        return hashlib.sha256(value).hexdigest()
    if isinstance(value, (*_PLAIN, type, FunctionType, ModuleType)):
        return _Walk().describe(value)
    if id(value) in owners:
        return owners.index(id(value))
    inner = partial(_state, owners=(*owners, id(value)))
    match value:
        case np.ndarray() if value.dtype.names:  # the padding between fields holds anything
            return [inner(value[name]) for name in value.dtype.names]
        case np.ndarray() if not np.ma.isMaskedArray(value):
            items = value.tolist() if value.dtype.hasobject else value.tobytes()
            return value.dtype.str, value.shape, inner(items)
        case set() | frozenset():
            return sorted(map(repr, map(inner, value)))
        case dict() if type(value) is dict:
            return sorted(map(repr, map(inner, value.items())))
        case list() | tuple() | Iterator():
            return [*map(inner, value)]
    if hasattr(type(value), "to_pandas") and hasattr(value, "to_pylist"):  # Arrow, inside pandas
        return inner(value.to_pylist())
    reduce = copyreg.dispatch_table.get(type(value))
    return inner(reduce(value) if reduce else value.__reduce_ex__(4))


class _Walk:
    def __init__(self) -> None:
        self._seen: dict[int, Any] = {}  # holds each value, so that no other takes its id

    def describe(self, value: Any) -> Any:
        """Return plain values that are alike in every process that runs the same code."""
        if isinstance(value, _PLAIN):
            return value
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, type | FunctionType) and is_installed(value):
            return value.__module__, value.__qualname__
        if isinstance(value, tuple):
            return [*map(self.describe, value)]
        if isinstance(value, set | frozenset):
            return sorted(repr(_Walk().describe(item)) for item in value)
        if id(value) in self._seen:
            return list(self._seen).index(id(value))
        self._seen[id(value)] = value
        return self.describe(tuple(_parts(value)))


def _parts(value: Any) -> Iterable[Any]:
    match value:
        case type():
            kept = {
                name: item
                for name, item in vars(value).items()
                if not name.startswith(_MACHINERY) or _is_method(name, item)
            }
            return *value.__bases__, *((name, kept[name]) for name in sorted(kept))
        case FunctionType():
            return value.__code__, value.__defaults__, value.__kwdefaults__, *_used_by(value)
        case CodeType():
            return value.co_code, value.co_consts, value.co_names, value.co_varnames
        case property():
            return [value.fget]
        case cached_property():
            return [value.func]
        case staticmethod() | classmethod():
            return [value.__func__]
        case partial():
            return value.func, value.args, value.keywords
        case Mapping():
            return value.items()
        case list():
            return value
    if isinstance(value, np.ndarray) or type(value).__module__.startswith("pandas"):
        return [state_digest(value)]
    if inspect.ismethod(value):
        return value.__func__, value.__self__
    if callable(wrapped := inspect.getattr_static(value, "__wrapped__", None)):
        return [wrapped]  # a Numba kernel, or a cached function
    # A library's objects hold addresses and caches, which differ from process to process.
    return type(value), None if is_installed(type(value)) else getattr(value, "__dict__", None)


def _is_method(name: str, item: Any) -> bool:
    # The function that Python makes for a class's annotations leads to all the machinery.
    return isinstance(item, FunctionType) and not name.startswith("__annotate")


def _used_by(function: FunctionType) -> Iterator[Any]:
    """Yield the outside values that a function names, also in the user's own modules."""
    steps = list(_instructions(function.__code__))
    used = [function.__globals__.get(step.argval) for step in steps if step.opname == "LOAD_GLOBAL"]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable has no value yet
            used.append(cell.cell_contents)
    attributes = [step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")]
    for value in used:  # which grows, as one module leads to another
        yield value
        if isinstance(value, ModuleType) and not is_installed(value):
            found = (vars(value)[name] for name in attributes if name in vars(value))
            used += [item for item in found if not any(item is other for other in used)]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
