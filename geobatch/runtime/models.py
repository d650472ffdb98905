"""The user's Python models on a cluster. Each goes to a worker once, and never into a task."""

import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from distributed import Client, WorkerPlugin

from geobatch.encoders.vectors.models import DIGEST, PythonModel
from geobatch.runtime.cluster import in_this_process


class _Holder(WorkerPlugin):
    """The scheduler gives it to every worker, also to those that join later."""

    def __init__(self, models: list[PythonModel]) -> None:
        self.models = models


@dataclass(frozen=True)
class CarriedModels:
    digests: tuple[str, ...]
    name: str

    @classmethod
    def of(cls, recipe: Any, client: Client) -> Self | None:
        digests = tuple({*_digests(recipe)} & {*PythonModel.at_hand})
        is_needed = digests and not in_this_process(client)
        return cls(digests, f"geobatch-models-{uuid.uuid4().hex}") if is_needed else None

    def send(self, client: Client) -> None:
        models = [PythonModel.at_hand[digest] for digest in self.digests]
        client.register_plugin(_Holder(models), name=self.name)

    def withdraw(self, client: Client) -> None:
        with suppress(Exception):  # the cluster may be gone, or they were never sent
            client.unregister_worker_plugin(self.name)


def _digests(document: Any) -> Iterator[str]:
    if isinstance(document, dict):
        yield from [document[DIGEST]] if isinstance(document.get(DIGEST), str) else ()
        document = list(document.values())
    for item in document if isinstance(document, list) else ():
        yield from _digests(item)
