"""The cluster that a job runs on: the user's, or a local one that lasts as long as the job."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, default_client
from distributed.comm import inproc
from distributed.system import MEMORY_LIMIT

from geobatch.errors import ResourceError, SettingsError

ClientLike = Client | str | None
"""A client, a scheduler's address, or None for the current client or else a local cluster."""

# Nobody looks at a cluster that lasts for one job, and these slow its start and its tasks.
_UNWATCHED = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}


@contextmanager
def connect(client: ClientLike = None, workers: int | None = None) -> Iterator[Client]:
    if workers is not None and (client is not None or workers < 1):
        raise SettingsError("Give either a number of local workers, 1 or more, or a cluster.")
    if client is None and workers is None:
        with suppress(ValueError):
            client = default_client()
    if isinstance(client, Client):
        yield client
    elif client is not None:
        with _reach(client) as connected:
            yield connected
    else:
        with _local_cluster(workers) as cluster, Client(cluster, set_as_default=False) as local:
            yield local


def _reach(address: str) -> Client:
    try:
        return Client(address, set_as_default=False, timeout=10)
    except (OSError, ValueError) as error:
        raise ResourceError(
            f"No Dask scheduler answers at {address}. Check the address, and that it is running."
        ) from error


def _local_cluster(workers: int | None) -> LocalCluster:
    # Threads: kernels, codecs and I/O release the GIL, and processes take seconds to start.
    # A spare thread for every two cores keeps those busy while others wait for the disk.
    threads = workers or max(min(CPU_COUNT + -(-CPU_COUNT // 2), MEMORY_LIMIT // 2**29), 1)
    # Dask would name the in-process channel after its route to a public DNS server.
    inproc.global_manager._ip = inproc.global_manager._ip or "127.0.0.1"
    with dask.config.set(_UNWATCHED):
        return LocalCluster(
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
