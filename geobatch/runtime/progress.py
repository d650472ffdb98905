"""A stage's progress, rate and time left: a bar in a terminal or notebook, lines in a log."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from datetime import timedelta
from typing import Any, TypeVar

from dask.utils import format_bytes
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

Item = TypeVar("Item")

_NOTEBOOK_SECONDS = 0.25
_LOG_SECONDS = 10.0


def track(
    finished: Iterable[Item], stage: str, *, total: int, done: int = 0, task_bytes: float = 0
) -> Iterator[Item]:
    """Pass on the items, counting each as one more task done."""
    console = Console(stderr=True)
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[pace]}", markup=False),
        console=console,
        # Rich animates only in a terminal. In a notebook it would need ipywidgets.
        disable=console.is_jupyter or not console.is_terminal,
    )
    row = bar.add_task(stage, total=total, completed=done, pace="")
    cell = _notebook_cell(bar) if console.is_jupyter else None
    start = shown = time.monotonic()
    with nullcontext() if bar.disable else bar:
        for count, item in enumerate(finished, 1):
            now, left = time.monotonic(), total - done - count
            pace = _pace(count / max(now - start, 1e-3), left, task_bytes)
            bar.update(row, advance=1, pace=pace)
            if cell and (now - shown > _NOTEBOOK_SECONDS or not left):
                cell.update(bar.make_tasks_table(bar.tasks))
                shown = now
            elif not cell and bar.disable and now - shown > _LOG_SECONDS:
                print(f"{stage}: {done + count}/{total} tasks, {pace}", file=sys.stderr)
                shown = now
            yield item


def _pace(tasks_per_second: float, left: int, task_bytes: float) -> str:
    rate = f"{tasks_per_second:.3g} tasks/s"
    if task_bytes:
        rate = f"{format_bytes(int(tasks_per_second * task_bytes))}/s"
    return f"{rate}, {timedelta(seconds=round(left / tasks_per_second))} left"


def _notebook_cell(bar: Progress) -> Any:
    display = sys.modules["IPython.display"].display  # every notebook kernel has imported it
    return display(bar.make_tasks_table(bar.tasks), display_id=True)
