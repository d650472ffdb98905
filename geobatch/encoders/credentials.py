"""Credentials for the encoders that read a file while they encode."""

from typing import Any, Self

from pydantic import PrivateAttr

from geobatch.encoders.base import Encoder
from geobatch.io import StorageOptions


class ReadingEncoder(Encoder):
    """Keeps storage options beside its parameters, so that no recipe holds them."""

    _storage_options: StorageOptions = PrivateAttr(None)

    def bound(self, storage_options: StorageOptions) -> Self:
        if not storage_options:
            return self
        bound = self.model_copy()
        bound._storage_options = storage_options
        return bound

    def unbound(self) -> Self:
        unbound = self.model_copy()
        unbound._storage_options = None
        return unbound

    def replace(self, **changes: Any) -> Self:
        return super().replace(**changes).bound(self._storage_options)
