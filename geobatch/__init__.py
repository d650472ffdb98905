"""Turn places into features for machine learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from geobatch._version import __version__ as __version__

if TYPE_CHECKING:
    from geobatch import encoders as encoders
    from geobatch import interop as interop
    from geobatch import training as training
    from geobatch.encoders import Encoder as Encoder
    from geobatch.encoders import encoder as encoder
    from geobatch.errors import GeobatchError as GeobatchError
    from geobatch.frames import features as features
    from geobatch.jobs.derive import DeriveJob as DeriveJob
    from geobatch.jobs.grid import GridJob as GridJob
    from geobatch.jobs.table import TableJob as TableJob
    from geobatch.jobs.tiles import TileJob as TileJob
    from geobatch.jobs.verify import verify as verify
    from geobatch.pipeline import load_pipeline as load_pipeline
    from geobatch.query import open as open
    from geobatch.runtime.watching import cancel as cancel
    from geobatch.runtime.watching import status as status

# Names load on first use, so that `import geobatch` and `geobatch --help` are instant.
_HOMES = {
    "DeriveJob": "jobs.derive",
    "Encoder": "encoders",
    "GeobatchError": "errors",
    "GridJob": "jobs.grid",
    "TableJob": "jobs.table",
    "TileJob": "jobs.tiles",
    "cancel": "runtime.watching",
    "encoder": "encoders",
    "features": "frames",
    "load_pipeline": "pipeline",
    "open": "query",
    "status": "runtime.watching",
    "verify": "jobs.verify",
}
_SUBPACKAGES = ("encoders", "errors", "interop", "training")


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"geobatch.{name}")
    if name in _HOMES:
        return getattr(import_module(f"geobatch.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'geobatch' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(["__version__", *_HOMES, *_SUBPACKAGES])
