"""GeoCLIP's location encoder (Vivanco Cepeda et al. 2023)."""

import math
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from geobatch.coordinates import EARTH_RADIUS_KM, Floats
from geobatch.encoders.base import DTYPE_HELP, Encoder
from geobatch.encoders.learned.checkpoints import open_checkpoint
from geobatch.encoders.learned.layers import Fourier, Layer, Sum
from geobatch.encoders.learned.network import Network, NetworkEncoder
from geobatch.encoders.learned.state_dict import StateDict
from geobatch.encoders.learned.weights import GEOCLIP_ID, WeightsPath, open_weights
from geobatch.io import StorageOptions

_A1, _A2, _A3, _A4 = 1.340264, -0.081106, 0.000893, 0.003796
_SCALE = 66.50336 / 180
_KM_PER_UNIT = math.pi * EARTH_RADIUS_KM  # along the equator


class EqualEarth(Encoder):
    """The Equal Earth projection (Šavrič et al. 2019), with x from -1 to 1 as GeoCLIP has it."""

    name = "equal_earth"

    dtype: Literal["float32", "float64"] = Field(default="float32", description=DTYPE_HELP)

    @property
    def feature_names(self) -> list[str]:
        return ["x", "y"]

    def _fill(self, out: NDArray[Any], /, *, lon: Floats, lat: Floats) -> None:
        angle = np.arcsin(math.sqrt(0.75) * np.sin(np.radians(lat)))
        square = angle * angle
        sixth = square * square * square
        slope = _A1 + 3 * _A2 * square + sixth * (7 * _A3 + 9 * _A4 * square)
        out[:, 0] = _SCALE / math.sqrt(0.75) * np.radians(lon) * np.cos(angle) / slope
        out[:, 1] = _SCALE * angle * (_A1 + _A2 * square + sixth * (_A3 + _A4 * square))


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
                position=EqualEarth(
                    dtype="float64"
                ),  # a thousand cycles would show float32's error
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
