"""A remote file as a seekable stream, or as a local copy."""

import atexit
import io
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from geobatch.io.location import FileInfo

_LEAST_AHEAD = 2**16
_MOST_AHEAD = 2**24
_IDLE_COPIES = 2


class RangeReader(io.RawIOBase):
    """Fetches little after a seek, and ever more while the reading goes straight on."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch, self._size = fetch, size
        self._position = self._start = 0
        self._held = memoryview(b"")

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
        offset = self._position - self._start
        if not 0 <= offset < len(self._held):
            ahead = min(2 * len(self._held), _MOST_AHEAD) if offset == len(self._held) else 0
            stop = min(self._position + max(len(buffer), ahead, _LEAST_AHEAD), self._size)
            self._held = memoryview(self._fetch(self._position, stop))
            self._start, offset = self._position, 0
        part = self._held[offset : offset + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)


@dataclass
class _Copy:
    folder: Path = field(default_factory=lambda: Path(tempfile.mkdtemp(prefix="geobatch-")))
    lock: threading.Lock = field(default_factory=threading.Lock)
    complete: bool = False
    users: int = 0


_copies: dict[FileInfo, _Copy] = {}
_copies_lock = threading.Lock()


@contextmanager
def downloaded(file: FileInfo, name: str, download: Callable[[Path], None]) -> Iterator[Path]:
    """Lend a local copy. The latest few are kept, as many tasks read parts of the same file."""
    with _copies_lock:
        copy = _copies[file] = _copies.pop(file) if file in _copies else _Copy()
        copy.users += 1
    try:
        with copy.lock:
            if not copy.complete:
                download(copy.folder / name)
                copy.complete = True
        yield copy.folder / name
    finally:
        with _copies_lock:
            copy.users -= 1
            _remove_copies(keep=_IDLE_COPIES)


@atexit.register
def _remove_copies(keep: int = 0) -> None:
    for file in [file for file, copy in reversed(_copies.items()) if not copy.users][keep:]:
        shutil.rmtree(_copies.pop(file).folder, ignore_errors=True)
