"""Running the real command in a process of its own."""

import subprocess
import sys
import time
from contextlib import contextmanager

GEOBATCH = [sys.executable, "-m", "geobatch"]


def geobatch(*arguments, **options):
    command = [*GEOBATCH, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


@contextmanager
def started(command, **options):
    """Start a process, and make sure that it has ended on the way out."""
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True} | options
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, *, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.002)


def shard_bytes(store):
    """Return the content of every shard, by its key."""
    return {key: (store / key).read_bytes() for key in shard_times(store)}


def shard_times(store):
    """Tell each shard's file apart from any later one of the same name."""
    return {
        file.relative_to(store).as_posix(): (file.stat().st_ino, file.stat().st_mtime_ns)
        for file in [*store.glob("*/c"), *store.glob("*/c/**/[0-9]*")]
        if file.is_file()
    }
