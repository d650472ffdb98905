"""What a Dataset was opened from, and how to tell that it still shows that unchanged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import xarray as xr

from geobatch.encoders import Encoder
from geobatch.query.direct import DirectArray
from geobatch.store.reading import Store

_KEY = "geobatch"


@dataclass(frozen=True, eq=False, repr=False)
class Origin:
    """The stores or files behind a Dataset."""

    opened: xr.Dataset
    """The Dataset as it was opened, out of the user's reach."""
    arrays: Mapping[str, DirectArray]
    """The variables that can be read as they are, without Dask."""
    stores: Mapping[str, Sequence[Store]]
    """For each variable of a job, the stores that hold its rows, in order."""
    features: Mapping[str, Store]
    """For each feature, a store that has its encoder."""

    @staticmethod
    def of(dataset: xr.Dataset) -> "Origin | None":
        found = dataset.encoding.get(_KEY)
        return found if isinstance(found, Origin) else None

    def dataset(self) -> xr.Dataset:
        """Return a Dataset for the user, which remembers where it is from."""
        dataset = self.opened.copy(deep=True)  # an assignment changes a Dask array in place
        for name, store in self.features.items():
            dataset.variables[name].encoding[_KEY] = store.fingerprint
        dataset.encoding[_KEY] = self
        return dataset

    def shows(self, dataset: xr.Dataset, name: str) -> bool:
        """Tell whether a variable holds the whole stored array of that name."""
        stored = self.opened.variables.get(name)
        return stored is not None and same_history(dataset.variables[name], stored)

    def is_foreign(self, dataset: xr.Dataset, name: str) -> bool:
        """Tell whether a variable is known to come from another store."""
        own = self.features[name].fingerprint if name in self.features else None
        encoding = dataset.variables[name].encoding if name in dataset.variables else {}
        return bool(encoding.get(_KEY, own) != own)

    def encoder(self, name: str) -> Encoder:
        (store := self.features[name]).check_unreplaced()
        return store.encoder(name)

    def __repr__(self) -> str:
        arrays = (array.location for array in self.arrays.values())
        return f"Origin({', '.join(dict.fromkeys(map(str, arrays)))})"

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def dask_name(variable: xr.Variable[Any, Any]) -> str | None:
    """Dask's name for an array stands for its values: any slice, sum or edit has another."""
    return None if variable.__dask_graph__() is None else variable.data.name


def same_history(one: xr.Variable[Any, Any], opened: xr.Variable[Any, Any]) -> bool:
    return one.dims == opened.dims and dask_name(one) == dask_name(opened) is not None
