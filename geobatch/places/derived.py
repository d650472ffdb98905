"""The places of a store or of anyone's raster, with its variables as further inputs."""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from geobatch.coordinates import Floats
from geobatch.encoders import Array, Encoder
from geobatch.errors import InputError
from geobatch.geometry.grid import Grid
from geobatch.io import FileInfo, Location, StorageOptions, locate
from geobatch.places import georeference
from geobatch.places.base import Places
from geobatch.places.grid import GridCells
from geobatch.places.mask import MaskCells
from geobatch.places.sources import DerivedInput, Indices, ShardedInput, SourceVariable, extents
from geobatch.places.table import ROW, TableRows
from geobatch.settings import Value
from geobatch.store.documents import read_json
from geobatch.store.layout import Grain, Region, ShardedArray, Variable
from geobatch.store.metadata import Root
from geobatch.store.reading import Store
from geobatch.store.recipe import describe_inputs
from geobatch.store.shards import Values

SPILLED = "source"
"""The scratch folder of a Dataset that was given in memory."""
SPILLED_ARRAYS = "arrays.json"
TILE = "tile"


class Provenance(Value):
    path: str
    version: str
    """A store's build, or a digest of the sizes and times of other files."""
    is_store: bool
    options: dict[str, Any] = {}  # noqa: RUF012
    """How a file that is no store was opened."""

    @classmethod
    def of(cls, location: Location, **options: Any) -> Self:
        files = source_files(location)
        if Root.read(location):
            return cls(path=location.url, version=files[0].version, is_store=True)
        listing = json.dumps(describe_inputs(files), sort_keys=True).encode()
        version = hashlib.sha256(listing).hexdigest()[:32]
        return cls(path=location.url, version=version, is_store=False, options=options)


def source_files(location: Location) -> list[FileInfo]:
    """A store stands as one file, whose version is its build."""
    if Root.read(location):
        return [Store.open(location).info]
    from geobatch.readers.rasters.opening import dataset_files

    # A CRS, a scale or a nodata value may also lie beside a file, or in the dot files of Zarr 2.
    beside = (location.at(f"{location.url}.aux.xml").stat(),)
    hidden = () if location.stat() else (one for one in location.walk() if "/.z" in one.url)
    return [*dataset_files(location), *filter(None, beside), *hidden]


class Derived(Places):
    """The store keeps a copy of the coordinates and columns. Variables stay in the source."""

    origin: Provenance | None = None
    """None if the source was a Dataset in memory."""
    offered: dict[str, SourceVariable]
    copied: tuple[Variable, ...]
    storage_options: Any = Field(default=None, exclude=True, repr=False)

    def bound(self, storage_options: StorageOptions) -> Self:
        return self.replace(storage_options=storage_options)

    def replace(self, **changes: Any) -> Self:
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return type(self)(**fields | changes)

    def __getstate__(self) -> dict[str, Any]:
        return Places.__getstate__(self.replace())  # without the open files

    def require_unchanged(self) -> None:
        if not (origin := self.origin):
            if not (SPILLED in self.staged and (self._spilled / SPILLED_ARRAYS).stat()):
                raise InputError("The source was a Dataset in memory, which no store keeps.")
        elif Provenance.of(self._location(), **origin.options) != origin:
            raise InputError(f"The source {origin.path} has changed since this job read it.")

    @cached_property
    def source(self) -> DerivedInput:
        if not self.origin:
            self.require_unchanged()
            arrays = read_json(self._spilled / SPILLED_ARRAYS).items()
            return ShardedInput(self._spilled, {name: ShardedArray(**one) for name, one in arrays})
        if self.origin.is_store:
            self.require_unchanged()
            store = Store.open(self._location())
            return ShardedInput(store.location, store.layout.arrays, store)
        from geobatch.places.datasets import DatasetInput

        return DatasetInput.open(self._location(), **self.origin.options)

    @property
    def _spilled(self) -> Location:
        return locate(self.staged[SPILLED], self.storage_options)

    def _location(self) -> Location:
        assert self.origin
        location = locate(self.origin.path, self.storage_options)
        if self.origin.is_store and not ((root := Root.read(location)) and root.finished):
            raise InputError(f"The source {location} is {'being built again' if root else 'gone'}.")
        return location

    def variables(self) -> list[Variable]:
        return list(self.copied)

    def width_of(self, name: str) -> int:
        return self.offered[name].width if name in self.offered else super().width_of(name)

    def dims_of(self, encoder: Encoder) -> tuple[str, ...]:
        read = (self.offered[name].dims for name in encoder.inputs if name in self.offered)
        return max([self.dims, *read], key=len)

    def grain(self, encoders: Iterable[Encoder]) -> Grain | None:
        names = dict.fromkeys(name for encoder in encoders for name in encoder.inputs)
        read = [self.offered[name] for name in names if name in self.offered]
        if not read:
            return None
        widest = max(read, key=lambda variable: variable.width)
        columns = names.keys() - self.offered.keys() - {*self.lonlat}
        size = 8 if columns or any(one.is_double for one in read) else 4  # once they are joined
        extents = dict(zip(widest.dims, widest.grain, strict=True))
        return Grain(extents, size * sum(one.width for one in read))

    def borrow(
        self, names: Iterable[str], region: Region, chosen: Indices | None = None
    ) -> dict[str, Values]:
        wanted = [name for name in names if name in self.offered]
        if not wanted or not self.in_mask(region).any():
            return {}
        found = {name: self._borrowed(name, region, chosen) for name in wanted}
        return {name: rows[:, 0] if rows.shape[1] == 1 else rows for name, rows in found.items()}

    def _borrowed(self, name: str, region: Region, chosen: Indices | None) -> Values:
        own = {dim: region[dim] for dim in self.offered[name].dims}
        # A variable without the time axis is the same at every step.
        steps = math.prod(extents(region)) // (cells := math.prod(extents(own)))
        if chosen is not None:
            return self.source.take(name, own, chosen % cells)
        values = self.source.window(name, own)
        return values if steps == 1 else np.tile(values, (steps, 1))


class DerivedCells(Derived, GridCells):
    kind: ClassVar[str] = "derived_grid"

    axes: tuple[str, ...]
    """The dimensions of any time steps, of rows and of columns."""
    coordinates: tuple[Array, ...]
    """Along each of `axes`, exactly as the source has them."""
    source_masks: tuple[tuple[Array, float], ...] = ()
    """The rings and the buffer of each mask that the source had, besides `mask`."""

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.crs, self.transform, (self.height, self.width), self.dims)

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.axes, map(len, self.coordinates), strict=True))

    @property
    def dims(self) -> tuple[str, str]:
        return self.axes[-2], self.axes[-1]

    def masked(self, rings: Floats, buffer: float) -> Self:
        earlier = () if self.mask is None else ((self.mask, self.mask_buffer),)
        return self.replace(
            mask=rings, mask_buffer=buffer, source_masks=self.source_masks + earlier
        )

    def root_attributes(
        self, features: Sequence[Variable], sizes: Mapping[str, int]
    ) -> dict[str, Any]:
        return georeference.geozarr_attributes(self.grid)

    def read(self, scratch: Location, names: Sequence[str], region: Region) -> Mapping[str, Values]:
        own = dict(zip(self.axes, self.coordinates, strict=True))
        return {name: own.get(name, np.zeros((), np.int32)) for name in names}

    def in_mask(self, region: Region) -> NDArray[np.bool_]:
        kept = super().in_mask(region)
        for mask in self._source_masks:
            kept &= mask.touched(*self._window(region))
        return kept

    def encode(
        self, encoder: Encoder, region: Region, arrays: Mapping[str, Values]
    ) -> NDArray[Any] | None:
        if set(encoder.inputs) == {"lon", "lat"} and not encoder.takes_vectors:
            return super().encode(encoder, region, arrays)
        if not (kept := self.in_mask(region)).any():
            return None
        inputs = {name: arrays[name] for name in encoder.inputs}
        if kept.all():
            rows = encoder.encode(**inputs)
        else:
            cells = np.flatnonzero(np.broadcast_to(kept, extents(region)))
            rows = np.full(
                (math.prod(extents(region)), encoder.width),
                encoder.missing_value,
                encoder.output_dtype,
            )
            rows[cells] = encoder.encode(**{name: one[cells] for name, one in inputs.items()})
        return np.moveaxis(rows.reshape(*extents(region), -1), -1, -3)

    @cached_property
    def _source_masks(self) -> list[MaskCells]:
        return [MaskCells(rings, buffer, self.grid) for rings, buffer in self.source_masks]


class DerivedRows(Derived, TableRows):
    kind: ClassVar[str] = "derived_table"

    renamed: dict[str, str] = {}  # noqa: RUF012
    """The name that a store of tiles has for a column."""
    of_tiles: bool = False

    def summary(self, features: Mapping[str, Encoder]) -> dict[str, Any]:
        return {"rows": self.rows}

    def read(self, scratch: Location, names: Sequence[str], region: Region) -> Mapping[str, Values]:
        rows = region[ROW]
        positions = np.arange(rows.start, rows.stop)
        made = {TILE: positions, "valid": positions >= 0} if self.of_tiles else {}
        theirs = {name: self.renamed.get(name, name) for name in names if name not in made}
        found = self.source.columns(list(theirs.values()), region)
        return {name: made[name] if name in made else found[theirs[name]] for name in names}

    def width_of(self, name: str) -> int:
        return super().width_of(name) if name in self.offered | self.columns else 1

    def needs(self, inputs: Sequence[str]) -> Sequence[str]:
        own = (name for name in inputs if name not in self.offered)
        return [
            column for name in own for column in self.columns.get(name) or self._with_flags(name)
        ]

    def inputs(self, names: Sequence[str], arrays: Mapping[str, Values]) -> dict[str, Any]:
        from geobatch.readers.columns.stored import from_stored

        def given(name: str) -> Any:
            if name in self.offered:
                return arrays[name]
            if name in self.columns:
                return TableRows.inputs(self, [name], arrays)[name]
            values, *flags = (np.asarray(arrays[own]) for own in self._with_flags(name))
            attributes = self._attributes[name]
            if "arrow_type" not in attributes:
                return values
            return from_stored(values, attributes, missing=flags[0] if flags else None)

        return {name: given(name) for name in names}

    @cached_property
    def _attributes(self) -> dict[str, dict[str, Any]]:
        return {variable.name: variable.attributes for variable in self.copied}

    def _with_flags(self, name: str) -> list[str]:
        flags = self._attributes[name].get("missing_flags")
        return [name, flags] if flags else [name]


def places_of_store(store: Store) -> Derived:
    places, arrays = Places.of(store), store.layout.arrays
    along = getattr(places, "axes", places.dims)
    features = [] if places.members else [arrays[name] for name in store.manifest["features"]]
    offered = {array.name: _offer(store, array, along) for array in features}
    feature_dims = {places.feature_dim(name) for name in store.manifest["features"]}
    own = {
        name: Variable(**array.model_dump(include=set(Variable.model_fields)))
        for name, array in arrays.items()
        if not array.feature and name not in feature_dims
    }
    if isinstance(places, GridCells):
        kept = {name: getattr(places, name) for name in GridCells.model_fields}
        return DerivedCells(
            **kept,
            axes=along,
            coordinates=tuple(store.window(dim, {}) for dim in along),
            source_masks=getattr(places, "source_masks", ()),
            offered=offered,
            copied=tuple(own.values()),
        )
    [dim], (lon, lat) = places.item_dims, places.lonlat
    if isinstance(places, TableRows):
        return DerivedRows(
            rows=places.rows, columns=places.columns, offered=offered, copied=tuple(own.values())
        )
    if not places.members:
        raise InputError(
            f"{store.location} holds {places.noun}, from which nothing can be derived yet."
        )
    renamed = {"lon": lon, "lat": lat, "tile_id": "tile_id"}
    copied = [
        own[old].model_copy(update={"name": new, "dims": (ROW,)}) for new, old in renamed.items()
    ]
    position = {"long_name": "position in the tile store"}
    copied += [
        Variable(name="valid", dims=(ROW,), dtype="bool"),
        Variable(name=TILE, dims=(ROW,), dtype="int64", attributes=position),
    ]
    return DerivedRows(
        rows=places.sizes[dim],
        columns={"lon": ("lon",), "lat": ("lat",)},
        offered={},
        copied=tuple(copied),
        renamed=renamed,
        of_tiles=True,
    )


def _offer(store: Store, array: ShardedArray, along: Sequence[str]) -> SourceVariable:
    chunks = dict(zip(array.dims, array.chunks, strict=True))
    dims = tuple(dim for dim in along if dim in chunks)
    [feature_dim] = chunks.keys() - dims
    labels = tuple(map(str, store.window(feature_dim, {})))
    return SourceVariable(
        dims=dims,
        width=len(labels),
        is_vector=not array.attributes.get("geobatch:discrete"),
        grain=tuple(chunks[dim] for dim in dims),
        labels=labels,
        is_double=np.promote_types(array.dtype, np.float32) == np.float64,
    )
