"""What a job needs on a worker but must never store: credentials, and the user's own classes."""

import io
import pickle
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, cast

import cloudpickle
from distributed import Client
from pydantic import BaseModel

from geobatch.digests import send_by_value
from geobatch.encoders import Encoder
from geobatch.encoders.base import registry
from geobatch.errors import SettingsError
from geobatch.io import Credentials, FileInfo, Location, StorageOptions
from geobatch.places import Places
from geobatch.places.plan import Plan
from geobatch.runtime.cluster import in_this_process
from geobatch.runtime.models import CarriedModels
from geobatch.store.run import Run

_LOCALS = "__pydantic_parent_namespace__"
_loading = threading.RLock()


@dataclass(frozen=True)
class WorkerPayload:
    credentials: Credentials
    classes: bytes = field(default=b"", repr=False)
    """The pickled classes of the encoders that are not built in."""
    models: CarriedModels | None = None

    @classmethod
    def pack(
        cls, recipe: Mapping[str, Any], storage_options: StorageOptions, client: Client
    ) -> "WorkerPayload":
        credentials = Credentials(storage_options).covering(recipe["inputs"])
        own = [
            registry[name]
            for name in {found["encoder"] for found in encoder_recipes(recipe)} & set(registry)
            if not registry[name].__module__.startswith("geobatch.")
        ]
        classes = pickle_classes(own) if own and not in_this_process(client) else b""
        return cls(credentials, classes, CarriedModels.of(recipe, client))

    def send(self, client: Client) -> None:
        """Give the workers what is too large to travel with each task, until `withdraw`."""
        if self.models:
            self.models.send(client)

    def withdraw(self, client: Client) -> None:
        if self.models:
            self.models.withdraw(client)

    def build[Built](self, make: Callable[..., Built], *arguments: Any, **settings: Any) -> Built:
        """Make a value from its recipe, whose encoder names stand for this job's classes."""
        with _loading:  # another job on this worker may have other classes of the same names
            if self.classes:
                registry.update({kind.name: kind for kind in _unpickle(self.classes)})
            return make(*arguments, **settings)


def encoder_recipes(document: Any) -> Iterator[dict[str, Any]]:
    """Yield the recipe of each encoder in a document, and of those inside other encoders."""
    if isinstance(document, dict):
        if "revision" in document and isinstance(document.get("encoder"), str):
            yield document
        document = list(document.values())
    for item in document if isinstance(document, list) else ():
        yield from encoder_recipes(item)


class _ClassPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # pydantic keeps the local variables of the function that defined a class. A built class
        # does not need them. There is no public way to drop them, so a test checks this one.
        if isinstance(value, type) and getattr(value, _LOCALS, None):
            cast(BaseModel, value).model_rebuild()
            setattr(value, _LOCALS, None)
        return super().reducer_override(value)


def pickle_classes(classes: list[type[Encoder]]) -> bytes:
    for kind in classes:
        send_by_value(kind)
    try:
        _ClassPickler(file := io.BytesIO()).dump(classes)
        return file.getvalue()
    except (pickle.PicklingError, TypeError) as error:
        raise SettingsError(
            f"{', '.join(kind.__name__ for kind in classes)} cannot be sent to the workers "
            f"({error}). Define it in a package that is installed on them."
        ) from error


@lru_cache(maxsize=16)
def _unpickle(classes: bytes) -> list[type[Encoder]]:
    return list(pickle.loads(classes))


@dataclass(frozen=True)
class StoredPlan:
    """Stands for a plan in tasks, so that each worker reads it only once, weights and all."""

    run: Run
    places_type: type[Places]
    payload: WorkerPayload
    file: FileInfo | None
    """Tells it from the plan of an earlier store at the same path."""

    @classmethod
    def of(cls, run: Run, places_type: type[Places], payload: WorkerPayload) -> "StoredPlan":
        return cls(run, places_type, payload, run.manifest_file.stat())

    @property
    def scratch(self) -> Location:
        return self.run.scratch

    def load(self) -> Plan:
        with _loading:
            return _load(self)


@lru_cache(maxsize=4)
def _load(stored: StoredPlan) -> Plan:
    plan = stored.payload.build(Plan.load, stored.run, stored.places_type)
    return plan.bound(stored.payload.credentials)
