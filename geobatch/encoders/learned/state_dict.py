"""PyTorch's flat names for a model's weights, turned into layers."""

from typing import Any

from numpy.typing import NDArray

from geobatch.encoders.learned.layers import Activation, Dense


class StateDict:
    """Hands each array out once, so that a model with more layers than expected is noticed."""

    def __init__(self, arrays: dict[str, NDArray[Any]]) -> None:
        self.remaining = arrays

    def dense(
        self,
        prefix: str,
        activation: Activation = "identity",
        gain: float = 1,
        *,
        bias: bool = True,
    ) -> Dense:
        return Dense(
            weight=self.remaining.pop(f"{prefix}weight"),
            bias=self.remaining.pop(f"{prefix}bias") if bias else None,
            activation=activation,
            gain=gain,
        )

    def check_used(self) -> None:
        if self.remaining:
            raise ValueError(f"such a model has no place for its weights {min(self.remaining)!r}.")
