"""A stage's progress, rate and time left: a bar in a terminal or notebook, lines in a log."""

import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn

from geobatch.store.status import Status

Show = Callable[[Status], None]

_SAMPLE_SECONDS = 0.1
_RATE_SAMPLES = 600
_NOTEBOOK_SECONDS = 0.25
_LOG_SECONDS = 10.0


def track[Item](finished: Iterable[Item], start: Status, *shows: Show) -> Iterator[Item]:
    """Pass on the items, counting each as one more task done."""
    # The rate is that of the latest samples, since workers come and go.
    samples = deque([(time.monotonic(), start.done)], _RATE_SAMPLES)
    for show in shows:
        show(start)
    for done, item in enumerate(finished, start.done + 1):
        now = time.monotonic()
        if now - samples[-1][0] >= _SAMPLE_SECONDS or done == start.total:
            rate = (done - samples[0][1]) / max(now - samples[0][0], 1e-3)
            samples.append((now, done))
            for show in shows:
                show(replace(start, done=done, rate=rate))
        yield item


@contextmanager
def bars(visible: bool = True) -> Iterator[Show]:
    """Give a function that shows a status, with a bar for each stage."""
    if not visible:
        yield lambda _: None
        return
    with ExitStack() as cleanup:
        yield _Bars(cleanup).show


class _Bars:
    def __init__(self, cleanup: ExitStack) -> None:
        console = Console(stderr=True)
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.fields[pace]}", markup=False),
            console=console,
            # Rich animates only in a terminal. In a notebook it would need ipywidgets.
            disable=console.is_jupyter or not console.is_terminal,
        )
        if not self._bar.disable:
            cleanup.enter_context(self._bar)
        self._rows: dict[str, TaskID] = {}
        self._cell: Any = None
        self._shown = time.monotonic()

    def show(self, status: Status) -> None:
        bar, now = self._bar, time.monotonic()
        if not (status.stage and status.total):
            return
        step = f"step {status.step}, " if status.step else ""
        if (row := step + status.stage) not in self._rows:
            for task in bar.tasks:  # one who watches may have missed a stage's last moments
                bar.update(task.id, completed=task.total, pace="")
            self._rows[row] = bar.add_task(row, total=status.total, pace="")
        bar.update(self._rows[row], completed=status.done, pace=status.pace)
        if bar.console.is_jupyter:
            if (
                not self._cell
                or now - self._shown > _NOTEBOOK_SECONDS
                or status.done == status.total
            ):
                self._draw_cell()
                self._shown = now
        elif bar.disable and now - self._shown > _LOG_SECONDS:
            print(step + status.progress, file=sys.stderr)
            self._shown = now

    def _draw_cell(self) -> None:
        table = self._bar.make_tasks_table(self._bar.tasks)
        if self._cell:
            self._cell.update(table)
        else:  # every notebook kernel has imported IPython
            self._cell = sys.modules["IPython.display"].display(table, display_id=True)
