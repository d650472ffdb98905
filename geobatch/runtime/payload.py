"""What a job needs on a worker but must never store: credentials, and the user's own classes."""

import io
import pickle
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, cast

import cloudpickle
from distributed import Client
from pydantic import BaseModel

from geobatch.encoders import Encoder
from geobatch.encoders.base import registry
from geobatch.errors import SettingsError
from geobatch.io import Credentials, FileInfo, StorageOptions
from geobatch.places import Places
from geobatch.places.plan import Plan
from geobatch.runtime.cluster import in_this_process
from geobatch.store.run import Run

_LOCALS = "__pydantic_parent_namespace__"
_loading = threading.RLock()


@dataclass(frozen=True)
class WorkerPayload:
    credentials: Credentials
    classes: bytes = field(default=b"", repr=False)
    """The pickled classes of the encoders that are not built in."""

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
        return cls(credentials, pickle_classes(own) if own and not in_this_process(client) else b"")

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
        # Like a notebook, a lone file beside the user's script is not installed on the workers.
        module = sys.modules.get(kind.__module__)
        if module and not module.__package__ and kind.__module__ != "__main__":
            cloudpickle.register_pickle_by_value(module)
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

    def load(self) -> Plan:
        with _loading:
            return _load(self)


@lru_cache(maxsize=4)
def _load(stored: StoredPlan) -> Plan:
    plan = stored.payload.build(Plan.load, stored.run, stored.places_type)
    if not (credentials := stored.payload.credentials):
        return plan
    features = {name: encoder.bound(credentials) for name, encoder in plan.features.items()}
    return replace(plan, features=features)
