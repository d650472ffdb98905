"""`Dataset.geobatch`."""

import xarray as xr

from geobatch.encoders import Encoder
from geobatch.errors import StoreError
from geobatch.query.opening import Origin


@xr.register_dataset_accessor("geobatch")  # type: ignore[no-untyped-call]
class Accessor:
    def __init__(self, dataset: xr.Dataset) -> None:
        self._dataset = dataset

    def encoder(self, name: str) -> Encoder:
        """Return the very encoder that wrote a variable, with its fitted state and weights."""
        if (origin := Origin.of(self._dataset)) is None:
            raise StoreError("This Dataset is not tied to a store. Open one with geobatch.open.")
        return origin.store.encoder(name)
