"""Encoders of points, lines and polygons on a planar grid."""

from abc import abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, model_validator

from geobatch.coordinates import Floats
from geobatch.encoders.base import DTYPE_HELP, MAX_WIDTH, Encoder, FloatDtype
from geobatch.encoders.narrowing import narrowed
from geobatch.kernels.lanes import LANES, scratch, storable

if TYPE_CHECKING:
    from geobatch.kernels.shapes import Paths

_FLOAT32_REACH = 32
"""How many scales from the grid's centre float32 still keeps the values within 1e-5."""


class ShapeEncoder(Encoder):
    """One feature for each place on a grid: x runs fastest, and the first row is the lowest."""

    always_fits = True

    region: tuple[float, float, float, float] = Field(
        description="The grid's extent in the shapes' own coordinates: x0, y0, x1, y1."
    )
    resolution: float = Field(gt=0, description="The grid's spacing, in the same unit.")
    dtype: FloatDtype = Field("float32", description=DTYPE_HELP)

    @model_validator(mode="after")
    def _check_grid(self) -> Self:
        x0, y0, x1, y1 = self.region
        if x1 <= x0 or y1 <= y0:
            raise ValueError(f"region {self.region} has no area. Give it as x0, y0, x1, y1.")
        columns, rows = (x1 - x0) / self.resolution, (y1 - y0) / self.resolution
        if max(columns, rows, columns * rows) > MAX_WIDTH:
            raise ValueError(
                f"resolution {self.resolution:g} gives more than {MAX_WIDTH:,} features in this "
                "region. Make it coarser."
            )
        if not self.width:
            raise ValueError(f"resolution {self.resolution:g} is too coarse for this region.")
        return self

    @property
    def inputs(self) -> tuple[str, ...]:
        return ("geometry",)

    @cached_property
    def axes(self) -> tuple[Floats, Floats]:
        """The x of each column and the y of each row."""
        x0, y0, x1, y1 = self.region
        return self._axis(x0, x1), self._axis(y0, y1)

    @property
    def width(self) -> int:
        return len(self.axes[0]) * len(self.axes[1])

    @property
    def feature_names(self) -> list[str]:
        columns, rows = map(len, self.axes)
        return [f"x{column}_y{row}" for row in range(rows) for column in range(columns)]

    def encode(self, **inputs: ArrayLike) -> NDArray[Any]:
        """Return a row for each of `geometry`, given as shapely objects or as WKB.

        An empty shape gives zeros. A missing one, or one with a NaN coordinate, gives NaN.
        """
        from geobatch.geometry.flat import flatten

        self._check_names(set(inputs))
        flat = flatten(inputs["geometry"])
        xy, missing = flat.xy, flat.missing
        if not np.isfinite(xy).all():
            missing = missing | (np.isnan(flat.bounds()[:, 0]) & (np.diff(flat.first_path) > 0))
            xy = np.nan_to_num(xy, posinf=0, neginf=0)
        out = np.empty((len(flat), self.width), self._working_dtype)
        self._fill(out, geometry=(xy, *flat.paths[1:]))
        out[missing] = self.missing_value
        return narrowed(self, out, lambda wide: wide.encode(**inputs))

    @abstractmethod
    def _axis(self, start: float, stop: float) -> Floats: ...


class MultiPointProximity(ShapeEncoder):
    """exp(-distance / scale) from a shape to each of a grid of reference points."""

    name = "mpp"
    fills_float16 = True

    scale: float | None = Field(
        None, gt=0, description="The distance at which a value falls to 1/e. Default: resolution."
    )
    center: bool = Field(
        False, description="Put the points at the cells' centres instead of their corners."
    )
    floor: float = Field(0.0, ge=0, lt=1, description="Values up to this become 0.")

    @property
    def tolerance(self) -> float:
        return 1e-5 if self.dtype == "float32" else super().tolerance

    def _axis(self, start: float, stop: float) -> Floats:
        first = start + (self.resolution / 2 if self.center else 0)
        count = int(np.ceil((stop - first) / self.resolution + 0.1))
        return first + self.resolution * np.arange(count, dtype=np.float64)

    @cached_property
    def _frame(self) -> tuple[tuple[float, ...], NDArray[Any]]:
        """An origin and 1 / scale, and the reference points as seen from there."""
        xs, ys = self.axes
        x0, y0 = float(xs[0] + xs[-1]) / 2, float(ys[0] + ys[-1]) / 2
        zoom = 1 / (self.scale or self.resolution)
        points = np.reshape(np.meshgrid((xs - x0) * zoom, (ys - y0) * zoom), (2, -1))
        narrow = self.dtype != "float64" and np.hypot(*points[:, 0]) <= _FLOAT32_REACH
        rows = -(-self.width // LANES)
        aligned = scratch(2 * rows, np.float32 if narrow else np.float64).reshape(2, -1)
        aligned[:] = np.pad(points, [(0, 0), (0, rows * LANES - self.width)], "edge")
        return (x0, y0, zoom), aligned

    def _fill(self, out: NDArray[Any], /, *, geometry: "Paths") -> None:
        from geobatch.kernels.shapes import proximity

        xs, ys = self.axes
        lattice = float(xs[0]), float(ys[0]), self.resolution, len(xs), len(ys)
        frame, points = self._frame
        nearest = scratch(points.shape[1] // LANES, points.dtype).ravel()
        proximity(geometry, lattice, frame, points, self.floor, nearest, storable(out))


class DiscreteIndicator(ShapeEncoder):
    """1 for each cell of a grid that a shape meets or touches, and 0 for the others."""

    name = "div"

    @property
    def tolerance(self) -> float:
        return 0.0

    def _axis(self, start: float, stop: float) -> Floats:
        # As the published code lays them out: the last bit of an edge decides an exact touch.
        return np.arange(start, stop - self.resolution / 10, self.resolution, dtype=np.float64)

    def _fill(self, out: NDArray[Any], /, *, geometry: "Paths") -> None:
        from geobatch.kernels.shapes import presence

        presence(geometry, *self.axes, self.resolution, out)
