"""Digests of a user's own code and models, which are alike in every process."""

import dis
import inspect
import os
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import xxhash

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_PLAIN = (type(None), bool, int, float, complex, str, os.PathLike, np.generic)
_CODE = (type, CodeType, property, cached_property, staticmethod, classmethod)


def code_digest(kind: type) -> str:
    """Digest a class's methods and constants, and the functions and data that they use."""
    return _Walk(_parts).digest(kind)


def state_digest(model: Any) -> str:
    """Digest all that pickling keeps. The pickle itself changes when a model is loaded again."""
    return _Walk(_pickled_parts).digest(model)


def send_by_value(code: type | FunctionType) -> None:
    """Like a notebook, a lone file beside the user's script is not installed on the workers."""
    module = sys.modules.get(code.__module__)
    if module and not (module.__package__ or code.__module__ == "__main__" or is_installed(code)):
        cloudpickle.register_pickle_by_value(module)


def is_installed(value: Any) -> bool:
    """Tell whether a module, class or function is part of geobatch, Python or a library."""
    name = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
    if (package := name.partition(".")[0]) in ("geobatch", *sys.builtin_module_names):
        return True
    files = (getattr(sys.modules.get(one), "__file__", None) for one in (name, package))
    file = next(filter(None, files), "")  # a part of a compiled module has none of its own
    return name != "__main__" and file.startswith(_LIBRARIES)


class _Walk:
    """Digests a value from the digests of its parts, so it is all one whether parts are shared."""

    def __init__(self, parts: Callable[[Any], Iterable[Any]]) -> None:
        self._parts = parts
        self._seen: dict[int, tuple[str, Any]] = {}  # holds each value, so no other takes its id

    def digest(self, value: Any, depth: int = 0) -> str:
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, bytes | bytearray):
            return xxhash.xxh3_128_hexdigest(value)
        if isinstance(value, ModuleType):
            return value.__name__
        if id(value) not in self._seen:
            self._seen[id(value)] = f"its owner at {depth}", value
            parts: Iterable[Any] = value
            if isinstance(value, type | FunctionType) and is_installed(value):
                parts = value.__module__, value.__qualname__
            elif type(value) not in (tuple, list, set, frozenset):
                parts = self._parts(value)
            found = [self.digest(part, depth + 1) for part in parts]
            text = repr(sorted(found) if type(value) in (set, frozenset) else found)
            self._seen[id(value)] = xxhash.xxh3_128_hexdigest(text.encode()), value
        return self._seen[id(value)][0]


def _pickled_parts(value: Any) -> Iterable[Any]:
    match value:
        case np.ndarray() if value.dtype.names:  # the padding between fields holds anything
            return [value[name] for name in value.dtype.names]
        case np.ndarray() if not np.ma.isMaskedArray(value):
            content = value.tolist() if value.dtype.hasobject else value.tobytes()
            return value.dtype.str, value.shape, content
        case dict() if type(value) is dict:
            return value.items()
        case FunctionType():
            return *_parts(value), vars(value)
    if isinstance(value, _CODE) or (_wrapped(value) and is_installed(type(value))):
        return _parts(value)
    if hasattr(type(value), "to_pandas") and hasattr(value, "to_pylist"):  # Arrow, inside pandas
        return [value.to_pylist()]
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        flat = value.detach().cpu().to_dense().flatten().contiguous()  # its pickle has an address
        return str(value.dtype), [*value.shape], flat.view(torch.uint8).numpy()
    reduce = cloudpickle.Pickler.dispatch_table.get(type(value))
    try:
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:  # a lock or an open file in the user's package, which is not pickled
        return _parts(value)
    if isinstance(reduced, str):
        return getattr(value, "__module__", None), reduced
    make, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    # Loading may reorder an object's attributes, but the order of any other dict can matter.
    if type(state) is dict:
        state = sorted(state.items(), key=lambda item: str(item[0]))
    return make, arguments, state, [*(items or ())], [*(pairs or ())]


def _parts(value: Any) -> Iterable[Any]:
    match value:
        case type():
            # What Python, abc and pydantic put on a class. Fields reach the recipe as settings.
            machinery = ("__", "_abc_", *["model_"] * hasattr(value, "__pydantic_fields__"))
            kept = {
                name: item
                for name, item in vars(value).items()
                if not name.startswith(machinery) or _is_method(name, item)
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
        case list() | tuple():
            return value
    if isinstance(value, np.ndarray) or type(value).__module__.startswith("pandas"):
        return [state_digest(value)]
    if inspect.ismethod(value):
        return value.__func__, value.__self__
    if wrapped := _wrapped(value):
        return [wrapped]
    # A library's objects hold addresses and caches, which differ from process to process.
    return type(value), None if is_installed(type(value)) else getattr(value, "__dict__", None)


def _wrapped(value: Any) -> Any:
    """Return the function inside a Numba kernel, or inside a cached function."""
    return callable(value) and inspect.getattr_static(value, "__wrapped__", None)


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
