"""The cluster that a job runs on: the user's, or a local one that lasts as long as the job."""

import json
import os
import ssl
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import dask.config
from distributed import Client, Security, default_client
from distributed.deploy.cluster import Cluster

from geobatch.errors import ResourceError, SettingsError
from geobatch.io import PathLike
from geobatch.runtime.local import local_cluster

ClientLike = Client | Cluster | PathLike | None
"""A client, a cluster, a scheduler's address or its scheduler file. None stands for the current
client, or else a local cluster."""

_CONNECT_SECONDS = 10


@contextmanager
def connect(
    client: ClientLike = None,
    workers: int | None = None,
    security: Security | None = None,
    *,
    urls: Iterable[str] = (),
) -> Iterator[Client]:
    """`urls` are what the work reads and writes, which decide how many threads wait for them."""
    if workers is not None and (client is not None or workers < 1):
        raise SettingsError("Give either a number of local workers, 1 or more, or a cluster.")
    if client is None and workers is None:
        with suppress(ValueError):
            client = default_client()
    if isinstance(client, Client):
        if client.asynchronous or client.status != "running":
            raise SettingsError("The Dask client is closed or asynchronous. Give a blocking one.")
        yield client
    elif client is not None:
        with _reach(client, security) as connected:
            yield connected
    else:
        remote = any("://" in url for url in urls)
        with (
            local_cluster(workers, remote=remote) as cluster,
            Client(cluster, set_as_default=False) as local,
        ):
            yield local


def in_this_process(client: Client) -> bool:
    return client.scheduler is not None and str(client.scheduler.address).startswith("inproc://")


def lasting(client: ClientLike) -> ClientLike:
    """Return the cluster for a run that is to outlive this process."""
    with suppress(ValueError):
        return client or dask.config.get("scheduler-address", None) or default_client()
    raise SettingsError(
        "A submitted job needs a cluster that carries on without this process. "
        "Give --scheduler (client=), or use run."
    )


def _reach(cluster: Cluster | PathLike, security: Security | None) -> Client:
    target = _address(os.fspath(cluster)) if isinstance(cluster, str | os.PathLike) else cluster
    name: Any = getattr(target, "scheduler_address", target)
    try:
        if name.startswith("tls://") and target is name:
            security = security or Security()
            if not security.get_connection_args("client")["ssl_context"]:
                raise SettingsError(
                    f"{name} needs certificates. Give --tls-ca-file, --tls-cert and --tls-key, "
                    "or set distributed.comm.tls in Dask's configuration."
                )
        return Client(target, security=security, set_as_default=False, timeout=_CONNECT_SECONDS)
    except SettingsError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        cause = error if isinstance(error, ssl.SSLError) else error.__cause__ or error
        raise ResourceError(
            f"No Dask scheduler answers at {name} ({cause}). "
            "Check the address and any certificates, and that it is running."
        ) from error


def _address(text: str) -> str:
    """Return an address as it is, or the one in a scheduler file."""
    if "://" in text or text.rpartition(":")[2].isdecimal():
        return text
    try:
        return str(json.loads(Path(text).expanduser().read_bytes())["address"])
    except OSError, ValueError, KeyError, TypeError:
        raise SettingsError(
            f"{text} is neither an address, such as tcp://host:8786, nor the scheduler file of a "
            "running scheduler."
        ) from None
