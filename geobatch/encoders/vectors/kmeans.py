"""Clusters of similar vectors."""

import math
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from geobatch.coordinates import Floats
from geobatch.encoders.base import DTYPE_HELP
from geobatch.encoders.learned.cpu import VectorPass
from geobatch.encoders.learned.layers import Dense
from geobatch.encoders.state import Array
from geobatch.encoders.vectors.base import VectorEncoder, Vectors
from geobatch.encoders.vectors.fitting import MAX_SAMPLE, SAMPLE, SEED_HELP, VectorData, uniform
from geobatch.errors import InputError
from geobatch.kernels.vectors import move_members, squared_distances

_PLACES_A_CLUSTER = 50
_FIRST_PLACES_A_CLUSTER = 200
_MOST_ROUNDS = 300
_SETTLED = 1e-4  # a round that gains less than this share of the squared distances is the last


class KMeans(VectorEncoder):
    """The nearest of some centres, found by k-means. Cluster 0 is the largest."""

    name = "kmeans"
    always_fits = True
    settled_by_fitting: ClassVar = {"centres": ("clusters", "sample", "seed")}

    clusters: int = Field(default=8, ge=1, le=10_000, description="How many.")
    sample: int | None = Field(
        default=None,
        ge=1,
        le=MAX_SAMPLE,
        description=f"How many places to fit to. Default: {SAMPLE:,}, or {_PLACES_A_CLUSTER} for "
        "each cluster if that is more.",
    )
    seed: int = Field(default=0, ge=0, lt=2**64, description=SEED_HELP)
    dtype: Literal["int16", "int32", "int64"] = Field(default="int16", description=DTYPE_HELP)
    centres: Array | None = Field(
        default=None, repr=False, description="Shaped (clusters, values). Fitting sets it."
    )

    @property
    def feature_names(self) -> list[str]:
        return ["cluster"]

    @property
    def class_names(self) -> dict[int, str]:
        count = self.clusters if self.centres is None else len(self.centres)
        return {number: f"cluster {number}" for number in range(count)}

    @property
    def needs_fit(self) -> bool:
        return self.centres is None

    @property
    def _values_needed(self) -> int | None:
        return None if self.centres is None else int(self.centres.shape[1])

    def fitted_to(self, data: VectorData) -> Self:
        if not self.needs_fit:
            return self
        size = self.sample or max(SAMPLE, _PLACES_A_CLUSTER * self.clusters)
        vectors, weights = data.sample(size, self.seed)
        mean = np.average(vectors[:SAMPLE], 0).astype(vectors.dtype)
        vectors = vectors - mean
        # The sample is in random order, and most of the way can be gone with the start of it.
        first = slice(_FIRST_PLACES_A_CLUSTER * self.clusters)
        if len(centres := self._seeds(vectors[first], weights[first])) == self.clusters:
            centres, _ = _settled(vectors[first], weights[first], centres)
        elif len(centres := self._seeds(vectors, weights)) < self.clusters:
            raise InputError(
                f"kmeans cannot find {self.clusters:,} clusters, because its sample has only "
                f"{len(centres):,} different vectors. Ask for fewer, or for a larger sample."
            )
        centres, sizes = _settled(vectors, weights, centres)
        return self.replace(centres=centres[np.argsort(-sizes, kind="stable")] + mean)

    def _seeds(self, vectors: Vectors, weights: Floats) -> Floats:
        """Greedy k-means++: draw far vectors more often, and keep the best of a few each time."""
        trials = 2 + int(math.log(self.clusters))
        draws = uniform(self.seed, -1 - np.arange(self.clusters * trials)).reshape(-1, trials)
        chosen: list[int] = []
        nearest = np.full(len(vectors), np.inf)
        for shares in draws:
            chances = np.cumsum(weights * nearest if chosen else weights)
            if not chances[-1]:
                break
            tried = chances.searchsorted(shares * chances[-1], "right")
            after = np.minimum(nearest, squared_distances(vectors, vectors[tried]))
            best = int((after @ weights).argmin())
            nearest = after[best]
            chosen.append(tried[best])
        return vectors[chosen].astype(np.float64)

    @cached_property
    def _pass(self) -> VectorPass:
        assert self.centres is not None
        return _closeness(self.centres)

    def _fill(self, out: NDArray[Any], /, **inputs: NDArray[Any]) -> None:
        for rows, scores in self._pass.batches(self._joined(inputs)):
            out[rows, 0] = scores.argmax(axis=1)


def _closeness(centres: Floats) -> VectorPass:
    """A layer whose largest output is that of the nearest centre.

    It measures from the centres' mean, so that a large common part costs no digits.
    """
    offsets = centres - (middle := centres.mean(axis=0))
    bias = -np.square(offsets).sum(axis=1) / 2 - offsets @ middle
    return VectorPass([Dense(weight=offsets, bias=bias)], centres.shape[1])


def _settled(vectors: Vectors, weights: Floats, centres: Floats) -> tuple[Floats, Floats]:
    """Lloyd's algorithm. Return the centres, and the weight of each one's members."""
    members, nearest = np.full(len(vectors), -1), np.empty(len(vectors), np.int64)
    sums = np.zeros_like(centres)
    squares, before = np.einsum("ij,ij->i", vectors, vectors) @ weights, math.inf
    for _ in range(_MOST_ROUNDS):
        for rows, scores in _closeness(centres).batches(vectors):
            nearest[rows] = scores.argmax(axis=1)
        move_members(sums, members, nearest, vectors, weights)
        sizes = np.bincount(members, weights, len(centres))
        filled = sizes > 0
        centres[filled] = sums[filled] / sizes[filled, None]
        spread = squares - np.square(centres).sum(axis=1) @ sizes
        if before - spread <= _SETTLED * abs(spread):
            break
        before = spread
    return centres, sizes
