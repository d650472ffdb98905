"""The vectors that a job has computed in this process, kept for the blocks that repeat a place."""

import threading
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from geobatch.coordinates import Floats
from geobatch.encoders import Encoder
from geobatch.encoders.inputs import as_numbers
from geobatch.encoders.learned.base import LearnedEncoder
from geobatch.encoders.learned.repeats import DistinctPlaces
from geobatch.store.gathered import GatheredRows

MEMORY_BYTES = 128 * 2**20
"""For each feature in each process. The system provides the pages only as they are filled."""

_BOOKKEEPING_BYTES = 33  # of a place: its coordinates, its state and up to four hash slots
_FEW_REPEATS = 1 / 64  # of a block's rows
_PIECE = 1536  # places that a thread claims at a time, so that the others can share the work
_ABSENT, _CLAIMED, _READY = range(3)


class PlaceMemory:
    """Gives what `encoder.encode` gives, to any number of threads.

    The encoder must give a place the same bits in any batch. Otherwise the values would depend on
    the order of the tasks.
    """

    def __init__(self, encoder: Encoder, size: int = MEMORY_BYTES) -> None:
        self._encoder, self._lock = encoder, threading.Lock()
        self._capacity = max(size // _place_bytes(encoder), 1)
        self._kept = _Vectors(encoder, self._capacity)

    def encode(self, *, lon: ArrayLike, lat: ArrayLike) -> NDArray[Any] | GatheredRows:
        lon, lat = as_numbers("lon", lon), as_numbers("lat", lat)
        with self._lock:
            kept, numbers, repeats = self._number(lon, lat)
        if repeats <= len(lon) * _FEW_REPEATS:
            # Keeping vectors takes time, so until places recur only their coordinates are noted.
            return self._encoder.encode(lon=lon, lat=lat)
        missed = numbers < 0
        kept.compute(np.flatnonzero(np.bincount(numbers[~missed])))
        if not missed.any():
            return GatheredRows(kept.values, numbers)
        out = kept.values.take(numbers, axis=0, mode="clip")
        out[missed] = self._encoder.encode(lon=lon[missed], lat=lat[missed])
        return out

    def _number(self, lon: Floats, lat: Floats) -> tuple["_Vectors", NDArray[np.int64], int]:
        """Return the vectors to use, each row's number in them, and how many rows they spare."""
        numbers, repeats = self._kept.number(lon, lat)
        if (missed := numbers < 0).any():
            others = DistinctPlaces(rows := int(missed.sum()))
            others.number(lon[missed], lat[missed])
            if rows - others.count > max(repeats, len(lon) * _FEW_REPEATS):
                # The table has moved on to other places. Blocks under way keep the old vectors.
                self._kept = _Vectors(self._encoder, self._capacity)
                numbers, repeats = self._kept.number(lon, lat)
        return self._kept, numbers, repeats


class Memories(dict[str, PlaceMemory]):
    """One job's memory for each feature that gains from one."""

    def of(self, feature: str, encoder: Encoder) -> PlaceMemory | None:
        if feature not in self and _is_remembered(encoder):
            self.setdefault(feature, PlaceMemory(encoder))  # of several threads, the first wins
        return self.get(feature)


def memory_bytes(encoder: Encoder, places: int) -> int:
    """Return the most that a process keeps for a feature of so many places."""
    return min(MEMORY_BYTES, places * _place_bytes(encoder)) if _is_remembered(encoder) else 0


def _is_remembered(encoder: Encoder) -> bool:
    if not isinstance(encoder, LearnedEncoder):
        return False
    return encoder.skips_repeats and encoder.same_in_any_batch


def _place_bytes(encoder: Encoder) -> int:
    return encoder.width * encoder.output_dtype.itemsize + _BOOKKEEPING_BYTES


class _Vectors:
    """A row for each numbered place. A row that is ready never changes."""

    def __init__(self, encoder: Encoder, capacity: int) -> None:
        self.values = np.empty((capacity, encoder.width), encoder.output_dtype)
        self._encoder, self._places = encoder, DistinctPlaces(capacity)
        self._states, self._changed = np.full(capacity, _ABSENT, np.uint8), threading.Condition()

    def number(self, lon: Floats, lat: Floats) -> tuple[NDArray[np.int64], int]:
        """Return each row's number, and how many rows repeat a place that has one."""
        before = self._places.count
        numbers = self._places.number(lon, lat)
        return numbers, int(np.count_nonzero(numbers >= 0)) - (self._places.count - before)

    def compute(self, numbers: NDArray[np.int64]) -> None:
        """Return once these rows are ready, whichever threads computed them."""
        while len(piece := self._claim(numbers)):
            state = _ABSENT  # after a failure, the next thread that needs them tries for itself
            try:
                self.values[piece] = self._encoder.encode(**self._places.coordinates(piece))
                state = _READY
            finally:
                with self._changed:
                    self._states[piece] = state
                    self._changed.notify_all()

    def _claim(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        """Take some rows that nobody is computing, or none once all are ready."""
        with self._changed:
            while True:
                states = self._states[numbers]
                piece: NDArray[np.int64] = numbers[states == _ABSENT][:_PIECE]
                if len(piece) or (states == _READY).all():
                    self._states[piece] = _CLAIMED
                    return piece
                self._changed.wait()
