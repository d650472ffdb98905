"""Numenta's sparse distributed representations, in which nearby positions share bits."""

import math
from abc import abstractmethod
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, model_validator

from geobatch.coordinates import Floats
from geobatch.encoders.discrete.indices import IndexEncoder
from geobatch.encoders.inputs import as_numbers
from geobatch.errors import InputError
from geobatch.kernels.sdr import count_shared, order_cells, pick_bits

MAX_CELLS = 2**22
"""In one point's box. Every one of them is hashed."""
MAX_DIMENSIONS = 64

_BATCH_CELLS = 2**16
_EXACT_INTEGERS = 2.0**53
_EQUATOR_RADIUS = 6378137.0
_NEAR_POLE = np.pi / 2 - 1e-10
_FLATTENING = 1 / 298.257223563


class SparseCode(IndexEncoder):
    """Up to `w` of `n` bits, which stand for the highest-ranking cells of a box."""

    always_fits = True

    w: int = Field(21, ge=1, lt=2048, description="The most bits that are set. An odd number.")
    n: int = Field(1000, lt=2**31, description="How many bits there are: more than 6 × w.")
    on_invalid: Literal["raise", "mask"] = Field(
        "raise", description="Stop at a point whose radius is over the limit, or give it no bits."
    )

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.w % 2 == 0 or self.n <= 6 * self.w:
            raise ValueError(f"w must be odd and n over 6 × w, but w is {self.w} and n {self.n}.")
        return self

    @property
    def feature_names(self) -> list[str]:
        return [f"active_{position}" for position in range(self.w)]

    @property
    def vocabularies(self) -> dict[str, int]:
        return {"bit": self.n}

    @abstractmethod
    def _boxes(self, **inputs: Floats) -> tuple[Floats, Floats]:
        """Return each box's centre and its radius, in whole cells."""

    @abstractmethod
    def _explain_radius(self, radius: float, limit: int) -> str:
        """Say what makes a radius too large, and how to make it smaller."""

    def _fill(self, out: NDArray[Any], /, **inputs: Floats) -> None:
        centres, radii = self._boxes(**inputs)
        if not (usable := np.abs(centres) < _EXACT_INTEGERS).all():
            raise InputError(
                f"{self.label()}: cell {centres[~usable][0]:g} is beyond ±2**53. "
                "Check the input, or raise scale."
            )
        radii = np.broadcast_to(radii, len(centres))
        limit = max_radius(centres.shape[1])
        beyond = radii > limit
        if self.on_invalid == "raise" and beyond.any():
            raise InputError(
                f"{self.label()}: {self._explain_radius(radii[beyond][0], limit)} Or give the "
                'encoder on_invalid="mask" to leave such points without bits.'
            )
        cells, radii = centres.astype(np.int64, "C"), np.where(beyond, 0, radii).astype(np.int64)
        sizes = (2 * radii + 1) ** cells.shape[1]
        batch_starts = np.flatnonzero(np.diff(sizes.cumsum() // _BATCH_CELLS, prepend=-1))
        for start, stop in pairwise([*batch_starts, len(out)]):
            orders = np.empty(sizes[start:stop].sum(), np.int64)
            order_cells(orders, cells[start:stop], radii[start:stop], sizes[start:stop])
            pick_bits(out[start:stop], orders, sizes[start:stop], self.n)
        out[beyond] = self.missing_value


def max_radius(dimensions: int) -> int:
    """Return the largest radius whose box has at most `MAX_CELLS` cells."""
    return int((MAX_CELLS ** (1 / dimensions) - 1) // 2)


class CoordinateSDR(SparseCode):
    """NuPIC's CoordinateEncoder: a sparse code for a cell in any number of dimensions."""

    name = "coordinate_sdr"

    radius: int | None = Field(
        None, ge=0, description="How many cells the box reaches. Default: the input `radius`."
    )
    scale: float | None = Field(
        None,
        gt=0,
        description="The size of a cell. Without it, coordinates must be whole numbers.",
    )

    @property
    def inputs(self) -> tuple[str, ...]:
        return ("coordinates", "radius") if self.radius is None else ("coordinates",)

    def _column(self, name: str, values: ArrayLike) -> NDArray[Any]:
        if name != "coordinates":
            return super()._column(name, values)
        column = as_numbers(name, values)
        column = column[:, None] if column.ndim == 1 else column
        if column.ndim != 2 or not 0 < column.shape[1] <= MAX_DIMENSIONS:
            raise InputError(
                f"coordinates must have a row for each point, of 1 to {MAX_DIMENSIONS} numbers, "
                f"but its shape is {column.shape}."
            )
        return column

    def _missing(self, name: str, column: NDArray[Any]) -> NDArray[np.bool_]:
        return np.asarray(np.isnan(column).any(axis=tuple(range(1, column.ndim))))

    def _boxes(self, **inputs: Floats) -> tuple[Floats, Floats]:
        centres = inputs["coordinates"]
        radii = inputs["radius"] if self.radius is None else np.array([self.radius], float)
        if self.scale:
            centres = np.trunc(centres / self.scale)
        elif (odd := centres != np.trunc(centres)).any():
            raise InputError(
                f"{self.label()}: the coordinate {centres[odd][0]} is not a whole number. "
                "Give scale, the size of a cell."
            )
        if (odd := (radii != np.trunc(radii)) | (radii < 0)).any():
            raise InputError(
                f"{self.label()}: radius must be a whole number from 0, but one is {radii[odd][0]}."
            )
        return centres, radii

    def _explain_radius(self, radius: float, limit: int) -> str:
        return (
            f"radius {radius:g} is over {limit}, the limit in these dimensions. Use larger cells."
        )


class GeospatialSDR(SparseCode):
    """NuPIC's GeospatialCoordinateEncoder: a sparse code for a GPS fix, coarser at speed."""

    name = "geospatial_sdr"

    scale: float = Field(30.0, gt=0, description="The size of a cell, in metres.")
    timestep: float = Field(60.0, gt=0, description="The usual time between fixes, in seconds.")
    speed: float | None = Field(
        None, ge=0, description="One speed for all points, in m/s. Default: the input `speed`."
    )
    altitude: bool = Field(
        False, description="Also take the input `altitude`, in metres, and use three dimensions."
    )

    @property
    def inputs(self) -> tuple[str, ...]:
        optional = {"speed": self.speed is None, "altitude": self.altitude}
        return "lon", "lat", *(name for name, taken in optional.items() if taken)

    def _check_names(self, given: set[str]) -> None:
        try:
            super()._check_names(given)
        except InputError as error:
            raise InputError(
                f"{error} The parameter speed replaces that input, and altitude=True adds one."
            ) from None

    def _boxes(self, **inputs: Floats) -> tuple[Floats, Floats]:
        lon, lat = np.radians(inputs["lon"]), np.radians(inputs["lat"])
        if self.altitude:
            metres = _earth_centred(lon, lat, inputs["altitude"])
        else:
            northing = np.log(np.tan(np.pi / 4 + np.clip(lat, -_NEAR_POLE, _NEAR_POLE) / 2))
            metres = _EQUATOR_RADIUS * np.column_stack([lon, northing])
        speed = inputs["speed"] if self.speed is None else np.array([self.speed])
        with np.errstate(over="ignore"):
            reach = speed * self.timestep / self.scale / 2 * 1.5
        least = math.ceil((math.sqrt(self.w) - 1) / 2)
        # Halves round up, as in Python 2.
        return np.trunc(metres / self.scale), np.maximum(np.floor(reach + 0.5), least)

    def _fill(self, out: NDArray[Any], /, **inputs: Floats) -> None:
        super()._fill(out, **inputs)
        if not self.altitude:  # Mercator has no poles
            out[np.abs(np.radians(inputs["lat"])) > _NEAR_POLE] = self.missing_value

    def _explain_radius(self, radius: float, limit: int) -> str:
        speed, fastest = (cells / 0.75 * self.scale / self.timestep for cells in (radius, limit))
        return (
            f"a speed of {speed:.4g} m/s gives a radius of {radius:g} cells, and the limit is "
            f"{limit} ({fastest:.4g} m/s). If the speed is real, raise scale or lower timestep."
        )


def _earth_centred(lon: Floats, lat: Floats, altitude: Floats) -> Floats:
    eccentricity_squared = _FLATTENING * (2 - _FLATTENING)
    normal = _EQUATOR_RADIUS / np.sqrt(1 - eccentricity_squared * np.sin(lat) ** 2)
    from_axis = (normal + altitude) * np.cos(lat)
    z = (normal * (1 - eccentricity_squared) + altitude) * np.sin(lat)
    return np.column_stack([from_axis * np.cos(lon), from_axis * np.sin(lon), z])


def overlap(a: ArrayLike, b: ArrayLike) -> NDArray[np.int32]:
    """Count the bits that sparse codes share. The last axis holds a code; the others broadcast.

    So `overlap(a, b)` compares row with row, and `overlap(a[:, None], b)` every pair of rows.
    """
    codes = [np.asarray(code) for code in (a, b)]
    if any(code.dtype.kind not in "iu" or not code.ndim for code in codes):
        raise InputError("overlap takes the integer ids that a sparse encoder returns.")
    numbers = [np.arange(math.prod(code.shape[:-1])).reshape(code.shape[:-1]) for code in codes]
    try:
        a_rows, b_rows = np.broadcast_arrays(*numbers)
    except ValueError:
        raise InputError(
            f"Codes of shapes {codes[0].shape} and {codes[1].shape} do not pair up. "
            "To compare every pair, use overlap(a[:, None], b)."
        ) from None
    one, other = (code.reshape(-1, code.shape[-1]).astype(np.int64, "C") for code in codes)
    out = np.empty(a_rows.shape, np.int32)
    count_shared(out.reshape(-1), one, a_rows.flatten(), other, b_rows.flatten())
    return out
