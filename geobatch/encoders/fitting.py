"""The rows that an encoder learns from, wherever they are."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator

from geobatch.coordinates import Box, Floats, wrap_longitudes
from geobatch.errors import InputError


def _check_bounds(bounds: Box) -> Box:
    west, south, east, north = bounds
    if not (-180 <= west < east <= 180 and -90 <= south < north <= 90):
        raise ValueError(
            f"bounds cannot be {bounds}. Give west, south, east and north, "
            "within ±180 and ±90 and not across the antimeridian."
        )
    return bounds


# A field for the extent of the data, given rather than learned.
Bounds = Annotated[Box, AfterValidator(_check_bounds)]


@dataclass(frozen=True)
class Block:
    """The places of some of a table's rows. Rows without one are left out."""

    rows: NDArray[np.int64]
    """Each one's position in the table."""
    lon: Floats
    lat: Floats
    column: Callable[[str], Floats]
    """Reads another of the encoder's inputs, for these rows."""

    @classmethod
    def of(
        cls,
        *,
        lon: Floats,
        lat: Floats,
        first_row: int = 0,
        read: Any = None,
    ) -> Self:
        """Take consecutive rows, whose coordinates are in range or missing."""
        present = np.flatnonzero(~(np.isnan(lon) | np.isnan(lat)))
        lon, lat = wrap_longitudes(lon[present]), lat[present]
        return cls(present + first_row, lon, lat, lambda name: read(name)[present])


Summarise = Callable[[Block], NDArray[Any]]


@dataclass(frozen=True)
class FitData:
    """A table that an encoder sees only through summaries of its blocks."""

    rows: int
    """How many rows there are, with the missing ones."""
    scan: Callable[[str, Summarise], Iterable[NDArray[Any]]]
    """`scan(stage, summarise)` summarises each block, in order. There is at least one, though it
    may be empty.

    `stage` is a short phrase, unique within one fit. `summarise` may run on a worker, so it must
    pickle. What is learned must not depend on where the blocks are cut.
    """


def no_places(encoder: str) -> InputError:
    return InputError(f"{encoder} cannot be fitted, because no row has coordinates.")


def place_hashes(block: Block, salt: int | NDArray[np.int64]) -> NDArray[np.uint64]:
    """Hash each row's place. It is a random number that needs no knowledge of the other rows."""
    hashes = np.broadcast_to(salt, len(block.rows)).astype(np.uint64)
    for axis in (block.lon, block.lat):
        hashes = scramble(hashes) ^ (axis + 0.0).view(np.uint64)  # -0 is 0
    return scramble(hashes)


def scramble(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """One step of SplitMix64, which no release of NumPy can change."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)
