"""The stretch of time that each step of a map stands for, in seconds since 1970."""

import re
from calendar import monthrange
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import Floats
from geobatch.errors import InputError
from geobatch.geometry.grid import Indices

if TYPE_CHECKING:
    import xarray as xr

Period = tuple[int, int]
"""Its start, and the first second after it."""
Step = tuple[int, int | None]
"""A period, or a mere label, whose period follows from those around it."""

_DAY = 86_400
# A calendar unit, its shortest length, and how far from its middle or end a label may lie.
_UNITS = (("Y", 365 * _DAY, 2 * _DAY), ("M", 28 * _DAY, 2 * _DAY), ("D", _DAY, _DAY // 24))


def named_period(text: str) -> Period:
    """Read a year, a month or a day, such as 2024-06."""
    if not re.fullmatch(r"\d{4}(-\d\d){0,2}", text):
        raise ValueError(
            f"{text!r:.40} is no period. Give one such as 2024, 2024-06 or 2024-06-15."
        )
    start = np.array(np.datetime64(text))
    return int(_seconds(start)), int(_seconds(_next(start)))


def steps_of(dataset: "xr.Dataset", dim: str, source: object) -> list[Step]:
    """Read a time axis: its bounds, if it has them, or else its years or its labels."""
    axis = dataset[dim]
    labels, bounds = axis.values, (axis.encoding | axis.attrs).get("bounds")
    if labels.dtype.kind in "iuf" and " since " not in str(axis.attrs.get("units")):
        if ((labels >= 1000) & (labels <= 9999) & (labels % 1 == 0)).all():
            return [named_period(str(int(year))) for year in labels]
    elif bounds in dataset.variables:
        edges = dataset.variables[bounds].transpose(dim, ...)
        if edges.dtype.kind in "iuf":  # CF has them take the axis's units
            import xarray as xr

            about = {k: v for k, v in axis.encoding.items() if k in ("units", "calendar")}
            edges = xr.decode_cf(xr.Dataset({"_": (edges.dims, edges.values, about)})).variables[
                "_"
            ]
        return [(min(both), max(both)) for both in _instants(edges.values, dim, source).tolist()]
    return [(label, None) for label in _instants(labels, dim, source).tolist()]


def settled(maps: Sequence[Sequence[Step]], source: object) -> list[tuple[Period, ...]]:
    """Give each label a period. The labels of all the maps make up one axis."""
    labels = np.unique([start for steps in maps for start, end in steps if end is None])
    if len(labels) == 1:
        raise InputError(
            f"{source} has one time step, and nothing says how long it lasts. Give periods, or "
            "leave by_time off."
        )
    found = dict(zip(labels.tolist(), _periods(labels), strict=True)) if len(labels) else {}
    return [tuple(found[at] if end is None else (at, end) for at, end in steps) for steps in maps]


def steps_at(periods: Sequence[Period], times: Floats) -> Indices:
    """Return the step that each time falls in, or -1. Where they overlap, the later one wins."""
    starts, ends = np.array(periods).T
    order = starts.argsort(kind="stable")
    steps = order[np.maximum(starts[order].searchsorted(times, "right") - 1, 0)]
    return np.where((starts[steps] <= times) & (times < ends[steps]), steps, -1)


def check_times(times: Floats) -> None:
    """A column of years would count as seconds, and so miss every step."""
    if len(years := times[(times >= 1700) & (times <= 2200)]):
        raise InputError(
            f"time holds {years[0]:.0f}, which looks like a year. Give dates, such as "
            f"{years[0]:.0f}-07-01."
        )


def _periods(labels: NDArray[np.int64]) -> list[Period]:
    gaps = np.diff(labels)
    for unit, length, leeway in _UNITS:
        calendar = labels.astype("M8[s]").astype(f"M8[{unit}]")
        starts, ends = _seconds(calendar), _seconds(_next(calendar))
        marks = (
            labels == starts,
            *(abs(labels - at) <= leeway for at in ((starts + ends) / 2, ends)),
        )
        in_turn = gaps.min() >= length and np.diff(calendar.astype(np.int64)).min() == 1
        if in_turn and any(mark.all() for mark in marks):
            return list(zip(starts.tolist(), ends.tolist(), strict=True))
    ends = labels + np.append(gaps, gaps[-1])
    return list(zip(labels.tolist(), ends.tolist(), strict=True))


def _instants(labels: NDArray[Any], dim: str, source: object) -> NDArray[np.int64]:
    if hasattr(labels.flat[0], "calendar"):
        labels = np.array([_in_our_calendar(one) for one in labels.flat]).reshape(labels.shape)
    if labels.dtype.kind != "M" or np.isnat(labels).any():
        raise InputError(
            f"The steps of {dim} in {source} must all be dates or years, but they begin with "
            f"{labels.flat[0]}. Give the axis units such as 'days since 2000-01-01'."
        )
    return _seconds(labels)


def _in_our_calendar(date: Any) -> np.datetime64:
    """Keep the day and month of a model's calendar. The 30th of February becomes its last day."""
    day = min(date.day, monthrange(date.year, date.month)[1])
    return np.datetime64(f"{date.year:04}-{date.month:02}-{day:02}T{date.strftime('%H:%M:%S')}")


def _next(periods: NDArray[Any]) -> NDArray[Any]:
    return (periods.astype(np.int64) + 1).astype(periods.dtype)


def _seconds(times: NDArray[Any]) -> NDArray[np.int64]:
    return times.astype("M8[s]").astype(np.int64)
