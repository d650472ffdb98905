"""Narrow types, which are only for storage: float16, and int8 levels with a scale per vector."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

SCALE_ATTRIBUTE = "geobatch:scale"
"""On an int8 variable, the name of the variable that holds its scales."""

SCALE_OF_ATTRIBUTE = "geobatch:scale_of"
"""On the scales, the name of the int8 variable. A product of the two inherits it in xarray."""

NO_DATA = -128
LEVELS = 127


def is_quantised(encoder: Any) -> bool:
    return bool(encoder.dtype == "int8" and encoder.output_dtype.kind == "f")


def scale_name(feature: str) -> str:
    return f"{feature}_scale"


def level_attributes(feature: str, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Add what makes plain xarray mask the missing levels, and keep their scales with them."""
    scales = scale_name(feature)
    return {
        **attributes,
        SCALE_ATTRIBUTE: scales,
        "_FillValue": NO_DATA,
        "coordinates": f"{attributes.get('coordinates', '')} {scales}".strip(),
        "long_name": f"int8 levels of {feature}: multiply by {scales} for its values",
    }


def scale_attributes(feature: str, attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {**attributes, SCALE_OF_ATTRIBUTE: feature, "long_name": f"scale of {feature}"}


def value_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Undo `level_attributes`. Those of any other variable stay as they are."""
    kept = dict(attributes)
    if scales := kept.pop(SCALE_ATTRIBUTE, None):
        others = [name for name in kept.pop("coordinates", "").split() if name != scales]
        kept = {key: value for key, value in kept.items() if key not in ("_FillValue", "long_name")}
        kept |= {"coordinates": " ".join(others)} if others else {}
    return kept


def dequantise(stored: Any, scales: Any = None, *, axis: int | tuple[()] = -1) -> Any:
    """Return the values of a NumPy or Dask array as it is stored, with narrow types as float32.

    Levels come with their `scales`, which lack the `axis` that the vectors lie along.
    """
    if scales is not None:
        return stored * np.expand_dims(scales, axis)
    return stored.astype(np.float32) if stored.dtype == np.float16 else stored


def quantise(values: NDArray[Any], *, axis: int) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Return the levels and scales of the vectors along `axis`. A missing one has a NaN scale."""
    largest = np.maximum(values.max(axis, keepdims=True), -values.min(axis, keepdims=True))
    scales = np.where(np.isfinite(largest), largest / LEVELS, np.nan).astype(np.float32)
    levels = values / np.maximum(scales, np.finfo(np.float32).tiny)
    np.fmax(np.rint(levels, out=levels), NO_DATA, out=levels)  # fmax replaces NaN
    return levels.astype(np.int8), scales.squeeze(axis)
