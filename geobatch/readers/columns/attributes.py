"""Columns of attributes as the numbers and categories that context encoders hold."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geobatch.coordinates import Floats
from geobatch.errors import InputError


def as_numbers(values: pa.Array) -> Floats | None:
    """Return numbers or booleans as floats, with NaN for gaps. Anything else gives None."""
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    if not any(is_kind(values.type) for is_kind in (*kinds, pa.types.is_null)):
        return None
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.string())  # Arrow's direct cast misses the nearest float
    return np.array(values.cast(pa.float64(), safe=False).fill_null(np.nan))


def as_categories(name: str, values: Any) -> tuple[NDArray[np.str_], NDArray[np.int32]]:
    """Return the distinct values in order, as text, and each row's position among them.

    A gap, NaN or empty text has position -1.
    """
    try:
        if not isinstance(values, pa.Array | pa.ChunkedArray):
            values = pa.array(values, from_pandas=True)
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        if pa.types.is_null(values.type):
            values = values.cast(pa.string())
        distinct = values.filter(pc.invert(values.is_null(nan_is_null=True))).unique().sort()
        distinct = distinct.filter(pc.not_equal(distinct.cast(pa.string()), ""))
        names = np.array(distinct.cast(pa.string()).to_pylist(), str)
        return names, np.array(pc.index_in(values, distinct).fill_null(-1), np.int32)
    except pa.ArrowException as error:
        raise InputError(f"{name} cannot be categories: {error}. Give text or numbers.") from None
