"""How other people's arrays say which cells have no data, and what unit their coordinates have."""

import math
import re
import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from geobatch.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

_NODATA_ATTRIBUTES = ("_FillValue", "missing_value", "nodata")
_METRES = {
    "m|met(er|re)s?": 1.0,
    "km|kilomet(er|re)s?": 1000.0,
    "cm|centimet(er|re)s?": 0.01,
    "ft|foot|feet|international_f(oo|ee)t": 0.3048,
    "us[ _-](ft|survey[ _]f(oo|ee)t)": 1200 / 3937,
    "mi|miles?": 1609.344,
    "nmi|nautical[ _]miles?": 1852.0,
}


def nodata_values(variable: "xr.Variable") -> list[float]:
    """List the numbers that stand for missing cells, and that xarray has not yet made NaN."""
    if variable.dtype.kind not in "iuf":
        return []
    found = [variable.attrs.get(key) for key in _NODATA_ATTRIBUTES]
    # Every Zarr 3 array has a fill value, so the default of 0 does not mean that 0 is missing.
    if not {"scale_factor", "add_offset"} & set(variable.encoding):
        found.append(variable.encoding.get("fill_value") or None)
    listed = np.concatenate([np.ravel([] if one is None else one).astype(object) for one in found])
    numbers = [float(one) if isinstance(one, str) and _is_number(one) else one for one in listed]
    return sorted({one for one in numbers if not isinstance(one, str) and not math.isnan(one)})


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[0-9]+\.?[0-9]*([eE][-+]?[0-9]+)?", text.strip()))


def unpacked(variable: "xr.Variable", nodata: Sequence[float]) -> "xr.Variable":
    """Lazily make the `nodata` cells NaN, and apply any scale and offset, as xarray would."""
    import xarray as xr

    variable = variable.copy(deep=False)
    variable.encoding = {}
    for key in _NODATA_ATTRIBUTES:
        variable.attrs.pop(key, None)
    if variable.attrs.get("_Unsigned") == "true" and variable.dtype.kind == "i":  # from NetCDF 3
        nodata = [value % 2 ** (8 * variable.dtype.itemsize) for value in nodata]
    if nodata:  # in the array's own type, or a float32 1e20 would not equal 1e20
        own_type = variable.dtype if variable.dtype.kind == "f" else None
        variable.attrs["missing_value"] = np.array(nodata, own_type)
    with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):  # of several
        return xr.conventions.decode_cf_variable(
            "map", variable, decode_times=False, decode_timedelta=False
        )


def metres_per_unit(units: Any) -> float | None:
    """Read a length such as `km` or `100 m`. Return None for anything else."""
    factor, _, name = str(units).strip().partition(" ")
    if not _is_number(factor):
        factor, name = "1", str(units).strip()
    known = (size for names, size in _METRES.items() if re.fullmatch(names, name, re.I))
    return next((float(factor) * size for size in known), None)


@lru_cache(maxsize=64)
def crs_units_per(units: str, crs: str) -> float:
    """Return the factor that turns coordinates with these `units` into those of their CRS."""
    metres, in_radians = metres_per_unit(units), units.lower() in ("rad", "radian", "radians")
    if not (metres or in_radians):
        return 1.0
    import pyproj

    system = pyproj.CRS(crs)
    unit = system.axis_info[0].unit_conversion_factor  # in metres, or in radians
    if system.is_geographic:
        return 1 / unit if in_radians else 1.0
    if not metres:
        raise InputError(
            f"The map's coordinates are in {units}, but its CRS measures lengths. "
            f"Convert x and y to the unit of the CRS, {system.axis_info[0].unit_name}."
        )
    # The two kinds of foot differ by two in a million, and people write `ft` for both.
    return 1.0 if math.isclose(metres, unit, rel_tol=1e-5) else metres / unit
