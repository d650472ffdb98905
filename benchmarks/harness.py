"""Time geobatch and a peer in one run, check that they agree, and give the ratio."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geobatch.io import locate

GEOBATCH = [sys.executable, "-m", "geobatch"]


@dataclass(frozen=True)
class Context:
    scratch: Path
    """An empty folder for generated input and for output."""
    scale: float
    """Multiplies each benchmark's input size."""
    repeats: int
    data: dict[str, Path]
    """Real input, given on the command line as `--data NAME=PATH`."""
    bucket: str | None = None
    """An empty folder in an object store."""

    def store(self, name):
        """Return where a store goes: into the bucket, if there is one."""
        return f"{self.bucket or self.scratch}/{name}"


@dataclass(frozen=True)
class Result:
    work: str
    peer: str
    ours: float
    """Seconds."""
    theirs: float
    note: str = ""

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


Benchmark = Callable[[Context], Iterator[Result]]
BENCHMARKS: dict[str, Benchmark] = {}


def benchmark(function: Benchmark) -> Benchmark:
    """Register a generator of results under its own name."""
    BENCHMARKS[function.__name__] = function
    return function


def race(context, *contenders, before=None):
    """Return each contender's median seconds. They take turns, so drift hits all alike.

    Each runs once untimed first, which compiles kernels and warms the page cache.
    `before(position)` runs, untimed, ahead of each turn.
    """
    seconds = [[] for _ in contenders]
    for _ in range(context.repeats + 1):
        for position, contender in enumerate(contenders):
            if before:
                before(position)
            start = time.perf_counter()
            contender()
            seconds[position].append(time.perf_counter() - start)
    return [statistics.median(timings[1:]) for timings in seconds]


def race_processes(context, *contenders):
    """Like `race`, for whole processes. Each contender is `(command, the folder it writes)`."""

    def clear(position):
        locate(contenders[position][1]).delete()
        os.sync()  # or one contender's unflushed pages would be written in the next one's time

    runs = (lambda command=command: run(command) for command, _ in contenders)
    return race(context, *runs, before=clear)


def run(command, **environment):
    """Run a command to its end, and show its output only if it fails."""
    words = [str(word) for word in command]
    # Bytecode is cached, as in any ordinary install.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment
    done = subprocess.run(words, capture_output=True, text=True, env=environment)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} failed:\n{done.stderr}")
    return done.stdout


def check_same(ours, theirs, *, tolerance):
    """Fail unless the values agree to `tolerance`, as a share of the largest one."""
    theirs = np.asarray(theirs)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.nanmax(np.abs(theirs)))


def random_points(count, seed=0):
    """Return longitudes and latitudes, uniform on the sphere."""
    random = np.random.default_rng(seed)
    return random.uniform(-180, 180, count), np.degrees(np.arcsin(random.uniform(-1, 1, count)))
