"""A job as it was given. Equal recipes make equal stores, so its digest names the job."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from numpy.typing import NDArray

from geobatch.io import FileInfo
from geobatch.settings import Settings
from geobatch.store.metadata import FORMAT_VERSION

REVISION = 2
"""Raised whenever some input is read as other values than before. Encoders have their own."""


@dataclass(frozen=True)
class Recipe:
    document: dict[str, Any]
    state: Mapping[str, NDArray[Any]]
    """The weights and fitted arrays that the document names by their digests."""

    @classmethod
    def of(cls, kind: str, job: Settings, inputs: Iterable[FileInfo], code: dict[str, str]) -> Self:
        state: dict[str, NDArray[Any]] = {}
        document = {
            "format_version": FORMAT_VERSION,
            "revision": REVISION,
            "job": kind,
            "settings": job.model_dump(mode="json", context=state),
            "inputs": describe_inputs(inputs),
            "code": code,
        }
        return cls(document, state)

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self.document, sort_keys=True).encode()).hexdigest()[:32]

    def build_id(self, seed: str) -> str:
        """Name one build of this job. Runs that give the same seed share it."""
        return f"{self.fingerprint}-{hashlib.sha256(seed.encode()).hexdigest()[:8]}"

    def has_built(self, build: str) -> bool:
        return build.startswith(self.fingerprint)


def describe_inputs(files: Iterable[FileInfo]) -> dict[str, Any]:
    return {file.url: {"size": file.size, "version": file.version} for file in files}


def changed_input(before: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """Name the first file that was changed, added or removed, if there is one."""
    for url in differing(before, now):
        change = "is new" if url not in before else "has changed" if url in now else "is gone"
        return f"the input {url} {change}"
    return None


def differing(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    return sorted(key for key in {*one, *other} if one.get(key) != other.get(key))
