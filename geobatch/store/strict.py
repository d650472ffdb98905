"""A Zarr store for xarray that raises on a lost shard, where Zarr would read missing values."""

from zarr.abc.store import ByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import WrapperStore

from geobatch.store import reading


class StrictStore(WrapperStore[Store]):
    """Every shard is written, if only as an empty index, so an absent one is always damage."""

    @classmethod
    def of(cls, store: reading.Store) -> "StrictStore":
        return cls(store.location.zarr_store())

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        value = await self._store.get(key, prototype, byte_range)
        if key.split("/")[1:2] == ["c"] and (value is None or len(value) == 0):
            raise reading.damaged_shard(self._store, key, "it is missing or empty")
        return value
