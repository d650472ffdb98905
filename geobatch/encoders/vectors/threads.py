"""Dask has a thread for each core already, so a library that starts its own only slows it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_lock = threading.Lock()
_blas_limits: list[Any] = []
"""One for each call under way. BLAS has one limit for the process, which the last lifts."""


@contextmanager
def one_thread(libraries: Any) -> Iterator[None]:
    """Hold the thread pools that `loaded_libraries` found to one thread."""
    with _lock:
        blas = libraries.select(user_api="blas")
        _blas_limits.append(_blas_limits[0] if _blas_limits else blas.limit(limits=1))
    try:
        with libraries.select(user_api="openmp").limit(limits=1):  # which is for this thread alone
            yield
    finally:
        with _lock:
            limit = _blas_limits.pop()
            if not _blas_limits:
                limit.restore_original_limits()


def loaded_libraries() -> Any:
    """Look through the process for thread pools. It takes some milliseconds."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
