"""A few calls as one Dask task, and the side of it that runs on a worker."""

import asyncio
import pickle
import socket
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import cloudpickle
from distributed import Client

from geobatch._version import __version__
from geobatch.errors import GeobatchError, ResourceError

Call = tuple[Any, ...]

BUNDLE_SECONDS = 0.5
"""Long enough to hide Dask's cost for a task, and short enough to share the work out evenly."""

# For each stage that has been halted, the number of the first call that is not to run.
_halted: dict[str, int] = {}


@dataclass(frozen=True)
class _RunsWhenLoaded:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


def pickle_call(function: Callable[..., Any], *arguments: Any) -> bytes:
    """Return bytes for which `pickle.loads` makes the call, on a worker with this very version.

    Dask then handles only bytes. So the scheduler needs neither geobatch nor the user's classes,
    and a worker that lacks a package fails the task, where it would have lost its connection.
    """
    call = cloudpickle.dumps((function, arguments))
    return pickle.dumps(_RunsWhenLoaded(_run_pickled, (_software(), call)))


def _software() -> str:
    return f"geobatch {__version__} on Python {sys.version_info.major}.{sys.version_info.minor}"


def _run_pickled(software: str, call: bytes) -> Any:
    if software != _software():
        raise ResourceError(
            f"The worker on {socket.gethostname()} has {_software()}, but the job comes from "
            f"{software}. Install the same versions everywhere."
        )
    function, arguments = pickle.loads(call)
    return function(*arguments)


def explained(error: BaseException) -> BaseException:
    if not isinstance(error, ModuleNotFoundError):
        return error
    return ResourceError(
        f"A worker lacks the package {error.name}. Install the same packages on every worker as "
        "where the job was started."
    )


def run_everywhere(client: Client, pickled: bytes) -> list[BaseException]:
    """Make a call on each worker there is now, and return its errors."""

    # Only the standard library's functions, as bytecode would crash a worker on another Python.
    # Bound here, the call stays out of the log line with which Dask reports a failure.
    outcomes = client.run(partial(asyncio.to_thread, pickle.loads, pickled), on_error="return")
    errors = (outcome for outcome in outcomes.values() if isinstance(outcome, BaseException))
    # An OSError is that of a worker which left meanwhile.
    return [explained(error) for error in errors if not isinstance(error, OSError)]


def run_bundle(
    stage: str, check: Callable[[], None] | None, task: bytes, calls: Sequence[tuple[int, Call]]
) -> tuple[list[Any], float]:
    """Return the results of the first calls, and their seconds. The driver sends the rest again.

    So calls that turn out slow, like land after ocean, do not all fall to one thread.
    """
    results: list[Any] = []
    if check and not _is_halted(stage, calls[0][0]):
        check()
    function, start = pickle.loads(task), time.perf_counter()
    for number, call in calls:
        if _is_halted(stage, number):
            break
        try:
            results.append(function(*call))
        except Exception as error:
            if results:  # they are kept, and the call fails again at the head of a bundle
                break
            if isinstance(error, GeobatchError):
                # Dask would send a bare Exception if a cause, such as GDAL's, does not unpickle.
                error.__cause__ = error.__context__ = None
            raise
        if time.perf_counter() - start > 2 * BUNDLE_SECONDS:
            break
    return results, time.perf_counter() - start


def halt(stage: str, number: int) -> None:
    _halted[stage] = min(number, _halted.get(stage, number))


def _is_halted(stage: str, number: int) -> bool:
    return stage in _halted and number >= _halted[stage]
