"""A Dataset as the source of batches: anyone's raster, joined stores, or one in hand."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from dask.system import CPU_COUNT
from numpy.typing import NDArray

from geobatch.encoders import Encoder
from geobatch.errors import InputError
from geobatch.geometry.grid import Grid
from geobatch.io.ahead import map_all
from geobatch.io.local import LocalLocation
from geobatch.places import Places
from geobatch.places.base import Read
from geobatch.places.grid import GridCells
from geobatch.places.table import TableRows
from geobatch.places.tiles import TileEntities
from geobatch.query import tiles
from geobatch.query.fields import Field, StoredField
from geobatch.query.origin import Origin
from geobatch.query.stored import StoredArray
from geobatch.query.view import View
from geobatch.readers.rasters.values import is_discrete, with_gaps
from geobatch.store.layout import CHUNK_BYTES, Region, fit_extents
from geobatch.training.order import Indices
from geobatch.training.scratch import ScratchArray
from geobatch.training.sources import Shape, Source
from geobatch.training.windows import LoadedWindow, hold

_OF_TILES = ("tile_start", "tile_count", "tile_crs", "tile_x0", "tile_y0")

Values = StoredField | ScratchArray | NDArray[Any]
"""An array has its places first."""


class _Cells(GridCells):
    names: tuple[str, str]

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.crs, self.transform, (self.height, self.width), self.names)


class _Rows(TableRows):
    dim: str
    has_flags: bool

    @property
    def sizes(self) -> dict[str, int]:
        return {self.dim: self.rows}

    def valid(self, read: Read, region: Region) -> NDArray[np.bool_]:
        if self.has_flags:
            return np.asarray(read(["valid"], region)["valid"], bool)
        return Places.valid(self, read, region)


class DatasetSource(Source):
    """A store's small chunks are read in place. Anything else would be decoded or computed again
    for every few items that a window takes from it, so it is copied once to a scratch file."""

    def __init__(self, dataset: xr.Dataset, label: str) -> None:
        self._view: View | None = (view := View(dataset))
        self.label, self.places = label, _places_of(view)
        self._origin = origin = Origin.of(view.dataset)
        variables = view.dataset.variables
        self.dims = {str(name): tuple(map(str, one.dims)) for name, one in variables.items()}
        own = origin.features if origin else {}
        self.features = [
            name for name in view.numeric_names if name in own or variables[name].ndim > 1
        ]
        self._encoded = {name for name in own if origin and not origin.is_foreign(dataset, name)}
        self._values: dict[str, Values] = {}
        self._shapes: dict[str, Shape] = {}
        self._gaps: list[ScratchArray] = []

    def prepare(self, names: Collection[str]) -> None:
        view, places, self._view = self._view, self.places, None  # workers are not sent it
        assert view
        placing: tuple[str, ...] = () if places.grid else places.lonlat
        placing += _OF_TILES if places.members else ("valid",) * getattr(places, "has_flags", 0)
        for name in dict.fromkeys([*names, *placing]):
            along = tuple(dim for dim in places.sizes if dim in self.dims[name])
            variable = view.dataset.variables[name]
            is_feature = name in names and variable.ndim > 1 and not places.members
            self._add(view, name, along, find_gaps=is_feature and variable.dtype.kind in "if")
        arrays = [one.array for one in self._values.values() if isinstance(one, StoredField)]
        self.is_local = all(isinstance(array.location, LocalLocation) for array in arrays)
        self.requests_at_once = max((one.location.requests_at_once for one in arrays), default=1)

    def _add(self, view: View, name: str, along: tuple[str, ...], *, find_gaps: bool) -> None:
        variable = with_gaps(view.dataset.variables[name]).transpose(*along, ...)
        field = view.field(name, along) if variable.dtype.kind in "biuf" else None
        sizes = {str(dim): size for dim, size in variable.sizes.items()}
        item_bytes = max(variable.dtype.itemsize * math.prod(variable.shape[len(along) :]), 1)
        extents = fit_extents(variable.shape[: len(along)], CHUNK_BYTES // item_bytes)
        values: Values
        if isinstance(field, StoredField) and _reads_in_place(field):
            values, extents = field, tuple(map(field.chunk_extent, along))
            find_gaps = find_gaps and not _is_complete(field)
        elif field is None or not variable.size or isinstance(variable._data, np.ndarray):
            values = variable.values
        else:
            values = ScratchArray(variable.shape, variable.dtype, f"{name} of {self.label}")
        chunks = sizes | dict(zip(along, extents, strict=True))
        self._values[name] = values
        self._shapes[name] = Shape(sizes, chunks, variable.dtype, variable.dtype.itemsize)
        find_gaps = find_gaps and (variable.dtype.kind == "f" or is_discrete(variable))
        if field and (find_gaps or isinstance(values, ScratchArray)):
            copy = values if isinstance(values, ScratchArray) else None
            self._scan(field, view.steps_of(field), copy, find_gaps=find_gaps)

    def _scan(
        self, field: Field, time: str | None, copy: ScratchArray | None, *, find_gaps: bool
    ) -> None:
        """Read each block once, to copy it and to flag the items that lack a vector."""
        shape = [field.variable.sizes[dim] for dim in field.places]
        gaps = ScratchArray(shape, np.dtype(bool), self.label) if find_gaps else None
        blocks = field.map(((region, np.asarray) for region in field.blocks()), at_once=CPU_COUNT)
        for region, values in zip(field.blocks(), blocks, strict=True):
            box = tuple(region.values())
            if copy:
                copy.write(box, values)
            if gaps:
                lacking = np.isnan(values) if values.dtype.kind == "f" else values == -1
                others = enumerate(field.others, len(box))
                lacking = lacking.all(tuple(axis for axis, dim in others if dim != time))
                gaps.write(box, lacking.any(-1) if time else lacking)
        self._gaps += [gaps] if gaps else []

    def shape(self, name: str) -> Shape:
        return self._shapes[name]

    def encoder(self, name: str) -> Encoder | None:
        return self._origin.encoder(name) if self._origin and name in self._encoded else None

    def take(self, name: str, points: dict[str, Indices]) -> NDArray[Any]:
        if isinstance(values := self._values[name], StoredField):
            return values.take(*points.values()).astype(values.variable.dtype, copy=False)
        return np.asarray(_array(values)[tuple(points.values())])

    def hold(self, name: str, points: dict[str, Indices]) -> LoadedWindow:
        field = self._values[name]
        is_whole = isinstance(field, StoredField) and not field.selection and len(field.others) == 1
        if is_whole and isinstance(array := getattr(field, "array", None), StoredArray):
            return hold(array.store, name, points)
        return super().hold(name, points)

    def windows(self, name: str, regions: Sequence[Region]) -> list[NDArray[Any]]:
        values = self._values[name]

        def read(region: Region) -> NDArray[Any]:
            if not isinstance(values, StoredField):
                found = _array(values)[tuple(region.values())]
            elif reader := values.reader(region):
                found = reader()
            else:
                sizes = values.variable.sizes
                cells = np.broadcast_arrays(
                    *np.ix_(*(np.arange(sizes[d])[region[d]] for d in region))
                )
                found = self.take(name, dict(zip(region, map(np.ravel, cells), strict=True)))
                found = found.reshape(*cells[0].shape, *found.shape[1:])
            return np.moveaxis(found, range(len(region)), range(-len(region), 0))

        return (
            [read(regions[0])]
            if len(regions) == 1
            else map_all(read, regions, self.requests_at_once)
        )

    def valid(self, region: Region) -> NDArray[np.bool_]:
        valid = super().valid(region)
        for gaps in self._gaps:
            valid = valid & ~gaps.values[tuple(region.values())]
        return valid


def _array(values: ScratchArray | NDArray[Any]) -> NDArray[Any]:
    return values.values if isinstance(values, ScratchArray) else values


def _reads_in_place(field: StoredField) -> bool:
    # `Field.take` gives unsigned integers as floats, which would round long ones.
    return field.name in field.origin.stores and field.variable.dtype != np.uint64


def _is_complete(field: StoredField) -> bool:
    """Tell whether its stores counted no item without a value."""
    counts = (store.missing().get(field.name) for store in field.origin.stores[field.name])
    return all(count and not count[0] for count in counts)


def _places_of(view: View) -> Places:
    dataset = view.dataset
    if view.is_raster:
        grid = view.raster
        (height, width), names = grid.shape, grid.dims
        return _Cells(
            crs=grid.crs, transform=grid.transform, height=height, width=width, names=names
        )
    if view.members:
        size = tiles.checked_tile_size(dataset)
        counts: Any = {"entities": dataset.sizes["entity"], "tiles": dataset.sizes["tile"]}
        unused: Any = {"class_names": (), "stride": size, "resolution": size}
        return TileEntities(**counts, tile_size=size, **unused)
    if view.kind.lonlat != _Rows.lonlat:
        raise InputError(f"Batches of rows need {' and '.join(_Rows.lonlat)}.")
    [dim] = view.places
    has_flags = "valid" in dataset and dataset["valid"].dtype == bool
    return _Rows(rows=dataset.sizes[dim], columns={}, dim=dim, has_flags=has_flags)
