"""The vectors that an encoder learns from, wherever they are, and a seeded sample of them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import Floats
from geobatch.encoders.fitting import scramble
from geobatch.errors import InputError
from geobatch.kernels.vectors import incomplete_rows

SAMPLE = 30_000
MAX_SAMPLE = 5_000_000
"""The driver holds the sample in memory."""
SEED_HELP = "Another seed draws another sample."

_MARGIN = 1.1
_WIDEST_STEP = 64


@dataclass(frozen=True)
class VectorBlock:
    """Some items whose vectors have yet to be read."""

    items: NDArray[np.int64]
    """Each one's position in the whole source."""
    weights: Floats
    """Their areas, or ones. The mean over the source is about 1."""
    read: Callable[[NDArray[np.intp]], NDArray[Any]]
    """Gives the vectors at some positions within `items`."""

    def present(self, chosen: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[Any]]:
        """Return those of the chosen positions that have a whole vector, and the vectors."""
        vectors = self.read(chosen)
        whole = ~incomplete_rows(vectors)
        return (chosen, vectors) if whole.all() else (chosen[whole], vectors[whole])


Summarise = Callable[[Iterable[VectorBlock]], NDArray[Any]]


@dataclass(frozen=True)
class VectorData:
    count: int
    """How many items there are, with the missing ones."""
    scan: Callable[[str, Summarise], Iterable[NDArray[Any]]]
    """As in `FitData`, but each summary is of a run of blocks. An empty one stands for nothing."""
    samples: dict[tuple[int, int], tuple[NDArray[Any], Floats]] = field(default_factory=dict)

    def sample(self, size: int, seed: int) -> tuple[NDArray[Any], Floats]:
        """Return up to `size` vectors, and weights with which they stand for the whole source."""
        if (size, seed) not in self.samples:
            self.samples[size, seed] = self._drawn(size, seed, f"sample {size} of seed {seed}")
        return self.samples[size, seed]

    def _drawn(self, size: int, seed: int, stage: str) -> tuple[NDArray[Any], Floats]:
        """Priority sampling (Duffield, Lund and Thorup 2007): keep the items with the least keys.

        A key is a random number over the item's weight, and is known without reading the item.
        Each round reads a band of keys, which is as wide as the gaps found so far call for.
        """
        parts: list[NDArray[Any]] = []
        low, high, rounds = 0.0, _MARGIN * (size + 10) / max(self.count, 1), 0
        while (found := sum(map(len, parts))) <= size and low < math.inf:
            if rounds:
                high *= min(_MARGIN * (size + 10) / max(found, 1), _WIDEST_STEP)
            high, rounds = (high if high < 1 else math.inf), rounds + 1
            band = partial(_within, seed, low, high)
            parts += filter(len, self.scan(f"{stage}, round {rounds}", band))
            low = high
        if not found:
            raise no_vectors()
        drawn = np.concatenate(parts)
        order = np.argsort(drawn["key"])
        # A light item had a smaller chance, and stands for those like it that were not drawn.
        least = 1 / drawn["key"][order[size]] if found > size else 0
        return drawn["vector"][order[:size]], np.maximum(drawn["weight"][order[:size]], least)


def no_vectors() -> InputError:
    return InputError(
        "There is nothing to fit to, because every place has a missing value in its input. "
        "Check the mask, and the variables that `input` names."
    )


def uniform(seed: int, positions: NDArray[np.int64]) -> Floats:
    """Return a random number from 0 up to 1 for each position."""
    hashes = scramble(scramble(np.array([seed], np.uint64)) ^ positions.view(np.uint64))
    return (hashes >> np.uint64(11)) * 2.0**-53


def _within(seed: int, low: float, high: float, blocks: Iterable[VectorBlock]) -> NDArray[Any]:
    parts = []
    for block in blocks:
        keys = uniform(seed, block.items) / block.weights
        if len(chosen := np.flatnonzero((keys >= low) & (keys < high))):
            chosen, vectors = block.present(chosen)
            fields = [("key", "f8"), ("weight", "f8"), ("vector", vectors.dtype, vectors.shape[1:])]
            parts.append(part := np.empty(len(chosen), fields))
            part["key"], part["weight"] = keys[chosen], block.weights[chosen]
            part["vector"] = vectors
    return np.concatenate(parts) if parts else np.empty(0)
