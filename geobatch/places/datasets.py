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

from geobatch.encoders.vectors.base import Vectors
from geobatch.errors import InputError
from geobatch.io import Location
from geobatch.kernels.vectors import copy_planes
from geobatch.places import georeference
from geobatch.places.derived import Derived, DerivedCells, DerivedRows
from geobatch.places.sources import Source, SourceVariable, extents, with_nan
from geobatch.places.table import ROW
from geobatch.readers.columns import stored
from geobatch.readers.columns.facts import Facts
from geobatch.readers.columns.names import StoreNames
from geobatch.readers.rasters.grids import grid_of, raster_dims, time_dim
from geobatch.readers.rasters.opening import decode_dataset, open_dataset
from geobatch.readers.rasters.values import CODING, DISCRETE_ATTRIBUTE
from geobatch.store.layout import VARIABLE_LENGTH, Region, Variable
from geobatch.store.shards import Values

_ROWS_TO_JUDGE = 1024
# These describe how some other store laid a variable out.
_LAYOUT = (*CODING, "bounds", "coordinates", "missing_as", "missing_flags", "geobatch:encoder")


class DatasetSource(Source):
    def __init__(self, dataset: xr.Dataset, label: object) -> None:
        self.dataset, self._label = dataset, label
        if raster := raster_dims(dataset):
            self._axes = (*filter(None, [time_dim(dataset)]), *raster)
            return
        lon, lat = map(dataset.variables.get, ("lon", "lat"))
        if lon is None or lat is None or lon.ndim != 1 or lon.dims != lat.dims:
            raise InputError(
                f"{label} has no places. A raster needs its lat and lon (or y and x) dimensions, "
                "and a table its lon and lat variables. For tiles, give the path of their store."
            )
        self._axes = (str(lon.dims[0]),)

    @classmethod
    def open(cls, location: Location, **options: Any) -> Self:
        return cls(open_dataset(location, **options), location)

    @classmethod
    def in_hand(cls, dataset: xr.Dataset, crs: str | None, *, override_crs: bool) -> Self:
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
            whole = slice(0, rows.shape[0]), slice(0, width)
            copy_planes(rows, (0, 0), np.ascontiguousarray(planes), whole)
        return rows.reshape(-1, len(planes))

    def columns(self, names: Sequence[str], region: Region) -> Mapping[str, Values]:
        [rows], places = region.values(), self._rows
        declared = {places.renamed.get(one.name, one.name): one for one in places.copied}

        def column(name: str) -> Values:
            if name not in self.dataset.variables:
                return ~np.isnan(column("lon") + column("lat"))
            values = pa.array(self.dataset.variables[name][rows].values, from_pandas=True)
            return stored.to_stored(values, declared[name].dtype, declared[name].attributes)

        return {name: column(name) for name in names}

    def _along(self, variable: xr.Variable[Any, Any]) -> list[str]:
        return [dim for dim in self._axes if dim in variable.dims]

    def _offered(self, axes: Sequence[str]) -> dict[str, SourceVariable]:
        """List the variables that have a number or a vector for each place."""
        offered, own = {}, dict(zip(self._axes, axes, strict=True))
        for name, variable in self.dataset.data_vars.variables.items():
            along = self._along(variable)
            others = [size for dim, size in variable.sizes.items() if dim not in along]
            is_placed = set(self._axes[-2:]) <= set(along) and (others or len(axes) > 1)
            if is_placed and len(others) <= 1 and variable.dtype.kind in "biuf":
                blocks = variable.chunksizes or variable.encoding.get("preferred_chunks", {})
                offered[str(name)] = SourceVariable(
                    dims=tuple(own[dim] for dim in along),
                    width=math.prod(others),
                    is_vector=bool(others) and DISCRETE_ATTRIBUTE not in variable.attrs,
                    grain=tuple(int(np.max(blocks.get(dim, 1))) for dim in along),
                )
        return offered

    def _cells(self) -> DerivedCells:
        grid = grid_of(self.dataset, source=self._label)
        usual = {one.name: one for one in georeference.coordinate_variables(grid)}
        copied, coordinates = [usual[georeference.GRID_MAPPING]], []
        for dim in self._axes:
            axis = self.dataset[dim].variable.to_base_variable()
            axis.encoding = {}
            axis = encode_cf_variable(axis)  # times become numbers with a unit
            if axis.dtype.kind not in "iuf":
                raise InputError(f"The labels of {dim} are text. Make them times or numbers.")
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
    def _rows(self) -> DerivedRows:
        [dim], variables = self._axes, self.dataset.variables
        offered, own = self._offered([ROW]), ["lon", "lat"]
        names = StoreNames([*own, ROW, "valid"])
        copied = [_column(name, variables[name].astype(float)) for name in own]
        copied.append(Variable(name="valid", dims=(ROW,), dtype="bool"))
        renamed: dict[str, str] = {}
        for name, variable in variables.items():
            is_ours = name in own or (name == "valid" and variable.dtype == bool)
            if variable.dims == (dim,) and not is_ours:
                kept = names.claim(f"source_{ROW}" if name in (ROW, "valid") else str(name))
                copied.append(_column(kept, variable))
                renamed |= {kept: str(name)} if kept != name else {}
        return DerivedRows(
            rows=self.dataset.sizes[dim],
            columns={name: (name,) for name in own},
            offered=offered,
            copied=tuple(copied),
            renamed=renamed,
        )


def _column(name: str, variable: xr.Variable[Any, Any]) -> Variable:
    some = pa.array(variable[:_ROWS_TO_JUDGE].values, from_pandas=True)
    kind = pa.string() if pa.types.is_null(some.type) else some.type
    has_gaps = variable.dtype.kind not in "biu"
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
