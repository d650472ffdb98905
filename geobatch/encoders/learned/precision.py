"""Keeping the caller's PyTorch settings for speed from changing an encoder's values."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from geobatch.errors import import_extra

_lock, _restore = threading.Lock(), ExitStack()
_users = 0


@contextmanager
def full_precision(device_type: str) -> Iterator[None]:
    """Turn off autocast, and the TF32 and bfloat16 shortcuts of float32 matrix products.

    The shortcuts are set for the whole process, so the last thread to leave puts them back.
    """
    global _users
    torch = import_extra("torch", extra="torch")
    with _lock:
        if not _users:
            _forbid_shortcuts(torch)
        _users += 1
    try:
        with torch.autocast(device_type, enabled=False):
            yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _restore.close()


def _forbid_shortcuts(torch: Any) -> None:
    # PyTorch 2.9 added a setting for each backend. It refuses to tell the older, common setting
    # while one of those contradicts it.
    if hasattr(torch.backends, "fp32_precision"):
        for backend in (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):
            _restore.callback(_put_back, backend, backend.fp32_precision)
            backend.fp32_precision = "ieee"
    _restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    torch.set_float32_matmul_precision("highest")


def _put_back(backend: Any, precision: str) -> None:
    backend.fp32_precision = "none"  # it may only have inherited its value, and should still
    if backend.fp32_precision != precision:
        backend.fp32_precision = precision
