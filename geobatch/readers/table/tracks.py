"""Speed along tracks: great-circle distance over time since the previous fix."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from geobatch.coordinates import EARTH_RADIUS_KM, Floats, arc_radians
from geobatch.io import Location
from geobatch.readers.base import whole
from geobatch.readers.spill import read_range, write_table
from geobatch.readers.table.staged import DERIVED_SPEED

_FIX = ("lon", "lat", "time")

Part = Mapping[str, Any]
"""Some rows' checked columns, as Arrow arrays."""


def derive_speeds(folder: Location, parts: Mapping[str, int]) -> int:
    """Write the speeds beside each part, and return how many rows have none.

    A track may span parts and mix with others, so this is one task.
    """

    def read() -> Iterator[Part]:
        return (read_range(folder / name, 0, n, (*_FIX, "track")) for name, n in parts.items())

    missing = 0
    for name, speeds in zip(parts, speeds_along(read), strict=True):
        write_table(folder / f"{name}.{DERIVED_SPEED}", pa.table({DERIVED_SPEED: speeds}))
        missing += int(np.isnan(speeds).sum())
    return missing


def speeds_along(read: Callable[[], Iterable[Part]]) -> Iterator[Floats]:
    """Yield the speeds in each part, while holding one fix for each track.

    It reads twice, since a track's first fix takes the speed of its second.
    """
    opening = np.empty(0)
    for tracks, ranks, speeds in _steps(read()):
        opening = _grown(opening, tracks, np.nan)
        opening[tracks[ranks == 1]] = speeds[ranks == 1]
    for tracks, ranks, speeds in _steps(read()):
        speeds[ranks == 0] = opening[tracks[ranks == 0]]
        yield speeds


def _steps(parts: Iterable[Part]) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64], Floats]]:
    """Yield each row's track, its rank there (-1 if it is no fix) and its speed, part by part."""
    numbers: dict[str, int] = {}
    latest, counts = np.empty((0, len(_FIX))), np.empty(0, np.int64)
    for table in parts:
        fixes = np.column_stack([table[key] for key in _FIX])
        tracks = np.zeros(rows := len(fixes), np.int64)
        if "track" in table:
            ids = whole(pa.chunked_array([table["track"]])).dictionary_encode()
            own = [numbers.setdefault(key, len(numbers)) for key in ids.dictionary.to_pylist()]
            tracks = np.array(own, np.int64)[np.asarray(ids.indices)]
        latest, counts = _grown(latest, tracks, np.nan), _grown(counts, tracks, 0)

        order = np.flatnonzero(~np.isnan(fixes).any(axis=1))
        order = order[np.argsort(tracks[order], kind="stable")]
        current = fixes[order]
        present, firsts, sizes = np.unique(tracks[order], return_index=True, return_counts=True)
        previous = np.roll(current, 1, axis=0)
        previous[firsts] = latest[present]

        ranks, speeds = np.full(rows, -1), np.full(rows, np.nan)
        ranks[order] = np.arange(len(order)) + np.repeat(counts[present] - firsts, sizes)
        speeds[order] = _speeds(previous, current)
        latest[present] = current[firsts + sizes - 1]
        counts[present] += sizes
        yield tracks, ranks, speeds


def _grown(values: NDArray[Any], tracks: NDArray[np.int64], fill: float) -> NDArray[Any]:
    if (lacking := int(tracks.max(initial=-1)) + 1 - len(values)) <= 0:
        return values
    more = np.full((max(lacking, len(values)), *values.shape[1:]), fill, values.dtype)
    return np.concatenate([values, more])


def _speeds(previous: Floats, current: Floats) -> Floats:
    metres = 1000 * EARTH_RADIUS_KM * arc_radians(*previous[:, :2].T, *current[:, :2].T)
    seconds = current[:, 2] - previous[:, 2]
    return np.asarray(metres / np.where(seconds > 0, seconds, np.nan))
