"""Anyone's Dataset as the source of a derive job."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import xarray as xr
from xarray.conventions import encode_cf_variable

from geobatch.coordinates import WGS84, check_lonlat, wrap_longitudes
from geobatch.encoders.vectors.base import Vectors
from geobatch.errors import InputError, SettingsError
from geobatch.io import Location
from geobatch.kernels.vectors import copy_planes
from geobatch.places import georeference
from geobatch.places.derived import Derived, DerivedCells, DerivedRows
from geobatch.places.sources import DerivedInput, SourceVariable, extents, with_nan
from geobatch.places.table import ROW
from geobatch.readers.columns import stored
from geobatch.readers.columns.facts import Facts
from geobatch.readers.columns.names import StoreNames
from geobatch.readers.rasters.decoding import is_alphaearth_codes
from geobatch.readers.rasters.grids import grid_of, raster_dims, time_dim
from geobatch.readers.rasters.opening import decode_dataset, open_dataset
from geobatch.readers.rasters.values import CODING, DISCRETE_ATTRIBUTE, decoded, is_packed
from geobatch.store.layout import VARIABLE_LENGTH, Region, Variable
from geobatch.store.shards import Values

_ROWS_TO_JUDGE = 1024
# These describe how some other store laid a variable out.
_LAYOUT = (*CODING, "bounds", "coordinates", "missing_as", "missing_flags", "geobatch:encoder")


class DatasetInput(DerivedInput):
    def __init__(self, dataset: xr.Dataset, label: object) -> None:
        self.dataset, self._label = dataset, label
        lon, lat = map(dataset.variables.get, ("lon", "lat"))
        if raster := raster_dims(dataset):
            self._axes = (*filter(None, [time_dim(dataset)]), *raster)
        elif lon is not None and lat is not None and lon.ndim == 1 and lon.dims == lat.dims:
            self._axes = (str(lon.dims[0]),)
        else:
            raise InputError(
                f"{label} has no places. A raster needs its lat and lon (or y and x) dimensions, "
                "and a table its lon and lat variables. For tiles, give the path of their store."
            )
        if empty := [dim for dim in self._axes if not dataset.sizes[dim]]:
            raise InputError(f"{label} has nothing along {empty[0]}. Check what was selected.")

    @classmethod
    def open(cls, location: Location, **options: Any) -> Self:
        if is_alphaearth_codes(dataset := open_dataset(location, **options)):
            raise InputError(
                f'{location} holds AlphaEarth codes, not vectors. Give decode="alphaearth".'
            )
        return cls(dataset, location)

    @classmethod
    def in_hand(cls, dataset: xr.Dataset, crs: str | None, *, override_crs: bool) -> Self:
        if crs not in (None, WGS84) and not raster_dims(dataset):
            raise SettingsError("A table's lon and lat are degrees in WGS84. Leave crs out.")
        dataset = dataset.rename({key: str(key) for key in dataset if not isinstance(key, str)})
        return cls(decode_dataset(dataset, crs=crs, override_crs=override_crs), "The Dataset")

    def places(self) -> Derived:
        return self._rows if len(self._axes) == 1 else self._cells()

    def window(self, name: str, region: Region) -> Vectors:
        variable = self.dataset.variables[name]
        window = dict(zip(self._along(variable), region.values(), strict=True))
        values = variable.isel(window).compute().transpose(..., *window).values
        if values.dtype.kind != "f":
            values = with_nan(values, -1 if DISCRETE_ATTRIBUTE in variable.attrs else None)
        values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
        *others, width = extents(region)
        planes = values.reshape(-1, math.prod(others), width)
        if not (rows := planes.transpose(1, 2, 0)).flags.c_contiguous:
            rows = np.empty(rows.shape, rows.dtype)
            whole = 0, 0, 0, len(rows), width, 0, 0
            copy_planes(rows, np.ascontiguousarray(planes)[None], [whole])
        return rows.reshape(-1, len(planes))

    def columns(self, names: Sequence[str], region: Region) -> Mapping[str, Values]:
        [rows], variables = region.values(), self.dataset.variables
        declared = {one.name: one for one in self._rows.copied}
        made: dict[str, Values] = {}
        if {"lon", "lat", "valid"} & {*names}:
            lon, lat = (np.asarray(variables[axis][rows], float) for axis in ("lon", "lat"))
            check_lonlat(lon=lon, lat=lat)
            made = {"lon": wrap_longitudes(lon), "lat": lat, "valid": ~np.isnan(lon + lat)}

        def column(name: str) -> Values:
            values = _as_arrow(theirs := self._kept[name], variables[theirs][rows])
            return stored.to_stored(values, declared[name].dtype, declared[name].attributes)

        return {name: column(name) if name in self._kept else made[name] for name in names}

    def _along(self, variable: xr.Variable[Any, Any]) -> list[str]:
        return [dim for dim in self._axes if dim in variable.dims]

    def _offered(self, axes: Sequence[str]) -> dict[str, SourceVariable]:
        """List the variables that have a number or a vector for each place."""
        offered, own = {}, dict(zip(self._axes, axes, strict=True))
        for name, variable in self.dataset.data_vars.variables.items():
            along = self._along(variable)
            others = [dim for dim in variable.dims if dim not in along]
            is_placed = set(self._axes[-2:]) <= set(along) and (others or len(axes) > 1)
            if is_placed and len(others) <= 1 and variable.dtype.kind in "biuf" and variable.size:
                labels = [str(label) for dim in others for label in self.dataset.get_index(dim)]
                blocks = variable.chunksizes or variable.encoding.get("preferred_chunks", {})
                offered[str(name)] = SourceVariable(
                    dims=tuple(own[dim] for dim in along),
                    width=len(labels) or 1,
                    is_vector=bool(others) and DISCRETE_ATTRIBUTE not in variable.attrs,
                    grain=tuple(int(np.max(blocks.get(dim, 1))) for dim in along),
                    labels=tuple(labels),
                    is_double=np.promote_types(variable.dtype, np.float32) == np.float64,
                )
        return offered

    def _cells(self) -> DerivedCells:
        grid = grid_of(self.dataset, source=self._label)
        usual = {one.name: one for one in georeference.coordinate_variables(grid)}
        copied, coordinates = [usual[georeference.GRID_MAPPING]], []
        for dim in self._axes:
            axis = _as_numbers(self.dataset[dim])
            attributes = (usual[dim].attributes if dim in usual else {}) | _plain(axis.attrs)
            about = {"dtype": axis.dtype.name, "attributes": attributes, "origin": "constant"}
            copied.append(Variable(name=dim, dims=(dim,), **about))
            coordinates.append(axis.values.astype(axis.dtype.name))
        return DerivedCells(
            crs=grid.crs,
            transform=grid.transform,
            height=grid.shape[0],
            width=grid.shape[1],
            axes=self._axes,
            coordinates=tuple(coordinates),
            offered=self._offered(self._axes),
            copied=tuple(copied),
        )

    @cached_property
    def _kept(self) -> dict[str, str]:
        """The Dataset's columns besides lon and lat, under the names that the store gives them."""
        variables = self.dataset.variables
        columns = [str(name) for name, one in variables.items() if one.dims == self._axes]
        names, kept = StoreNames(["lon", "lat", ROW, "valid", *self._offered([ROW])]), {}
        for name in (name for name in columns if name not in ("lon", "lat")):
            is_ours = name == "valid" and variables[name].dtype == bool
            kept[name if is_ours else names.claim(f"source_{ROW}" if name == ROW else name)] = name
        return kept

    @cached_property
    def _rows(self) -> DerivedRows:
        variables, own = self.dataset.variables, ("lon", "lat")
        copied = {name: _column(name, variables[name].astype(float)) for name in own}
        copied["valid"] = Variable(name="valid", dims=(ROW,), dtype="bool")
        new_names = {theirs: name for name, theirs in self._kept.items()}
        for theirs, name in new_names.items():
            column, flags = (
                _column(theirs, variables[theirs]),
                variables[theirs].attrs.get("missing_flags"),
            )
            about = {"missing_flags": new_names[flags]} if flags in new_names else {}
            about |= {"original_name": theirs} if theirs not in (name, ROW) else {}
            copied[name] = column.model_copy(
                update={"name": name, "attributes": column.attributes | about}
            )
        return DerivedRows(
            rows=self.dataset.sizes[self._axes[0]],
            columns={name: (name,) for name in own},
            offered=self._offered([ROW]),
            copied=tuple(copied.values()),
        )


def _as_numbers(coordinate: xr.DataArray) -> xr.Variable[Any, Any]:
    """Unpack an axis, or turn its times into numbers with a unit."""
    labels = coordinate.to_index()
    if getattr(labels, "tz", None):
        labels = labels.tz_convert(None)
    values = np.asarray(labels, coordinate.dtype if coordinate.dtype.kind in "iuf" else None)
    axis = xr.Variable(coordinate.dims, values, coordinate.attrs)
    axis = decoded(axis) if is_packed(axis) else encode_cf_variable(axis)
    if axis.dtype.kind not in "iuf":
        raise InputError(
            f"The labels of {coordinate.name}, such as {labels[0]!r}, are neither datetimes nor "
            "numbers. Convert them, as with pandas.to_datetime."
        )
    return axis


def _as_arrow(name: str, variable: xr.Variable[Any, Any]) -> pa.Array:
    try:
        return pa.array(variable.values, from_pandas=True)
    except pa.ArrowException as error:
        raise InputError(
            f"{name} cannot be kept as a column. Convert or drop it: {error}"
        ) from None


def _column(name: str, variable: xr.Variable[Any, Any]) -> Variable:
    some = _as_arrow(name, variable[:_ROWS_TO_JUDGE])
    kind = pa.string() if pa.types.is_null(some.type) else some.type
    has_gaps = variable.dtype.kind not in "biu"
    if spelt := variable.attrs.get("arrow_type"):  # a store's column, of which xarray shows less
        if pa.types.is_timestamp(kind):
            kind = pa.timestamp(kind.unit, getattr(stored.read_type(spelt), "tz", None))
        has_gaps &= variable.dtype != object or "missing_as" in variable.attrs
    dtype, attributes, _ = stored.layout(kind, Facts.GAP if has_gaps else Facts.NONE)
    return Variable(
        name=name,
        dims=(ROW,),
        dtype=dtype,
        attributes=_plain(variable.attrs) | attributes | stored.type_attributes(kind),
        value_bytes=some.nbytes // max(len(some), 1) + 1 if dtype in VARIABLE_LENGTH else None,
    )


def _plain(attributes: Mapping[Any, Any]) -> dict[str, Any]:
    """Keep the attributes that still hold for a copy, and that JSON can spell."""
    kept = {}
    for key in (key for key in attributes if key not in _LAYOUT):
        with suppress(TypeError, ValueError):
            value = np.asarray(attributes[key]).tolist()
            kept[str(key)] = json.loads(json.dumps(value, allow_nan=False))
    return kept
