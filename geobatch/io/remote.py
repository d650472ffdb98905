"""Objects in a bucket on S3, GCS or Azure, and files on a web server."""

import hashlib
import io
import math
import re
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, Self
from urllib.parse import quote, unquote

from geobatch.errors import InputError, SettingsError, StoreError
from geobatch.io.clients import BUCKET_SCHEMES
from geobatch.io.credentials import WEB_SCHEMES, Credentials
from geobatch.io.local import LocalLocation
from geobatch.io.location import NO_VERSION, Bytes, FileInfo, Location
from geobatch.io.requests import (
    PastTheEndError,
    StorageError,
    UnsupportedRangeError,
    request,
)
from geobatch.io.streams import RangeReader, downloaded

if TYPE_CHECKING:
    from zarr.abc.store import Store

_PAGE = 1000
_WRITE_ATTEMPTS = 4
_WHOLE_UPLOAD_BYTES, _PART_BYTES, _MOST_PARTS = 2**26, 2**23, 10_000
_MOST_SKEW_SECONDS = 15 * 60  # S3 refuses a request that a clock further out has signed


def locate_url(url: str, credentials: Credentials) -> Location:
    scheme, _, place = url.partition("://")
    if scheme not in (*BUCKET_SCHEMES, *WEB_SCHEMES):
        raise InputError(
            f"{scheme}:// is not supported. Give a path, or a URL that starts with s3://, gs://, "
            "az:// or https://."
        )
    options, url = credentials.of(url), url.rstrip("/")
    if not place.partition("/")[0]:
        raise SettingsError(f"{scheme}://{place} names no bucket or host.")
    if scheme in WEB_SCHEMES:
        return WebLocation(url, url, options, visit=uuid.uuid4().hex)
    return BucketLocation(url, f"{scheme}://{place.partition('/')[0]}", options)


@dataclass(frozen=True)
class _RemoteLocation(Location):
    requests_at_once: ClassVar[int] = 32

    url: str
    root: str = field(repr=False, compare=False)
    """The start of `url` that one client serves."""
    options: Credentials = field(repr=False)
    guard: tuple[float, Callable[[], None]] | None = field(default=None, repr=False, compare=False)
    visit: str = field(default="", repr=False, compare=False)
    """A web server may give no sign that a file has changed. So this is new each time that its URL
    is located, and only the readers of one visit share a local copy."""

    @property
    def key(self) -> str:
        return self.url[len(self.root) + 1 :]

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        if stop is not None and min(start, stop) < 0:
            start, stop, _ = slice(start, stop).indices(self.size())
        if stop is not None and stop <= start:
            return b""
        span: Any = {"suffix": -start} if start < 0 else {"offset": start}
        options = {"range": span if stop is None else (start, stop)} if start or stop else {}
        try:
            return self._get(options)[1]
        except PastTheEndError:
            return b""
        except UnsupportedRangeError:
            if start < 0:  # Azure cannot count from the end
                return self.read(max(self.size() + start, 0))
            with self.as_path() as path:
                return LocalLocation(str(path)).read(start, stop)

    def guarded(self, check: Callable[[], None], latest: Self) -> Self:
        since = time.time() - _MOST_SKEW_SECONDS  # for a copy, whose files came in any order
        with suppress(FileNotFoundError):
            since = max(since, latest._meta()["last_modified"].timestamp())
        return replace(self, guard=(since, check))

    def size(self) -> int:
        return int(self._meta()["size"])

    def stat(self) -> FileInfo | None:
        try:
            return self._describe(self._meta())
        except FileNotFoundError:
            return None

    def open(self) -> BinaryIO:
        return io.BufferedReader(RangeReader(self.read, self.size()))

    def as_path(self) -> AbstractContextManager[Path]:
        return downloaded((self._describe(self._meta()), self.visit), self.name, self._download)

    def zarr_store(self) -> "Store":
        from geobatch.io.zarr_store import LocationStore

        return LocationStore(self)

    def _get(self, options: Any) -> tuple[Any, bytes]:
        def get(store: Any) -> tuple[Any, bytes]:
            result = store.get(self.key, options=options)
            return result.meta, bytes(result.bytes())

        since, check = self.guard or (math.inf, lambda: None)
        try:
            meta, data = self._send(get)
        except FileNotFoundError:
            check()
            raise
        if meta["last_modified"].timestamp() > since:
            check()
        return meta, data

    def _meta(self) -> Any:
        return self._send(lambda store: store.head(self.key))

    def _download(self, path: Path) -> None:
        def save(store: Any) -> None:
            with path.open("wb") as file:
                file.writelines(store.get(self.key).stream())

        self._send(save)

    def _describe(self, meta: Any, url: str | None = None) -> FileInfo:
        # Azure quotes an ETag in a header, but not in a listing.
        version = (meta["e_tag"] or "").strip('"') or meta["last_modified"].isoformat()
        return FileInfo(url=url or self.url, size=meta["size"], version=version)

    def _send[Answer](self, send: Callable[[Any], Answer]) -> Answer:
        return request(self.root, self.options, self.url, send)


class BucketLocation(_RemoteLocation):
    def at(self, url: str) -> Self:
        return replace(self, url=url)

    def stat(self) -> FileInfo | None:
        return super().stat() if self.key else None

    def children(self) -> list[str]:
        found = self._send(lambda store: store.list_with_delimiter(self.key or None))
        keys = {*found["common_prefixes"], *(meta["path"] for meta in found["objects"])}
        return [key.rpartition("/")[2] for key in keys - {self.key}]

    def walk(self) -> Iterator[FileInfo]:
        for meta in self._objects():
            if meta["size"]:  # web consoles mark a folder with an empty object
                yield self._describe(meta, f"{self.root}/{meta['path']}")

    def glob(self) -> Iterator[FileInfo]:
        from fsspec.utils import glob_translate

        if wildcard := re.search(r"/[^/]*[*?\[]", self.url[len(self.root) :]):
            pattern = re.compile(glob_translate(self.key))
            for file in self.at(self.url[: len(self.root) + wildcard.start()]).walk():
                if pattern.match(self.at(file.url).key):
                    yield file

    def write(self, data: Bytes, *, exclusive: bool = False) -> None:
        self._put(data, "create" if exclusive else "overwrite")

    def take(self, file: Path, *, exclusive: bool = False) -> None:
        if (size := file.stat().st_size) <= _WHOLE_UPLOAD_BYTES:
            return super().take(file, exclusive=exclusive)
        step, is_taken = max(_PART_BYTES, -(-size // _MOST_PARTS)), False

        def parts() -> Iterator[bytes]:
            nonlocal is_taken
            with file.open("rb") as content:
                yield from iter(lambda: content.read(step), b"")
            # An upload in parts cannot be conditional, so this looks as late as it can. obstore
            # takes no request from the thread in which it is running.
            with ThreadPoolExecutor(1) as aside:
                if is_taken := exclusive and bool(aside.submit(self.stat).result()):
                    raise FileExistsError(self.url)

        options = {"chunk_size": step, "max_concurrency": 4}
        try:
            self._send(lambda store: store.put(self.key, parts(), **options))
        except Exception:
            if is_taken:  # whatever obstore has made of the error
                raise FileExistsError(self.url) from None
            raise

    def update(self, change: Callable[[bytes], bytes]) -> None:
        refused = None
        while True:
            meta, before = self._get({})
            version = {name: meta[name] for name in ("e_tag", "version") if meta[name]}
            if version == refused:
                break
            with suppress(FileExistsError):
                return self._put(change(before), version)
            refused = version
        # No other writer came in between. Some servers match only an ETag without its quotes.
        try:
            self._put(change(before), version | {"e_tag": version["e_tag"].strip('"')})
        except FileExistsError:
            raise StorageError(
                f"The server of {self} rejects conditional writes (If-Match), without which a "
                "store is not safe there. Upgrade it, or write to a disk and copy the store."
            ) from None

    def delete(self) -> None:
        keys = (meta["path"] for meta in self._objects())
        while page := list(islice(keys, _PAGE)):
            self._delete(page)
        if self.url.startswith(("az", "abfs")):  # a hierarchical namespace keeps empty folders
            for name in self.children():
                (self / name).delete()
        if self.key:
            self._delete([self.key])

    def _put(self, data: Bytes, mode: Any) -> None:
        # An attempt whose answer was lost may be what stands in the way of the next. This tells.
        mark = {} if mode == "overwrite" else {"writer": uuid.uuid4().hex}
        # In one piece: the parts of an interrupted upload would stay, unseen and billed.
        options = {"mode": mode, "attributes": mark, "use_multipart": False}
        for attempts_left in reversed(range(_WRITE_ATTEMPTS)):
            try:
                self._send(lambda store: store.put(self.key, memoryview(data).cast("B"), **options))
                return
            except FileExistsError:
                # S3 also says so of a rival write that is still under way, and may yet fail.
                writer = self._writer() if mark else None
                if mark and writer == mark["writer"]:
                    return
                if writer is not None or not attempts_left:
                    raise

    def _writer(self) -> str | None:
        """Return the mark of the write that made this object, or None if there is no object."""
        try:
            head = self._send(lambda store: store.get(self.key, options={"head": True}))
        except FileNotFoundError:
            return None
        return str(head.attributes.get("writer", ""))

    def _delete(self, keys: list[str]) -> None:
        try:
            self._send(lambda store: store.delete(keys))
        except FileNotFoundError:  # GCS and Azure stop at the first key that has gone already
            for key in keys if len(keys) > 1 else ():
                self._delete([key])

    def _objects(self) -> Iterator[Any]:
        """List page by page, and after a fault go on from the last key."""
        pages, last, is_sorted = None, "", True

        def next_page(store: Any) -> Any:
            nonlocal pages
            if not (pages or is_sorted):  # as in S3's directory buckets
                raise ConnectionError(f"The listing of {self} broke off. Try again.")
            listing = pages or store.list(self.key or None, offset=last or None, chunk_size=_PAGE)
            pages = None  # a listing that has failed would seem to have ended
            page, pages = next(listing, None), listing
            return page

        while page := self._send(next_page):
            keys = [last, *(meta["path"] for meta in page)]
            last, is_sorted = keys[-1], is_sorted and keys == sorted(keys)
            yield from page


class WebLocation(_RemoteLocation):
    """Read-only, and with no way to list a folder."""

    def stat(self) -> FileInfo | None:
        file = super().stat()
        if not file or file.version != NO_VERSION:
            return file
        return file.model_copy(update={"version": _content_digest(self, self.visit)})

    def __truediv__(self, key: str) -> Self:
        return super().__truediv__(quote(key))

    @property
    def key(self) -> str:
        return unquote(super().key)

    def require_writable(self) -> None:
        raise StoreError(
            f"{self.root} is on a web server, which geobatch only reads. "
            "Give a path, or a URL that starts with s3://, gs:// or az://."
        )

    def at(self, url: str) -> Self:
        return replace(self, url=url, root=self.root if url.startswith(f"{self.root}/") else url)

    def write(self, data: Bytes, *, exclusive: bool = False) -> None:
        self.require_writable()

    def delete(self) -> None:
        self.require_writable()

    def _meta(self) -> Any:
        # Not HEAD, which a URL that was signed for GET refuses.
        try:
            return self._send(lambda store: store.get(self.key, options={"range": (0, 1)}).meta)
        except PastTheEndError, UnsupportedRangeError:
            return self._send(lambda store: store.get(self.key).meta)


@lru_cache(maxsize=1024)
def _content_digest(file: WebLocation, visit: str) -> str:
    with file.as_path() as path, path.open("rb") as copy:
        return hashlib.file_digest(copy, "sha256").hexdigest()
