"""Options that several commands share."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from geobatch.errors import SettingsError

if TYPE_CHECKING:
    from distributed import Client

Flag = Annotated[bool, Parameter(negative="", show_default=False)]
StorePath = Annotated[str, Parameter(help="The store's path or URL.")]
Output = Annotated[
    str | None,
    Parameter(
        alias="-o", help="The store to write: a path or URL. Rows may go to a .parquet file."
    ),
]
Overwrite = Annotated[Flag, Parameter(help="Replace what is there, even if the same job wrote it.")]
PipelineOutput = Annotated[
    str | None,
    Parameter(alias="-o", help="The pipeline's store, or the folder for the stores of its steps."),
]
OverwriteFrom = Annotated[
    int | None, Parameter(help="Overwrite this step of a pipeline and the later ones, from 1.")
]
AsJson = Annotated[Flag, Parameter(name="--json", help="Print JSON, for scripts.")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Scheduler:
    scheduler: str | None = None
    """A running Dask scheduler: its address, or its scheduler file."""
    tls_ca_file: str | None = None
    """For a tls:// scheduler: the certificate of the cluster's authority."""
    tls_cert: str | None = None
    """For a tls:// scheduler: this client's certificate."""
    tls_key: str | None = None
    """For a tls:// scheduler: that certificate's key, unless the same file holds it."""

    @contextmanager
    def connected(self) -> Iterator["Client | None"]:
        """Give a client of the scheduler, or None if no scheduler is named."""
        files = {"tls_ca_file": self.tls_ca_file, "tls_client_cert": self.tls_cert}
        given = {
            key: file for key, file in (files | {"tls_client_key": self.tls_key}).items() if file
        }
        if given and not self.scheduler:
            raise SettingsError("Certificates are for a scheduler. Name it with --scheduler.")
        for file in given.values():
            if not Path(file).is_file():
                raise SettingsError(f"There is no certificate or key at {file}. Check the path.")
        if not self.scheduler:
            yield None
            return
        from distributed import Security

        from geobatch.runtime.cluster import connect

        security = Security(require_encryption=True, **given) if given else None
        with connect(self.scheduler, security=security) as client:
            yield client


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Cluster(Scheduler):
    workers: int | None = None
    """Threads of the local cluster that runs if no scheduler is named. By default, enough to keep
    every core busy."""


def show(result: object, document: Any, *, as_json: bool) -> None:
    print(json.dumps(document, indent=2) if as_json else result)
