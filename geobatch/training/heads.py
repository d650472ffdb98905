"""The heads of a location model, as PyTorch modules that turn into a `network`'s layers."""

import math
from collections.abc import Sequence

from geobatch.encoders.learned.layers import Activation, Dense, Sum, residual
from geobatch.training.options import Head
from geobatch.training.pytorch import nn, torch

DEPTHS = {"linear": 0, "siren": 3, "fcnet": 4}


class DenseModule(nn.Linear):
    def __init__(self, inputs: int, outputs: int, activation: Activation = "identity") -> None:
        super().__init__(inputs, outputs)
        self.activation = activation

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = super().forward(x)
        return (
            x.sin() if self.activation == "sine" else x.relu() if self.activation == "relu" else x
        )


class ResidualModule(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        out: torch.Tensor = x + super().forward(x)  # type: ignore[no-untyped-call]
        return out


def build(head: Head, *, inputs: int, outputs: int, width: int, depth: int) -> nn.Sequential:
    """Return a head for inputs that are centred, with a mean squared length of 1."""
    if head == "linear":
        return nn.Sequential(DenseModule(inputs, outputs))
    first = DenseModule(inputs, width, "sine" if head == "siren" else "relu")
    nn.init.normal_(first.weight, std=1.0)
    hidden: list[nn.Module] = []
    if head == "siren":
        for _ in range(depth - 1):
            hidden.append(layer := DenseModule(width, width, "sine"))
            # Sitzmann et al. 2020: every layer's sines then get arguments of the same spread.
            nn.init.uniform_(layer.weight, -math.sqrt(6 / width), math.sqrt(6 / width))
    else:
        for _ in range(depth):  # Mac Aodha et al. 2019
            hidden.append(ResidualModule(*(DenseModule(width, width, "relu") for _ in range(2))))
    return nn.Sequential(first, *hidden, DenseModule(width, outputs))


def as_layers(modules: Sequence[nn.Module]) -> list[Dense | Sum]:
    def convert(module: nn.Module) -> Dense | Sum:
        if not isinstance(module, DenseModule):
            return residual(*map(convert, module.children()))
        weight, bias = (one.detach().cpu().numpy() for one in (module.weight, module.bias))
        return Dense(weight=weight, bias=bias, activation=module.activation)

    return list(map(convert, modules))
