"""The cluster that a job runs on: the user's, or a local one that lasts as long as the job."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster
from distributed.system import MEMORY_LIMIT

from geobatch.errors import ResourceError, SettingsError

ClientLike = Client | str | None
"""A client, a scheduler's address, or None for a local cluster."""


@contextmanager
def connect(client: ClientLike = None, workers: int | None = None) -> Iterator[Client]:
    if workers is not None and (client is not None or workers < 1):
        raise SettingsError("Give either a number of local workers, 1 or more, or a cluster.")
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
    return LocalCluster(
        n_workers=1,
        threads_per_worker=threads,
        processes=False,
        host="127.0.0.1",
        # The default would listen on every interface.
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        # With a limit, the worker would pause for good over memory that the user's notebook holds.
        memory_limit=0,
        # The driver reports a task's error itself.
        silence_logs=logging.CRITICAL,
    )
