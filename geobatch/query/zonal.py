"""The mean within each polygon: of a raster's cells, weighted by area, or of a table's rows."""

from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
import shapely
import xarray as xr
from numpy.typing import NDArray

from geobatch.coordinates import Floats
from geobatch.errors import InputError
from geobatch.geometry.flat import Geometries
from geobatch.geometry.grid import Grid, Indices
from geobatch.geometry.polygons import true_areas
from geobatch.kernels.rasterising import weighted_sums
from geobatch.query.areas import Areas, cell_window, coverage, cut
from geobatch.query.direct import group_by
from geobatch.query.fields import Field
from geobatch.query.points import labelled
from geobatch.query.sampling import statuses
from geobatch.query.view import Names, View
from geobatch.readers.columns.names import distinct

Totals = tuple[list[Floats], dict[str, tuple[NDArray[Any], dict[str, str]]]]
"""Each field's sums and weights as `(polygon, 2, feature)`, and facts with their attributes."""

_PROJECTION_ERROR = 1e-3
"""How far a polygon's area may change on its way into a raster's CRS."""
_BLOCKS_AT_ONCE = 64


def zonal_mean(view: View, areas: Areas, variables: Names) -> xr.Dataset:
    fields = view.fields(variables)
    ids = [field.name for field in fields if not _has_mean(field, view)]
    if ids and (variables is not None or len(ids) == len(fields)):
        raise InputError(f"{ids[0]} holds ids or codes, which have no mean.")
    fields = [field for field in fields if field.name not in ids]
    totals, facts = (_over_cells if view.is_raster else _over_rows)(view, areas, fields)
    result = {}
    for field, sums in zip(fields, totals, strict=True):
        with np.errstate(invalid="ignore"):
            means = (sums[:, 0] / sums[:, 1]).astype(np.result_type(field.dtype, np.float32))
        means = means.reshape(len(means), *field.other_shape)
        result[field.name] = xr.Variable(("polygon", *field.others), means, _attributes(field))
    # A variable of the same name, such as a table's own `status`, keeps it.
    for name, fact in zip(distinct([*result, *facts])[len(result) :], facts.values(), strict=True):
        result[name] = xr.Variable(("polygon",), *fact)
    coordinates = view.feature_coordinates(fields) | labelled("polygon", areas.labels)
    return xr.Dataset(result, coordinates)


def _has_mean(field: Field, view: View) -> bool:
    """A table's own whole numbers and booleans are amounts, unless only flags show their gaps."""
    attributes = field.variable.attrs
    is_column = "arrow_type" in attributes and "missing_flags" not in attributes
    return not field.discrete or (is_column and not view.is_raster)


def _attributes(field: Field) -> dict[str, Any]:
    """A mean no longer has its column's type."""
    return {key: value for key, value in field.plain_attributes.items() if key != "arrow_type"}


def _over_cells(view: View, areas: Areas, fields: list[Field]) -> Totals:
    raster, count = view.raster, len(areas.shapes)
    shapes, owners = areas.in_cells(raster)
    totals, inside, area = [], np.zeros(count), np.zeros(count)
    for field in fields:
        parts = [_sums(slab, raster, shapes, owners, count) for slab in field.slabs()]
        totals.append(sums := np.concatenate([sums for sums, _ in parts], axis=-1))
        inside, area = parts[0][1], np.maximum(area, sums[:, 1].max(axis=1))
    filled = np.divide(area, inside, out=np.zeros(count), where=inside > 0)
    share = filled.round(9) * _share_on_map(areas, raster, shapes, owners)
    return totals, {
        "status": (statuses(area == 0, inside == 0, _is_missing(areas)), {}),
        "area_km2": (area, {"long_name": "area that has data"}),
        "coverage": (share, {"long_name": "share of the polygon that has data"}),
    }


def _share_on_map(areas: Areas, raster: Grid, shapes: Geometries, owners: Indices) -> Floats:
    count, (x, y) = len(areas.shapes), (raster.x, raster.y)
    pieces, solid = cut(shapes, slice(0, y.size), slice(0, x.size))
    pieces = shapely.transform(pieces, lambda at: at * (x.step, y.step) + (x.start, y.start))
    within = np.bincount(owners[solid], true_areas(pieces, raster.crs), count)
    whole = true_areas(areas.shapes, areas.crs)
    share = np.divide(within, whole, out=np.zeros(count), where=whole > 0)
    return np.where(share > 1 - _PROJECTION_ERROR, 1, share)


def _over_rows(view: View, areas: Areas, fields: list[Field]) -> Totals:
    lon, lat = map(view.field, view.kind.lonlat)
    count, widest = len(areas.shapes), max(fields, key=lambda field: field.width)
    totals, rows = [np.zeros((count, 2, field.width)) for field in fields], np.zeros(count, int)
    calls = zip(widest.blocks(), repeat(partial(_row_sums, areas)))
    for owners, counts, parts in lon.map(calls, lat, *fields, at_once=_BLOCKS_AT_ONCE):
        rows[owners] += counts
        for sums, part in zip(totals, parts, strict=True):
            sums[owners] += part
    blank = np.all([(sums[:, 1] == 0).all(axis=1) for sums in totals], axis=0)
    return totals, {
        "status": (statuses(blank, rows == 0, _is_missing(areas)), {}),
        "rows": (rows, {"long_name": "rows in the polygon"}),
    }


def _row_sums(
    areas: Areas, lon: Floats, lat: Floats, *blocks: NDArray[Any]
) -> tuple[Indices, Indices, list[Floats]]:
    """Return the polygons that hold rows, how many each holds, and each block's `Totals`."""
    from scipy.sparse import csr_array

    owners, rows = areas.pairs(lon, lat)
    met, numbers, counts = np.unique(owners, return_inverse=True, return_counts=True)
    members = csr_array((np.ones(len(rows)), (numbers, rows)), (len(met), len(lon)))
    parts = []
    for block in blocks:
        known = ~np.isnan(values := block.reshape(len(block), -1))
        parts.append(np.stack([members @ np.where(known, values, 0.0), members @ known], axis=1))
    return met, counts, parts


def _is_missing(areas: Areas) -> NDArray[np.bool_]:
    return np.asarray(shapely.get_num_coordinates(areas.shapes) == 0)


def _sums(
    field: Field, raster: Grid, shapes: Geometries, owners: Indices, count: int
) -> tuple[Floats, Floats]:
    """Read each block once, as far as polygons reach into it. Also give their areas on the map."""
    blocks = [tuple(region.values()) for region in field.blocks()]
    boxes = [shapely.box(xs.start, ys.start, xs.stop, ys.stop) for ys, xs in blocks]
    shape_numbers, block_numbers = shapely.STRtree(boxes).query(shapes, predicate="intersects")
    calls, owners_by_call = [], []
    for pairs in group_by(block_numbers):
        block, chosen = blocks[block_numbers[pairs[0]]], shape_numbers[pairs]
        pieces, solid = cut(shapes[chosen], *block)
        if len(pieces):
            rows, columns = cell_window(pieces, *block)
            region = {raster.y.dim: rows, raster.x.dim: columns}
            calls.append((region, partial(_window_sums, raster, pieces, rows, columns)))
            owners_by_call.append(owners[chosen[solid]])
    sums, inside = np.zeros((count, 2, field.width)), np.zeros(count)
    for owner, (part, areas) in zip(owners_by_call, field.map(calls), strict=True):
        np.add.at(sums, owner, part)
        np.add.at(inside, owner, areas)
    return sums, inside


def _window_sums(
    raster: Grid, pieces: Geometries, rows: slice, columns: slice, values: NDArray[Any]
) -> tuple[Floats, Floats]:
    """For each piece and feature, sum the weighted values and their weights, less any NaN.

    Also return each piece's whole weight.
    """
    planes = np.moveaxis(values.reshape(*values.shape[:2], -1), -1, 0)
    planes = np.ascontiguousarray(planes, np.result_type(planes, np.float32))
    areas = raster.areas(rows, columns)
    out, whole = np.empty((len(pieces), 2, len(planes))), np.empty(len(pieces))
    for number, piece in enumerate(pieces):
        window = cell_window(piece, rows, columns)
        top, left = window[0].start - rows.start, window[1].start - columns.start
        shares = coverage(piece, *window)
        weights = shares * areas[top : top + len(shares), left : left + shares.shape[1]]
        out[number] = weighted_sums(planes, int(top), int(left), weights)
        whole[number] = weights.sum(where=np.isfinite(weights))
    return out, whole
