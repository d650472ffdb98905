"""The blocks of maps that this process read last."""

import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any

from numpy.typing import NDArray

THREAD_BYTES = 2**27
"""The room that each thread adds, for as long as it lives. No block is larger."""


class _Presence:
    """Only its thread refers to it, so it ends with that thread."""


class BlockCache:
    """A key is its owner and any name for a block."""

    def __init__(self) -> None:
        self._blocks: dict[tuple[object, Hashable], NDArray[Any]] = {}
        self._threads = self._nbytes = 0
        self._this_thread = threading.local()
        self._lock = threading.RLock()  # a finaliser may run while its thread holds it

    def admit_thread(self) -> None:
        if not hasattr(self._this_thread, "presence"):
            self._this_thread.presence = _Presence()
            weakref.finalize(self._this_thread.presence, self._resize, -1)
            self._resize(1)

    def holds(self, owner: object, name: Hashable) -> bool:
        return (owner, name) in self._blocks

    def get(self, owner: object, name: Hashable, read: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        key = owner, name
        if (block := self._blocks.get(key)) is None:
            block = read()
        with self._lock:
            self._drop(key)
            self._blocks[key] = block
            self._nbytes += block.nbytes
            self._resize(0)
        return block

    def forget(self, owner: object) -> None:
        with self._lock:
            for key in list(self._blocks):
                if key[0] is owner:
                    self._drop(key)

    def _resize(self, more_threads: int) -> None:
        with self._lock:
            self._threads += more_threads
            while self._blocks and self._nbytes > THREAD_BYTES * self._threads:
                self._drop(next(iter(self._blocks)))

    def _drop(self, key: tuple[object, Hashable]) -> None:
        if (block := self._blocks.pop(key, None)) is not None:
            self._nbytes -= block.nbytes


BLOCKS = BlockCache()
