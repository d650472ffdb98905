"""One job's work inside a store: its recipe, plan and receipts."""

import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import quote

from geobatch.errors import StoreError
from geobatch.io import FileInfo, Location
from geobatch.store.documents import publish, read_json, with_state, write_json
from geobatch.store.metadata import Root, job_folder
from geobatch.store.plan import Plan
from geobatch.store.recipe import Recipe

RECIPE = "recipe.json"
PLAN = "plan.json"
RECEIPTS = "receipts.npy"
WRITE_STAGE = "encode"

AnyPlan = TypeVar("AnyPlan", bound=Plan)


def small_io_pool() -> ThreadPoolExecutor:
    """Threads for many small reads or writes, which mostly wait on the disk or the network."""
    return ThreadPoolExecutor(16, thread_name_prefix="geobatch-io")


@dataclass(frozen=True)
class Run:
    """A handle, small enough to travel with every task. All of its state is in the store."""

    target: Location
    """Where the finished store belongs."""
    store: Location
    """Where it is built: the target, or beside it while the target holds an older store."""
    fingerprint: str

    @property
    def folder(self) -> Location:
        return job_folder(self.store, self.fingerprint)

    @property
    def work(self) -> Location:
        """Holds all that the commit removes."""
        return self.folder / "work"

    @property
    def scratch(self) -> Location:
        return self.work / "scratch"

    @property
    def committed(self) -> bool:
        finished = Root(self.fingerprint, finished=True)
        return any(Root.read(place) == finished for place in {self.store, self.target})

    @property
    def planned(self) -> bool:
        return (self.folder / PLAN).stat() is not None

    def check_ownership(self) -> None:
        root = Root.read(self.store)
        if root is None or root.fingerprint != self.fingerprint:
            raise StoreError(
                f"{self.store} was removed or taken over by another job while this one ran."
            )

    def load(self, name: str) -> Any:
        """Return the recipe or the plan, with its state arrays in place."""
        return with_state(read_json(self.folder / name), self.folder)

    def load_plan(self, plan_type: type[AnyPlan]) -> AnyPlan:
        return plan_type(**self.load(PLAN))

    def save_recipe(self, recipe: Recipe) -> None:
        publish(self.folder, RECIPE, recipe.document, recipe.state)

    def save_plan(self, plan: Plan) -> None:
        state: dict[str, Any] = {}
        publish(self.folder, PLAN, plan.model_dump(mode="json", context=state), state)

    def receipt(self, stage: str, index: int) -> Location:
        return self._receipts(stage) / str(index)

    def save_receipt(self, stage: str, index: int, result: Any) -> None:
        write_json(self.receipt(stage, index), result)

    def load_receipts(self, stage: str, indices: Iterable[int]) -> list[Any]:
        with small_io_pool() as pool:
            return list(pool.map(lambda index: read_json(self.receipt(stage, index)), indices))

    def done(self, stage: str, tasks: int) -> bytearray:
        """Return a flag for each task: whether it has left a receipt."""
        flags = bytearray(tasks)
        for name in self._receipts(stage).children():
            if name.isdecimal() and int(name) < tasks:
                flags[int(name)] = True
        return flags

    def _receipts(self, stage: str) -> Location:
        return self.work / "receipts" / quote(stage.replace(" ", "-"), safe="")


@dataclass(frozen=True)
class StoredPlan:
    """Stands for a plan in tasks, so that each worker reads it only once, weights and all."""

    run: Run
    plan_type: type[Plan]
    file: FileInfo | None
    """Tells it from the plan of an earlier store at the same path."""

    @classmethod
    def of(cls, run: Run, plan_type: type[Plan]) -> "StoredPlan":
        return cls(run, plan_type, (run.folder / PLAN).stat())

    def load(self) -> Plan:
        with _loading:
            return _load(self)


_loading = threading.Lock()


@lru_cache(maxsize=4)
def _load(stored: StoredPlan) -> Plan:
    return stored.run.load_plan(stored.plan_type)
