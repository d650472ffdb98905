"""Shares a job's remembered vectors among its tasks in one process, for as long as the job runs."""

import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from geobatch.places.memory import Memories

_IDLE_SECONDS = 10

_lock = threading.Lock()
_in_use: WeakValueDictionary[str, Memories] = WeakValueDictionary()
_idle: dict[str, tuple[Memories, threading.Timer]] = {}


@dataclass(frozen=True)
class SharedMemories:
    """Stands for the memories in tasks. They last while the driver or a task has borrowed them."""

    lingers: bool
    """Whether they outlast a task by a few seconds. A worker in another process is not told when
    the job ends, and must keep them from one task to the next."""
    name: str = field(default_factory=lambda: uuid.uuid4().hex)

    @contextmanager
    def borrowed(self) -> Iterator[Memories]:
        with _lock:
            memories = _in_use.setdefault(self.name, Memories())
        try:
            yield memories
        finally:
            if self.lingers and memories:
                self._keep(memories)

    def _keep(self, memories: Memories) -> None:
        timer = threading.Timer(_IDLE_SECONDS, _idle.pop, (self.name, None))
        timer.daemon = True
        with _lock:
            if earlier := _idle.get(self.name):
                earlier[1].cancel()
            _idle[self.name] = memories, timer
            timer.start()
