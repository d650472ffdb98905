"""One job's work inside a store: its recipe, manifest and receipts."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any
from urllib.parse import quote

from geobatch.errors import StoreError
from geobatch.io import Location
from geobatch.io.ahead import SMALL_FILES, map_ahead
from geobatch.store.documents import publish, read_json
from geobatch.store.metadata import RECIPE, Root, job_folder
from geobatch.store.recipe import Recipe
from geobatch.store.upgrade import manifest_file, upgrade

WRITE_STAGE = "encode"

_RECEIPTS_PER_FOLDER = 1000  # one page of a listing


@dataclass(frozen=True)
class Run:
    """A handle, small enough to travel with every task. All of its state is in the store."""

    target: Location
    """Where the finished store belongs."""
    store: Location
    """Where it is built: the target, or beside it while the target holds an older store."""
    fingerprint: str
    """Names this build of the job. A store that is written again gets another."""

    @property
    def folder(self) -> Location:
        return job_folder(self.store, self.fingerprint)

    @property
    def work(self) -> Location:
        """Holds all that the commit removes."""
        return self.folder / "work"

    @property
    def scratch(self) -> Location:
        return self.work / "staged"

    @property
    def committed(self) -> bool:
        finished = Root(self.fingerprint, finished=True)
        return any(Root.read(place) == finished for place in {self.store, self.target})

    @property
    def has_recipe(self) -> bool:
        return (self.folder / RECIPE).stat() is not None

    @property
    def planned(self) -> bool:
        return self.manifest_file.stat() is not None

    @property
    def manifest_file(self) -> Location:
        return manifest_file(self.folder)

    @property
    def holds_store(self) -> bool:
        root = Root.read(self.store)
        return root is not None and root.fingerprint == self.fingerprint

    def check_ownership(self) -> None:
        if not self.holds_store:
            raise self.displaced()

    def displaced(self) -> StoreError:
        return StoreError(
            f"{self.store} was removed or taken over by another job while this one ran."
        )

    def recipe(self) -> dict[str, Any]:
        """Return the job as it was given, without the state arrays that it names."""
        return upgrade(read_json(self.folder / RECIPE))

    def manifest(self) -> dict[str, Any]:
        return upgrade(read_json(self.manifest_file))

    def save_recipe(self, recipe: Recipe, *, replace: bool = False) -> None:
        publish(self.folder, RECIPE, recipe.document, recipe.state, replace=replace)

    def receipt(self, stage: str, index: int) -> Location:
        page = index // _RECEIPTS_PER_FOLDER
        return self._receipts(stage) / (f"page-{page}/{index}" if page else str(index))

    def load_receipts(self, stage: str, indices: Iterable[int]) -> list[Any]:
        files = (self.receipt(stage, index) for index in indices)
        return list(map_ahead(read_json, files, SMALL_FILES))

    def done(self, stage: str, tasks: int) -> bytearray:
        """Return a flag for each task: whether it has left a receipt."""
        flags = bytearray(tasks)
        folder = self._receipts(stage)
        first = folder.children()
        pages = [folder / name for name in first if name.startswith("page-")]
        later = chain.from_iterable(map_ahead(type(folder).children, pages, SMALL_FILES))
        for name in chain(first, later):
            if name.isdecimal() and int(name) < tasks:
                flags[int(name)] = True
        return flags

    def _receipts(self, stage: str) -> Location:
        return self.work / "receipts" / quote(stage.replace(" ", "-"), safe="")
