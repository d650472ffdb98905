"""Where the cells of anyone's Dataset lie, judged by the coordinates that it has now."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from geobatch.coordinates import WGS84, Floats, whole_turn
from geobatch.errors import InputError
from geobatch.geometry.grid import Grid
from geobatch.readers.crs import settled_crs
from geobatch.readers.rasters.values import NUMBER, numbers

if TYPE_CHECKING:
    import xarray as xr

_DIMS = (("y", "x"), ("lat", "lon"), ("latitude", "longitude"), ("northing", "easting"))
_CF_AXES = (
    {"latitude", "degrees_north", "projection_y_coordinate", "grid_latitude", "Y"},
    {"longitude", "degrees_east", "projection_x_coordinate", "grid_longitude", "X"},
)
_DEGREES = {"lon", "longitude", "degrees_east"}
_TIME_DIMS = ("time", "valid_time", "datetime", "date", "year")
_CRS_KEYS = ("crs_wkt", "spatial_ref", "proj:code", "proj:wkt2", "proj:projjson")
_IN_CELLS = "cells"
"""The unit of a rotated map's axes, which only its transform can place."""
_METRES = {
    "m|met(er|re)s?": 1.0,
    "km|kilomet(er|re)s?": 1000.0,
    "cm|centimet(er|re)s?": 0.01,
    "ft|foot|feet|international_f(oo|ee)t": 0.3048,
    "us[ _-](ft|survey[ _]f(oo|ee)t)": 1200 / 3937,
    "mi|miles?": 1609.344,
    "nmi|nautical[ _]miles?": 1852.0,
}


def raster_dims(data: "xr.Dataset | xr.DataArray") -> tuple[str, str] | None:
    """Name the dimensions of rows and of columns, if it has them with coordinates."""
    dims = {str(dim).lower(): str(dim) for dim in data.dims if dim in data.coords}
    for y, x in _DIMS:
        if y in dims and x in dims:
            return dims[y], dims[x]
    said = {dim: _said_of(data.coords.variables[dim]) for dim in dims.values()}
    ys, xs = ([dim for dim in said if said[dim] & words] for words in _CF_AXES)
    return (ys[0], xs[0]) if len(ys) == len(xs) == 1 and ys != xs else None


def time_dim(data: "xr.Dataset | xr.DataArray") -> str | None:
    """Name the time axis. Its labels may be datetimes, dates of another calendar, or years."""
    axes = {str(dim): data.coords.variables.get(dim) for dim in data.dims}
    for dim, axis in axes.items():
        if axis is None:
            continue
        is_dated = axis.dtype.kind == "M" or (axis.size and hasattr(axis.values[0], "timetuple"))
        if is_dated or _said_of(axis) & {"T", "time"}:
            return dim
    return next((dim for name in _TIME_DIMS for dim in axes if dim.lower() == name), None)


def _said_of(axis: "xr.Variable[Any, Any]") -> set[str]:
    return {str(axis.attrs.get(key)) for key in ("standard_name", "units", "axis")}


def coordinates_of(
    transform: Sequence[float], dims: Sequence[str], shape: Sequence[int]
) -> dict[str, "xr.Variable[Any, Any]"]:
    """Return the centres of a map's cells, and a grid mapping that holds its transform."""
    import xarray as xr

    a, b, c, d, e, f = map(float, transform)
    y, x = (np.arange(size) + 0.5 for size in shape)
    axes, about = ((y, x), {"units": _IN_CELLS}) if b or d else ((f + y * e, c + x * a), {})
    mapping = {"GeoTransform": " ".join(map(repr, (c, a, b, f, d, e)))}
    placed = {dim: xr.Variable((dim,), axis, about) for dim, axis in zip(dims, axes, strict=True)}
    return placed | {"spatial_ref": xr.Variable((), np.int32(0), mapping)}


def with_crs(
    dataset: "xr.Dataset", crs: str | None, override_crs: bool, source: object
) -> "xr.Dataset":
    """Settle a raster's CRS, and put it where geobatch, rioxarray and GDAL all look first."""
    from pyproj import CRS

    dims = _dims_of(dataset, source)
    settled = _crs_of(dataset, dims, crs, override_crs, source)
    transform = " ".join(map(repr, _geotransform(_georeference(dataset, dims)[0])))
    mapping = {"crs_wkt": CRS(settled).to_wkt()} | (
        {"GeoTransform": transform} if transform else {}
    )
    dataset = dataset.assign_coords(spatial_ref=((), np.int32(0), mapping))
    maps = [one for one in dataset.data_vars.variables.values() if {*dims} <= {*one.dims}]
    node: Any
    for node in (dataset, *maps):
        stale = ("grid_mapping", "_CRS", *_CRS_KEYS)
        node.attrs = {key: value for key, value in node.attrs.items() if key not in stale}
    for variable in maps:
        variable.encoding = variable.encoding | {"grid_mapping": "spatial_ref"}
    return dataset


def grid_of(
    dataset: "xr.Dataset",
    crs: str | None = None,
    *,
    override_crs: bool = False,
    cut_from: Grid | None = None,
    rotated: bool = False,
    measured: bool = False,
    source: object = "This Dataset",
) -> Grid:
    """`cut_from` is a larger grid of the same cells. Errors call the Dataset `source`.

    A rotated or sheared map is refused, unless `rotated` says that the caller can use one.
    With `measured`, the coordinates alone place the cells, to the last digit.
    """
    dims = _dims_of(dataset, source)
    crs, mapping = (
        _crs_of(dataset, dims, crs, override_crs, source),
        _georeference(dataset, dims)[0],
    )
    ys, xs = (_centres(dataset.variables[dim], crs) for dim in dims)
    shape = len(ys), len(xs)
    c, a, b, f, d, e = _geotransform(mapping) or [0] * 6
    if dataset.variables[dims[1]].attrs.get("units") == _IN_CELLS:
        if not rotated:
            raise InputError(
                f"{source} is a rotated map, which only raster_sample reads. Warp it with gdalwarp."
            )
        (top, down), (left, across) = map(_spacing, dims, (ys, xs), (1, 1), strict=True)
        c, f = c + a * left + b * top, f + d * left + e * top
        return Grid(crs, (a * across, b * down, c, d * across, e * down, f), shape, dims)
    # Measured from the centres, the transform would differ from the file's in its last digits.
    pairs = ((ys, f, e), (xs, c, a))
    if (
        a
        and e
        and not (measured and min(shape) > 1)
        and all(np.array_equal(at, s + (np.arange(len(at)) + 0.5) * n) for at, s, n in pairs)
    ):
        return Grid(crs, (a, 0.0, c, 0.0, e, f), shape, dims)
    steps = (cut_from.y.step, cut_from.x.step) if cut_from else _declared_steps(mapping, ys, xs)
    (top, down), (left, across) = map(_spacing, dims, (ys, xs), steps, strict=True)
    return Grid(crs, (across, 0.0, left, 0.0, down, top), shape, dims)


def _dims_of(dataset: "xr.Dataset", source: object) -> tuple[str, str]:
    if (dims := raster_dims(dataset)) is None:
        raise InputError(
            f"{source} is no raster: it lacks the dimensions lat and lon, or y and x. "
            "To find rows or tiles by place, use geobatch.near or geobatch.clip."
        )
    return dims


def _crs_of(
    dataset: "xr.Dataset", dims: tuple[str, str], crs: str | None, override: bool, source: object
) -> str:
    axis = dataset.variables[dims[1]]
    places = (*_georeference(dataset, dims), dataset.attrs)
    found = (_declared_crs(one, str(axis.attrs.get("units"))) for one in places)
    declared = next(filter(None, found), None)
    in_degrees = bool({dims[1].lower(), *_said_of(axis)} & _DEGREES)
    if not declared and crs and in_degrees and not whole_turn(crs):
        declared = WGS84  # the names say degrees, which a projected CRS contradicts
    if not (crs := settled_crs(declared, crs, override, source)) and not in_degrees:
        raise InputError(
            f"{source} has no CRS, so it cannot be placed on Earth. Give crs or, for a Dataset, "
            "keep its spatial_ref coordinate."
        )
    return crs or WGS84


def _georeference(dataset: "xr.Dataset", dims: tuple[str, str]) -> tuple[dict[Any, Any], ...]:
    """Return the attributes of the first map's grid mapping, and those of the map itself."""
    variables = dataset.variables
    maps = (variables[name] for name in dataset.data_vars if {*dims} <= {*variables[name].dims})
    attributes = next((one.encoding | one.attrs for one in maps), {})
    name = attributes.get("grid_mapping", "spatial_ref")
    return variables[name].attrs if name in variables else {}, attributes


def _geotransform(mapping: Mapping[Any, Any]) -> list[float]:
    """Return GDAL's six numbers, whether they were saved as text or as an array, or else none."""
    found = numbers(mapping.get("GeoTransform"))
    return list(map(float, found)) if len(found) == 6 else []


def _declared_crs(attributes: Mapping[Any, Any], units: str) -> Any:
    """Look where the CF conventions, Zarr's proj convention and GDAL put it."""
    for key in _CRS_KEYS:
        if attributes.get(key):
            return attributes[key]
    if "grid_mapping_name" not in attributes:
        return attributes.get("_CRS", {}).get("wkt")
    from pyproj import CRS

    # CF gives the false origin in the unit of the coordinates, and pyproj takes metres.
    origin = {"false_easting", "false_northing"} & set(attributes)
    metres = {key: float(attributes[key]) * (_metres_per(units) or 1) for key in origin}
    return CRS.from_cf({**attributes, **metres}).to_wkt()


def _centres(axis: "xr.Variable[Any, Any]", crs: str) -> Floats:
    """Return the coordinates along an axis, unpacked and in the unit of the CRS."""
    scale, offset = axis.attrs.get("scale_factor", 1), axis.attrs.get("add_offset", 0)
    centres: Floats = axis.values.astype(np.float64) * scale + offset
    return centres * _crs_units_per(str(axis.attrs.get("units")), crs)


def _declared_steps(mapping: Mapping[Any, Any], *centres: Floats) -> tuple[float, float]:
    """One cell has no spacing to measure. The grid mapping tells its size, unless it is no longer
    one of the mapping's own cells, as after `coarsen`. Then the steps are 0."""
    if not (declared := _geotransform(mapping)) or min(map(len, centres)) > 1:
        return 0, 0
    west, across, _, north, _, down = declared
    for axis, start, step in zip(centres, (north, west), (down, across), strict=True):
        cells = (axis[:2] - start) / step - 0.5
        if np.abs(cells - cells.round()).max(initial=0) > 1e-3 or abs(np.diff(cells).sum()) > 1.5:
            return 0, 0
    return down, across


def _spacing(dim: str, centres: Floats, lone_step: float) -> tuple[float, float]:
    """Return the outer edge of the first cell, and the step."""
    size = len(centres)
    step = (centres[-1] - centres[0]) / (size - 1) if size > 1 else lone_step
    if size == 1 and not step:
        raise InputError(
            f"A single {dim} does not tell how large the cells are. Keep two, or select with "
            "geobatch.clip."
        )
    # Coordinates in float32 wobble by a good share of a small cell.
    if not (size and step and np.ptp(centres - step * np.arange(size)) <= abs(step) / 10):
        raise InputError(
            f"The {size:,} values of {dim} are not evenly spaced cells. Select with slices or "
            "geobatch.clip, or resample the map to a grid."
        )
    return float(centres[0] - step / 2), float(step)


def _metres_per(units: str) -> float | None:
    """Read a length such as `km` or `100 m`. Return None for anything else."""
    for names, size in _METRES.items():
        if found := re.fullmatch(f"(?:({NUMBER}) )?(?:{names})", units.strip(), re.I):
            return float(found[1] or 1) * size
    return None


def _crs_units_per(units: str, crs: str) -> float:
    """Return the factor that turns coordinates with these `units` into those of their CRS."""
    metres, in_radians = _metres_per(units), units.lower() in ("rad", "radian", "radians")
    if not (in_radians or (metres and not whole_turn(crs))):
        return 1.0
    from pyproj import CRS

    axis = CRS(crs).axis_info[0]
    unit = axis.unit_conversion_factor  # in metres, or in radians
    if in_radians and not whole_turn(crs):
        raise InputError(
            f"The map's coordinates are in {units}, but its CRS measures lengths. "
            f"Convert x and y to the unit of the CRS, {axis.unit_name}."
        )
    # The two kinds of foot differ by two in a million, and people write `ft` for both.
    return 1.0 if math.isclose(metres or 1, unit, rel_tol=1e-5) else (metres or 1) / unit
