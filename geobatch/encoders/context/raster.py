"""The values of a map at each place, or in a patch around it."""

import math
from functools import cached_property
from itertools import product
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from geobatch.coordinates import Floats, wrap_longitudes
from geobatch.encoders.blockwise import Blocks
from geobatch.encoders.context.base import Distinct
from geobatch.encoders.context.maps import MapEncoder, MapFacts
from geobatch.errors import InputError, SettingsError
from geobatch.io import StorageOptions
from geobatch.kernels.patches import blend
from geobatch.readers.rasters.atlas import Atlas, Spots

MAX_CLASSES = 1024

_BATCH_VALUES = 2**18
_MAX_SEARCHED_CELLS = 2**31


class RasterSample(MapEncoder):
    """Cells of a map: numbers as they are or blended, or classes one-hot."""

    name = "raster_sample"

    method: Literal["nearest", "bilinear"] = Field(
        "nearest", description="Read the place's cell, or blend the four nearest that have data."
    )
    categorical: bool = Field(False, description="The values are class codes, to be one-hot.")
    classes: Distinct[int] | None = Field(
        None,
        min_length=1,
        max_length=MAX_CLASSES,
        description="The codes that get a feature. Default: all that the map holds.",
    )
    names: dict[int, str] = Field(
        {}, description="A name for each code, which its feature then has in place of the number."
    )
    patch: int = Field(
        1, ge=1, le=255, description="Cells along each side of a square around the place. Odd."
    )
    pooling: Literal["none", "mean"] = Field(
        "none",
        description="Give every cell of the patch, or the mean of those with data. The mean of "
        "a class is its share.",
    )

    @model_validator(mode="after")
    def _check_sampling(self) -> Self:
        if self.patch % 2 == 0:
            raise ValueError(f"a patch of {self.patch} has no middle cell. Give an odd number.")
        if len(set(self.names.values())) < len(self.names):
            raise ValueError("two classes have the same name. Give each its own.")
        if (self.classes or self.names) and not self.categorical:
            raise ValueError("classes are only for a categorical map. Set categorical too.")
        if self.method == "bilinear" and (self.categorical or self.patch > 1):
            raise ValueError(
                'bilinear blends neither classes nor patches. Use a patch with pooling="mean".'
            )
        return self

    @property
    def feature_names(self) -> list[str]:
        facts, reach = self._content, range(-(self.patch // 2), self.patch // 2 + 1)
        cells = [f"_r{row:+}_c{column:+}" for row, column in product(reach, reach)]
        classes = [f"={self.names.get(code, code)}" for code in facts.classes or ()] or [""]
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
        return 1e-6 if self.pooling == "mean" or self.method == "bilinear" else 0.0

    @property
    def working_bytes(self) -> int:
        return self._atlas.working_bytes

    @property
    def blocks(self) -> Blocks | None:
        atlas = self._atlas
        return None if atlas.fits_cache else Blocks(atlas.numbers, atlas.block_bytes)

    def block_numbers(self, **inputs: NDArray[Any]) -> NDArray[np.int64]:
        lon, lat, time = wrap_longitudes(inputs["lon"]), inputs["lat"], inputs.get("time")
        return self._atlas.block_numbers(lon, lat, time)

    @property
    def _cells(self) -> int:
        return self.patch**2 if self.pooling == "none" else 1

    def _width(self, facts: MapFacts) -> int:
        return len(facts.bands) * self._cells * (1 if facts.classes is None else len(facts.classes))

    def _read(self, storage_options: StorageOptions) -> MapFacts:
        facts = self._survey(storage_options)
        if self.categorical:
            classes = self.classes or self._find_classes(self._atlas_of(facts, storage_options, 1))
            facts = facts.model_copy(update={"classes": classes})
        self._check_width(self._width(facts), "Change the bands, the patch or its pooling.")
        return facts

    def _find_classes(self, atlas: Atlas) -> tuple[int, ...]:
        cells = sum(math.prod(blocking.sizes) for blocking in atlas.blockings)
        if cells * len(atlas.bands) > _MAX_SEARCHED_CELLS:
            raise SettingsError(
                f"{self._shown} is too large to search for its classes. Give classes."
            )
        found = np.empty(0)
        for values in atlas.blocks():
            found = np.union1d(found, values[~np.isnan(values)])
            if len(found) > MAX_CLASSES or not np.array_equal(found % 1, np.zeros_like(found)):
                raise InputError(
                    f"{self._shown} does not look categorical: it should hold up to "
                    f"{MAX_CLASSES:,} whole numbers. Give classes, or leave categorical off."
                )
        return tuple(map(int, found))

    @cached_property
    def _atlas(self) -> Atlas:
        size = 2 if self.method == "bilinear" else self.patch
        return self._atlas_of(self._content, self._storage_options, size)

    def _fill(
        self, out: NDArray[Any], /, *, lon: Floats, lat: Floats, time: Floats | None = None
    ) -> None:
        atlas = self._atlas
        batch = max(_BATCH_VALUES // max(self.width, len(atlas.bands) * atlas.size**2), 1)
        is_blank, lacks_data = np.ones((2, len(out)), bool)
        if not self._content.sheets:
            atlas.raster(0)  # a changed map is an error even if no point lies on it any more
        for spots in atlas.spots(lon, lat, time, lacks_data):
            for some, patches in atlas.patches(spots, batch, out.nbytes):
                points = spots.points[some]
                if atlas.size == 2:
                    patches = _blended(patches, spots, some)
                if len(atlas.sheets) > 1:
                    # The first sheet with data in the point's own cell wins, or else the first.
                    lacks_data[points] = np.isnan(patches[..., self.patch**2 // 2]).all(axis=1)
                    wins = is_blank[points] | ~lacks_data[points]
                    points, patches = points[wins], patches[wins]
                out[points] = self._features(patches).reshape(len(points), out.shape[1])
                is_blank[points] = False
        out[is_blank] = np.nan

    def _check_whole_numbers(self, large: Floats) -> None:
        """Rounding a measurement does no harm, but rounding an id or a date makes it another."""
        if len(rounded := large[(large % 1 == 0) & (large.astype(np.float32) != large)]):
            raise InputError(
                f"{self._shown} holds {rounded[0]:.0f}, which float32 would round. "
                'Give dtype="float64".'
            )

    def _features(self, patches: NDArray[Any]) -> NDArray[Any]:
        """Turn `(points, bands, cells)` values into features."""
        classes = self._content.classes
        if self.pooling == "none" and not classes:
            if self.method == "nearest" and patches.dtype != self.output_dtype == np.float32:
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


def _blended(squares: NDArray[Any], spots: Spots, some: Any) -> NDArray[Any]:
    out = np.empty(squares.shape[:2], squares.dtype)
    blend(squares, (spots.rows[some] - 0.5) % 1, (spots.columns[some] - 0.5) % 1, out)
    return out[..., None]
