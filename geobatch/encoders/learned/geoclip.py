"""GeoCLIP's location encoder (Vivanco Cepeda et al. 2023)."""

import math
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from geobatch.coordinates import EARTH_RADIUS_KM
from geobatch.encoders.learned.checkpoints import open_checkpoint
from geobatch.encoders.learned.layers import Fourier, Layer, Sum
from geobatch.encoders.learned.network import Network, NetworkEncoder
from geobatch.encoders.learned.state_dict import StateDict
from geobatch.encoders.learned.weights import GEOCLIP_ID, WeightsPath, open_weights
from geobatch.encoders.position.equal_earth import EqualEarth
from geobatch.io import StorageOptions

_KM_PER_UNIT = math.pi * EARTH_RADIUS_KM  # along the equator


class GeoCLIP(NetworkEncoder):
    """GeoCLIP's pretrained location encoder: 512 features, aligned with CLIP image embeddings."""

    name = "geoclip"

    weights: WeightsPath | None = Field(
        default=None,
        description="A .pth or .safetensors file, or a Hugging Face id. Default: the file in an "
        f"installed geoclip package, or else {GEOCLIP_ID}.",
    )

    def _definition(self, storage_options: StorageOptions) -> Network:
        if self.weights is None:
            return self.replace(weights=_installed_weights() or GEOCLIP_ID)._definition(None)
        with open_weights(self.weights, storage_options, holds="GeoCLIP's weights") as path:
            state = StateDict(_read_arrays(path))
            branches: list[tuple[Layer, ...]] = []
            cycles = 0.0
            while not branches or f"LocEnc{len(branches)}.capsule.0.b" in state.remaining:
                prefix = f"LocEnc{len(branches)}."
                waves = Fourier(cycles=state.remaining.pop(f"{prefix}capsule.0.b"))
                hidden = [state.dense(f"{prefix}capsule.{index}.", "relu") for index in (1, 3, 5)]
                branches.append((waves, *hidden, state.dense(f"{prefix}head.0.")))
                cycles = max(cycles, float(np.abs(waves.cycles).max()))
            state.check_used()
            return Network(
                position=EqualEarth(dtype="float64"),  # 1,000 cycles would show float32's error
                layers=(Sum(branches=tuple(branches)),),
                resolves_km=_KM_PER_UNIT / (2 * cycles),
            )


def _installed_weights() -> str | None:
    """Look inside the geoclip package without importing it, which would import PyTorch."""
    package = find_spec("geoclip")
    folders = (package and package.submodule_search_locations) or []
    files = (Path(folder, "model/weights/location_encoder_weights.pth") for folder in folders)
    return next((str(file) for file in files if file.is_file()), None)


def _read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    if is_safetensors:
        from safetensors.numpy import load_file

        return load_file(path)
    with open_checkpoint(path) as checkpoint:
        return checkpoint.arrays(checkpoint.contents, "")
