"""A raster's values at points, with a status for each."""

from typing import Any, Literal, get_args

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from geobatch.coordinates import WGS84, Floats
from geobatch.encoders import Encoder
from geobatch.errors import InputError, SettingsError, suggest
from geobatch.geometry.grid import Grid, Indices
from geobatch.io.ahead import map_ahead
from geobatch.quantise import dequantise
from geobatch.query.direct import group_by
from geobatch.query.fields import Field, StoredField
from geobatch.query.points import Points, labelled
from geobatch.query.view import Names, View

Method = Literal["nearest", "bilinear", "exact"]
Flags = NDArray[np.bool_]

_STATUSES = np.array(["ok", "masked", "outside", "missing"])
_BATCH_BYTES = 16 * 2**20
_BATCHES_AHEAD = 4


def sample(view: View, points: Points, method: Method, variables: Names) -> xr.Dataset:
    if method not in get_args(Method):
        raise SettingsError(f"There is no method {method!r}. {suggest(method, get_args(Method))}")
    raster, fields = view.raster, view.fields(variables)
    x, y = points.to(raster.crs)
    rows, columns = raster.y.positions(y), raster.x.positions(x)
    inside = ~np.isnan(rows + columns)
    lon, lat = points.to(WGS84)
    if method == "exact":
        stored = [_recomputable(view, field) for field in fields]
        kept = inside
        places = (field.origin.features[field.name].manifest["places"] for field, _ in stored)
        if any(own.get("mask") or own.get("source_masks") for own in places):
            cells = [
                field.blank(_nearest(field, raster, rows, columns, inside)) for field in fields
            ]
            kept = ~np.all(cells, axis=0)
        lon_kept = np.where(kept, lon, np.nan)
        values = [dequantise(f.selected(one.encode(lon=lon_kept, lat=lat))) for f, one in stored]
    else:
        readers = (_bilinear if method == "bilinear" and f.blends else _nearest for f in fields)
        values = [
            read(field, raster, rows, columns, inside)
            for read, field in zip(readers, fields, strict=True)
        ]
    masked = np.logical_and.reduce([f.blank(v) for f, v in zip(fields, values, strict=True)])
    status = statuses(masked, ~inside, np.isnan(points.x) | np.isnan(points.y))
    result = {
        field.name: xr.Variable(("point", *field.others), vectors, field.plain_attributes)
        for field, vectors in zip(fields, values, strict=True)
    }
    result["status"] = xr.Variable(("point",), status)
    coordinates = view.feature_coordinates(fields)
    coordinates["lon"] = xr.Variable(("point",), lon.copy())
    coordinates["lat"] = xr.Variable(("point",), lat.copy())
    coordinates |= labelled("point", points.labels)
    return xr.Dataset(result, coordinates, {"geobatch:method": method})


def statuses(masked: Flags, outside: Flags, missing: Flags) -> NDArray[np.str_]:
    codes = masked.astype(np.uint8)
    codes[outside], codes[missing] = 2, 3
    return _STATUSES[codes]


def _nearest(
    field: Field, raster: Grid, rows: Floats, columns: Floats, inside: Flags
) -> NDArray[Any]:
    if inside.all():
        return field.take(raster.y.cells(rows), raster.x.cells(columns))
    if not inside.any():
        return np.full((len(inside), *field.other_shape), field.missing, field.dtype)
    # The others borrow a cell that is read anyway, which spares a second copy of the result.
    rows, columns = (np.where(inside, axis, axis[inside.argmax()]) for axis in (rows, columns))
    vectors = field.take(raster.y.cells(rows), raster.x.cells(columns))
    vectors[~inside] = field.missing
    return vectors


def _bilinear(
    field: Field, raster: Grid, rows: Floats, columns: Floats, inside: Flags
) -> NDArray[Any]:
    """Blend the four nearest centres, less those that are masked or beyond the raster."""
    from geobatch.kernels.resampling import add_weighted

    working = np.result_type(field.dtype, np.float32)
    out, total = np.zeros((len(inside), field.width), working), np.zeros(len(inside))
    [present] = inside.nonzero()
    own = np.zeros(len(inside), np.intp)
    own[present] = raster.y.cells(rows[present]) * raster.x.size + raster.x.cells(columns[present])
    present = present[np.argsort(own[present])]  # so that all that follows stays in the cache
    (ys, y_weights), (xs, x_weights) = (
        axis.neighbours(positions[present])
        for axis, positions in ((raster.y, rows), (raster.x, columns))
    )
    weights = (y_weights[:, None] * x_weights).astype(working)
    used = weights > 0
    weights, cells = weights[used], (ys[:, None] * raster.x.size + xs)[used]
    owners = np.broadcast_to(present, used.shape)[used]
    masked = ~inside

    def read(terms: Indices) -> tuple[Indices, Indices, NDArray[Any], Flags]:
        distinct, which = np.unique(cells[terms], return_inverse=True)
        vectors = field.take(*np.divmod(distinct, raster.x.size)).reshape(-1, field.width)
        return terms, which, np.ascontiguousarray(vectors, working), field.blank(vectors)[which]

    batches = _batches(field, *np.divmod(cells, raster.x.size))
    ahead = _BATCHES_AHEAD if isinstance(field, StoredField) else 1  # Dask has its own threads
    # They are added in order, so that the sums repeat.
    for terms, which, vectors, blank in map_ahead(read, batches, ahead):
        lost, terms, which = terms[blank], terms[~blank], which[~blank]
        masked[owners[lost][own[owners[lost]] == cells[lost]]] = True
        add_weighted(out, total, owners[terms], vectors, which, weights[terms])
    total[masked] = np.nan
    out /= total.astype(working)[:, None]
    return out.astype(field.dtype, copy=False).reshape(len(out), *field.other_shape)


def _batches(field: Field, *indices: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    """Group cells by whole blocks, so that no chunk is read twice and no batch is large."""
    groups = group_by(field.block_numbers(*indices))
    limit = max(_BATCH_BYTES // (field.width * field.dtype.itemsize), 1)
    batch_numbers = np.cumsum([len(group) for group in groups], dtype=np.intp) // limit
    return [np.concatenate([groups[at] for at in batch]) for batch in group_by(batch_numbers)]


def _recomputable(view: View, field: Field) -> tuple[StoredField, Encoder]:
    """The encoder speaks for a variable only while both its values and places are the store's."""
    if isinstance(field, StoredField):
        if not (encoder := field.place_encoder):
            raise InputError(
                f"{field.name} was not encoded from longitude and latitude alone, so it has no "
                'exact value at a point. Use method "nearest" or "bilinear".'
            )
        grid, opened = view.raster, View(field.origin.opened).raster
        rows, columns = (np.array([0, size - 1]) for size in grid.shape)
        shifts = [
            stored.positions(axis.centres(ends)) - 0.5 - field.in_store(axis.dim, ends)
            for axis, stored, ends in ((grid.y, opened.y, rows), (grid.x, opened.x, columns))
        ]
        if grid.crs == opened.crs and np.abs(shifts).max() <= 1e-3:
            return field, encoder
    raise InputError(
        f"{field.name} was computed, loaded or moved after geobatch.open, so the stored encoder "
        'may not describe it. Use method "nearest" or "bilinear", or open the store again.'
    )
