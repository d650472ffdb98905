"""A remote folder as a read-only Zarr store, with the retries and errors of any other read.

Zarr's own `ObjectStore` passes on obstore's errors, which may quote credentials, and it cannot read
from a web server that serves no byte ranges.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store

from geobatch.io.location import Location

# asyncio's own pool is sized for the cores, and these threads wait on the network.
_waiting = ThreadPoolExecutor(64, thread_name_prefix="geobatch-zarr")


async def _in_thread[Answer](function: Callable[..., Answer], *arguments: Any) -> Answer:
    return await asyncio.get_running_loop().run_in_executor(_waiting, function, *arguments)


class LocationStore(Store):
    supports_writes = False
    supports_deletes = False
    supports_listing = True

    def __init__(self, folder: Location) -> None:
        super().__init__(read_only=True)
        self.folder = folder

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LocationStore) and other.folder == self.folder

    def __repr__(self) -> str:
        return self.folder.url

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        try:
            data = await _in_thread((self.folder / key).read, *_span(byte_range))
        except FileNotFoundError:
            return None
        return prototype.buffer.from_bytes(data)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, span) for key, span in key_ranges))

    async def exists(self, key: str) -> bool:
        return await _in_thread((self.folder / key).stat) is not None

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await _in_thread(self._below(prefix).children):
            yield name

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for file in await _in_thread(tuple, self._below(prefix).walk()):
            yield file.url[len(self.folder.url) + 1 :]

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    def _below(self, prefix: str) -> Location:
        return self.folder / prefix.strip("/") if prefix.strip("/") else self.folder


def _span(byte_range: ByteRequest | None) -> tuple[int, ...]:
    if byte_range is None:
        return ()
    if isinstance(byte_range, RangeByteRequest):
        return byte_range.start, byte_range.end
    return (byte_range.offset if isinstance(byte_range, OffsetByteRequest) else -byte_range.suffix,)
