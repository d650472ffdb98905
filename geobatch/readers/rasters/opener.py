"""Remote files for GDAL, which would report a failed request as damage, or not at all."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context
from functools import cache
from typing import Any, BinaryIO, Self

from geobatch.errors import import_extra

_EMPTY_VRT = (
    b'<VRTDataset rasterXSize="1" rasterYSize="1"><GeoTransform>0, 2, 0, 0, 0, -2</GeoTransform>'
    b'<VRTRasterBand band="1"/></VRTDataset>'
)


@cache
def shared_context() -> Context:
    """Return a context whose copies all know one another's open files.

    GDAL keeps 100 sources of VRTs open, so reading one VRT may close a file of another. rasterio
    looks that file up in a context variable, which it creates when an opener is first used.
    """

    def opener(path: str, mode: str = "rb") -> BinaryIO:
        if path != "vrt/empty":
            raise FileNotFoundError(path)
        return io.BytesIO(_EMPTY_VRT)

    context, rasterio = Context(), import_extra("rasterio", extra="raster")
    context.run(lambda: rasterio.open("vrt/empty", driver="VRT", opener=opener).close())
    return context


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
