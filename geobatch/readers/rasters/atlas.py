"""A map of one or more sheets, each with a CRS and times of its own, read at scattered points."""

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import Floats
from geobatch.geometry.grid import Indices
from geobatch.io.ahead import map_ahead
from geobatch.readers.rasters import cache
from geobatch.readers.rasters.patches import Blocking, Corners, copy_from
from geobatch.readers.rasters.periods import check_times, steps_at
from geobatch.readers.rasters.sheets import Sheet

if TYPE_CHECKING:
    from geobatch.readers.rasters.files import Raster

_OPEN_SHEETS = 4
_GATHERED_BYTES = 2**24
_SCRATCH_BYTES = 2**26  # for what is gathered, decoded and sorted


class Spots(NamedTuple):
    """The points that lie on one sheet. Their rows and columns have fractions."""

    sheet: int
    points: Indices
    steps: Indices
    rows: Floats
    columns: Floats


class Atlas:
    """Reads a square of `size` cells a side around each point. Safe in threads."""

    def __init__(
        self,
        sheets: Sequence[Sheet],
        open_sheet: Callable[[Sheet], "Raster"],
        bands: Sequence[int],
        size: int,
    ) -> None:
        self.sheets, self.bands, self.size = sheets, bands, size
        self.raster = lru_cache(_OPEN_SHEETS)(lambda number: open_sheet(sheets[number]))
        self._owner = object()
        weakref.finalize(self, cache.BLOCKS.forget, self._owner)
        self.blockings = [
            Blocking.of(
                (len(sheet.periods) or 1, *sheet.shape),
                sheet.chunk_shape,
                bands=len(bands),
                itemsize=sheet.itemsize,
                wraps=sheet.grid.circles_globe,
            )
            for sheet in sheets
        ]
        self._first_numbers = np.cumsum([0, *(2 * one.count for one in self.blockings)])
        cells = np.array([(math.prod(one.sizes), math.prod(one.block)) for one in self.blockings])
        nbytes = cells.T.astype(float) * [len(bands) * sheet.itemsize for sheet in sheets]
        self.nbytes, self.block_bytes = int(nbytes[0].sum()), int(nbytes[1].max())

    @property
    def fits_cache(self) -> bool:
        return self.nbytes <= cache.THREAD_BYTES

    @property
    def working_bytes(self) -> int:
        """The most that a thread holds: its cache, a block on its way, and the library's copy."""
        reading = self.block_bytes + max(sheet.chunk_bytes for sheet in self.sheets)
        return min(self.nbytes, cache.THREAD_BYTES) + reading + min(self.nbytes, _SCRATCH_BYTES)

    @property
    def numbers(self) -> int:
        """More than the greatest of `block_numbers`."""
        return int(self._first_numbers[-1]) + 1

    def block_numbers(self, lon: Floats, lat: Floats, time: Floats | None) -> Indices:
        """Number each point by its block on the first sheet that it lies on."""
        numbers, wanted = np.full(len(lon), self.numbers - 1), np.ones(len(lon), bool)
        for spots in self.spots(lon, lat, time, wanted):
            order = self.blockings[spots.sheet].order(self._corners(spots), self.size)
            numbers[spots.points] = self._first_numbers[spots.sheet] + order
            wanted[spots.points] = False
        return numbers

    def spots(
        self, lon: Floats, lat: Floats, time: Floats | None, wanted: NDArray[np.bool_]
    ) -> Iterator[Spots]:
        """Place the points on each sheet in turn, less those that are no longer `wanted`."""
        if time is not None:
            check_times(time)
        for number, near in self._near(lon, lat, wanted):
            sheet = self.sheets[number]
            on, rows, columns = sheet.grid.positions(lon[near], lat[near])
            points = on if isinstance(near, slice) else near[on]
            placed = points, np.zeros(len(on), np.intp), rows, columns
            if time is not None:
                steps = steps_at(sheet.periods, time[points])
                placed = (
                    points[steps >= 0],
                    steps[steps >= 0],
                    rows[steps >= 0],
                    columns[steps >= 0],
                )
            if len(placed[0]):
                yield Spots(number, *placed)

    def patches(
        self, spots: Spots, batch: int, room: int
    ) -> Iterator[tuple[Indices | slice, NDArray[Any]]]:
        """Yield a batch of the spots at a time, and their `(spots, bands, cells)` values.

        `room` is how many bytes the caller can spare for stored numbers.
        """
        raster, corners, size = self.raster(spots.sheet), self._corners(spots), self.size
        blocking, order = self._plan_reading(spots.sheet, corners)
        per_point = len(self.bands) * size**2 * raster.dtype.itemsize + 64 * (size > 1)
        count, most = len(spots.points), max(max(room, _GATHERED_BYTES) // per_point, 1)
        for first in range(0, count, most):
            # If all fit, their stored numbers go back into the given order. They are the smaller.
            chosen = None if count <= most else np.arange(first, min(first + most, count))
            chosen = chosen if chosen is None or order is None else order[chosen]
            own = corners if chosen is None else corners.take(chosen)
            stored = self._gathered(
                spots.sheet, raster, blocking, own, order if chosen is None else None
            )
            for start in range(0, len(stored), batch):
                part = slice(start, start + batch)
                values = raster.decode(stored[part]).reshape(-1, len(self.bands), size**2)
                if size > 1 and not (exist := blocking.on_map(own.take(part), size)).all():
                    values = np.where(exist[:, None], values, np.nan)
                yield part if chosen is None else chosen[part], values

    def blocks(self) -> Iterator[NDArray[Any]]:
        """Yield all values of the map, decoded, in pieces of any shape."""
        for number, blocking in enumerate(self.blockings):
            raster = self.raster(number)
            for block in range(blocking.count):
                stored = raster.read(self.bands, *blocking.spans(block)).ravel("K")
                yield from map(raster.decode, np.array_split(stored, stored.size // 2**20 + 1))

    def _plan_reading(self, sheet: int, corners: Corners) -> tuple[Blocking, Indices | None]:
        """Choose the blocks, and the order in which to take the points."""
        blocking = self.blockings[sheet]
        if self.fits_cache:
            # Points that need most of a small sheet get it in one read, and need no sorting.
            is_held = cache.BLOCKS.holds(self._owner, (sheet, blocking.sizes, 0))
            if is_held or _share_needed(blocking, corners) > 0.75:
                return replace(blocking, block=blocking.sizes), None
        if len(corners.tops) == 1:
            return blocking, None
        # Within a block they go row by row, for the sake of the processor's cache.
        rows = blocking.block[1]
        return blocking, (blocking.order(corners, self.size) * rows + corners.tops % rows).argsort()

    def _gathered(
        self,
        sheet: int,
        raster: "Raster",
        blocking: Blocking,
        corners: Corners,
        order: Indices | None,
    ) -> NDArray[Any]:
        out = np.zeros((len(corners.tops), len(self.bands), self.size, self.size), raster.dtype)

        def copy(visit: tuple[int, Indices, Corners]) -> None:
            number, points, within = visit
            read = partial(raster.read, self.bands, *blocking.spans(number))
            block = cache.BLOCKS.get(self._owner, (sheet, blocking.block, number), read)
            copy_from(block, points if order is None else order[points], within, out)

        cache.BLOCKS.admit_thread()
        ahead = min(raster.location.requests_at_once, _GATHERED_BYTES // self.block_bytes)
        visits = blocking.visits(corners if order is None else corners.take(order), self.size)
        for _ in map_ahead(copy, visits, ahead, writes=True):
            pass
        return out

    def _corners(self, spots: Spots) -> Corners:
        """A square of an odd size has the point's cell in its middle, and one of two the point."""
        cells = spots.rows, spots.columns
        if self.size % 2:
            return Corners(spots.steps, *(one.astype(np.intp) - self.size // 2 for one in cells))
        return Corners(spots.steps, *(np.floor(one - 0.5).astype(np.intp) for one in cells))

    @cached_property
    def _boxes(self) -> Floats:
        return np.array([sheet.box for sheet in self.sheets])

    def _near(
        self, lon: Floats, lat: Floats, wanted: NDArray[np.bool_]
    ) -> Iterator[tuple[int, Indices | slice]]:
        """Yield the points that each sheet may hold, so that few are projected in vain."""
        if len(self.sheets) == 1:
            yield 0, slice(None)
            return
        order = lat.argsort()
        starts, stops = lat[order].searchsorted(self._boxes[:, [1, 3]].T)
        lon = lon[order]
        for number in np.flatnonzero(starts < stops).tolist():
            band, (west, _, east, _) = slice(starts[number], stops[number]), self._boxes[number]
            near = order[band][(lon[band] - west) % 360 <= east - west]
            if len(near := near[wanted[near]]):
                yield number, near


def _share_needed(blocking: Blocking, corners: Corners) -> float:
    if len(corners.tops) == 1:
        return 1 / blocking.count
    few = corners.take(slice(None, None, len(corners.tops) // (8 * blocking.count) + 1))
    return len(np.unique(blocking.order(few, 1))) / blocking.count
