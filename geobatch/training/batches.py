"""Shuffled batches of NumPy arrays from any store, raster or Dataset, in bounded memory."""

import itertools
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from geobatch.encoders import Encoder, IndexEncoder
from geobatch.errors import InputError, SettingsError
from geobatch.interop import one_hot
from geobatch.io import PathLike, StorageOptions, locate
from geobatch.io.ahead import map_ahead
from geobatch.places.derived import Derived
from geobatch.query.opening import open, store_at
from geobatch.training.items import ArrayBatch, Items
from geobatch.training.options import BatchOptions
from geobatch.training.order import ItemOrder, Share, Slices, regroup
from geobatch.training.patch_items import Patches
from geobatch.training.sources import Source, StoreSource
from geobatch.training.splits import PARTS, Part, Split
from geobatch.training.tile_items import Tiles

type Data = PathLike | Sequence[PathLike] | xr.Dataset | xr.DataArray

_WINDOWS_AHEAD = 2
_INDEX_BYTES = 64  # what it takes to sort one item into its chunk
_CHUNKS_A_REQUEST = 16
_FEWEST_UNITS_A_WINDOW = 128
_FEWEST_UNITS_A_RANK = 1024
_FOR_PATCHES = ("patch", "stride", "min_valid")


class Batches:
    """Dictionaries of NumPy arrays, in which each valid item of a store comes once an epoch.

    `store` may also be a Dataset, or anything else that `geobatch.open` opens.
    Each `for` loop over it is a new epoch. The options are the fields of `BatchOptions`.
    """

    def __init__(
        self, store: Data, *, storage_options: StorageOptions = None, **options: Any
    ) -> None:
        self.options = chosen = BatchOptions(**options)
        if chosen.rank >= chosen.world_size:
            raise SettingsError(
                f"rank must be below world_size, {chosen.world_size}, but is {chosen.rank}."
            )
        self.source = _source_of(store, storage_options)
        self._items = items = _items_of(self.source, chosen)
        self.split = _sized_split(items, chosen)
        """The split with its `block_km` settled, or None without a `part`."""
        select = partial(_select, items, self.split, chosen.part)
        at_once = self.source.requests_at_once
        self._order = ItemOrder(items.shape, items.group_items, select, at_once)
        self.count = int(self._order.counts.sum())
        """The items of an epoch, over all ranks."""
        if self.split and chosen.part and not self.count:
            raise self.split.empty_part(chosen.part)
        if not self.count:
            raise InputError(f"{self.source.label} has no valid {items.noun} to train on.")
        self._expanded = self._index_encoders() if chosen.one_hot else {}
        self._next_epoch = 0
        self._share = share = Share(self.count, chosen.batch_size, chosen.rank, chosen.world_size)
        if self.count // share.world_size < share.batches:
            raise SettingsError(
                f"{self.count:,} {items.noun} cannot give {share.world_size} ranks the same number "
                f"of batches of up to {share.batch_size}. Use fewer ranks, or larger batches."
            )

    def __len__(self) -> int:
        """The batches of an epoch, which is the same number on every rank."""
        return self._share.batches

    def __iter__(self) -> Iterator[ArrayBatch]:
        self._next_epoch += 1
        return self.epoch(self._next_epoch - 1)

    def __repr__(self) -> str:
        part = f" in {self.options.part} blocks of {self.split.block_km:g} km" if self.split else ""
        items = f"{self.count:,} {self._items.noun}{part}"
        return f"<Batches of {self.source.label}: {items}, {len(self):,} batches an epoch>"

    def epoch(self, number: int, *, worker: int = 0, workers: int = 1) -> Iterator[ArrayBatch]:
        """Yield one epoch, or one loader worker's share of it. The next is read meanwhile."""
        if number < 0 or not 0 <= worker < workers:
            raise SettingsError("Epochs and workers count from 0, and worker is below workers.")
        first, last = (len(self) * share // workers for share in (worker, worker + 1))
        for window in map_ahead(operator.call, self._windows(number, first, last), _WINDOWS_AHEAD):
            yield from map(self._expand, window)

    def _windows(
        self, epoch: int, first: int, last: int
    ) -> Iterator[Callable[[], Iterator[ArrayBatch]]]:
        """Yield a function that reads each window of the batches from `first` to `last`."""
        options, share, items = self.options, self._share, self._items
        window = int(options.window_mib * 2**20) // (items.item_bytes + _INDEX_BYTES)
        window = max(window, options.batch_size)
        chunks = 1 if self.source.is_local else _CHUNKS_A_REQUEST
        # Where whole chunks would be too few to mix, parts of them are dealt out instead.
        most = min(
            items.unit_items * chunks,
            window // _FEWEST_UNITS_A_WINDOW,
            self.count // share.world_size // _FEWEST_UNITS_A_RANK,
        )
        most = max(most, 1) if options.shuffle else items.unit_items
        seed = (options.seed, epoch)
        pieces = self._order.stretch(
            *(int(share.edges(batch, batch)[0]) for batch in (first, last)),
            seed=seed if options.shuffle else None,
            unit=self._order.unit(items.unit_items, most),
            window=window,
        )
        # Windows of equal size, so that the last one is as well mixed as the others.
        count = -(-(last - first) // (window // options.batch_size))
        cuts = (first + (last - first) * step // max(count, 1) for step in range(count + 1))
        ours, theirs = itertools.tee(itertools.starmap(share.edges, itertools.pairwise(cuts)))
        sizes = (int(edges[-1] - edges[0]) for edges in theirs)
        for edges, indices in zip(ours, regroup(pieces, sizes), strict=True):
            random = np.random.default_rng([*seed, 2, edges[0]])
            yield partial(items.batches, indices, edges - edges[0], random, shuffle=options.shuffle)

    def _index_encoders(self) -> dict[str, Encoder]:
        encoders = {name: self.source.encoder(name) for name in self._items.names}
        return {name: one for name, one in encoders.items() if isinstance(one, IndexEncoder)}

    def _expand(self, batch: ArrayBatch) -> ArrayBatch:
        for name, encoder in self._expanded.items():
            ids = np.moveaxis(batch[name], 1, -1)  # a patch has its features first
            vectors = one_hot(encoder, ids.reshape(-1, encoder.width), sparse=False)
            batch[name] = np.moveaxis(vectors.reshape(*ids.shape[:-1], -1), -1, 1)
        return batch


def _source_of(data: Data, storage_options: StorageOptions) -> Source:
    from geobatch.training.datasets import DatasetSource

    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name=data.name or "values")
    if isinstance(data, xr.Dataset):
        return DatasetSource(data, "the Dataset")
    paths: Any = [data] if isinstance(data, str | os.PathLike) else data
    locations = [locate(path, storage_options) for path in paths]
    if len(locations) == 1 and (store := store_at(locations[0])):
        source = StoreSource(store)
        # The gaps of a derived store are its source's, which its places do not know.
        if not isinstance(source.places, Derived):
            return source
    label = f"{' + '.join(map(str, locations)):.300}"
    return DatasetSource(open(paths, storage_options=storage_options), label)


def _items_of(source: Source, options: BatchOptions) -> Items:
    places = source.places
    given = options.model_dump(include={*_FOR_PATCHES, "max_entities"}, exclude_defaults=True)
    for name in given:
        if not (places.grid if name in _FOR_PATCHES else places.members):
            raise SettingsError(
                f"{name} is for the store of a {'grid' if name in _FOR_PATCHES else 'tiles'} job, "
                f"but {source.label} is that of a {places.kind} job. Leave it out."
            )
    if places.members:
        return Tiles(source, options)
    if options.patch:
        return Patches(source, options)
    if given:
        raise SettingsError(f"{min(given)} is for patches. Give patch too.")
    return Items(source, options.variables)


def _sized_split(items: Items, options: BatchOptions) -> Split | None:
    if not options.part:
        if "split" in options.model_fields_set:
            raise SettingsError("A split needs a part: train, validation or test.")
        return None
    if options.split.block_km:
        if options.split.block_km < 2 * items.size_km:
            raise SettingsError(
                f"block_km must be at least {2 * items.size_km:.3g}, twice the side of these "
                f"{items.noun}, but is {options.split.block_km:g}."
            )
        return options.split
    lon, lat = items.sample()
    return options.split.sized_for(lon=lon, lat=lat, smallest_km=4 * items.size_km)


def _select(items: Items, split: Split | None, part: Part | None, box: Slices) -> NDArray[np.bool_]:
    chosen = items.valid(box)
    if split and chosen.any():
        chosen = chosen & (items.parts(box, split) == PARTS.index(part))
    return chosen
