"""Times as places on the circles of the day, the week and the year."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from geobatch.coordinates import Floats
from geobatch.encoders.base import DTYPE_HELP, Encoder, FloatDtype
from geobatch.encoders.context.base import Distinct
from geobatch.errors import InputError

_DAY = 86_400
_FIRST_MONDAY = 4 * _DAY
_FARTHEST = 3e11  # seconds, which is beyond the year 9999


class Cyclic(Encoder):
    """The sine and cosine of how much of the day, the week or the year has passed."""

    name = "cyclic"
    always_fits = True

    column: str = Field("time", min_length=1, description="The input, or table column, of times.")
    periods: Distinct[Literal["day", "week", "year"]] = Field(
        ("day", "week", "year"),
        min_length=1,
        description="Any of day, week and year. They begin at midnight, on Monday and in January.",
    )
    solar: bool = Field(
        False, description="Use local mean solar time, which the longitude gives, and not UTC."
    )
    dtype: FloatDtype = Field("float32", description=DTYPE_HELP)

    @property
    def inputs(self) -> tuple[str, ...]:
        return ("lon", "lat", self.column) if self.solar else (self.column,)

    @property
    def feature_names(self) -> list[str]:
        return [f"{period}_{wave}" for period in self.periods for wave in ("sin", "cos")]

    def _fill(self, out: NDArray[Any], /, **inputs: Floats) -> None:
        seconds = inputs[self.column]
        if len(far := seconds[np.abs(seconds) > _FARTHEST]):
            raise InputError(
                f"{self.column} holds {far[0]:g}, which as seconds since 1970 is no date. If it "
                "counts milliseconds or less, give time_unit."
            )
        if _look_like_labels(seconds):
            raise InputError(
                f"{self.column} holds numbers such as {seconds.max():.0f}, which look like hours, "
                "years or YYYYMMDD and not like seconds since 1970. Convert them to datetimes."
            )
        if self.solar:
            seconds = seconds + inputs["lon"] * (_DAY / 360)
        for position, period in enumerate(self.periods):
            angles = 2 * np.pi * _share_passed(seconds, period)
            out[:, 2 * position], out[:, 2 * position + 1] = np.sin(angles), np.cos(angles)


def _look_like_labels(seconds: Floats) -> bool:
    """As real times, these would all lie in three hours or three weeks of 1970."""
    low, high = seconds.min(), seconds.max()
    is_suspect = (low >= 0 and high <= 9999) or (low >= 1900_01_01 and high <= 2100_12_31)
    return bool(is_suspect and not (seconds % 1).any() and (seconds % 3600).any())


def _share_passed(seconds: Floats, period: str) -> Floats:
    if period != "year":
        length = _DAY if period == "day" else 7 * _DAY
        return (seconds - _FIRST_MONDAY) % length / length
    year = (seconds // _DAY).astype(np.int64).astype("M8[D]").astype("M8[Y]")
    start, end = (
        one.astype("M8[s]").astype(np.int64) for one in (year, year + np.timedelta64(1, "Y"))
    )
    return np.asarray((seconds - start) / (end - start))
