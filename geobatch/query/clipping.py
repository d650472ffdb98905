"""The part of a raster within a box or polygons."""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import shapely
import xarray as xr
from numpy.typing import NDArray

from geobatch.coordinates import whole_turn
from geobatch.errors import InputError
from geobatch.geometry.flat import Geometries
from geobatch.geometry.grid import Axis, Grid, Indices
from geobatch.places.georeference import placing_attributes
from geobatch.query.areas import Areas, coverage, cut
from geobatch.query.direct import as_indexer
from geobatch.query.fields import StoredField
from geobatch.query.origin import Origin
from geobatch.query.view import View
from geobatch.readers.rasters.grids import grid_of

_PLACING = {"spatial:transform", "spatial:shape", "spatial:bbox", "GeoTransform"}


def clip_raster(view: View, areas: Areas) -> xr.Dataset:
    raster = view.raster
    if areas.box and areas.crs == raster.crs:
        west, south, east, north = areas.box
        return _select(view, raster.y.overlapped(south, north), raster.x.overlapped(west, east))
    shapes, _ = cut(areas.in_cells(raster)[0], slice(0, raster.y.size), slice(0, raster.x.size))
    left, top, right, bottom = shapely.bounds(shapes).T
    rows, columns = _run(raster.y, top, bottom), _run(raster.x, left, right)
    selection = _select(view, rows, columns)
    # Across the antimeridian, the first columns of the raster now follow its last.
    laps = np.where(right <= columns[0] + 1e-6, raster.x.size, 0)
    for lap in np.unique(laps):
        offset = np.array([lap - columns[0], -rows[0]])
        shapes[laps == lap] = shapely.transform(shapes[laps == lap], lambda at, by=offset: at + by)
    touched, clipped = partial(_touched, shapes), View(selection)
    for field in clipped.fields():
        chunks = [[span.stop - span.start for span in field.spans(dim)] for dim in raster.dims]
        kept = da.map_blocks(touched, chunks=tuple(map(tuple, chunks)), meta=np.empty((0, 0), bool))
        kept = xr.Variable(raster.dims, kept if field.variable.chunks else kept.compute())
        masked = xr.DataArray(field.variable).astype(field.dtype).where(kept, field.missing)
        selection[field.name] = (masked.dims, masked.data, field.variable.attrs)
    return selection


def georeferenced(selection: xr.Dataset, cut_from: Grid | None = None) -> xr.Dataset:
    """Bring the attributes that place a raster in line with its coordinates, after a selection."""
    selection = selection.copy()
    try:
        new = placing_attributes(grid_of(selection, cut_from=cut_from))
    except InputError:  # no transform describes it
        new = {}
    for attributes in (selection.attrs, *(part.attrs for part in selection.variables.values())):
        for key in _PLACING & set(attributes):
            del attributes[key]
            attributes |= {key: new[key]} if new else {}
    return selection


def _touched(shapes: Geometries, block_info: dict[Any, Any]) -> NDArray[np.bool_]:
    rows, columns = (slice(*span) for span in block_info[None]["array-location"])
    return coverage(cut(shapes, rows, columns)[0], rows, columns) > 0


def _run(axis: Axis, starts: Any, stops: Any) -> Indices:
    """Return the shortest run of cells that holds every span. It may cross the antimeridian."""
    needed = np.zeros(axis.size, bool)
    for start, stop in zip(np.floor(starts + 1e-6), np.ceil(stops - 1e-6), strict=True):
        needed[int(start) : int(stop)] = True
    if not len(cells := np.flatnonzero(needed)):
        return cells
    gaps = np.diff(cells, append=cells[0] + axis.size)
    if axis.wraps and gaps.max() > gaps[-1]:
        widest = gaps.argmax()
        return np.arange(cells[widest + 1], cells[widest] + axis.size + 1) % axis.size
    return np.arange(cells[0], cells[-1] + 1)


def _select(view: View, rows: Indices, columns: Indices) -> xr.Dataset:
    raster = view.raster
    if not (len(rows) and len(columns)):
        bounds = ", ".join(f"{edge:.10g}" for edge in raster.bounds)
        raise InputError(f"The area lies outside the raster, which spans {bounds}. Check its CRS.")
    indexers = dict(zip(raster.dims, map(as_indexer, (rows, columns)), strict=True))
    selection = view.dataset.isel(indexers)
    if (origin := Origin.of(selection)) and origin.arrays.keys() - origin.stores.keys():
        fields = map(View(selection).field, set(view.numeric_names) - origin.stores.keys())
        stored = (field for field in fields if isinstance(field, StoredField))
        selection = selection.assign({field.name: field.detached() for field in stored})
    if (laps := np.cumsum(np.diff(columns, prepend=columns[0]) < 0)).any():
        centres, turn = selection.variables[raster.x.dim], whole_turn(raster.crs)
        lon = centres.values + laps * np.copysign(turn, raster.x.step)
        lon -= turn * np.sign(lon.mean()) * (np.abs(lon).max() > turn)
        selection = selection.assign_coords({raster.x.dim: (raster.x.dim, lon, centres.attrs)})
    return georeferenced(selection, raster)
