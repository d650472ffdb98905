"""A digest of a user's own encoder class, so that editing it outdates its stores.

It covers what is plain to see. A model or a file that the class uses shows only in its values, so
`revisions.stale_feature` also computes some blocks again.
"""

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

import numpy as np
from dask.tokenize import tokenize
from pydantic import BaseModel

from geobatch.encoders.base import Encoder, registry
from geobatch.errors import SettingsError

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_PLAIN = (type(None), bool, int, float, complex, str, bytes, os.PathLike, np.generic)
# What pydantic and abc put on a class. An encoder's fields reach the recipe as settings.
_MACHINERY = ("__", "_abc_", "model_")


def own_code(encoders: Iterable[Encoder]) -> dict[str, str]:
    """Digest each class that is the user's own, among these encoders and those inside them."""
    own = {kind for kind in _classes(tuple(encoders)) if not is_installed(kind)}
    for kind in own:
        if "name" in vars(kind) and registry.get(kind.name) is not kind:
            raise SettingsError(
                f"Another class has taken the name {kind.name!r} since this encoder was made. "
                "Make the encoder again, or give each class a name of its own."
            )
    return {kind.label(): code_digest(kind) for kind in own}


def code_digest(kind: type) -> str:
    """Digest a class's methods and constants, and the functions and data that they use."""
    return hashlib.sha256(repr(_Walk().describe(kind)).encode()).hexdigest()[:32]


def is_installed(value: Any) -> bool:
    """Tell whether a module, class or function is part of geobatch, Python or a library."""
    name = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
    if name.partition(".")[0] in ("geobatch", *sys.builtin_module_names):
        return True
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name != "__main__" and file.startswith(_LIBRARIES)


def _classes(value: Any) -> Iterator[type[Encoder]]:
    if isinstance(value, Encoder):
        yield type(value)
    if isinstance(value, BaseModel):
        value = [item for _, item in value]
    for item in value if isinstance(value, list | tuple) else ():
        yield from _classes(item)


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
        return [tokenize(value)]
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
