"""Train, validation and test by blocks of the Earth, so that near neighbours stay together."""

import heapq
import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, model_validator

from geobatch.coordinates import EARTH_RADIUS_KM, Floats, as_floats, check_lonlat
from geobatch.encoders.fitting import scramble
from geobatch.encoders.sphere import unit_vectors
from geobatch.errors import InputError, SettingsError
from geobatch.settings import Settings

Part = Literal["train", "validation", "test"]
PARTS: tuple[Part, ...] = ("train", "validation", "test")
NO_PART = -1
_TEST = PARTS.index("test")

KM_PER_DEGREE = math.radians(EARTH_RADIUS_KM)
SAMPLE = 2**14
"""How many places decide the default size of a block."""

_SMALLEST_KM = 0.001
_FEWEST_BLOCKS = 20
_STRAY_FACTOR = 10
_GOLDEN = (math.sqrt(5) - 1) / 2

Seed = Annotated[int, Field(ge=0, lt=2**32)]
BlockKm = Annotated[
    float | None,
    Field(
        ge=_SMALLEST_KM,
        le=20_000,
        description="A block's side in km. Default: a tenth of the data's extent, halved while "
        "the data fills too few blocks.",
    ),
]
BufferKm = Annotated[
    float,
    Field(ge=0, le=10_000, description="Train on nothing within this many km of a held-out place."),
]


class LonLat(TypedDict):
    lon: Floats
    lat: Floats


class Split(Settings):
    """A place's part depends only on the place and these settings, never on the other data.

    Blocks are bands of latitude, each cut into as many equal columns as makes them squarest.
    """

    block_km: BlockKm = None
    validation: float = Field(default=0.1, ge=0, lt=1, description="Share of blocks to tune on.")
    test: float = Field(default=0.2, ge=0, lt=1, description="Share of blocks to score on.")
    seed: Seed = Field(default=0, description="Picks the blocks.")
    buffer_km: BufferKm = 0

    @model_validator(mode="after")
    def _check_shares(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test leave nothing to train on. Lower them.")
        if self.buffer_km > (self.block_km or math.inf):
            raise ValueError("a buffer wider than a block leaves little to train on. Lower it.")
        return self

    @property
    def smallest_block_km(self) -> float:
        """The least that is chosen for `block_km`, so that buffers leave enough to train on."""
        return max(2 * self.buffer_km, _SMALLEST_KM)

    def sized_for(self, *, lon: ArrayLike, lat: ArrayLike, smallest_km: float = 0) -> Self:
        """Return this split with its `block_km` settled, from a sample of the places."""
        if self.block_km:
            return self
        lon, lat = _present(*(axis[sample_of(len(axis))] for axis in _checked(lon, lat)))
        size = extent_km(lon=lon, lat=lat) / 10
        smallest_km = max(smallest_km, self.smallest_block_km)
        places = len(np.unique(lon + 1j * lat))
        wanted = np.array([1 - self.validation - self.test, self.validation, self.test])
        while True:
            split = self.model_copy(update={"block_km": rounded(max(size, smallest_km))})
            blocks = len(np.unique(split.blocks(lon=lon, lat=lat)))
            found = np.bincount(split._part(*split._locate(lon, lat)[:2]), minlength=len(PARTS))
            enough = blocks >= _FEWEST_BLOCKS and (3 * found >= wanted * len(lon)).all()
            if enough or blocks == places or size <= smallest_km:
                return split
            size /= 2

    def assign(self, *, lon: ArrayLike, lat: ArrayLike) -> NDArray[np.str_]:
        """Return "train", "validation" or "test" for each place, or "" if missing or in a buffer.

        It needs `block_km`. Sized from the places given, a part would change with its company.
        """
        lon, lat = _checked(lon, lat)
        return np.array([*PARTS, ""])[self.codes(lon=lon, lat=lat)]

    def cross_validation(
        self, *, lon: ArrayLike, lat: ArrayLike, folds: int = 5
    ) -> list[tuple[NDArray[np.intp], NDArray[np.intp]]]:
        """Return the rows to train and to test on in each fold, as scikit-learn's `cv` takes them.

        A row without a place is in neither. Nor is one within `buffer_km` of the fold's test rows.
        """
        if folds < 2:
            raise SettingsError(f"folds must be 2 or more, but is {folds}.")
        lon, lat = _checked(lon, lat)
        rows = np.flatnonzero(~np.isnan(lon + lat))
        places = LonLat(lon=lon[rows], lat=lat[rows])
        dealt = self.sized_for(**places).deal(folds, **places)
        return [(rows[dealt.train(fold)], rows[dealt.test(fold)]) for fold in range(folds)]

    def codes(self, *, lon: Floats, lat: Floats) -> NDArray[np.int8]:
        """Return positions in `PARTS`. The two arrays are broadcast against each other."""
        x, y = np.nan_to_num(lon), np.nan_to_num(lat)
        parts = self._part(*self._locate(x, y)[:2])
        lost = np.isnan(lon + lat) | self._in_buffer(parts, x, y, x, y)
        return np.where(lost, np.int8(NO_PART), parts)

    def area_codes(self, *, lon: Floats, lat: Floats) -> NDArray[np.int8]:
        """Like `codes`, for areas, each given by points on its outline along the last axis.

        An area has a part only if all of it lies in blocks of that part. So areas of different
        parts never overlap, even if they come from different stores.
        """
        lost = np.isnan(lon + lat).any(axis=-1)
        lon, lat = np.nan_to_num(lon), np.nan_to_num(lat)
        lon = lon[..., :1] + (lon - lon[..., :1] + 180) % 360 - 180
        west, east, south, north = lon.min(-1), lon.max(-1), lat.min(-1), lat.max(-1)
        # A straight edge on a map bulges between the points given.
        across, up = (east - west) / 100, (north - south) / 100
        west, east, south, north = west - across, east + across, south - up, north + up
        corners = [self._locate(x, y) for y in (south, north) for x in (west, east)]
        parts = np.array([self._part(band, column) for band, column, _ in corners])
        # The corners see every block only where the area spans at most two each way.
        seen = (corners[-1][0] - corners[0][0] <= 1) & (east - west < 90)
        for _, _, columns in corners[::2]:
            seen &= (east - west) * columns < 360
        whole = seen & ~lost & (parts == parts[0]).all(axis=0)
        whole &= ~self._in_buffer(np.where(whole, parts[0], _TEST), west, south, east, north)
        return np.where(whole, parts[0], np.int8(NO_PART))

    def blocks(self, *, lon: Floats, lat: Floats) -> NDArray[np.int64]:
        """Return a number for the block of each place."""
        band, column, _ = self._locate(lon, lat)
        return np.asarray(band << 32 | column)

    def folds(self, count: int, *, lon: Floats, lat: Floats) -> NDArray[np.intp]:
        """Deal whole blocks into `count` folds with about the same number of places each."""
        blocks = self.blocks(lon=lon, lat=lat)
        blocks, inverse, sizes = np.unique(blocks, return_inverse=True, return_counts=True)
        if len(blocks) < count:
            raise InputError(
                f"The places fill {len(blocks)} blocks of {self.block_km:g} km, too few for "
                f"{count} folds. Give a smaller block_km, or more places."
            )
        folds, loads = np.empty(len(blocks), np.intp), [(0, fold) for fold in range(count)]
        # Large blocks go first, give or take a factor of two, which lets the seed matter.
        for block in np.argsort(-sizes * (1 + self._random(blocks)), kind="stable").tolist():
            load, fold = loads[0]
            folds[block] = fold
            heapq.heapreplace(loads, (load + int(sizes[block]), fold))
        return folds[inverse]

    def deal(self, count: int, *, lon: Floats, lat: Floats) -> "Folds":
        """Like `folds`, with the buffer around each fold's places."""
        numbers = self.folds(count, lon=lon, lat=lat)
        near = numbers == np.arange(count)[:, None]
        if self.buffer_km:
            from scipy.spatial import KDTree

            points = unit_vectors(lon=lon, lat=lat)
            chord = 2 * math.sin(self.buffer_km / EARTH_RADIUS_KM / 2)
            for flags in near:
                chords, _ = KDTree(points[flags]).query(points[~flags], distance_upper_bound=chord)
                flags[~flags] = np.isfinite(chords)
        return Folds(numbers, near)

    def empty_part(self, part: str) -> InputError:
        buffer = f", outside buffers of {self.buffer_km:g} km" if self.buffer_km else ""
        return InputError(
            f"Nothing lies in the {part} blocks of {self.block_km:g} km{buffer}. "
            "Give another block_km or seed, or that part a larger share."
        )

    def _in_buffer(self, parts: NDArray[Any], *box: Floats) -> NDArray[np.bool_]:
        """Flag the boxes that, grown by the buffer, reach into a block of a later part."""
        flags = np.zeros(parts.shape, bool)
        if not self.buffer_km:
            return flags
        asked = parts != _TEST
        west, south, east, north = (np.broadcast_to(edge, parts.shape)[asked] for edge in box)
        up = self.buffer_km / KM_PER_DEGREE
        sine = math.sin(math.radians(up)) / np.cos(
            np.radians(np.maximum(north, -south).clip(0, 90))
        )
        across = np.where(sine < 1, np.degrees(np.arcsin(sine.clip(0, 1))), 180)
        lowest, highest = self._band(south - up), self._band(north + up)
        latest = np.zeros(len(west), np.int8)
        for band_step in range((highest - lowest).max(initial=0) + 1):
            band = np.minimum(lowest + band_step, highest)
            columns = self._columns(band)
            first, last = (_column(lon, columns) for lon in (west - across, east + across))
            steps = np.minimum(last - first + 1, columns)
            for step in range(steps.max(initial=0)):
                some = np.flatnonzero(steps > step)
                found = self._part(band[some], (first[some] + step) % columns[some])
                latest[some] = np.maximum(latest[some], found)
        flags[asked] = latest > parts[asked]
        return flags

    def _locate(self, lon: Floats, lat: Floats) -> tuple[Any, Any, Any]:
        """Return each place's band and column, and the number of columns in that band."""
        columns = self._columns(band := self._band(lat))
        return band, _column(lon, columns) % columns, columns

    @property
    def _bands(self) -> int:
        if self.block_km is None:
            raise SettingsError(
                "This split has no block_km yet. Give one, or settle it once from all your places "
                "with split = split.sized_for(lon=..., lat=...)."
            )
        return max(round(180 * KM_PER_DEGREE / self.block_km), 1)

    def _band(self, lat: Floats) -> Any:
        return np.clip(((lat + 90) * (self._bands / 180)).astype(np.int64), 0, self._bands - 1)

    def _columns(self, band: Any) -> Any:
        bands = self._bands
        return np.rint(2 * bands * np.sin((band + 0.5) * (np.pi / bands))).astype(np.int64)

    def _part(self, band: NDArray[np.int64], column: NDArray[np.int64]) -> NDArray[np.int8]:
        # Golden steps from a random start give any stretch of a band nearly the wanted shares.
        draw = self._random(band) + column * _GOLDEN
        draw -= np.floor(draw)
        return (draw < self.test + self.validation).astype(np.int8) + (draw < self.test)

    def _random(self, numbers: NDArray[np.int64]) -> Floats:
        """Hash into [0, 1)."""
        start = np.uint64(self.seed * 0x9E3779B97F4A7C15 % 2**64)
        return np.asarray((scramble(numbers.astype(np.uint64) + start) >> np.uint64(11)) / 2.0**53)


@dataclass(frozen=True)
class Folds:
    numbers: NDArray[np.intp]
    """Each row's fold."""
    near: NDArray[np.bool_]
    """For each fold, its own rows and those in its buffer."""

    def __len__(self) -> int:
        return len(self.near)

    def train(self, *held: int) -> NDArray[np.bool_]:
        """Flag the rows that a model may learn from, while these folds are held out."""
        if not (rows := ~self.near[list(held)].any(axis=0)).any():
            raise InputError(
                "The buffers leave no row to train on. Give a smaller buffer_km, or more folds."
            )
        return np.asarray(rows)

    def test(self, fold: int, *held: int) -> NDArray[np.bool_]:
        """Flag a fold's rows, less those in the buffer of any other that is `held` out."""
        return np.asarray((self.numbers == fold) & ~self.near[list(held)].any(axis=0))


def _column(lon: Floats, columns: Any) -> Any:
    """Count from the antimeridian, and on past a whole turn."""
    return np.floor((lon + 180) / 360 * columns).astype(np.int64)


def sample_of(count: int, size: int = SAMPLE) -> slice:
    """Pick at most `size` evenly spaced positions."""
    return slice(0, count, max(math.ceil(count / size), 1))


def rounded(size: float) -> float:
    """Keep two digits, so that the size that is reported is the size that was used."""
    return float(f"{size:.2g}")


def strays(*, lon: Floats, lat: Floats) -> NDArray[np.bool_]:
    """Flag the few places, such as a failed geocode at (0, 0), that lie far from all the rest."""
    points = unit_vectors(lon=lon, lat=lat)
    chords = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    reach = np.quantile(chords, 0.99, method="lower")
    return np.asarray(chords > (_STRAY_FACTOR * reach or np.inf))


def extent_km(*, lon: Floats, lat: Floats) -> float:
    """Return about the greatest distance between two of the places, `strays` aside."""
    lon, lat = _present(lon, lat)
    if not len(lon):
        raise InputError("No row has a place. Check the coordinates.")
    points = unit_vectors(lon=lon, lat=lat)[~strays(lon=lon, lat=lat)]
    start = points.mean(axis=0)
    for _ in range(3):
        chords = np.linalg.norm(points - start, axis=1)
        start = points[chords.argmax()]
    return 2 * EARTH_RADIUS_KM * math.asin(min(chords.max() / 2, 1))


def _checked(lon: ArrayLike, lat: ArrayLike) -> tuple[Floats, Floats]:
    xs, ys = as_floats("lon", lon), as_floats("lat", lat)
    if xs.ndim != 1 or xs.shape != ys.shape:
        raise InputError(
            f"lon and lat must be two lists of one length, not {xs.shape} and {ys.shape}."
        )
    check_lonlat(lon=xs, lat=ys)
    return xs, ys


def _present(lon: Floats, lat: Floats) -> tuple[Floats, Floats]:
    present = ~np.isnan(lon + lat)
    return lon[present], lat[present]
