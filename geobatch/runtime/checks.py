"""What a worker in another process must show before it does any of a job's work."""

import socket
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from geobatch.encoders.recipes import from_recipe
from geobatch.errors import GeobatchError, ResourceError
from geobatch.io import FileInfo, Location, locate
from geobatch.runtime.payload import WorkerPayload
from geobatch.store.documents import with_state
from geobatch.store.metadata import Root
from geobatch.store.reading import Store
from geobatch.store.run import Run

_INPUTS_CHECKED = 16
_NETWORK_DISK_SECONDS = 3.0
_SHARE = "Use a URL, or a file system that every worker mounts at the same path."

_checking = threading.Lock()


@dataclass(frozen=True)
class Requirements:
    run: Run
    payload: WorkerPayload
    witness: Location
    """A file in the store that the client has seen. No copy of the store has one just written."""
    inputs: tuple[FileInfo, ...] = ()
    encodes: bool = True
    unready: tuple[str, ...] = ()
    """The features that read what an earlier step has yet to write."""

    def check(self) -> None:
        """Raise if this process is unfit. Once it has passed, this costs nothing."""
        with _checking:
            _check(self)


def some_of(inputs: Mapping[str, Any]) -> tuple[FileInfo, ...]:
    """Pick a spread of the inputs: a thousand workers must not each look at every file."""
    files = sorted(inputs.items())
    step = -(-len(files) // _INPUTS_CHECKED) or 1
    return tuple(FileInfo(url=url, **facts) for url, facts in files[::step])


@lru_cache(maxsize=16)
def _check(needs: Requirements) -> None:
    try:
        _check_output(needs)
        for file in needs.inputs:
            _check_input(file, needs.payload)
        if needs.encodes:
            _rehearse(needs)
    except (GeobatchError, OSError) as error:
        raise ResourceError(
            f"The worker on {socket.gethostname()} cannot run this job. {error}"
        ) from error


def _check_output(needs: Requirements) -> None:
    deadline = time.monotonic() + _NETWORK_DISK_SECONDS  # NFS shows a new file a little late
    while not needs.witness.stat():
        if time.monotonic() > deadline:
            raise ResourceError(
                f"It does not see the same {needs.run.target} as the client. {_SHARE}"
            )
        time.sleep(0.25)


def _check_input(file: FileInfo, payload: WorkerPayload) -> None:
    location = locate(file.url, payload.credentials)
    is_file = location.stat()
    if (found := is_file or (Root.read(location) and Store.open(location).info)) != file:
        fault = "has another size or time there, or has changed" if found else "is not there"
        raise ResourceError(f"The input {file.url} {fault}. {_SHARE}")
    if is_file:
        location.read(0, 1)


def _rehearse(needs: Requirements) -> None:
    """Encode one point, which calls for each package and device that the job will need."""
    recipes = needs.run.recipe()["settings"].get("features", {})
    recipes = {name: recipe for name, recipe in recipes.items() if name not in needs.unready}
    for recipe in with_state(recipes, needs.run.folder).values():
        encoder = needs.payload.build(from_recipe, recipe).loaded(needs.payload.credentials)
        widths = getattr(encoder, "widths", None) or ()
        vectors = {
            name: np.ones((1, width)) for name, width in zip(encoder.inputs, widths, strict=False)
        }
        try:
            encoder.encode(**dict.fromkeys(encoder.inputs, (0.0,)) | vectors)
        except ResourceError, ImportError:
            raise
        except Exception:  # it may need fitting first, or other input than this
            continue
