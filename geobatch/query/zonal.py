"""A raster's mean within each polygon, weighted by the area that each cell has inside it."""

from functools import partial
from typing import Any

import numpy as np
import shapely
import xarray as xr
from numpy.typing import NDArray

from geobatch.coordinates import Floats
from geobatch.errors import InputError
from geobatch.geometry.flat import Geometries
from geobatch.geometry.grid import Grid, Indices
from geobatch.kernels.rasterising import weighted_sums
from geobatch.query.areas import Areas, cell_window, coverage, cut
from geobatch.query.direct import group_by
from geobatch.query.fields import Field
from geobatch.query.points import labelled
from geobatch.query.sampling import statuses
from geobatch.query.view import Names, View


def zonal_mean(view: View, areas: Areas, variables: Names) -> xr.Dataset:
    raster, fields = view.raster, view.fields(variables)
    ids = [field.name for field in fields if field.discrete]
    if ids and (variables is not None or len(ids) == len(fields)):
        raise InputError(f"{ids[0]} holds ids or codes, which have no mean.")
    fields = [field for field in fields if not field.discrete]
    shapes, owners = areas.in_cells(raster)
    count = len(areas.shapes)
    inside, area, result = np.zeros(count, bool), np.zeros(count), {}
    for field in fields:
        parts = [_sums(slab, raster, shapes, owners, count) for slab in field.slabs()]
        sums, met = np.concatenate([sums for sums, _ in parts], axis=-1), parts[0][1]
        with np.errstate(invalid="ignore"):
            means = (sums[:, 0] / sums[:, 1]).astype(np.result_type(field.dtype, np.float32))
        means = means.reshape(count, *field.other_shape)
        result[field.name] = xr.Variable(("polygon", *field.others), means, field.plain_attributes)
        inside, area = inside | met, np.maximum(area, sums[:, 1].max(axis=1))
    missing = shapely.get_num_coordinates(areas.shapes) == 0
    result["status"] = xr.Variable(("polygon",), statuses(area == 0, ~inside, missing))
    result["area_km2"] = xr.Variable(("polygon",), area, {"long_name": "area that has data"})
    coordinates = view.feature_coordinates(fields) | labelled("polygon", areas.labels)
    return xr.Dataset(result, coordinates)


def _sums(
    field: Field, raster: Grid, shapes: Geometries, owners: Indices, count: int
) -> tuple[Floats, NDArray[np.bool_]]:
    """Read each block once, as far as polygons reach into it. Also flag those that met one."""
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
    sums, met = np.zeros((count, 2, field.width)), np.zeros(count, bool)
    for owner, part in zip(owners_by_call, field.map(calls), strict=True):
        np.add.at(sums, owner, part)
        met[owner] = True
    return sums, met


def _window_sums(
    raster: Grid, pieces: Geometries, rows: slice, columns: slice, values: NDArray[Any]
) -> Floats:
    """For each piece and feature, sum the weighted values and their weights, less any NaN."""
    planes = np.moveaxis(values.reshape(*values.shape[:2], -1), -1, 0)
    planes = np.ascontiguousarray(planes, np.result_type(planes, np.float32))
    areas = raster.areas(rows, columns)
    out = np.empty((len(pieces), 2, len(planes)))
    for number, piece in enumerate(pieces):
        window = cell_window(piece, rows, columns)
        top, left = window[0].start - rows.start, window[1].start - columns.start
        shares = coverage(piece, *window)
        weights = shares * areas[top : top + len(shares), left : left + shares.shape[1]]
        out[number] = weighted_sums(planes, int(top), int(left), weights)
    return out
