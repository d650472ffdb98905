"""A network's layers, as data. `cpu` and `pytorch` run them."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, model_validator

from geobatch.encoders.state import Array
from geobatch.settings import Settings

Activation = Literal["identity", "relu", "sine"]

_NEGLIGIBLE = 1e-15  # of a layer's largest weight


def _check_numbers(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind == "U" or not array.size:
        raise ValueError("its weights must be numbers, at least one.")
    if not float(np.abs(array).max()) <= float(np.finfo(np.float32).max):
        raise ValueError("its weights hold NaN or infinity, as after training that diverged.")
    return array


_Weights = Annotated[Array, AfterValidator(_check_numbers)]


class Dense(Settings):
    """`activation(gain * (x @ weight.T + bias))`. A SIREN's layer has the gain ω₀."""

    kind: Literal["dense"] = "dense"
    weight: _Weights = Field(description="Shaped (outputs, inputs), as in PyTorch.")
    bias: _Weights | None = None
    activation: Activation = "identity"
    gain: float = 1.0

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        bias = self.weight.shape[:1] if self.bias is None else self.bias.shape
        if self.weight.ndim != 2 or bias != self.weight.shape[:1]:
            raise ValueError(
                "weight must be (outputs, inputs) and bias (outputs,), "
                f"but they are {self.weight.shape} and {bias}."
            )
        return self

    def outputs(self, inputs: int) -> int:
        return _outputs(self.weight, inputs)

    def scaled(self, factor: float, dtype: np.dtype[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the weight and bias, times the gain and `factor`, with negligible ones zeroed.

        Weight decay leaves subnormal numbers, which make some CPUs several times slower.
        """
        floor = _NEGLIGIBLE * float(np.abs(self.weight).max())

        def prepare(array: NDArray[Any]) -> NDArray[Any]:
            kept = np.where(np.abs(array) < floor, 0, array)
            out = np.empty(array.shape, dtype)
            np.multiply(kept, self.gain * factor, out, dtype=np.float64, casting="same_kind")
            return out

        bias = np.zeros(len(self.weight)) if self.bias is None else self.bias
        return prepare(self.weight), prepare(bias)


class Fourier(Settings):
    """The cosines, then the sines, of `2π x @ cycles.T`. The angles are float64."""

    kind: Literal["fourier"] = "fourier"
    cycles: _Weights = Field(description="Shaped (waves, inputs), in cycles per unit of input.")

    def outputs(self, inputs: int) -> int:
        return 2 * _outputs(self.cycles, inputs)


class Sum(Settings):
    """The sum of several lists of layers, each given the same input. An empty one passes it on."""

    kind: Literal["sum"] = "sum"
    branches: tuple[tuple["Layer", ...], ...] = Field(min_length=1)

    def outputs(self, inputs: int) -> int:
        widths = [output_width(branch, inputs) for branch in self.branches]
        if len(set(widths)) > 1:
            raise ValueError(f"branches that give {widths} values cannot be added.")
        return widths[0]


Layer = Annotated[Dense | Fourier | Sum, Field(discriminator="kind")]


def residual(*layers: Layer) -> Sum:
    """Return the block `x + layers(x)`."""
    return Sum(branches=((), layers))


def input_width(layers: Sequence[Layer]) -> int | None:
    """Return how many values the first layer that has weights takes."""
    if (first := next(flattened(layers), None)) is None:
        return None
    return int((first.weight if isinstance(first, Dense) else first.cycles).shape[-1])


def output_width(layers: Sequence[Layer], inputs: int) -> int:
    """Return how many values the layers give. Raise `ValueError` unless their shapes fit."""
    for layer in layers:
        inputs = layer.outputs(inputs)
    return inputs


def flattened(layers: Sequence[Layer]) -> Iterator[Dense | Fourier]:
    """Yield every layer that has weights, in all branches."""
    for layer in layers:
        if isinstance(layer, Sum):
            yield from (inner for branch in layer.branches for inner in flattened(branch))
        else:
            yield layer


def widest(layers: Sequence[Layer], inputs: int) -> int:
    """Return the most values that a point has anywhere among the layers."""
    widths = [inputs]
    for layer in layers:
        if isinstance(layer, Sum):
            widths += [widest(branch, inputs) for branch in layer.branches]
        widths.append(inputs := layer.outputs(inputs))
    return max(widths)


def _outputs(weight: NDArray[Any], inputs: int) -> int:
    if weight.shape[1:] != (inputs,):
        raise ValueError(f"weights of shape {weight.shape} cannot take {inputs} inputs.")
    return len(weight)
