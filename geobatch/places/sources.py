"""What a derive job reads: the vectors and columns of a store, or of anyone's Dataset."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from geobatch.encoders.vectors.base import Vectors
from geobatch.io import Location
from geobatch.quantise import SCALE_ATTRIBUTE, dequantise
from geobatch.settings import Value
from geobatch.store import picking
from geobatch.store.layout import Region, ShardedArray
from geobatch.store.reading import Store
from geobatch.store.shards import Values

Indices = NDArray[np.intp]


class SourceVariable(Value):
    dims: tuple[str, ...]
    """The source's dimensions of time and place that it lies along, in that order."""
    width: int
    is_vector: bool
    """Whether it has a dimension of features, and its values are no ids or classes."""
    grain: tuple[int, ...]
    """Along each of `dims`, how many neighbours cost no more to read than one."""
    labels: tuple[str, ...] = Field(default=(), exclude=True)
    """The names of its features, if it has several or a dimension for them."""
    is_double: bool = False
    """Whether it is read as float64."""


class DerivedInput(ABC):
    """Safe to read from several threads."""

    @abstractmethod
    def window(self, name: str, region: Region) -> Vectors:
        """Return a variable with a row for each item of a region, with NaN where it is missing.

        The region has exactly the variable's `dims`.
        """

    def take(self, name: str, region: Region, chosen: Indices) -> Vectors:
        """Return some rows of `window`."""
        return self.window(name, region)[chosen]

    @abstractmethod
    def columns(self, names: Sequence[str], region: Region) -> Mapping[str, Values]:
        """Return columns of a table as a store holds them."""


@dataclass(frozen=True)
class ShardedInput(DerivedInput):
    """Arrays in geobatch's own shards."""

    location: Location
    arrays: Mapping[str, ShardedArray]
    store: Store | None = None

    def window(self, name: str, region: Region) -> Vectors:
        array = self.arrays[name]
        if array.dims[-1] in region:
            levels = picking.cell_vectors(self.location, array, region)
        else:
            [levels] = picking.windows(self.location, array, [region])
        scales = self._scales(array)
        factors = picking.windows(self.location, scales, [region])[0].ravel() if scales else None
        return self._decoded(array, levels.reshape(math.prod(extents(region)), -1), factors)

    def take(self, name: str, region: Region, chosen: Indices) -> Vectors:
        within = np.unravel_index(chosen, extents(region))
        points = {dim: at + region[dim].start for dim, at in zip(region, within, strict=True)}
        levels = picking.take(self.location, array := self.arrays[name], points)
        scales = self._scales(array)
        factors = picking.take(self.location, scales, points) if scales else None
        return self._decoded(array, levels.reshape(len(chosen), -1), factors)

    def columns(self, names: Sequence[str], region: Region) -> Mapping[str, Values]:
        found = {}
        for name in names:
            array = self.arrays[name]
            window = dict(zip(array.dims, region.values(), strict=True))
            [found[name]] = picking.windows(self.location, array, [window])
        self._check_unreplaced()
        return found

    def _scales(self, array: ShardedArray) -> ShardedArray | None:
        return self.arrays.get(array.attributes.get(SCALE_ATTRIBUTE, ""))

    def _decoded(self, array: ShardedArray, stored: NDArray[Any], scales: Any) -> Vectors:
        self._check_unreplaced()
        values: Vectors = dequantise(stored, scales)
        return values if values.dtype.kind == "f" else with_nan(values, array.fill_value)

    def _check_unreplaced(self) -> None:
        if self.store:
            self.store.check_unreplaced()


def extents(region: Region) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in region.values())


def with_nan(integers: NDArray[Any], missing: int | None) -> Vectors:
    floats: Vectors = integers.astype(np.promote_types(integers.dtype, np.float32))
    if missing is not None:
        floats[integers == missing] = np.nan
    return floats
