"""Read what `torch.save` wrote, without PyTorch and without running any of it."""

import io
import math
import pickle
import pickletools
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_MAX_PICKLE_BYTES = 2**24  # it lists the tensors, and holds none of their values
_STORAGE_TYPES = {
    "DoubleStorage": "<f8",
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}


# What optimisers, schedulers, settings and the image tower leave in a training checkpoint.
_PASSED_OVER = {
    *("builtins.set", "__builtin__.set", "collections.Counter", "_codecs.encode"),
    *("pathlib.PosixPath", "pathlib.WindowsPath", "pathlib._local.PosixPath", "numpy.dtype"),
    *("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar"),
    *("torch.Size", "torch.device", "torch.BFloat16Storage"),
}


class _Unread:
    """Stands for a value that no encoder needs."""

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, state: Any) -> None: ...


class _Tensor(NamedTuple):
    storage: tuple[Any, ...]
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _AllowListReader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # A pickle can set attributes on what it is given, so nothing here is shared and mutable.
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: _Tensor(*arguments[:4])
        if module == "torch" and name in _STORAGE_TYPES:
            return _STORAGE_TYPES[name]
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if f"{module}.{name}" in _PASSED_OVER:
            return type(name, (_Unread,), {})
        raise ValueError(
            f"it names {f'{module}.{name}'!r:.80}, and loading that could run code. "
            "Only tensors and plain values are read."
        )

    def persistent_load(self, identity: Any) -> Any:
        return identity


class Checkpoint:
    """The saved object, in which each tensor is a reference that `arrays` follows."""

    def __init__(self, archive: zipfile.ZipFile, size: int) -> None:
        self._archive, self._size = archive, size
        self._folder = archive.namelist()[0].partition("/")[0]
        with self._open("data.pkl", _MAX_PICKLE_BYTES) as file:
            data = file.read()
        # The reader would make room for as many objects as one number in the file asks for.
        for operation, number, _ in pickletools.genops(data):
            if operation.name.endswith("PUT") and int(number or 0) > len(data):
                raise ValueError("it numbers more objects than it can hold.")
        self.contents = _AllowListReader(io.BytesIO(data)).load()

    def arrays(self, state: Mapping[str, Any], prefix: str) -> dict[str, NDArray[Any]]:
        """Read the tensors whose names start with `prefix`, under the rest of their names."""
        # torch.compile adds a level to the names of what it wraps.
        plain = {name.replace("_orig_mod.", ""): tensor for name, tensor in state.items()}
        return {
            name.removeprefix(prefix): self._array(tensor)
            for name, tensor in plain.items()
            if name.startswith(prefix) and isinstance(tensor, _Tensor)
        }

    def _array(self, tensor: _Tensor) -> NDArray[Any]:
        _, code, key, *_ = tensor.storage
        if code not in _STORAGE_TYPES.values():
            raise ValueError("its location weights are not float16, float32 or float64.")
        dtype = np.dtype(code)
        with self._open(f"data/{key}", self._size) as file:
            data = file.read()
        # NumPy checks the bounds, but a stride of zero could still make a few bytes into terabytes.
        if math.prod(map(int, tensor.shape)) * dtype.itemsize > len(data):
            raise ValueError("a tensor is larger than its data.")
        offset, *strides = (int(n) * dtype.itemsize for n in (tensor.offset, *tensor.strides))
        return np.ndarray(tensor.shape, dtype, data, offset, strides)

    def _open(self, name: str, limit: int) -> IO[bytes]:
        member = self._archive.getinfo(f"{self._folder}/{name}")
        if member.file_size > limit:
            raise ValueError(f"{name} unpacks to more than {limit:,} bytes.")
        return self._archive.open(member)


@contextmanager
def open_checkpoint(path: Path) -> Iterator[Checkpoint]:
    if not zipfile.is_zipfile(path):
        raise ValueError("it is not a whole zip archive, which PyTorch has saved since 1.6.")
    with zipfile.ZipFile(path) as archive:
        yield Checkpoint(archive, path.stat().st_size)
