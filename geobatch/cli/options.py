"""Options that several commands share."""

import json
from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import Parameter

Flag = Annotated[bool, Parameter(negative="", show_default=False)]
StorePath = Annotated[str, Parameter(help="The store's path or URL.")]
AsJson = Annotated[Flag, Parameter(name="--json", help="Print JSON, for scripts.")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Cluster:
    workers: int | None = None
    """Threads of the local cluster. By default, enough to keep every core busy."""
    scheduler: str | None = None
    """The address of a running Dask scheduler, to use instead."""


def show(result: object, document: Any, *, as_json: bool) -> None:
    print(json.dumps(document, indent=2) if as_json else result)
