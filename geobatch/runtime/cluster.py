"""The cluster that a job runs on: the user's, or a local one that lasts as long as the job."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from distributed import Client, default_client

from geobatch.errors import ResourceError, SettingsError
from geobatch.runtime.local import local_cluster

ClientLike = Client | str | None
"""A client, a scheduler's address, or None for the current client or else a local cluster."""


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
        with local_cluster(workers) as cluster, Client(cluster, set_as_default=False) as local:
            yield local


def _reach(address: str) -> Client:
    try:
        return Client(address, set_as_default=False, timeout=10)
    except (OSError, ValueError) as error:
        raise ResourceError(
            f"No Dask scheduler answers at {address}. Check the address, and that it is running."
        ) from error
