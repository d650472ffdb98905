"""Training on stores: batches, spatial splits, probes, and the reference models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from geobatch.training.batches import Batches as Batches
    from geobatch.training.comparing import compare as compare
    from geobatch.training.loading import TorchDataset as TorchDataset
    from geobatch.training.loading import TorchLoader as TorchLoader
    from geobatch.training.location import train_location as train_location
    from geobatch.training.mgm.model import TileModel as TileModel
    from geobatch.training.mgm.training import train_mgm as train_mgm
    from geobatch.training.splits import Split as Split

# Names load on first use, so that only those that need PyTorch import it.
_HOMES = {
    "Batches": "batches",
    "Split": "splits",
    "TileModel": "mgm.model",
    "TorchDataset": "loading",
    "TorchLoader": "loading",
    "compare": "comparing",
    "train_location": "location",
    "train_mgm": "mgm.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
