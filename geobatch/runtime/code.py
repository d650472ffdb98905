"""A digest of a user's own encoder class, so that editing it makes another job."""

import hashlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

from dask.tokenize import TokenizationError, tokenize

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_PLAIN = (type(None), bool, int, float, complex, str, bytes, type(...))
# What pydantic and abc put on a class. Fields reach the recipe as settings.
_MACHINERY = ("__", "_abc_", "model_")


def code_digest(kind: type) -> str:
    """Digest a class's methods and constants, and the functions and values that they use.

    An installed library counts by name only. Its encoders declare a change through `revision`.
    """
    return hashlib.sha256(repr(_Walk().describe(kind)).encode()).hexdigest()[:32]


def is_installed(value: Any) -> bool:
    """Tell whether a module, class or function is part of geobatch, Python or a library."""
    name = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
    if name.partition(".")[0] in ("geobatch", *sys.builtin_module_names):
        return True
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name != "__main__" and file.startswith(_LIBRARIES)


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
        parts = self._parts(value)
        return _token(value) if parts is None else self.describe(tuple(parts))

    def _parts(self, value: Any) -> Any:
        match value:
            case type():
                own = vars(value).items()
                kept = (
                    (name, item)
                    for name, item in own
                    if not name.startswith(_MACHINERY) or _is_users_function(item)
                )
                private = getattr(value, "__private_attributes__", {}).values()
                defaults = tuple((item.default, item.default_factory) for item in private)
                return *value.__bases__, *sorted(kept, key=lambda pair: pair[0]), defaults
            case FunctionType():
                return value.__code__, value.__defaults__, value.__kwdefaults__, *_used_by(value)
            case CodeType():
                return value.co_code, value.co_consts, value.co_names, value.co_varnames
            case property():
                return [value.fget]
            case cached_property():
                return [value.func]
            case partial():
                return value.func, value.args, value.keywords
            case Mapping():
                return value.items()
            case list():
                return value
        if inspect.ismethod(value):
            return value.__func__, value.__self__
        if callable(wrapped := inspect.getattr_static(value, "__wrapped__", None)):
            return [wrapped]  # a Numba kernel, or a cached function
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if not is_installed(type(value)) and hasattr(value, "__dict__"):
            return type(value), vars(value)
        return None


def _is_users_function(value: Any) -> bool:
    return isinstance(value, FunctionType) and not is_installed(value)


def _used_by(function: FunctionType) -> Iterator[Any]:
    """Yield the outside values that a function names, also in the user's own modules."""
    names = list(dict.fromkeys(_names_in(function.__code__)))
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in function.__closure__ or ():
        try:
            used.append(cell.cell_contents)
        except ValueError:  # the variable has no value yet
            continue
    used += [sys.modules[name] for name in names if _is_users_module(sys.modules.get(name))]
    for value in used:  # which grows, as one module leads to another
        yield value
        if _is_users_module(value):
            found = (vars(value)[name] for name in names if name in vars(value))
            used += [item for item in found if not any(item is other for other in used)]


def _is_users_module(value: Any) -> bool:
    return isinstance(value, ModuleType) and not is_installed(value)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _token(value: Any) -> str:
    try:
        return str(tokenize(value, ensure_deterministic=True))
    except TokenizationError:  # a lock or a connection, say
        return type(value).__qualname__
