"""The one plan, which joins any places to any encoders, and computes any block of their store."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from geobatch.encoders import Encoder
from geobatch.encoders.learned.base import LearnedEncoder
from geobatch.encoders.recipes import from_recipe, to_recipe
from geobatch.io import StorageOptions
from geobatch.places.base import Places, Read
from geobatch.places.features import as_stored, feature_variables
from geobatch.places.lattice.blocks import Lattice, interpolate
from geobatch.places.lattice.planning import find_lattice
from geobatch.places.memory import Memories, memory_bytes
from geobatch.quantise import LEVELS, SCALE_ATTRIBUTE, dequantise, scale_name
from geobatch.store.documents import publish, read_json, with_state
from geobatch.store.layout import BlockGroup, Layout, Region, ShardedArray, Variable
from geobatch.store.metadata import FORMAT_VERSION, MANIFEST
from geobatch.store.run import Run
from geobatch.store.shards import Values

_STAGED = "staged.json"
_SMALLEST_SCALE = 0.1  # of a typical vector. Rounding errors do not shrink with a vector's values


@dataclass(frozen=True)
class Plan:
    places: Places
    features: Mapping[str, Encoder]
    layout: Layout
    summary: dict[str, Any]
    """What the job found in its input, shown after a run and by `geobatch info`."""
    lattices: Mapping[str, Lattice] = field(default_factory=dict)
    """The features that are interpolated, and how."""
    memories: Memories | None = None
    """Where blocks leave their vectors for one another, while a job writes its store."""
    looked_up: Mapping[str, Callable[[slice], NDArray[Any]]] = field(default_factory=dict)
    """Gives any rows of the features that an earlier stage computed."""

    @classmethod
    def join(
        cls, places: Places, features: Mapping[str, Encoder], *, block_size: int, chunk_size: int
    ) -> Self:
        """Lay out the store. Arrays that have the same places' dimensions are cut together."""
        widths = {places.feature_dim(name): encoder.width for name, encoder in features.items()}
        sizes = places.sizes | widths
        encoded = [one for named in features.items() for one in feature_variables(places, *named)]
        names = [
            Variable(name=dim, dims=(dim,), dtype="string", origin="constant", value_bytes=16)
            for dim in widths
        ]
        groups: dict[tuple[str, ...], list[Variable]] = {
            (): [],
            places.item_dims: [],
            places.dims: [],
        }
        groups |= {places.dims_of(one): [] for one in features.values()}
        read = {
            dims: [one for one in features.values() if places.dims_of(one) == dims]
            for dims in groups
        }
        for variable in [*encoded, *places.variables(), *names]:
            along = next(dims for dims in reversed(groups) if set(dims) <= set(variable.dims))
            groups[along].append(variable)
        limits = {"block_size": block_size, "chunk_size": chunk_size}
        layout = Layout(
            attributes=places.root_attributes(encoded, sizes),
            groups=tuple(
                BlockGroup.cut(own, sizes, along, grain=places.grain(read[along]), **limits)
                for along, own in groups.items()
                if own
            ),
        )
        return cls(places, features, layout, places.summary(features))

    def with_lattices(self) -> Self:
        """Interpolate each feature of a grid for which that pays."""
        assert self.places.grid
        found = {
            name: find_lattice(encoder, self.places.grid, self.layout.arrays[name].shards[-2:])
            for name, encoder in self.features.items()
        }
        return replace(self, lattices={name: one for name, one in found.items() if one})

    def manifest(self, state: dict[str, Any] | None = None) -> dict[str, Any]:
        """Return the document that docs/store.md describes. Its arrays are put into `state`."""
        fields = self.places.model_dump(mode="json", context=state)
        return {
            "format_version": FORMAT_VERSION,
            "layout": self.layout.model_dump(mode="json"),
            "places": {"kind": self.places.kind, **fields},
            "features": {name: to_recipe(one, state) for name, one in self.features.items()},
            "lattices": {name: one.model_dump(mode="json") for name, one in self.lattices.items()},
            "summary": self.summary,
        }

    def save(self, run: Run, *, replace: bool = False) -> None:
        state: dict[str, Any] = {}
        publish(run.work, _STAGED, self.places.staged, {}, replace=replace)
        publish(run.folder, MANIFEST, self.manifest(state), state, replace=replace)

    @classmethod
    def load(cls, run: Run, places_type: type[Places]) -> Self:
        manifest = with_state(run.manifest(), run.folder)
        fields = dict(manifest["places"])
        if (kind := fields.pop("kind")) != getattr(places_type, "kind", None):
            places_type = Places.named(kind)  # the job has places of several kinds
        staged = read_json(file) if (file := run.work / _STAGED).stat() else {}
        features = {name: from_recipe(recipe) for name, recipe in manifest["features"].items()}
        places = places_type(**fields, staged=staged)
        lattices = {name: Lattice(**one) for name, one in manifest["lattices"].items()}
        return cls(places, features, Layout(**manifest["layout"]), manifest["summary"], lattices)

    def bound(self, storage_options: StorageOptions) -> Self:
        """Return a plan that opens with these options the files that it reads block by block."""
        if not storage_options:
            return self
        features = {name: one.bound(storage_options) for name, one in self.features.items()}
        return replace(self, places=self.places.bound(storage_options), features=features)

    @property
    def task_bytes(self) -> int:
        """The most memory that a task takes: its block, temporaries and the encoded shards."""
        grain, groups = self.places.grain(self.features.values()), self.layout.groups
        borrowed = (
            grain.item_bytes * max(math.prod(one.block.values()) for one in groups) if grain else 0
        )
        working = sum(encoder.working_bytes for encoder in self.features.values()) + 64 * 2**20
        stored = max(group.block_bytes for group in groups)
        computed = max(stored, *map(_float_bytes, groups))
        return 2 * stored + 2 * computed + 3 * borrowed + working

    @property
    def shared_bytes(self) -> int:
        """The most memory that a process keeps for all of its tasks: that of repeated places."""
        count = math.prod(self.places.shape) if self._has_points else 0
        return sum(memory_bytes(encoder, count) for encoder in self.features.values())

    @property
    def _has_points(self) -> bool:
        """Whether the places are a list of points, which may repeat."""
        return type(self.places).encode is Places.encode

    def block(
        self, arrays: Iterable[ShardedArray], region: Region, read: Read
    ) -> Iterator[tuple[ShardedArray, Values]]:
        """Compute arrays over a region, one feature at a time. Runs, repairs and `to_xarray` all
        come through here."""
        wanted = {array.name: array for array in arrays}
        features = dict.fromkeys(array.feature for array in wanted.values() if array.feature)
        named = {self.places.feature_dim(name): one for name, one in self.features.items()}
        own = [name for name, array in wanted.items() if not (array.feature or name in named)]
        inputs = [*dict.fromkeys(name for one in features for name in self.features[one].inputs)]
        names = dict.fromkeys([*own, *(self.places.needs(inputs) if inputs else ())])
        values = {
            **(read(list(names), region) if names else {}),
            **self.places.borrow(inputs, region),
        }
        yield from ((wanted[name], values[name]) for name in own)
        for name in named.keys() & wanted.keys():
            yield wanted[name], np.array(list(named[name].feature_names), object)
        for feature in features:
            yield from self._feature(feature, wanted, region, values)

    def _feature(
        self,
        feature: str,
        wanted: Mapping[str, ShardedArray],
        region: Region,
        values: Mapping[str, Values],
    ) -> Iterator[tuple[ShardedArray, Values]]:
        encoder = self.features[feature]
        if feature in self.lattices:
            stored = self._interpolated(wanted.get(feature, self.layout.arrays[feature]), region)
        else:
            encoded = self._encoded(feature, region, values)
            stored = {} if encoded is None else as_stored(self.places, feature, encoder, encoded)
        for array in wanted.values():
            if array.feature == feature:
                # A blank is a view of one value, so that an ocean costs next to nothing.
                yield array, stored[array.name] if stored else array.blank(region)

    def _encoded(self, feature: str, region: Region, values: Mapping[str, Values]) -> Values | None:
        places, encoder = self.places, self.features[feature]
        if feature in self.looked_up:
            return self.looked_up[feature](region[places.dims[0]])
        if (
            self._has_points
            and self.memories is not None
            and (memory := self.memories.of(feature, encoder))
        ):
            return memory.encode(**places.inputs(encoder.inputs, values))
        return places.encode(encoder, region, values)

    def _interpolated(self, array: ShardedArray, region: Region) -> dict[str, Values]:
        encoder, lattice, grid = (
            self.features[array.name],
            self.lattices[array.name],
            self.places.grid,
        )
        assert grid
        assert isinstance(encoder, LearnedEncoder)
        if not (kept := self.places.in_mask(region)).any():
            return {}
        values, scales = interpolate(encoder, lattice, grid, array, region, kept)
        return {array.name: values, scale_name(array.name): scales}

    def agrees(self, array: ShardedArray, stored: NDArray[Any], computed: Values) -> bool:
        """Tell whether two computations of a block differ by no more than their methods allow."""
        fresh = np.asarray(computed, array.numpy_dtype)
        if SCALE_ATTRIBUTE in array.attributes:  # a value may round to either neighbour
            return bool((np.abs(stored.astype(np.int16) - fresh) <= 1).all())
        encoder = self.features.get(array.feature or "")
        if encoder and encoder.class_names:
            differ = stored != fresh
            is_lost = (differ & ((stored < 0) | (fresh < 0))).any()
            return bool(not is_lost and differ.sum() <= math.ceil(encoder.tolerance * differ.size))
        if encoder is None or fresh.dtype.kind != "f":
            return np.array_equal(stored, fresh, equal_nan=fresh.dtype.kind == "f")
        fresh = dequantise(fresh)
        share, sizes = encoder.tolerance, np.where(np.isfinite(fresh), np.abs(fresh), 0)
        if encoder.takes_vectors or not isinstance(encoder, LearnedEncoder):
            # One block's values may all be small, so the scale is at least that of a sine.
            scale = sizes.max(initial=1)
        else:
            axes = tuple(axis for axis, dim in enumerate(array.dims) if dim not in self.places.dims)
            typical = encoder.typical_size / (1 if array.name == array.feature else LEVELS)
            scale = sizes.max(axes, keepdims=True, initial=_SMALLEST_SCALE * typical)
            share += encoder.error_bound * (array.feature in self.lattices)
        # Below its smallest normal number, a type rounds more coarsely.
        allowed = np.maximum(share * scale, np.finfo(array.numpy_dtype).smallest_subnormal)
        return np.allclose(stored, fresh, rtol=0, atol=allowed, equal_nan=True)


def _float_bytes(group: BlockGroup) -> int:
    """Return the size of a block's widest feature in float32, before it is narrowed."""
    shapes = (one.shape_of(group.region(0)) for one in group.arrays if one.feature and group.tasks)
    return 4 * max(map(math.prod, shapes), default=0)
