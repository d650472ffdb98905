"""Remote files for GDAL, which would report a failed request as damage, or not at all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, Self


class Opener:
    """What rasterio calls to open a file. It keeps the errors that rasterio would swallow."""

    def __init__(self, open_file: Callable[[str], BinaryIO], absent: set[str]) -> None:
        self._open_file = open_file
        self._absent = absent
        """GDAL looks for the same masks and overviews each time that it opens a file."""
        self._unopened: list[Exception] = []
        self._unread: list[Exception] = []

    def __call__(self, path: str, mode: str = "rb") -> "_Watched":
        if path in self._absent:
            raise FileNotFoundError(path)
        try:
            return _Watched(self._open_file(path), self._unread)
        except FileNotFoundError:
            self._absent.add(path)
            raise
        except Exception as error:
            self._unopened.append(error)
            raise

    @contextmanager
    def raising(self) -> Iterator[None]:
        """A bucket may forbid, and not deny, a mask that it lacks. That alone is no error."""
        self._unopened.clear()
        try:
            yield
        except Exception:
            if errors := self._unread or self._unopened:
                raise errors[0] from None
            raise
        if self._unread:
            raise self._unread[0]


class _Watched:
    def __init__(self, file: BinaryIO, errors: list[Exception]) -> None:
        self._file, self._errors = file, errors

    def read(self, size: int = -1) -> bytes:
        try:
            return b"" if self._errors else self._file.read(size)
        except Exception as error:
            self._errors.append(error)
            return b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()
