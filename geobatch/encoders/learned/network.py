"""A position encoder followed by layers: the form that every loader produces."""

import json
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from geobatch.coordinates import Floats
from geobatch.encoders.base import Encoder
from geobatch.encoders.learned.base import LearnedEncoder, Part, numbered_features
from geobatch.encoders.learned.cpu import CpuPass, VectorPass, multiply_adds
from geobatch.encoders.learned.layers import (
    Dense,
    Fourier,
    Layer,
    Sum,
    flattened,
    input_width,
    output_width,
)
from geobatch.encoders.learned.pytorch import TorchPass
from geobatch.encoders.learned.weights import WeightsPath, open_weights
from geobatch.encoders.recipes import AnyEncoder
from geobatch.encoders.state import digest
from geobatch.encoders.vectors.base import VectorEncoder
from geobatch.errors import SettingsError
from geobatch.io import FileInfo, PathLike, StorageOptions, locate

_METADATA_KEY = "geobatch.network.1"
_SAVED = {"position", "layers", "names", "resolves_km", "normalize"}
# The multiply-adds for one point beside which looking it up, and copying its vector, are cheap.
_COSTLY, _COSTLY_PER_OUTPUT = 30_000, 200


class NetworkEncoder(LearnedEncoder):
    """An encoder that runs as a `Network`, which it reads when it is first needed."""

    fills_float16 = True

    device: str = Field(
        default="cpu",
        pattern=r"^(cpu|torch:cpu|cuda(:[0-9]{1,2})?)$",
        description="cpu needs no PyTorch. cuda, cuda:1 and torch:cpu run the layers in PyTorch.",
    )

    @abstractmethod
    def _definition(self, storage_options: StorageOptions) -> "Network":
        """Read the network. This encoder's dtype and device then replace its own."""

    def _read(self, storage_options: StorageOptions) -> "Network":
        network = self._definition(storage_options)
        if network is self:
            return network
        chosen = {"normalize": self.normalize} if "normalize" in self.model_fields_set else {}
        return network.replace(dtype=self.dtype, device=self.device, **chosen)

    @property
    def feature_names(self) -> list[str]:
        network: Network = self.resolved()
        return list(network.names or numbered_features(network._outputs()))

    @property
    def feature_lengths_km(self) -> Floats | None:
        network: Network = self.resolved()
        finest = network.resolves_km or network._position().finest_km
        return None if finest is None else np.full(self.width, finest)

    def save(self, path: PathLike, storage_options: StorageOptions = None) -> None:
        """Write one safetensors file, with the layers as JSON in its header."""
        from safetensors.numpy import save

        arrays: dict[str, NDArray[Any]] = {}
        network = self.resolved(storage_options)
        layout = network.model_dump_json(include=_SAVED, context=arrays)
        locate(path, storage_options).write(save(arrays, {_METADATA_KEY: layout}))

    @property
    def same_in_any_batch(self) -> bool:
        return self.device == "cpu"

    def _is_costly(self) -> bool:
        network: Network = self.resolved()
        work = multiply_adds(network._position(), network.layers, on_a_grid=False)
        return network._has_plain_position() and work >= _COSTLY + _COSTLY_PER_OUTPUT * self.width

    def _parts(self) -> tuple[Part, ...]:
        network: Network = self.resolved()
        return network._branches()

    def _fill(self, out: NDArray[Any], /, *, lon: Floats, lat: Floats) -> None:
        self.resolved()._pass.fill(out, lon, lat)

    def _fill_grid(self, out: NDArray[Any], /, *, lon: Floats, lat: Floats) -> None:
        self.resolved()._pass.fill_grid(out, lon, lat)


class Network(NetworkEncoder, VectorEncoder):
    """Layers after a position encoder, or over stored vectors: linear, SIREN, MLP or summed."""

    name = "network"

    weights: WeightsPath | None = Field(
        default=None, description="A file that `save` wrote, in place of position and layers."
    )
    position: AnyEncoder | None = Field(
        default=None,
        description="The encoder that feeds the layers. Without one, they take `input`.",
    )
    layers: tuple[Layer, ...] = Field(
        default=(), description="Dense, Fourier and Sum layers, in order."
    )
    names: tuple[str, ...] | None = Field(
        default=None, description="Of the outputs. Default: e0, e1, ..."
    )
    resolves_km: float | None = Field(
        default=None, gt=0, description="The finest length, where it is not the position encoder's."
    )

    @model_validator(mode="after")
    def _check_layers(self) -> Self:
        if self.weights and not (self.position or self.layers or self.names or self.resolves_km):
            return self
        if self.weights or not (self.layers if self.position else input_width(self.layers)):
            raise ValueError("give either weights, the path of a file, or position and layers.")
        if position := self.position:
            position.require_fitted()
            if self.input:
                raise ValueError("give either position or input, since both would feed the layers.")
            if set(position.inputs) != {"lon", "lat"} or position.output_dtype.kind != "f":
                raise ValueError(
                    f"{position.label()} cannot feed layers. "
                    "Choose a position encoder that turns lon and lat into floats."
                )
        outputs = self._outputs()
        if self.names is not None and not len(self.names) == len(set(self.names)) == outputs:
            raise ValueError(f"names must be {outputs} different names, one for each output.")
        return self

    @property
    def width(self) -> int:
        network: Network = self.resolved()
        return network._outputs()

    @property
    def takes_vectors(self) -> bool:
        return bool(self.input or (self.layers and not self.position))

    @property
    def feature_lengths_km(self) -> Floats | None:
        return None if self.takes_vectors else super().feature_lengths_km

    def input_files(self, storage_options: StorageOptions = None) -> list[FileInfo]:
        position = self.resolved(storage_options).position
        return list(position.input_files(storage_options)) if position else []

    def bound(self, storage_options: StorageOptions) -> Self:
        position = self.position and self.position.bound(storage_options)
        return self if position is self.position else self.replace(position=position)

    def _definition(self, storage_options: StorageOptions) -> "Network":
        if self.weights:
            saved = _read_saved(self.weights, storage_options)
            return saved.replace(input=self.input, widths=self.widths)
        position = self.position and self.position.resolved(storage_options)
        return self if position is self.position else self.replace(position=position)

    def _position(self) -> Encoder:
        assert self.position is not None
        return self.position

    def _outputs(self) -> int:
        return output_width(self.layers, self._values_needed or self._position().width)

    @property
    def _values_needed(self) -> int | None:
        network: Network = self.resolved() if self.weights else self
        return None if network.position else input_width(network.layers)

    def _is_costly(self) -> bool:
        return not self.resolved().takes_vectors and super()._is_costly()

    def _fill(self, out: NDArray[Any], /, **inputs: NDArray[Any]) -> None:
        network: Network = self.resolved()
        if not network.takes_vectors:
            return super()._fill(out, **inputs)
        if not self.takes_vectors:
            raise SettingsError(f"{self.weights} is a network over vectors. Give it `input`.")
        return network._vector_pass.fill(out, self._joined(inputs))

    @cached_property
    def _vector_pass(self) -> VectorPass | TorchPass:
        width, dtype = self._values_needed or 0, np.promote_types(self.output_dtype, np.float32)
        if self.device == "cpu":
            return VectorPass(self.layers, width, normalize=self.normalize)
        return TorchPass(width, self.layers, dtype, normalize=self.normalize, device=self.device)

    def _has_plain_position(self) -> bool:
        """Tell a built-in formula of lon and lat from a lookup or a user's class."""
        return type(self._position()).__module__.startswith("geobatch.encoders.position.")

    def _branches(self) -> tuple[Part, ...]:
        position, finest_km = self._position(), self.finest_km
        if not (finest_km and self._has_plain_position()):
            return ()  # a lookup, or a user's class, may jump anywhere
        first, branches = self.layers[0], [self._unrounded()]
        if len(self.layers) == 1 and isinstance(first, Sum) and all(first.branches):
            branches = [self._unrounded(layers=layers) for layers in first.branches]
        # Branches that start with waves are as much coarser as their waves are slower.
        starts = [branch.layers[0] for branch in branches]
        cycles = [np.abs(one.cycles).max() if isinstance(one, Fourier) else 0 for one in starts]
        scales = np.max(cycles) / np.array(cycles) if all(cycles) else np.ones(len(branches))
        return tuple(
            Part(
                branch,
                finest_km=finest_km * float(scale),
                taps=4 if _has_kinks(branch.layers) else 8,
                cost=multiply_adds(position, branch.layers, on_a_grid=False),
                cost_on_a_grid=multiply_adds(position, branch.layers, on_a_grid=True),
            )
            for branch, scale in zip(branches, scales, strict=True)
        )

    @cached_property
    def _pass(self) -> CpuPass | TorchPass:
        dtype, position = np.promote_types(self.output_dtype, np.float32), self._position()
        if dtype == np.float64 and position.dtype == "float32":
            position = position.replace(dtype="float64")
        if self.device == "cpu":
            return CpuPass(position, self.layers, dtype, normalize=self.normalize)
        return TorchPass(position, self.layers, dtype, normalize=self.normalize, device=self.device)


def _has_kinks(layers: Sequence[Layer]) -> bool:
    return any(isinstance(one, Dense) and one.activation == "relu" for one in flattened(layers))


def _read_saved(weights: str, storage_options: StorageOptions) -> Network:
    from safetensors import safe_open

    with (
        open_weights(weights, storage_options, holds="a saved network") as path,
        safe_open(path, "numpy") as file,
    ):

        def resolve(value: dict[str, Any]) -> Any:
            if list(value) != ["$array"]:
                return value
            array = file.get_tensor(value["$array"])
            if digest(array) != value["$array"]:
                raise ValueError("some of its weights have been altered.")
            return array

        layout = (file.metadata() or {}).get(_METADATA_KEY)
        if layout is None:
            raise ValueError("it does not describe its layers, as a file from `save` does.")
        fields = json.loads(layout, object_hook=resolve)
        return Network(**{name: fields[name] for name in _SAVED})
