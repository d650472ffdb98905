"""What every kind of storage can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, ClassVar, Self

from geobatch.settings import Value

if TYPE_CHECKING:
    from zarr.abc.store import Store

Bytes = bytes | bytearray | memoryview

NO_VERSION = "1970-01-01T00:00:00+00:00"
"""What obstore gives for a file whose server sends neither an ETag nor a date."""


class FileInfo(Value):
    """A file as it stood when it was looked at."""

    url: str
    size: int
    version: str
    """Its modification time or ETag, or else a digest of its content."""


class Location(ABC):
    """A file or folder, local or remote. Small and picklable; prints without credentials."""

    url: str
    """An absolute path, or a URL."""
    requests_at_once: ClassVar[int] = 1
    """How many reads or writes are worth having under way together."""

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, key: str) -> Self:
        return self.at(f"{self.url.rstrip('/')}/{key}")

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @abstractmethod
    def at(self, url: str) -> Self:
        """Return another place in the same storage, reached with the same credentials."""

    @abstractmethod
    def stat(self) -> FileInfo | None:
        """Describe the file here. A folder, or nothing at all, gives None."""

    def children(self) -> list[str]:
        """Return the names directly inside this folder. Storage that cannot be listed has none."""
        return []

    def walk(self) -> Iterator[FileInfo]:
        """Yield every file below this folder, in no particular order."""
        for name in self.children():
            child = self / name
            yield from [info] if (info := child.stat()) else child.walk()

    def glob(self) -> Iterator[FileInfo]:
        """Yield the files that match this location, taken as a pattern with `*`, `**` or `?`."""
        return iter(())

    @abstractmethod
    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        """Return the file's bytes, or a slice of them; a negative `start` takes its tail."""

    def read_briefly(self, start: int, stop: int) -> Bytes:
        """Like `read`, for bytes that are soon dropped, so that their memory can serve again."""
        return self.read(start, stop)

    @abstractmethod
    def open(self) -> BinaryIO:
        """Open the file for seeking and reading."""

    @abstractmethod
    def as_path(self) -> AbstractContextManager[Path]:
        """Lend the file as a local path, for libraries that take nothing else."""

    @abstractmethod
    def write(self, data: Bytes, *, exclusive: bool = False) -> None:
        """Write the file whole, atomically and durably.

        With `exclusive`, one writer wins and the others get `FileExistsError`.
        """

    def take(self, file: Path, *, exclusive: bool = False) -> None:
        """Like `write`, with the content of a local file of any size, which may be moved."""
        self.write(file.read_bytes(), exclusive=exclusive)

    @abstractmethod
    def delete(self) -> None:
        """Remove the file, or the folder and all that is in it. Nothing there is no error."""

    @abstractmethod
    def zarr_store(self) -> "Store":
        """Return this folder as a read-only Zarr store."""

    def update(self, change: Callable[[bytes], bytes]) -> None:
        """Rewrite the file. In a bucket, `change` runs again if another writer came in between."""
        self.write(change(self.read()))

    def guarded(self, check: Callable[[], None], latest: Self) -> Self:
        """Return this place, but with `check` called on reading a file that may be new, or is gone.

        `latest` is the file that was written last. While nothing changes, a read costs no further
        request. A file system needs no such economy.
        """
        return self

    def require_writable(self) -> None:  # noqa: B027
        """Raise if this kind of storage can only be read."""

    @property
    def can_rename(self) -> bool:
        """Whether this whole folder can be moved in one step."""
        return False

    def resolved(self) -> Self:
        """Return the place itself, if this is a link to it."""
        return self

    def rename(self, target: Self) -> None:
        """Move this folder, where `can_rename` allows it."""
        raise NotImplementedError

    def free_bytes(self) -> int | None:
        """Return the room that is left here, or None if there is no limit."""
        return None

    def remove_leftovers(self) -> None:  # noqa: B027
        """Remove what interrupted writes left below this folder."""
