"""A remote file as a seekable stream, or as a local copy."""

import io
import shutil
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_LEAST_AHEAD = 2**18  # fetching this much in vain costs less than another request
_MOST_AHEAD = 2**24


class RangeReader(io.RawIOBase):
    """Fetches little after a seek, and ever more while the reading goes straight on.

    The latest ranges are kept, since a reader of columns goes to and fro between them. obstore's
    reader keeps only one, and its errors may quote credentials.
    """

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch, self._size = fetch, size
        self._position = 0
        self._held: dict[int, memoryview] = {}

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("cannot seek to before the start of the file")
        self._position = position
        return position

    def readall(self) -> bytes:
        start, self._position = self._position, max(self._position, self._size)
        return self._fetch(start, self._size)

    def readinto(self, buffer: Any) -> int:
        if (position := self._position) >= self._size:
            return 0
        ahead = 0
        for start, held in reversed(self._held.items()):
            if start <= position < start + len(held):
                break
            if position == start + len(held):
                ahead = min(2 * len(held), _MOST_AHEAD)
        else:
            start, held = self._hold(position, max(len(buffer), ahead, _LEAST_AHEAD))
        part = held[position - start :][: len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)

    def _hold(self, position: int, length: int) -> tuple[int, memoryview]:
        start = min(position, max(self._size - _LEAST_AHEAD, 0))  # footers are read backwards
        self._held.pop(start, None)
        while sum(map(len, self._held.values())) > _MOST_AHEAD:
            del self._held[next(iter(self._held))]
        self._held[start] = memoryview(self._fetch(start, min(position + length, self._size)))
        return start, self._held[start]


class _Copy:
    """A folder for one download, which is removed once nothing refers to this object."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="geobatch-"))
        self.lock, self.complete = threading.Lock(), False
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)


_copies: weakref.WeakValueDictionary[Hashable, _Copy] = weakref.WeakValueDictionary()
_latest: deque[_Copy] = deque(maxlen=2)
_copies_lock = threading.Lock()


@contextmanager
def downloaded(file: Hashable, name: str, download: Callable[[Path], None]) -> Iterator[Path]:
    """Lend a local copy. The latest few are kept, as many tasks read parts of the same file."""
    with _copies_lock:
        copy = _copies[file] = _copies.get(file) or _Copy()
        if copy not in _latest:
            _latest.append(copy)
    with copy.lock:
        if not copy.complete:
            download(copy.folder / name)
            copy.complete = True
    yield copy.folder / name
