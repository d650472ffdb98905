"""Turning what a caller passes to an encoder into checked columns of numbers."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import Floats, as_floats
from geobatch.errors import InputError


def as_numbers(name: str, values: Any) -> Floats:
    """Convert an input to floats. Times become seconds, as they do in a table job."""
    kind = getattr(getattr(values, "dtype", None), "kind", None)
    if name in ("lon", "lat"):
        if kind in ("m", "M"):
            raise InputError(f"{name} holds times, but it must hold degrees.")
        return as_floats(name, values)
    with suppress(ValueError):  # rows of several lengths, which as_floats explains
        kind = kind or np.asarray(values).dtype.kind
    if kind in (None, "b", "i", "u", "f"):
        return as_floats(name, values)
    from geobatch.readers.table import memory

    return memory.as_numbers(name, values)


def in_seconds(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Apply the keyword `time_unit` to the other inputs, and leave it out."""
    others = {name: values for name, values in inputs.items() if name != "time_unit"}
    if (unit := inputs.get("time_unit")) is None:
        return others
    from geobatch.readers.table import memory

    return memory.with_time_unit(others, unit)


def common_length(columns: Mapping[str, NDArray[Any]]) -> int:
    count, *others = {len(column) for column in columns.values()}
    if others:
        lengths = ", ".join(f"{name} has {len(column)}" for name, column in columns.items())
        raise InputError(f"Every input must have one value for each point, but {lengths}.")
    return count


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Guard the caller's array, and spare Numba a second signature."""
    view = array.view()
    view.flags.writeable = False
    return view
