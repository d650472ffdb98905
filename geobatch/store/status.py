"""How a run is going, as its driver last wrote it into the store, and the orders that it obeys."""

import json
import time
from dataclasses import asdict, dataclass, field, replace
from datetime import timedelta
from typing import Any, Literal

from dask.utils import format_bytes

from geobatch.store.documents import write_json
from geobatch.store.run import Run

STALLED_SECONDS = 60.0
"""A driver that has been silent for this long is taken to be gone."""

STATUS = "status.json"
CANCEL = "cancel"

State = Literal["queued", "running", "stalled", "failed", "cancelled", "finished"]

_AGAIN = "Run or submit the same job again to resume."
_ADVICE = {
    "queued": "No worker has taken it up yet.",
    "stalled": f"Nothing drives it any more. {_AGAIN}",
    "cancelled": _AGAIN,
}


@dataclass(frozen=True, repr=False)
class Status:
    state: State
    stage: str | None = None
    done: int = 0
    total: int = 0
    """The stage's tasks."""
    rate: float = 0
    """Tasks a second, lately."""
    task_bytes: float = 0
    """What one task writes, before compression."""
    workers: int = 0
    error: str | None = None
    traceback: str | None = None
    driver: str | None = None
    """The key of the Dask task that drives a submitted run."""
    step: int = 0
    """In a pipeline of several jobs, the one that it has come to, counted from 1."""
    steps: int = 0
    output: str | None = None
    """That step's store."""
    updated: float = field(default_factory=time.time)

    @property
    def active(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def seconds_left(self) -> float | None:
        """The time that the stage still needs at this rate."""
        return (self.total - self.done) / self.rate if self.rate and self.active else None

    @property
    def pace(self) -> str:
        if self.seconds_left is None:
            return ""
        rate = f"{self.rate:,.3g} tasks/s" if self.rate < 100 else f"{self.rate:,.0f} tasks/s"
        if self.task_bytes:
            rate = f"{format_bytes(int(self.rate * self.task_bytes))}/s"
        return f"{rate}, {timedelta(seconds=round(self.seconds_left))} left"

    @property
    def progress(self) -> str:
        tasks = f"{self.stage}: {self.done:,}/{self.total:,} tasks" if self.total else self.stage
        return ", ".join(filter(None, [tasks, self.pace]))

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"seconds_left": self.seconds_left}

    def __repr__(self) -> str:
        age = timedelta(seconds=max(round(time.time() - self.updated), 0))
        heading = {
            "running": f"running on {self.workers:,} worker{'s' * (self.workers != 1)}",
            "queued": f"queued for {age}",
            "stalled": f"stalled, last heard from {age} ago" if self.updated else "stalled",
        }.get(self.state, self.state)
        step = f"step {self.step} of {self.steps}: {self.output}" if self.step else None
        advice = _ADVICE.get(self.state, "").replace("job", "pipeline" if self.steps else "job")
        lines = [heading, step, self.progress, self.error, advice]
        text = "\n".join(filter(None, lines))
        return "".join(char for char in text if char.isprintable() or char == "\n")


def write_status(run: Run, status: Status) -> None:
    write_json(run.work / STATUS, asdict(replace(status, updated=time.time())))


def read_status(run: Run) -> Status | None:
    try:
        status = Status(**json.loads((run.work / STATUS).read()))
    except FileNotFoundError:
        return None
    if status.state == "running" and time.time() - status.updated > STALLED_SECONDS:
        status = replace(status, state="stalled")
    # With no driver to confirm it, the order itself ends the run.
    if status.state in ("queued", "stalled") and read_order(run) == CANCEL:
        status = replace(status, state="cancelled")
    return status


def write_order(run: Run, order: str) -> None:
    """Cancel the run, or name the one submission that is to drive it."""
    (run.work / "order").write(order.encode())


def read_order(run: Run) -> str | None:
    try:
        return (run.work / "order").read().decode()
    except FileNotFoundError:
        return None
