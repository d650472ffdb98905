"""The runtime on a real scheduler and separate workers: how it scales, and what a task costs."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import psutil
import xarray as xr
from distributed import Client

import geobatch as gb
from benchmarks.harness import Result, benchmark, check_same, race
from geobatch.io import locate
from geobatch.runtime import window

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

# Drives a job of one tiny block for each task, in a process whose memory can be watched.
TINY_BLOCKS = """
import sys
import geobatch as gb
from geobatch.io import locate
from geobatch.runtime import window
window.MOST_CALLS = int(sys.argv[4])
job = gb.GridJob(resolution=180 / int(sys.argv[1]), features="wrap", block_size=1)
job.write(locate(sys.argv[2]), sys.argv[3])
"""


@contextmanager
def _process(*command):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    words = [sys.executable, *map(str, command)]
    with psutil.Popen(words, env=os.environ | ONE_THREAD, **quiet) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                process.kill()


@contextmanager
def _cluster(folder, workers):
    """Give a client, and the process of its scheduler."""
    common = [*LOOPBACK, "--scheduler-file", file := folder / f"scheduler-{workers}.json"]
    with ExitStack() as stack:
        scheduler = stack.enter_context(_process("-m", "dask", "scheduler", *common, "--port", 0))
        for _ in range(workers):
            options = ["--no-nanny", "--nthreads", 1, "--local-directory", folder]
            stack.enter_context(_process("-m", "dask", "worker", *common, *options))
        client = stack.enter_context(Client(scheduler_file=str(file), set_as_default=False))
        client.wait_for_workers(workers)
        yield client, scheduler


def _satclip():
    """A network of the shape of SatCLIP at L=40. Its speed does not depend on the weights."""
    random, sizes = np.random.default_rng(0), (1600, 512, 512, 256)
    layers = [
        {
            "kind": "dense",
            "weight": random.normal(0, inputs**-0.5, (outputs, inputs)),
            "activation": activation,
        }
        for (inputs, outputs), activation in zip(
            pairwise(sizes), ("sine", "sine", "identity"), strict=True
        )
    ]
    position = gb.encoder("spherical_harmonics", degrees=40)
    return gb.encoder("network", position=position, layers=layers)


def _gain_of_two_cores(context):
    """The machine's limit: virtual cores may share their arithmetic units, caches and clock."""
    encoder, axis = _satclip(), np.linspace(0, 50, 256)

    def on_threads(count):
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(lambda _: encoder.encode_grid(lon=axis, lat=axis[:128]).size, range(8)))

    one, two = race(context, lambda: on_threads(1), lambda: on_threads(2))
    return one / two


@benchmark
def two_workers(context):
    job = gb.GridJob(resolution=180 / round(1080 * context.scale**0.5), features={"e": _satclip()})
    stores = [context.scratch / f"{workers}.zarr" for workers in (2, 1)]
    with _cluster(context.scratch, 2) as (two, _), _cluster(context.scratch, 1) as (one, _):
        seconds = race(
            context,
            lambda: job.write(locate(stores[0]), two),
            lambda: job.write(locate(stores[1]), one),
            before=lambda position: shutil.rmtree(stores[position], ignore_errors=True),
        )
    check_same(*(xr.open_zarr(store)["e"][:, :10] for store in stores), tolerance=0)
    work = f"{job.resolution:.3g}° SatCLIP L=40 raster on two one-thread workers"
    cells = job.plan().shapes["e"][1] * job.plan().shapes["e"][2]
    note = (
        f"{cells / seconds[1]:,.0f} cells/s on one worker, writing included; the bare encoder "
        f"gains {_gain_of_two_cores(context):.2f}× from a second core"
    )
    yield Result(work, "the same on one", *seconds, note)


@dataclass
class _Watched:
    seconds: float
    cpu: np.ndarray
    """Seconds used by the driver and the scheduler, from the first task on."""
    memory: dict[int, np.ndarray]
    """Their resident MiB, by the number of tasks done."""


def _watch(store, cluster, rows, *, most_calls=window.MOST_CALLS, kill_at=None):
    """Drive the job of tiny blocks in another process, to its end or until it is killed."""
    client, scheduler = cluster
    start, cpu, memory = time.perf_counter(), [], {}
    with _process("-c", TINY_BLOCKS, rows, store, client.scheduler.address, most_calls) as driver:
        while driver.poll() is None and not (kill_at and max(memory, default=0) >= kill_at):
            with suppress(gb.GeobatchError, psutil.Error):  # not yet begun, or just ended
                if (status := gb.status(store)).state == "running" and status.stage:
                    both = (driver, scheduler)
                    cpu.append([sum(process.cpu_times()[:2]) for process in both])
                    resident = [process.memory_info().rss / 2**20 for process in both]
                    memory[status.done] = np.array(resident)
            time.sleep(0.1)
        if not kill_at and driver.returncode:
            raise RuntimeError("The job failed.")
    return _Watched(time.perf_counter() - start, np.ptp(cpu, axis=0), memory)


@benchmark
def task_overhead(context):
    rows = round(50 * context.scale**0.5)
    tasks = 2 * rows**2 + 1
    with _cluster(context.scratch, 2) as cluster:
        _watch(context.scratch / "warm.zarr", cluster, 20)
        ours = _watch(context.scratch / "bundled.zarr", cluster, rows)
        single = _watch(context.scratch / "single.zarr", cluster, rows, most_calls=1)
    note = "CPU of driver, scheduler: {:.2f}, {:.2f} ms a task; unbundled {:.2f}, {:.2f} ms".format(
        *ours.cpu * 1e3 / tasks, *single.cpu * 1e3 / tasks
    )
    work = f"Whole: {tasks:,} tasks of one cell"
    yield Result(work, "one Dask task for each", ours.seconds, single.seconds, note)


@benchmark
def many_tasks(context):
    rows, store = round(224 * context.scale**0.5), context.scratch / "out.zarr"
    tasks = 2 * rows**2 + 1
    with _cluster(context.scratch, 2) as cluster:
        first = _watch(store, cluster, rows, kill_at=0.9 * tasks)
        while any(cluster[0].processing().values()):  # the killed driver's last tasks
            time.sleep(0.1)
        time.sleep(1)
        start, resumed = time.perf_counter(), time.time()
        command = ("-c", TINY_BLOCKS, rows, store, cluster[0].scheduler.address, window.MOST_CALLS)
        with _process(*command) as driver:
            receipts = next(store.glob("_geobatch/*/work/receipts/encode"))
            while driver.poll() is None and not _written_since(receipts, resumed):
                time.sleep(0.02)
            working = time.perf_counter() - start
            if driver.wait():
                raise RuntimeError("The job failed.")
        rest = time.perf_counter() - start
    marks = [
        min(done for done in first.memory if done >= share * tasks) for share in (0.1, 0.5, 0.9)
    ]
    driver, scheduler = (
        ", ".join(f"{first.memory[mark][process]:.0f}" for mark in marks) for process in (0, 1)
    )
    note = (
        f"at work again after {working:.1f} s; "
        f"MiB at {', '.join(f'{mark:,}' for mark in marks)} tasks: "
        f"driver {driver}; scheduler {scheduler}"
    )
    work = f"Whole: resume and commit {tasks:,} tasks of one cell, killed after nine tenths"
    yield Result(work, "the run up to the kill", rest, first.seconds, note)


def _written_since(receipts, moment):
    return any(page.stat().st_mtime > moment for page in receipts.glob("page-*"))
