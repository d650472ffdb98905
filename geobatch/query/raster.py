"""Where a Dataset's cells lie, judged by the coordinates that it has now."""

import numpy as np
import xarray as xr

from geobatch.coordinates import WGS84, Floats, crs_text
from geobatch.errors import InputError
from geobatch.geometry.grid import Grid
from geobatch.places.georeference import GRID_MAPPING, placing_attributes
from geobatch.readers.rasters.conventions import crs_units_per

_PLACING = {"spatial:transform", "spatial:shape", "spatial:bbox", "GeoTransform"}


def grid_of(dataset: xr.Dataset, source: Grid | None = None) -> Grid:
    """`source` is a grid of the same cells, from which this one was cut."""
    dims = raster_dims(dataset)
    if dims is None:
        raise InputError(
            "This Dataset is no raster: it lacks the dimensions lat and lon, or y and x. "
            "To find rows or tiles by place, use geobatch.near or geobatch.clip."
        )
    crs = WGS84 if dims[0] == "lat" else _crs_of(dataset)
    ys, xs = (
        np.asarray(axis.values, np.float64) * crs_units_per(str(axis.attrs.get("units")), crs)
        for axis in map(dataset.variables.__getitem__, dims)
    )
    steps = (source.y.step, source.x.step) if source else _declared_steps(dataset, ys, xs)
    (top, down), (left, across) = map(_spacing, dims, (ys, xs), steps)
    return Grid(crs, (across, 0.0, left, 0.0, down, top), (len(ys), len(xs)), dims)


def _spacing(dim: str, centres: Floats, lone_step: float | None) -> tuple[float, float]:
    """Return the outer edge of the first cell, and the step."""
    size = len(centres)
    step = (centres[-1] - centres[0]) / (size - 1) if size > 1 else lone_step
    if size == 1 and not step:
        raise InputError(
            f"A single {dim} does not tell how large the cells are. Keep two, or select with "
            "geobatch.clip."
        )
    if not (size and step and (np.abs(np.diff(centres) / step - 1) < 1e-3).all()):
        raise InputError(
            f"The {size:,} values of {dim} are not evenly spaced cells. "
            "Select with slices or geobatch.clip, so that the Dataset stays a raster."
        )
    return float(centres[0] - step / 2), float(step)


def georeferenced(selection: xr.Dataset, source: Grid | None = None) -> xr.Dataset:
    """Bring the attributes that place a raster in line with its coordinates, after a selection."""
    selection = selection.copy()
    try:
        new = placing_attributes(grid_of(selection, source))
    except InputError:  # no transform describes it
        new = {}
    for attributes in (selection.attrs, *(part.attrs for part in selection.variables.values())):
        for key in _PLACING & set(attributes):
            del attributes[key]
            attributes |= {key: new[key]} if new else {}
    return selection


def raster_dims(dataset: xr.Dataset) -> tuple[str, str] | None:
    for dims in (("lat", "lon"), ("y", "x")):
        if all(dim in dataset.dims and dim in dataset.variables for dim in dims):
            return dims
    return None


def _crs_of(dataset: xr.Dataset) -> str:
    mapping = dataset.variables.get(GRID_MAPPING)
    if mapping is None or "crs_wkt" not in mapping.attrs:
        raise InputError(f"This Dataset has lost its CRS. Keep its {GRID_MAPPING} coordinate.")
    return crs_text(mapping.attrs["crs_wkt"])


def _declared_steps(dataset: xr.Dataset, *centres: Floats) -> tuple[float | None, ...]:
    """One cell has no spacing to measure. The grid mapping tells its size, unless it is no longer
    one of the mapping's own cells, as after `coarsen`."""
    mapping = dataset.variables.get(GRID_MAPPING)
    if mapping is None or "GeoTransform" not in mapping.attrs:
        return None, None
    west, across, _, north, _, down = map(float, mapping.attrs["GeoTransform"].split())
    for axis, start, step in zip(centres, (north, west), (down, across), strict=True):
        cells = (axis[:2] - start) / step - 0.5
        if np.abs(cells - cells.round()).max(initial=0) > 1e-3 or abs(np.diff(cells).sum()) > 1.5:
            return None, None
    return down, across
