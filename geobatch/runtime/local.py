"""The cluster that a job starts for itself when it is given none."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

import dask.config
from dask.system import CPU_COUNT
from distributed import LocalCluster
from distributed.comm import inproc
from distributed.system import MEMORY_LIMIT

# Nobody looks at a cluster that lasts for one job, and these slow its start and its tasks.
_UNWATCHED = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}
_SPARES_FOR_A_NETWORK = 8


def local_cluster(workers: int | None, *, remote: bool) -> LocalCluster:
    # Threads: kernels, codecs and I/O release the GIL, and processes take seconds to start.
    # A spare thread for every two cores keeps those busy while others wait for the disk.
    spares = max(-(-CPU_COUNT // 2), _SPARES_FOR_A_NETWORK * remote)
    threads = workers or max(min(CPU_COUNT + spares, MEMORY_LIMIT // 2**29), 1)
    # Dask would name the in-process channel after its route to a public DNS server.
    with suppress(AttributeError):  # the attribute is private, and that name works as well
        inproc.global_manager._ip = inproc.global_manager._ip or "127.0.0.1"
    with dask.config.set(_UNWATCHED):
        cluster = LocalCluster(
            n_workers=1,
            threads_per_worker=threads,
            # So the scheduler has no port through which another user could run code.
            processes=False,
            protocol="inproc",
            # Dask's HTTP servers cannot be turned off, and by default face every interface.
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            # With a limit, the worker would pause for good over memory that a notebook holds.
            memory_limit=0,
            # The driver reports a task's error itself.
            silence_logs=logging.CRITICAL,
        )
    loop: Any = cluster.loop
    loop.asyncio_loop.set_exception_handler(_unless_timeout)
    return cluster


def _unless_timeout(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Dask may close its loop just as one of its own timers ends, which asyncio would log."""
    if not isinstance(context.get("exception"), TimeoutError):
        loop.default_exception_handler(context)
