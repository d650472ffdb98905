"""A job's stored plan: the layout, and how to compute any block of it."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.encoders import AnyEncoder
from geobatch.io import Location
from geobatch.settings import Settings
from geobatch.store.layout import Layout, Region, ShardedArray
from geobatch.store.quantise import SCALE_ATTRIBUTE
from geobatch.store.shards import Values

ReadInput = Callable[[Sequence[str], Region], Mapping[str, Values]]
"""Gives arrays of origin "input" over a region: from the staged input, or from a store."""


def feature_dim(feature: str) -> str:
    return f"{feature}_feature"


class Plan(Settings):
    """Everything that a task needs, as JSON. Each job has a subclass."""

    layout: Layout
    features: dict[str, AnyEncoder]
    summary: dict[str, Any] = {}  # noqa: RUF012
    """What the job found in its input, shown after a run and by `geobatch info`."""

    @property
    def task_bytes(self) -> int:
        """The most memory that a task takes: its block, temporaries and the encoded shards."""
        return 4 * max(sweep.block_bytes for sweep in self.layout.sweeps) + 64 * 2**20

    @abstractmethod
    def encode(
        self, feature: str, region: Region, inputs: Mapping[str, Values]
    ) -> Mapping[str, Values]:
        """Return the arrays that hold one feature, given the arrays that it `needs`."""

    def needs(self, feature: str) -> Sequence[str]:
        """Name the stored arrays that a feature is computed from."""
        return ()

    def read(self, scratch: Location, names: Sequence[str], region: Region) -> Mapping[str, Values]:
        """Return arrays of origin "input", from what the job staged in `scratch`."""
        raise NotImplementedError

    def constant(self, name: str) -> Values:
        """Return a whole array of origin "constant"."""
        [encoder] = (value for key, value in self.features.items() if feature_dim(key) == name)
        return np.array(list(encoder.feature_names), object)

    def block(
        self, arrays: Iterable[ShardedArray], region: Region, read: ReadInput
    ) -> Iterator[tuple[ShardedArray, Values]]:
        """Compute arrays over a region, one feature at a time. Runs, repairs and `to_xarray` all
        come through here."""
        wanted = {array.name: array for array in arrays}
        features = dict.fromkeys(array.feature for array in wanted.values() if array.feature)
        names = [name for name, array in wanted.items() if array.origin == "input"]
        names += [name for feature in features for name in self.needs(feature)]
        inputs = read(list(dict.fromkeys(names)), region) if names else {}
        for name, array in wanted.items():
            if array.origin != "encoder":
                yield array, inputs[name] if array.origin == "input" else self.constant(name)
        for feature in features:
            for name, values in self.encode(feature, region, inputs).items():
                if name in wanted:
                    yield wanted[name], values

    def agrees(self, array: ShardedArray, stored: NDArray[Any], computed: Values) -> bool:
        """Tell whether two computations of a block differ by no more than CPU types do."""
        fresh = np.asarray(computed, array.numpy_dtype)
        if SCALE_ATTRIBUTE in array.attributes:  # a value may round to either neighbour
            return bool((np.abs(stored.astype(np.int16) - fresh) <= 1).all())
        if array.feature is None or fresh.dtype.kind != "f":
            return np.array_equal(stored, fresh, equal_nan=fresh.dtype.kind == "f")
        # One block's values may all be small, so the scale is at least that of a sine.
        scale = np.fmax.reduce(np.abs(fresh), axis=None, initial=1)
        tolerance = self.features[array.feature].tolerance * float(scale)
        return np.allclose(stored, fresh, rtol=0, atol=tolerance, equal_nan=True)
