"""A real `dask scheduler` and separate `dask worker`s, on loopback."""

import os
import re
import subprocess
import sys
import textwrap
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from distributed import Client

import geobatch as gb
from geobatch.io import locate
from tests.processes import started, wait_until
from tests.servers import HOST

DASK = [sys.executable, "-m", "dask"]
LOOPBACK = ["--host", HOST, "--dashboard-address", f"{HOST}:0", "--no-dashboard"]

# A quicker pulse, and shorter pauses.
WORKER_SETUP = """
from geobatch.io import clients
from geobatch.runtime import heartbeat
heartbeat.BEAT_SECONDS, clients.FIRST_PAUSE_SECONDS = 0.1, 0.001
"""

# Workers have no credentials but a job's own, and look for no others.
NO_CREDENTIALS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_CONFIG_FILE": os.devnull,
}


class Cluster:
    def __init__(self, folder, cleanup, options):
        self.folder, self._cleanup, self._options = folder, cleanup, options
        self.file, self.log = folder / "scheduler.json", folder / "cluster.log"
        self.workers = {}

    def start_scheduler(self):
        self.file.unlink(missing_ok=True)
        self.scheduler = self._start("scheduler", "--port", 0)
        wait_until(lambda: self.file.exists() and self.file.read_text().endswith("}"))

    def add_worker(self, *options, setup=""):
        """Start a worker of one thread. `setup` is Python that it runs first."""
        script = self.folder / f"setup_{len(self.workers)}.py"
        script.write_text("def dask_setup(worker):" + textwrap.indent(WORKER_SETUP + setup, "    "))
        common = ["--no-nanny", "--nthreads", 1, "--local-directory", self.folder]
        worker = self._start("worker", *common, "--preload", script, *options)
        self.workers[worker.pid] = worker
        return worker

    @contextmanager
    def client(self, workers=0, **options):
        with Client(scheduler_file=str(self.file), set_as_default=False, **options) as client:
            if workers:
                client.wait_for_workers(workers, timeout=120)
            yield client

    def _start(self, role, *options):
        command = [*DASK, role, *LOOPBACK, "--scheduler-file", self.file, *self._options, *options]
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("AWS_")}
        log = self._cleanup.enter_context(self.log.open("a"))
        output = {"stdout": log, "stderr": subprocess.STDOUT, "cwd": self.folder}
        return self._cleanup.enter_context(
            started(command, env=inherited | NO_CREDENTIALS, **output)
        )


@contextmanager
def running_cluster(folder, workers=0, options=()):
    folder.mkdir(exist_ok=True)
    with ExitStack() as cleanup:
        cluster = Cluster(folder, cleanup, options)
        cluster.start_scheduler()
        for _ in range(workers):
            cluster.add_worker()
        yield cluster


class Gate:
    """A job whose southern tasks wait while a gate is shut, so that a test can act in mid-run.

    Its encoder is unknown to the workers, like one from a notebook.
    """

    def __init__(self, folder):
        class Gated(gb.Encoder):
            name = "gated"
            gate: str

            @property
            def feature_names(self):
                return ["sum", "product"]

            def _fill(self, out, *, lon, lat):
                out[:] = np.column_stack([lon + lat, lon * lat])

            def _fill_grid(self, out, *, lon, lat):
                gate = Path(self.gate)
                while lat[0] < 0 and (gate / "shut").exists():
                    (gate / f"waiting-{os.getpid()}").touch()
                    time.sleep(0.01)
                if lat[0] < 0 and (gate / "broken").exists():
                    raise ZeroDivisionError("the gate is broken")
                super()._fill_grid(out, lon=lon, lat=lat)

        folder.mkdir()
        self.folder = folder
        self.job = gb.GridJob(
            resolution=0.5,
            features={"gated": Gated(gate=str(folder))},
            block_size=2**16,
            chunk_size=2**12,
        )

    def shut(self):
        (self.folder / "shut").touch()

    def open(self):
        (self.folder / "shut").unlink()

    def breaks(self):
        (self.folder / "broken").touch()

    def waiting(self, count=1):
        """Return the ids of the processes that are in mid-task, once there are that many."""
        wait_until(lambda: len(list(self.folder.glob("waiting-*"))) >= count)
        return [int(file.name.partition("-")[2]) for file in self.folder.glob("waiting-*")]


def contents(store, storage_options=None):
    """Return every file of a store, its own records and any litter included."""
    folder = locate(store, storage_options)
    files = {file.url[len(folder.url) :]: folder.at(file.url).read() for file in folder.walk()}
    # All builds of a job are alike, but for the end of their ids.
    build = "(?<=[0-9a-f]{32})-[0-9a-f]{8}"
    if "/zarr.json" in files:
        files["/zarr.json"] = re.sub(build.encode(), b"", files["/zarr.json"])
    unnamed = {re.sub(build, "", key): data for key, data in files.items()}
    assert len(unnamed) == len(files)
    return unnamed


def halts(client=None):
    """Count how often each worker has been told to halt a stage; or else this process."""

    def count():  # nested, so that it is sent by value
        return len(getattr(sys.modules.get("geobatch.runtime.bundles"), "_halted", ()))

    return sum(client.run(count).values()) if client else count()
