"""SatCLIP's location encoder (Klemmer et al. 2025), read from its Lightning checkpoints."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import Field

from geobatch.encoders.base import Encoder
from geobatch.encoders.learned.checkpoints import open_checkpoint
from geobatch.encoders.learned.layers import Dense, Layer, residual
from geobatch.encoders.learned.network import Network, NetworkEncoder
from geobatch.encoders.learned.satclip_rounding import with_rounded_constants
from geobatch.encoders.learned.state_dict import StateDict
from geobatch.encoders.learned.weights import WeightsPath, open_weights
from geobatch.encoders.position import multiscale, simple
from geobatch.encoders.position.harmonics import SphericalHarmonics
from geobatch.io import StorageOptions

_SINGLE_SCALE: dict[str, Callable[..., Encoder]] = {
    "direct": simple.Direct,
    "cartesian3d": simple.Cartesian3D,
    "wrap": simple.Wrap,
}
_MULTISCALE: dict[str, Callable[..., Encoder]] = {
    "grid": multiscale.Space2VecGrid,
    "theory": multiscale.Space2VecTheory,
    "spherec": multiscale.SphereC,
    "spherecplus": multiscale.SphereCPlus,
    "spherem": multiscale.SphereM,
    "spheremplus": multiscale.SphereMPlus,
}
_FIRST_SIREN_GAIN = 30  # fixed in SatCLIP's code, so no checkpoint holds it


class SatCLIP(NetworkEncoder):
    """SatCLIP's location encoder, from a published model or a checkpoint of your own."""

    name = "satclip"

    weights: WeightsPath = Field(
        description="A .ckpt file, or a Hugging Face id such as microsoft/SatCLIP-ViT16-L40."
    )

    def _definition(self, storage_options: StorageOptions) -> Network:
        with (
            open_weights(self.weights, storage_options, holds="a SatCLIP checkpoint") as path,
            open_checkpoint(path) as checkpoint,
        ):
            settings = checkpoint.contents["hyper_parameters"]
            position = _position(settings)
            arrays = checkpoint.arrays(checkpoint.contents["state_dict"], "model.location.nnet.")
            layers = _layers(settings, state := StateDict(arrays))
            state.check_used()
            first = layers[0]
            first.outputs(position.width)
            if isinstance(position, SphericalHarmonics) and position.variant == "satclip":
                assert isinstance(first, Dense)
                weight = with_rounded_constants(first.weight, position.degrees)
                layers[0] = Dense.model_validate(dict(first) | {"weight": weight})
            return Network(position=position, layers=tuple(layers))


def _position(settings: Mapping[str, Any]) -> Encoder:
    kind = settings["le_type"]
    if kind in _SINGLE_SCALE:
        return _SINGLE_SCALE[kind](variant="satclip")
    if kind in _MULTISCALE:
        radii = {name: settings[name] for name in ("min_radius", "max_radius")}
        return _MULTISCALE[kind](variant="satclip", frequencies=settings["frequency_num"], **radii)
    if kind != "sphericalharmonics":
        raise ValueError(f"le_type {kind!r} is not one of SatCLIP's.")
    mode = settings["harmonics_calculation"]
    if mode not in ("analytic", "closed-form"):
        raise ValueError(f"harmonics_calculation is {mode!r}, not analytic or closed-form.")
    return SphericalHarmonics(
        degrees=settings["legendre_polys"],
        variant="satclip" if mode == "analytic" else "satclip_closed_form",
    )


def _layers(settings: Mapping[str, Any], state: StateDict) -> list[Layer]:
    match settings["pe_type"]:
        case "linear":
            return [state.dense("")]
        case "siren":
            hidden = [
                state.dense(f"layers.{index}.", "sine", 1 if index else _FIRST_SIREN_GAIN)
                for index in range(settings["num_hidden_layers"])
            ]
            return [*hidden, state.dense("last_layer.")]
        case "mlp":
            last = 2 * settings["num_hidden_layers"] + 2
            hidden = [state.dense(f"features.{index}.", "relu") for index in range(0, last, 2)]
            return [*hidden, state.dense(f"features.{last}.")]
        case "fcnet":
            blocks = [
                residual(*(state.dense(f"feats.{index}.{half}.", "relu") for half in ("w1", "w2")))
                for index in range(2, 6)
            ]
            return [state.dense("feats.0.", "relu"), *blocks, state.dense("class_emb.", bias=False)]
    raise ValueError(f"pe_type {settings['pe_type']!r} is not one of SatCLIP's.")
