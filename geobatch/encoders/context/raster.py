"""The values of a map at each place, or in a patch around it."""

import math
from functools import cached_property
from itertools import product
from typing import Annotated, Any, Literal, Self

import numpy as np
import xxhash
from numpy.typing import NDArray
from pydantic import Field, model_validator

from geobatch.coordinates import Crs, Floats, check_degrees, whole_turn
from geobatch.encoders.context.base import ContextEncoder, Distinct
from geobatch.encoders.credentials import ReadingEncoder
from geobatch.errors import InputError, SettingsError
from geobatch.io import FileInfo, InputPath, Location, StorageOptions, locate
from geobatch.readers.crs import OVERRIDE_HELP
from geobatch.readers.rasters.files import Raster, open_raster, raster_files
from geobatch.readers.rasters.patches import WindowCache
from geobatch.settings import Value

MAX_CLASSES = 1024

_BATCH_VALUES = 2**18
_POINTS_IN_CACHE = 2**14
_READ_BYTES = 2**23
_MAX_HASHED_BYTES = 2**28
_MAX_SEARCHED_CELLS = 2**31


class MapFacts(Value):
    """The map itself stays where it is."""

    checksum: str
    crs: str
    turn: float
    """A whole turn of longitude in the map's unit, or 0 if it is projected."""
    bands: tuple[int, ...]
    """Counted from 0."""
    band_names: tuple[str, ...]
    classes: tuple[int, ...] | None


class RasterSample(ContextEncoder[MapFacts], ReadingEncoder):
    """Cells of a GeoTIFF or Zarr map: numbers as they are, or classes one-hot."""

    name = "raster_sample"

    path: InputPath = Field(description="A GeoTIFF file or a Zarr store.")
    variable: str | None = Field(None, description="Which map, if a Zarr store has several.")
    bands: Distinct[Annotated[int, Field(ge=1)]] | None = Field(
        None, min_length=1, description="The bands to read, counted from 1. Default: all."
    )
    categorical: bool = Field(False, description="The values are class codes, to be one-hot.")
    classes: Distinct[int] | None = Field(
        None,
        min_length=1,
        max_length=MAX_CLASSES,
        description="The codes that get a feature. Default: all that the map holds.",
    )
    patch: int = Field(
        1, ge=1, le=255, description="Cells along each side of a square around the place. Odd."
    )
    pooling: Literal["none", "mean"] = Field(
        "none",
        description="Give every cell of the patch, or the mean of those with data. The mean of "
        "a class is its share.",
    )
    crs: Crs | None = Field(None, description="The map's CRS, if the file lacks one.")
    override_crs: bool = Field(False, description=OVERRIDE_HELP)

    @model_validator(mode="after")
    def _check_sampling(self) -> Self:
        if self.patch % 2 == 0:
            raise ValueError(f"a patch of {self.patch} has no middle cell. Give an odd number.")
        if self.classes and not self.categorical:
            raise ValueError("classes are only for a categorical map. Set categorical too.")
        return self

    @property
    def feature_names(self) -> list[str]:
        facts, reach = self._content, range(-(self.patch // 2), self.patch // 2 + 1)
        cells = [f"_r{row:+}_c{column:+}" for row, column in product(reach, reach)]
        classes = [f"={code}" for code in facts.classes] if facts.classes else [""]
        parts = facts.band_names, cells if self._cells > 1 else [""], classes
        return ["".join(name) for name in product(*parts)]

    @property
    def width(self) -> int:
        return self._width(self._content)

    @property
    def discrete(self) -> bool:
        return self.categorical and self.pooling == "none"

    @property
    def tolerance(self) -> float:
        return 1e-6 if self.pooling == "mean" else 0.0

    def input_files(self, storage_options: StorageOptions = None) -> list[FileInfo]:
        return raster_files(locate(self.path, storage_options))

    @property
    def _cells(self) -> int:
        return self.patch**2 if self.pooling == "none" else 1

    def _width(self, facts: MapFacts) -> int:
        return len(facts.bands) * self._cells * (1 if facts.classes is None else len(facts.classes))

    def _open(
        self, storage_options: StorageOptions, crs: str | None, override_crs: bool
    ) -> tuple[Raster, str]:
        location = locate(self.path, storage_options)
        files = raster_files(location)
        raster = open_raster(location, self.variable, crs, override_crs=override_crs)
        return raster, _checksum(location, files, f"{raster.grid.transform} {raster.decoding}")

    def _read(self, storage_options: StorageOptions) -> MapFacts:
        raster, checksum = self._open(storage_options, self.crs, self.override_crs)
        count = len(raster.band_names)
        bands = [band - 1 for band in self.bands] if self.bands else list(range(count))
        if max(bands) >= count:
            raise SettingsError(f"{self.path} has bands 1 to {count}, not {max(bands) + 1}.")
        crs, (height, width) = raster.grid.crs, raster.grid.shape
        middle = np.reshape(raster.grid.transform, (1, 2, 3)) @ (width / 2, height / 2, 1)
        check_degrees(middle, self.path, turn=whole_turn(crs))
        facts = MapFacts(
            checksum=checksum,
            crs=crs,
            turn=whole_turn(crs),
            bands=tuple(bands),
            band_names=tuple(raster.band_names[band] for band in bands),
            classes=(self.classes or self._find_classes(raster, bands))
            if self.categorical
            else None,
        )
        self._check_width(self._width(facts), "Change the bands, the patch or its pooling.")
        return facts

    def _find_classes(self, raster: Raster, bands: list[int]) -> tuple[int, ...]:
        if math.prod(raster.grid.shape) * len(bands) > _MAX_SEARCHED_CELLS:
            raise SettingsError(
                f"{self.path} is too large to search for its classes. Give classes."
            )
        tiles, found = WindowCache(raster, bands, reach=0), np.empty(0)
        for number in range(tiles.count):
            values = tiles.decoded(number)
            found = np.union1d(found, values[~np.isnan(values)])
            if len(found) > MAX_CLASSES or not np.array_equal(found % 1, np.zeros_like(found)):
                raise InputError(
                    f"{self.path} does not look categorical: it should hold up to {MAX_CLASSES:,} "
                    "whole numbers. Give classes, or leave categorical off."
                )
        return tuple(map(int, found))

    @cached_property
    def _tiles(self) -> WindowCache:
        facts = self._content
        raster, checksum = self._open(self._storage_options, facts.crs, True)
        if checksum != facts.checksum:
            raise InputError(
                f"{self.path} has changed since this encoder read it, and would give other "
                "values. Restore the file, or make a new encoder."
            )
        return WindowCache(raster, list(facts.bands), reach=self.patch // 2)

    def _fill(self, out: NDArray[Any], /, *, lon: Floats, lat: Floats) -> None:
        per_point = max(self.width, len(self._content.bands) * self.patch**2)
        tiles, batch = self._tiles, max(_BATCH_VALUES // per_point, 1)
        out[:] = np.nan
        if tiles.is_worth_holding(len(out)):
            step = min(batch, _POINTS_IN_CACHE)
            for part in (slice(start, start + step) for start in range(0, len(out), step)):
                on, *cells = tiles.raster.grid.locate(lon[part], lat[part])
                out[part][on] = self._features(tiles.cells(*cells)).reshape(len(on), self.width)
            return
        on, rows, columns = tiles.raster.grid.locate(lon, lat)
        for some, patches in tiles.patches(rows, columns, batch):
            out[on[some]] = self._features(patches).reshape(len(some), -1)

    def _check_whole_numbers(self, large: Floats) -> None:
        """Rounding a measurement does no harm, but rounding an id or a date makes it another."""
        if len(rounded := large[(large % 1 == 0) & (large.astype(np.float32) != large)]):
            raise InputError(
                f"{self.path} holds {rounded[0]:.0f}, which float32 would round. "
                'Give dtype="float64".'
            )

    def _features(self, patches: NDArray[Any]) -> NDArray[Any]:
        """Turn `(points, bands, cells)` values into features."""
        classes = self._content.classes
        if self.pooling == "none" and not classes:
            if patches.dtype != self.output_dtype == np.float32:
                self._check_whole_numbers(patches[np.abs(patches) > 2**24])
            return patches
        present = ~np.isnan(patches)
        if self.pooling == "none":
            return np.where(present[..., None], patches[..., None] == np.array(classes), np.nan)
        if classes:
            sums = np.stack([np.count_nonzero(patches == code, axis=2) for code in classes], axis=2)
        else:
            sums = np.where(present, patches, 0).sum(axis=2, dtype=np.float64, keepdims=True)
        with np.errstate(invalid="ignore"):
            return np.asarray(sums / np.count_nonzero(present, axis=2, keepdims=True))


def _checksum(location: Location, files: list[FileInfo], metadata: str) -> str:
    """Hash the content, or for a large map each file's size and its time or ETag."""
    small = sum(file.size for file in files) <= _MAX_HASHED_BYTES and len(files) <= 256
    checksum = xxhash.xxh3_128(metadata.encode())
    for file in files:
        checksum.update(f"{file.url.removeprefix(location.url)} {file.size} ".encode())
        if small:
            for start in range(0, file.size, _READ_BYTES):
                checksum.update(
                    location.at(file.url).read(start, min(start + _READ_BYTES, file.size))
                )
        else:
            checksum.update(file.version.encode())
    return checksum.hexdigest()
