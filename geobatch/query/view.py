"""What a query needs to know about a Dataset, worked out once for as long as it is unchanged."""

import itertools
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any

import xarray as xr

from geobatch.errors import InputError, SettingsError, suggest
from geobatch.geometry.grid import Grid
from geobatch.places import Places
from geobatch.query.fields import Field, StoredField, field_of
from geobatch.query.origin import Origin, dask_name
from geobatch.readers.rasters.decoding import dequantised
from geobatch.readers.rasters.grids import grid_of, raster_dims, time_dim
from geobatch.readers.rasters.values import with_gaps

Names = str | Sequence[str] | None


class View:
    def __init__(self, dataset: xr.Dataset) -> None:
        self._variables = dict(dataset.variables)  # held, so that no id is used again
        self._state = _state(dataset)
        self.dataset = dequantised(dataset)  # for a store that plain xarray opened
        self._stored: dict[str, Field] = {}

    def shows(self, dataset: xr.Dataset) -> bool:
        return dataset is self.dataset and _state(dataset) == self._state

    @property
    def table(self) -> xr.Dataset:
        """The Dataset with NaN for all its nodata, for what reads it without `fields`."""
        variables = self.dataset.data_vars.variables.items()
        return self.dataset.assign(
            {name: new for name, old in variables if (new := with_gaps(old)) is not old}
        )

    @cached_property
    def raster(self) -> Grid:
        return grid_of(self.dataset)

    @cached_property
    def places(self) -> tuple[str, ...]:
        """The two dimensions of a raster, or the one of rows, tiles or samples."""
        if dims := raster_dims(self.dataset):
            return dims
        return (str(self.dataset.variables[self.kind.lonlat[0]].dims[0]),)

    @property
    def is_raster(self) -> bool:
        return len(self.places) == 2

    @property
    def members(self) -> tuple[str, str] | None:
        """If each item is a run of entities, as a tile is, the variables that say which."""
        return None if self.is_raster else self.kind.members

    @cached_property
    def kind(self) -> type[Places]:
        """The kind of a list of places: its store's, or any whose coordinates the Dataset has."""
        origin = Origin.of(self.dataset)
        stores = (stores[0] for stores in origin.stores.values()) if origin else iter(())
        own = next((store.manifest["places"]["kind"] for store in stores), None)
        for kind in sorted(Places.kinds.values(), key=lambda kind: kind.kind != own):
            lon, lat = map(self.dataset.variables.get, kind.lonlat)
            if lon is not None and lat is not None and lon.ndim == 1 and lon.dims == lat.dims:
                return kind
        raise InputError(
            "This Dataset has no places. A raster needs its lat and lon (or y and x) dimensions, "
            "a table its lon and lat variables, and tiles their tile_lon and tile_lat."
        )

    @cached_property
    def numeric_names(self) -> list[str]:
        return [
            str(name)
            for name, variable in self.dataset.data_vars.variables.items()
            if set(self.places) <= set(variable.dims) and variable.dtype.kind in "fiub"
        ]

    def field(self, name: str, along: tuple[str, ...] | None = None) -> Field:
        """`along` names other dimensions than the places, such as a tile store's entities."""
        if along and along != self.places:
            return field_of(self.dataset, name, along)
        field = self._stored.get(name) or field_of(self.dataset, name, self.places)
        if isinstance(field, StoredField):  # values in memory can change without a trace
            self._stored[name] = field
        return field

    def fields(self, names: Names = None) -> list[Field]:
        """Return the named variables, or all that have numbers for each place."""
        known = self.numeric_names
        wanted = [names] if isinstance(names, str) else known if names is None else names
        if not known or not wanted:
            raise InputError(f"There is no variable with numbers along {', '.join(self.places)}.")
        for name in wanted:
            if name not in known:
                raise SettingsError(
                    f"There is no numeric variable {name!r}. {suggest(name, known)}"
                )
        return [self.field(name) for name in wanted]

    def embedding(self, name: str | None) -> Field:
        """Return the named variable, or the only one that has a vector for each place."""
        fields = self.fields(name)
        if name is None:
            fields = [field for field in fields if field.others and not field.discrete]
            fields = [field for field in fields if field.width > 1] or fields
        if not fields:
            raise InputError(
                f"No variable has a vector of floats for each {' and '.join(self.places)}."
            )
        return only(fields)

    def feature_coordinates(self, fields: Iterable[Field]) -> dict[Hashable, xr.Variable[Any, Any]]:
        variables = self.dataset.variables
        return {dim: variables[dim] for field in fields for dim in field.others if dim in variables}

    def feature_names(self, field: Field) -> list[str]:
        return feature_labels(self.dataset, field.others)

    def steps_of(self, field: Field) -> str | None:
        """Name the time axis, if the variable has features at each of its steps."""
        time = time_dim(self.dataset)
        return time if time in field.others and len(field.others) > 1 else None

    def at_step(self, time: str, number: int) -> "View":
        labelled = self.dataset.assign_coords({time: self.dataset[time].variable})
        return View(labelled.isel({time: number}))

    def first_step(self, field: Field) -> tuple["View", Field]:
        if not ((time := self.steps_of(field)) and self.dataset.sizes[time]):
            return self, field
        return (step := self.at_step(time, 0)), step.field(field.name)


def feature_labels(data: xr.Dataset | xr.DataArray, dims: Iterable[Hashable]) -> list[str]:
    """Name each value that a place has, by its labels along these dimensions."""
    labels = [data[dim].to_index().astype(str) for dim in dims]
    return ["_".join(parts) for parts in itertools.product(*labels)] if labels else []


def only(fields: Sequence[Field]) -> Field:
    if len(fields) > 1:
        names = ", ".join(field.name for field in fields)
        raise SettingsError(f"There are several variables: {names}. Name just one.")
    return fields[0]


def _state(dataset: xr.Dataset) -> list[Any]:
    """Datasets change in place too: by assignment, `load`, or a new coordinate."""
    return [(name, id(one), dask_name(one)) for name, one in dataset.variables.items()]
