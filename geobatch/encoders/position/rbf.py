"""Gaussians of the distance to anchor points."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from geobatch.coordinates import EARTH_RADIUS_KM, Floats, check_lonlat, wrap_longitudes
from geobatch.encoders.base import DTYPE_HELP, Encoder, FloatDtype
from geobatch.encoders.fitting import Block, FitData, no_places, place_hashes
from geobatch.encoders.sphere import unit_vectors
from geobatch.encoders.state import Array
from geobatch.errors import SettingsError
from geobatch.kernels.waves import fill_distances

MAX_ANCHORS = 2**15

_BATCH_VALUES = 2**15
_GOLDEN_ANGLE = 180 * (3 - 5**0.5)
_LEAST_EXPONENT = -80.0  # below it come subnormal floats, which stall whatever multiplies them


class RadialBasis(Encoder):
    """exp(-distance² / 2σ²) to each of a set of anchors."""

    name = "rbf"
    always_fits = True
    instead_of_fitting = 'give it anchors or placement="globe"'
    settled_by_fitting = {"anchors": ("count", "placement", "seed")}  # noqa: RUF012

    count: int = Field(
        256,
        ge=1,
        le=MAX_ANCHORS,
        description="How many anchors to place. Data with fewer distinct places gives fewer.",
    )
    placement: Literal["data", "globe"] = Field(
        "data", description="Draw the anchors from the data's places, or spread them evenly."
    )
    seed: int = Field(0, ge=0, lt=2**63, description="Picks the places that are drawn.")
    anchors: Array | None = Field(
        None, description="A row of longitude and latitude for each anchor. Fitting sets them."
    )
    sigma: float | None = Field(
        None,
        gt=0,
        description="The width in km, or for TorchSpatial in degrees. Default: twice the mean "
        "distance from an anchor to its nearest neighbour.",
    )
    variant: Literal["published", "torchspatial"] = Field(
        "published", description="Great-circle distance, or TorchSpatial's flat one in degrees."
    )
    dtype: FloatDtype = Field("float32", description=DTYPE_HELP)

    @model_validator(mode="after")
    def _check_anchors(self) -> Self:
        if self.anchors is None:
            return self
        if self.anchors.shape[1:] != (2,) or not 0 < len(self.anchors) <= MAX_ANCHORS:
            raise ValueError(
                f"anchors must be 1 to {MAX_ANCHORS:,} rows of longitude and latitude, "
                f"but their shape is {self.anchors.shape}."
            )
        lon, lat = self.anchors.astype(float).T
        if np.isnan(lon + lat).any():
            raise ValueError("an anchor is missing a coordinate. Leave it out.")
        check_lonlat(lon=lon, lat=lat)
        return self

    @property
    def needs_fit(self) -> bool:
        return self.anchors is None and self.placement == "data"

    @property
    def feature_names(self) -> list[str]:
        return [f"anchor_{index}" for index in range(self.width)]

    @property
    def width(self) -> int:
        return len(self._anchor_points[0])

    @property
    def feature_lengths_km(self) -> Floats | None:
        if self.needs_fit:
            return None
        unit = np.radians(EARTH_RADIUS_KM) if self._flat else 1
        return np.full(self.width, 2 * self._sigma * unit)

    def fitted(self, data: FitData) -> Self:
        if not self.needs_fit:
            return self
        draw = partial(_draw_places, self.count, self.seed)
        drawn = np.empty((0, 2))
        for places in data.scan("anchors", draw):
            lon, lat = np.concatenate([drawn, places]).T
            drawn = draw(Block.of(lon=lon, lat=lat))
        if not len(drawn):
            raise no_places(self.label())
        fitted = self.replace(anchors=drawn)
        return fitted.replace(sigma=fitted._sigma)

    @property
    def _flat(self) -> bool:
        return self.variant == "torchspatial"

    @cached_property
    def _anchor_points(self) -> Floats:
        self.require_fitted()
        if self.anchors is not None:
            lon, lat = self.anchors.astype(float).T
        else:  # a Fibonacci lattice
            steps = np.arange(self.count)
            lon = steps * _GOLDEN_ANGLE % 360
            lat = np.degrees(np.arcsin(1 - (2 * steps + 1) / self.count))
        return self._points(wrap_longitudes(lon), lat).T.copy()

    @cached_property
    def _sigma(self) -> float:
        if self.sigma:
            return self.sigma
        batches = self._distances(self._anchor_points.T.copy())
        nearest = [np.min(batch, axis=1, where=batch > 0, initial=np.inf) for _, batch in batches]
        if np.isinf(mean := np.concatenate(nearest).mean()):
            raise SettingsError("rbf cannot choose a width from a single place. Give sigma.")
        return float(2 * mean)

    def _points(self, lon: Floats, lat: Floats) -> Floats:
        if self._flat:
            return np.column_stack([lon, lat, np.zeros_like(lon)])
        return unit_vectors(lon=lon, lat=lat) / 2  # so that a chord is the sine of half its angle

    def _distances(self, points: Floats) -> Iterator[tuple[int, Floats]]:
        """Yield a row number, and the distances from there on in the unit of `sigma`."""
        buffer = np.empty((max(_BATCH_VALUES // self.width, 1), self.width))
        for start in range(0, len(points), len(buffer)):
            batch = buffer[: len(points) - start]
            fill_distances(
                batch, points[start:], self._anchor_points, np.inf if self._flat else 1.0
            )
            if not self._flat:
                np.arcsin(batch, out=batch)
                batch *= 2 * EARTH_RADIUS_KM
            yield start, batch

    def _fill(self, out: NDArray[Any], /, *, lon: Floats, lat: Floats) -> None:
        factor = -0.5 / self._sigma**2
        for start, batch in self._distances(self._points(lon, lat)):
            rows = out[start : start + len(batch)]
            np.multiply(np.square(batch, out=batch), factor, out=rows)
            visible = rows > _LEAST_EXPONENT
            np.exp(np.maximum(rows, _LEAST_EXPONENT, out=rows), out=rows)
            rows *= visible


def _draw_places(count: int, seed: int, block: Block) -> Floats:
    """Keep the distinct places of lowest hash: a sample that no order or partitioning changes."""
    hashes = place_hashes(block, seed)
    ordered = np.sort(hashes)  # far quicker than finding where each came from
    cutoff = ordered[np.diff(ordered, prepend=~ordered[:1]) != 0][:count].max(initial=0)
    rows = np.flatnonzero(hashes <= cutoff)
    rows = rows[np.unique(hashes[rows], return_index=True)[1]]
    return np.column_stack([block.lon[rows], block.lat[rows]]) + 0.0
