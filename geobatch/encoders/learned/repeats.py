"""Numbering the distinct places among many, so that each is computed once."""

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import Floats
from geobatch.kernels.repeats import number_places


class DistinctPlaces:
    """Numbers up to `capacity` places in the order in which they first appear.

    Two places are the same only if their coordinates have the same bits.
    """

    def __init__(self, capacity: int) -> None:
        self.count = 0
        self._slots = np.zeros(2 << capacity.bit_length(), np.uint32)
        self._known = np.empty((capacity, 2), np.uint64)

    def number(self, lon: Floats, lat: Floats) -> NDArray[np.int64]:
        """Return each place's number, or -1 for a new place that there is no room for."""
        places = np.empty((len(lon), 2))
        places[:, 0], places[:, 1] = lon, lat
        numbers, self.count = number_places(
            places.view(np.uint64), self._slots, self._known, self.count
        )
        return numbers

    def coordinates(self, numbers: NDArray[np.int64] | slice) -> dict[str, Floats]:
        lon, lat = self._known[numbers].view(np.float64).T.copy()
        return {"lon": lon, "lat": lat}
