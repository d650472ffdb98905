"""A trained model as plain arrays, and the encoder that embeds tiles with it."""

import json
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from geobatch.coordinates import Floats
from geobatch.encoders import Array
from geobatch.encoders.credentials import ReadingEncoder
from geobatch.encoders.learned.base import numbered_features
from geobatch.encoders.learned.precision import full_precision
from geobatch.encoders.learned.weights import open_weights
from geobatch.errors import InputError
from geobatch.io import FileInfo, InputPath, PathLike, StorageOptions, absolute, locate
from geobatch.settings import Settings
from geobatch.store.metadata import ZARR_JSON
from geobatch.store.reading import Store

if TYPE_CHECKING:
    from geobatch.jobs.derive import DeriveJob
    from geobatch.training.mgm.network import Transformer

_METADATA_KEY = "geobatch.mgm.1"
_ENTITIES_AT_ONCE = 2**14
_ENTITIES_A_BATCH = 2**11


class TileModel(Settings):
    """A Masked Geospatial Model. It reads tiles with the classes and geometry that it learned."""

    class_names: tuple[str, ...]
    mpp: dict[str, Any]
    """The region, resolution and scale of the tiles' encoder."""
    attention: bool
    max_entities: int = Field(ge=1)
    weights: dict[str, Array] = Field(repr=False)

    @classmethod
    def load(cls, path: PathLike, storage_options: StorageOptions = None) -> Self:
        from safetensors import safe_open

        with (
            open_weights(absolute(path), storage_options, holds="a saved tile model") as local,
            safe_open(local, "numpy") as file,
        ):
            if _METADATA_KEY not in (file.metadata() or {}):
                raise ValueError("`geobatch train mgm` did not write it.")
            names = file.keys()
            weights = {name: file.get_tensor(name) for name in names}
            model = cls(**json.loads(file.metadata()[_METADATA_KEY]), weights=weights)
            model.network()
            return model

    def save(self, path: PathLike, storage_options: StorageOptions = None) -> None:
        """Write one safetensors file, with the settings as JSON in its header."""
        from safetensors.numpy import save

        header = {_METADATA_KEY: self.model_dump_json(exclude={"weights"})}
        locate(path, storage_options).write(save(self.weights, header))

    def network(self) -> "Transformer":
        """Return the model as a PyTorch module."""
        from geobatch.training.mgm.network import Transformer
        from geobatch.training.pytorch import seeded, torch

        classes = len(self.class_names)
        points = self.weights["embed.weight"].shape[1] - classes
        with seeded(0):
            network = Transformer(classes=classes, points=points, attention=self.attention)
        # The weights are assigned, so that the caller's default dtype and device do not apply.
        weights = {name: torch.tensor(w, device="cpu") for name, w in self.weights.items()}
        network.load_state_dict(weights, assign=True)
        return network.eval()

    def embedding_job(self, tiles: PathLike, storage_options: StorageOptions = None) -> "DeriveJob":
        """Return the job that writes a table store with an `embedding` in a row for each tile."""
        from geobatch.jobs.derive import DeriveJob

        store = open_tiles(tiles, storage_options)
        for name, value in describe_tiles(store).items():
            if value != getattr(self, name):
                raise InputError(
                    f"{store.location} has {name} {value!r:.200}, but the model learned "
                    f"{getattr(self, name)!r:.200}. Cut the tiles as those were cut."
                )
        encoder = TileEmbedding(tiles=store.location.url, model=self)
        return DeriveJob(store.location.url, features={"embedding": encoder})


class TileEmbedding(ReadingEncoder):
    """The mean of a Masked Geospatial Model's vectors over a tile (`geobatch train embed`)."""

    name = "mgm"

    tiles: InputPath = Field(description="The tile store. The input `tile` is a position in it.")
    model: TileModel = Field(repr=False, description="The trained model.")

    @property
    def inputs(self) -> tuple[str, ...]:
        return ("tile",)

    @property
    def feature_names(self) -> list[str]:
        return numbered_features(len(self.model.weights["norm.weight"]))

    @property
    def tolerance(self) -> float:
        return 1e-4

    def input_files(self, storage_options: StorageOptions = None) -> list[FileInfo]:
        root = (open_tiles(self.tiles, storage_options).location / ZARR_JSON).stat()
        return [root] if root else []

    @cached_property
    def _network(self) -> "Transformer":
        return self.model.network()

    def _fill(self, out: NDArray[Any], /, *, tile: Floats) -> None:
        from geobatch.training.options import BatchOptions
        from geobatch.training.sources import StoreSource
        from geobatch.training.tile_items import Tiles

        items = Tiles(StoreSource(open_tiles(self.tiles, self._storage_options)), BatchOptions())
        if not ((tile >= 0) & (tile < items.shape[0]) & (tile % 1 == 0)).all():
            raise InputError(f"tile must be a whole number from 0 to {items.shape[0] - 1}.")
        starts, counts = items.spans(tile.astype(np.intp))
        steps = np.flatnonzero(np.diff(counts.cumsum() // _ENTITIES_AT_ONCE)) + 1
        for rows in np.split(np.arange(len(tile)), steps):
            # A tile that does not fit is dealt, like cards, into as many parts as it takes.
            parts = [
                (row, np.arange(starts[row] + hand, starts[row] + counts[row], hands))
                for row in rows
                for hands in [-(-counts[row] // self.model.max_entities)]
                for hand in range(hands)
            ]
            parts.sort(key=lambda part: len(part[1]))
            owners, entities = zip(*parts, strict=True)
            lengths = np.array([len(part) for part in entities])
            sums = self._sums(items.entities(np.concatenate(entities)), lengths)
            out[rows] = 0
            np.add.at(out, list(owners), sums / counts[list(owners), None])

    def _sums(self, entities: dict[str, NDArray[Any]], lengths: NDArray[np.intp]) -> NDArray[Any]:
        """Sum the network's vectors over each run of entities. The runs are sorted by length."""
        from geobatch.training.pytorch import torch
        from geobatch.training.tile_items import pad

        ends, sums = np.append(0, lengths.cumsum()), []
        steps = np.flatnonzero(np.diff(ends[1:] // _ENTITIES_A_BATCH)) + 1
        for runs in np.split(np.arange(len(lengths)), steps):
            span = slice(ends[runs[0]], ends[runs[-1] + 1])
            batch = pad({name: values[span] for name, values in entities.items()}, lengths[runs])
            label, mpp, mask = (torch.from_numpy(batch[name]) for name in ("label", "mpp", "mask"))
            with torch.inference_mode(), full_precision("cpu"):
                vectors = self._network(label, mpp, mask, mask).numpy()
            sums.append(np.add.reduceat(vectors, ends[runs] - span.start))
        return np.concatenate(sums)


def open_tiles(path: PathLike, storage_options: StorageOptions) -> Store:
    store = Store.open(locate(path, storage_options))
    if store.recipe["job"] != "tiles":
        raise InputError(
            f"{store.location} is the store of a {store.recipe['job']} job, and holds no tiles. "
            "Make some with `geobatch tiles`."
        )
    return store


def describe_tiles(store: Store) -> dict[str, Any]:
    """Return what a model must have in common with the tiles that it reads."""
    recipe = store.manifest["features"]["mpp"]
    mpp = {name: recipe[name] for name in ("region", "resolution", "floor")}
    mpp["scale"] = recipe["scale"] or recipe["resolution"]
    return {"class_names": tuple(store.window("class_name", {})), "mpp": mpp}
