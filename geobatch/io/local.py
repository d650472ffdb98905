"""Files on a file system."""

import errno
import glob
import os
import re
import shutil
import stat
import sys
import threading
import uuid
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Self

import numpy as np

from geobatch.errors import ResourceError
from geobatch.io.location import Bytes, FileInfo, Location

if TYPE_CHECKING:
    from zarr.abc.store import Store

_PAGE = 4096
_DELETE_ATTEMPTS = 20
_UNCACHED_BYTES = 2**20
_UNFINISHED_WRITE = re.compile(r"\.geobatch-[0-9a-f]{32}")

_each_thread = threading.local()


@dataclass(frozen=True)
class LocalLocation(Location):
    url: str

    @property
    def path(self) -> Path:
        return Path(self.url)

    def at(self, url: str) -> Self:
        return type(self)(url)

    def stat(self) -> FileInfo | None:
        try:
            status = self.path.stat()
        except FileNotFoundError, NotADirectoryError:
            return None
        if not stat.S_ISREG(status.st_mode):
            return None
        return FileInfo(url=self.url, size=status.st_size, version=str(status.st_mtime_ns))

    def children(self) -> list[str]:
        try:
            names = os.listdir(self.url)  # noqa: PTH208  # no Path for each of a million receipts
        except FileNotFoundError, NotADirectoryError:
            return []
        return [name for name in names if not _UNFINISHED_WRITE.fullmatch(name)]

    def glob(self) -> Iterator[FileInfo]:
        for match in glob.iglob(self.url, recursive=True):  # noqa: PTH207  # an absolute pattern
            if info := self.at(Path(match).as_posix()).stat():
                yield info

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        with self.open() as file:
            start, stop, _ = slice(start, stop).indices(os.fstat(file.fileno()).st_size)
            file.seek(start)
            return file.read(max(stop - start, 0))

    def read_briefly(self, start: int, stop: int) -> Bytes:
        buffer = aligned_buffer(stop - start)
        with self.path.open("rb") as file:
            file.seek(start)
            return buffer[: file.readinto(buffer)]

    def open(self) -> BinaryIO:
        return self.path.open("rb")

    def as_path(self) -> AbstractContextManager[Path]:
        return nullcontext(self.path)

    def write(self, data: Bytes, *, exclusive: bool = False) -> None:
        path = self.path
        temporary = path.with_name(f".geobatch-{uuid.uuid4().hex}")
        try:
            _make_folder(path.parent)
            try:
                with temporary.open("xb") as file:
                    written = _write_uncached(file.fileno(), data)
                    file.write(memoryview(data)[written:])
                    file.flush()
                    os.fsync(file.fileno())
                (_move_unless_taken if exclusive else os.replace)(temporary, path)
            finally:
                temporary.unlink(missing_ok=True)
            _sync_folder(path.parent)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise ResourceError(
                    f"The disk is full ({error.strerror}) while writing {path}. "
                    "Free some space, then run the same job again to resume."
                ) from error
            raise

    def take(self, file: Path, *, exclusive: bool = False) -> None:
        with file.open("rb+") as written:
            os.fsync(written.fileno())
        (_move_unless_taken if exclusive else os.replace)(file, self.path)
        _sync_folder(self.path.parent)

    def delete(self) -> None:
        if self.path.is_symlink() or not self.path.is_dir():
            self.path.unlink(missing_ok=True)
            return
        # A concurrent run may be deleting the same folder, or its last tasks still writing there.
        for attempts_left in reversed(range(_DELETE_ATTEMPTS)):
            try:
                with suppress(FileNotFoundError):
                    shutil.rmtree(self.path)
                return
            except OSError as error:
                if error.errno != errno.ENOTEMPTY or not attempts_left:
                    raise

    def zarr_store(self) -> "Store":
        from zarr.storage import LocalStore

        return LocalStore(self.path, read_only=True)

    @property
    def can_rename(self) -> bool:
        return not os.path.ismount(self.url)

    def resolved(self) -> Self:
        return self.at(self.path.resolve().as_posix())

    def rename(self, target: Self) -> None:
        _make_folder(target.path.parent)
        self.path.rename(target.path)
        _sync_folder(target.path.parent)

    def free_bytes(self) -> int:
        existing = next(path for path in (self.path, *self.path.parents) if path.exists())
        return shutil.disk_usage(existing).free

    def remove_leftovers(self) -> None:
        for folder, _, names in os.walk(self.url):
            for name in filter(_UNFINISHED_WRITE.fullmatch, names):
                Path(folder, name).unlink(missing_ok=True)


def aligned_buffer(size: int) -> memoryview:
    """Return memory that starts on a page, so that `write` can hand it to the disk as is.

    A thread gets its last buffer again once nothing refers to that: fresh pages cost the system
    more than it takes to fill them.
    """
    spare = vars(_each_thread)
    memory = spare.pop("buffer", None)
    if memory is None or len(memory) < size + _PAGE:
        memory = np.empty(size + size // 8 + _PAGE, np.uint8)
    lent = np.frombuffer(memory.data, np.uint8)  # every view of it keeps this very array alive
    weakref.finalize(lent, spare.update, buffer=memory)
    return lent[-lent.ctypes.data % _PAGE :][:size].data


def _write_uncached(descriptor: int, data: Bytes) -> int:
    """Write the whole pages of a large file past the page cache, and return how many bytes.

    They must reach the disk at once anyway, and the copy would cost as much as the encoding.
    """
    if sys.platform != "linux" or len(data) < _UNCACHED_BYTES:
        return 0
    import fcntl

    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | os.O_DIRECT)
        return os.write(descriptor, memoryview(data)[: len(data) // _PAGE * _PAGE])
    except OSError as error:
        if error.errno != errno.EINVAL:  # the file system cannot, or the data is not aligned
            raise
        return 0
    finally:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags)


def _move_unless_taken(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
            raise
        # exFAT and some network shares have no hard links, so a short race remains there.
        if target.exists():
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target)) from None
        source.replace(target)


def _make_folder(folder: Path) -> None:
    if folder.is_dir():
        return
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(folder))
    _make_folder(folder.parent)
    folder.mkdir(exist_ok=True)
    _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    """Make a new name durable. Windows cannot open a folder, and journals names itself."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
