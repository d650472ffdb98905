"""What the stored numbers of anyone's array mean: its nodata and its packing."""

import math
import re
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from geobatch.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

NUMBER = r"[-+]?[0-9]+\.?[0-9]*(?:[eE][-+]?[0-9]+)?"
CF_NODATA = ("_FillValue", "missing_value")

_OTHER_NODATA = ("nodata", "nodatavals")
RANGE = ("valid_range", "valid_min", "valid_max")
CODING = (*CF_NODATA, *_OTHER_NODATA, *RANGE, "scale_factor", "add_offset", "_Unsigned")
"""The attributes that are about stored numbers, and say nothing of their values."""

DISCRETE_ATTRIBUTE = "geobatch:discrete"
NAMES_ATTRIBUTE = "geobatch:class_names"
NAMES_TAG = "class_names"
"""The same list as JSON in a GeoTIFF, whose tags cannot have a colon in their names."""
WHOLE_ATTRIBUTE = "geobatch:whole_numbers"
"""On floats that were stored as integers. They may be classes, so they are not blended."""


def numbers(*attributes: Any) -> list[Any]:
    """List the numbers in attributes, less NaN. GDAL gives them as text, such as "0, 100"."""
    found = []
    for item in (item for one in attributes for item in np.ravel(np.array(one, object))):
        if not isinstance(item, str):
            found += [] if item is None or math.isnan(item) else [item]
        elif not re.sub(rf"{NUMBER}|[\s,(){{}}\[\]]", "", item):
            words = re.findall(NUMBER, item)
            found += [int(word) if word.lstrip("+-").isdigit() else float(word) for word in words]
    return found


def nodata_values(variable: "xr.Variable[Any, Any]") -> list[float]:
    """List the numbers that stand for missing cells, and that xarray has not yet made NaN."""
    attributes, encoding = variable.attrs, variable.encoding
    if len(set(numbers(attributes.get("nodatavals")))) > 1:
        raise InputError(
            f"The bands have different nodata values: {attributes['nodatavals']}. Mask each band "
            "with `where`, and delete the attribute nodatavals."
        )
    # Every Zarr 3 array has a fill value, so the default of 0 does not mean that 0 is missing.
    stored = numbers(*map(attributes.get, _OTHER_NODATA), encoding.get("fill_value") or None)
    if {"scale_factor", "add_offset"} & set(encoding):  # xarray has unpacked them with the rest
        values = np.array(stored, np.result_type(variable.dtype, np.float32))
        values *= encoding.get("scale_factor", 1)
        values += encoding.get("add_offset", 0)
        stored = values.tolist()
    return sorted({*stored, *numbers(*map(attributes.get, CF_NODATA))})


def valid_range(attributes: Mapping[Any, Any], stored: np.dtype[Any]) -> tuple[float, float] | None:
    """Return the least and the greatest valid value after unpacking, with room for rounding."""
    both, least, greatest = (numbers(attributes.get(key)) for key in RANGE)
    if not (given := [*both, *least, *greatest]):
        return None
    if len(both) not in (0, 2):
        raise InputError(f"valid_range must be two numbers, but is {attributes['valid_range']}.")
    limits = np.array(both or [*(least or [-np.inf])[:1], *(greatest or [np.inf])[:1]], float)
    scale, offset = attributes.get("scale_factor", 1), attributes.get("add_offset", 0)
    if stored.kind == "i" and attributes.get("_Unsigned") == "true":
        limits[limits < 0] += 2 ** (8 * stored.itemsize)
    # Limits are packed as the data is. But floats cannot be packed integers, so they are values.
    if stored.kind == "f" or all(isinstance(limit, int | np.integer) for limit in given):
        limits = np.sort(limits * scale + offset)
    room = np.abs(limits) * np.finfo(stored).eps if stored.kind == "f" else abs(scale) / 10
    low, high = limits + np.multiply(room, [-1, 1])
    return float(low), float(high)


def is_discrete(variable: "xr.Variable[Any, Any]") -> bool:
    """Tell whether its attributes say that it holds ids or classes."""
    return bool(variable.attrs.get(DISCRETE_ATTRIBUTE)) or "flag_values" in variable.attrs


def is_packed(variable: "xr.Variable[Any, Any]") -> bool:
    return bool(variable.attrs.get("scale_factor", 1) != 1 or variable.attrs.get("add_offset", 0))


def decoded(variable: "xr.Variable[Any, Any]") -> "xr.Variable[Any, Any]":
    """Make missing cells NaN, and apply any scale and offset. If there are none, return it."""
    import xarray as xr

    if variable.dtype.kind not in "iuf":
        return variable
    nodata, attributes = nodata_values(variable), variable.attrs
    stored = np.dtype(variable.encoding.get("dtype", variable.dtype))
    limits = valid_range({**variable.encoding, **attributes}, stored)
    if not (nodata or limits or is_packed(variable)):
        return variable
    variable = variable.copy(deep=False)
    variable.encoding = {}
    for key in (*CF_NODATA, *_OTHER_NODATA, *RANGE):
        variable.attrs.pop(key, None)
    if attributes.get("_Unsigned") == "true" and variable.dtype.kind == "i":  # from NetCDF 3
        nodata = [value % 2 ** (8 * variable.dtype.itemsize) for value in nodata]
    if nodata:  # in the array's own type, or a float32 1e20 would not equal 1e20
        own_type = variable.dtype if variable.dtype.kind == "f" else None
        variable.attrs["missing_value"] = np.array(nodata, own_type)
    with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):  # of several
        variable = xr.decode_cf(
            xr.Dataset({"map": variable}), decode_times=False, decode_timedelta=False
        ).variables["map"]
    if limits:
        variable = variable.where((variable >= limits[0]) & (variable <= limits[1]))  # type: ignore[no-untyped-call]
    return variable


def with_gaps(
    variable: "xr.Variable[Any, Any]", *, keep_ids: bool = True
) -> "xr.Variable[Any, Any]":
    """Decode a variable that still holds its nodata as numbers, or that is still packed."""
    is_discrete = variable.dtype.kind == "i" and DISCRETE_ATTRIBUTE in variable.attrs
    if keep_ids and is_discrete and nodata_values(variable) == [-1]:  # ids stay whole
        return variable
    values = decoded(variable)
    if values is not variable and variable.dtype.kind != "f" and not is_packed(variable):
        values.attrs[WHOLE_ATTRIBUTE] = 1  # they may be classes, though now in floats
    return values
