"""Reading a finished store directly, where a lost shard is an error and never missing values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.encoders import Encoder
from geobatch.encoders.recipes import from_recipe
from geobatch.errors import NotAStoreError, SettingsError, StoreError, suggest
from geobatch.io import FileInfo, Location
from geobatch.io.ahead import map_all
from geobatch.io.local import LocalLocation
from geobatch.store import picking, shards
from geobatch.store.chunks import shard_file
from geobatch.store.documents import read_array, read_json, with_state
from geobatch.store.layout import Layout, Region
from geobatch.store.metadata import ERRORS, MISSING, RECEIPTS, RECIPE, Root
from geobatch.store.replacing import beside
from geobatch.store.report import Report, describe_lattices, describe_missing
from geobatch.store.run import Run


@dataclass(frozen=True)
class Store:
    location: Location
    fingerprint: str

    @classmethod
    def open(cls, location: Location) -> "Store":
        root = Root.read(location)
        if root and root.finished:
            bare = cls(location, root.fingerprint)
            guarded = location.guarded(bare._require_build, latest=bare.run.folder / RECEIPTS)
            return cls(guarded, root.fingerprint)
        if root or (location.can_rename and Root.read(beside(location))):
            raise StoreError(
                f"{location} is unfinished: its job is running or was interrupted. "
                "Run the same job again to finish it."
            )
        if location.stat() or location.children():
            raise NotAStoreError(f"{location} is not a geobatch store.")
        raise NotAStoreError(f"There is no store at {location}. Check the path.")

    @property
    def run(self) -> Run:
        return Run(self.location, self.location, self.fingerprint)

    @property
    def info(self) -> FileInfo:
        """The store as the input of another job. It has changed if it was built again."""
        return FileInfo(url=self.location.url, size=0, version=self.fingerprint)

    @cached_property
    def recipe(self) -> dict[str, Any]:
        """The job as it was given: its kind, settings and input files."""
        return self.run.recipe()

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """The layout, the places and the encoders, without their state arrays."""
        return self.run.manifest()

    @cached_property
    def layout(self) -> Layout:
        return Layout(**self.manifest["layout"])

    def report(self) -> Report:
        stored_bytes = int(read_array(self.run.folder / RECEIPTS)[:, 0].sum())
        summary = self.manifest["summary"] | describe_missing(self.missing())
        errors = read_json(file) if (file := self.run.folder / ERRORS).stat() else {}
        summary |= describe_lattices(self.manifest["lattices"], errors)
        return Report(self.recipe["job"], self.layout, summary, stored_bytes=stored_bytes)

    def missing(self) -> dict[str, tuple[int, int]]:
        """Return how many of each feature's rows or cells have no value, and how many it has."""
        return dict(read_json(file)) if (file := self.run.folder / MISSING).stat() else {}

    def check_unreplaced(self) -> None:
        """Raise if another job has overwritten the store. A remote one is `guarded` instead."""
        if isinstance(self.location, LocalLocation):
            self._require_build()

    def _require_build(self) -> None:
        if not (self.run.folder / RECIPE).stat() and not self.run.planned:
            raise StoreError(
                f"{self.location} was replaced or removed after it was opened. Open it again."
            )

    def encoder(self, feature: str) -> Encoder:
        features = self.manifest["features"]
        if feature not in features:
            raise SettingsError(
                f"The store has no feature {feature!r}. {suggest(feature, features)}"
            )
        return from_recipe(with_state(features[feature], self.run.folder))

    def read(self, names: Sequence[str], region: Region) -> dict[str, NDArray[Any]]:
        """Return one task's block of the named arrays."""

        def read(name: str) -> NDArray[Any]:
            array = self.layout.arrays[name]
            with shard_file(self.location, array, array.shard_of(region)) as file:
                return shards.decode_shard(array, file.read(), array.shape_of(region))

        return dict(zip(names, map_all(read, names, self.location.requests_at_once), strict=True))

    def window(self, name: str, region: Region) -> NDArray[Any]:
        """Return any ascending slices of an array, reading only the chunks that they touch."""
        return self.windows(name, [region])[0]

    def windows(self, name: str, regions: Sequence[Region]) -> list[NDArray[Any]]:
        return picking.windows(self.location, self.layout.arrays[name], regions)

    def take(self, name: str, /, **indices: NDArray[np.intp]) -> NDArray[Any]:
        """Return the values at points, given as an index along each dimension that is cut."""
        return picking.take(self.location, self.layout.arrays[name], indices)
