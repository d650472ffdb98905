"""Longitude and latitude cut into buckets, and the cells that the two make."""

from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from geobatch.coordinates import Floats
from geobatch.encoders.discrete.indices import INDEX_DTYPE_HELP, IndexDtype, IndexEncoder
from geobatch.encoders.discrete.quantiles import quantile_boundaries
from geobatch.encoders.fitting import Block, Bounds, FitData, no_places
from geobatch.kernels.buckets import fill_buckets, search_table

MAX_BINS = 2**16
TENSORFLOW_HASH_KEY = 0xDECAFCAFFE

Bins = Annotated[int, Field(ge=1, le=MAX_BINS)]
Boundaries = tuple[float, ...]


class BucketEncoder(IndexEncoder):
    """A value's id is the number of boundaries up to it, with both rounded to float32."""

    instead_of_fitting = "give it bounds (with the uniform strategy) or boundaries"
    always_fits = True
    settled_by_fitting = {"lon_boundaries": ("bins", "strategy")}  # noqa: RUF012

    bins: Bins | tuple[Bins, Bins] = Field(
        32,
        description=f"Buckets on each axis, or in longitude and in latitude: 1 to {MAX_BINS:,}.",
    )
    strategy: Literal["uniform", "quantile"] = Field(
        "uniform", description="Buckets of equal size, or with equal numbers of rows."
    )
    bounds: Bounds | None = Field(
        None,
        description="West, south, east and north of the uniform buckets. Default: those of the "
        "data. Places beyond fall in the outermost buckets.",
    )
    lon_boundaries: Boundaries | None = Field(
        None, description="Increasing longitudes between buckets. Fitting sets them."
    )
    lat_boundaries: Boundaries | None = Field(None, description="The same for latitude.")

    @model_validator(mode="after")
    def _check_boundaries(self) -> Self:
        if (self.lon_boundaries is None) != (self.lat_boundaries is None):
            raise ValueError("lon_boundaries and lat_boundaries go together. Give both or neither.")
        if self.bounds and (self.strategy == "quantile" or self.lon_boundaries is not None):
            raise ValueError("bounds are only for uniform buckets without boundaries. Omit them.")
        for axis, values in (("lon", self.lon_boundaries), ("lat", self.lat_boundaries)):
            for lower, upper in pairwise(values or ()):
                if upper <= lower:
                    raise ValueError(
                        f"{axis}_boundaries must increase, but {upper} follows {lower}."
                    )
        # The step above 180 is where fitting splits off the rows that lie on the antimeridian.
        if (given := self.lon_boundaries) and given[0] > -180 and given[-1] > 180.001:
            raise ValueError(
                f"longitudes are wrapped into ±180, so none reaches the boundary {given[-1]}. "
                "Subtract 360 from those beyond 180, and sort them."
            )
        return self

    @property
    def needs_fit(self) -> bool:
        return self.lon_boundaries is None and self.bounds is None

    @cached_property
    def boundaries(self) -> tuple[Boundaries, Boundaries]:
        """The longitudes and the latitudes between buckets, however they were chosen."""
        if self.bounds:
            return self._evenly_spaced(self.bounds)
        self.require_fitted()
        return self.lon_boundaries or (), self.lat_boundaries or ()

    def fitted(self, data: FitData) -> Self:
        if not self.needs_fit:
            return self
        found: Any
        if self.strategy == "quantile":
            found = quantile_boundaries(data, self._bins)
        else:
            extent = np.min(list(data.scan("extent", _extent)), axis=0) * (1, 1, -1, -1)
            found = self._evenly_spaced(extent) if np.isfinite(extent).all() else None
        if found is None:
            raise no_places(self.label())
        lon, lat = (tuple(map(float, axis)) for axis in found)
        return self.replace(lon_boundaries=lon, lat_boundaries=lat)

    @property
    def _bins(self) -> tuple[int, int]:
        return (self.bins, self.bins) if isinstance(self.bins, int) else self.bins

    @property
    def _counts(self) -> tuple[int, int]:
        lon, lat = self.boundaries
        return len(lon) + 1, len(lat) + 1

    @property
    def _hashing(self) -> tuple[int, int]:
        return 0, 0

    @cached_property
    def _tables(self) -> list[NDArray[np.float32]]:
        return [search_table(axis) for axis in self.boundaries]

    def _evenly_spaced(self, bounds: Any) -> tuple[Boundaries, Boundaries]:
        edges = (np.linspace(bounds[i], bounds[i + 2], self._bins[i] + 1) for i in (0, 1))
        # Data on one meridian or parallel has no extent to cut.
        lon, lat = (tuple(np.unique(axis)[1:-1].tolist()) for axis in edges)
        return lon, lat

    def _fill(self, out: NDArray[Any], /, *, lon: Floats, lat: Floats) -> None:
        size, key = self._hashing
        lon_table, lat_table = self._tables
        fill_buckets(out, lon, lat, lon_table, lat_table, self._counts[0], size, np.uint64(key))


def _extent(block: Block) -> Floats:
    """Return west, south, minus east and minus north, so that blocks combine by their minimum."""
    sides = block.lon, block.lat, -block.lon, -block.lat
    return np.array([side.min(initial=np.inf) for side in sides])


class Buckets(BucketEncoder):
    """The id of the longitude's bucket, then the latitude's."""

    name = "buckets"

    @property
    def feature_names(self) -> list[str]:
        return ["lon_bucket", "lat_bucket"]

    @property
    def vocabularies(self) -> dict[str, int]:
        return dict(zip(self.feature_names, self._counts, strict=True))


class BucketCross(BucketEncoder):
    """The id of the cell, counted row by row from the south-west, or else TensorFlow's hash."""

    name = "bucket_cross"

    dtype: IndexDtype = Field("int64", description=INDEX_DTYPE_HELP)
    hash_buckets: int | None = Field(
        None,
        ge=1,
        lt=2**63,
        description="Hash the cells into this many ids, as `crossed_column([lat, lon])` and "
        "`HashedCrossing` do. Cells can then collide.",
    )
    hash_key: int | None = Field(
        None, ge=0, lt=2**64, description="The `hash_key` of `crossed_column`."
    )

    @model_validator(mode="after")
    def _check_ids(self) -> Self:
        if self.hash_key is not None and self.hash_buckets is None:
            raise ValueError("hash_key has no effect without hash_buckets. Give both or neither.")
        columns, rows = self._bins if self.needs_fit else self._counts
        if (size := self.hash_buckets or columns * rows) - 1 > np.iinfo(self.dtype).max:
            raise ValueError(f"{size:,} ids do not fit in {self.dtype}. Use int64.")
        return self

    @property
    def feature_names(self) -> list[str]:
        return ["cell"]

    @property
    def vocabularies(self) -> dict[str, int]:
        columns, rows = self._counts
        return {"cell": self.hash_buckets or columns * rows}

    @property
    def _hashing(self) -> tuple[int, int]:
        return self.hash_buckets or 0, self.hash_key or TENSORFLOW_HASH_KEY
