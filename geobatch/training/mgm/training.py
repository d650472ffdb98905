"""Hide the classes of some entities in each tile, and learn to tell them from the rest."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.encoders.learned.pytorch import torch_device
from geobatch.errors import InputError
from geobatch.io import PathLike, StorageOptions
from geobatch.store.reading import Store
from geobatch.training.batches import Batches
from geobatch.training.items import ArrayBatch
from geobatch.training.mgm.model import TileModel, describe_tiles, open_tiles
from geobatch.training.mgm.network import Transformer
from geobatch.training.options import MgmOptions
from geobatch.training.pytorch import nn, seeded, torch, training_on
from geobatch.training.scores import Confusion, columns
from geobatch.training.splits import PARTS, Part, Split

HIDDEN_SHARE = 0.15
_TEST_DRAWS = 5
_WEIGHT_DECAY = 0.1


@dataclass(frozen=True)
class MgmResult:
    model: TileModel
    split: Split
    tiles: dict[str, int]
    """How many are in each part, and how many were dropped between parts."""
    best_epoch: int
    test: Confusion
    prior: Confusion
    """For a guess that knows only how often each class was hidden in training."""
    cpu_seconds: float

    @property
    def parameters(self) -> int:
        return sum(weight.size for weight in self.model.weights.values())

    def to_dict(self) -> dict[str, Any]:
        plain = ("tiles", "parameters", "best_epoch", "cpu_seconds")
        return {name: getattr(self, name) for name in plain} | {
            "split": self.split.model_dump(),
            "classes": list(self.model.class_names),
            "test": self.test.to_dict(),
            "prior": self.prior.to_dict(),
        }

    def __str__(self) -> str:
        tiles = ", ".join(f"{count:,} {part}" for part, count in self.tiles.items())
        scores = [["", "top-1", "top-5", "macro F1"]] + [
            [name, *(f"{score:.3f}" for score in (one.top_1, one.top_5, one.macro_f1))]
            for name, one in (("model", self.test), ("class prior", self.prior))
        ]
        names = self.model.class_names
        matrix = [["true, by predicted", *map(str, range(len(names)))]] + [
            [f"{number:2} {name}", *(str(count or ".") for count in self.test.counts[number])]
            for number, name in enumerate(names)
        ]
        summary = (
            f"Blocks of {self.split.block_km:g} km. Tiles: {tiles}.\n"
            f"{self.parameters:,} parameters, from epoch {self.best_epoch}; "
            f"{self.cpu_seconds:.0f} s of CPU.\n"
            f"On {self.test.counts.sum():,} hidden entities of the test tiles:"
        )
        return "\n\n".join([summary, columns(scores), columns(matrix)])


def train_mgm(
    tiles: PathLike,
    *,
    split: Split = Split(),  # noqa: B008
    storage_options: StorageOptions = None,
    progress: Callable[[str], None] = lambda line: None,
    **options: Any,
) -> MgmResult:
    """Train on a tile store, and score the epoch that validates best on the test tiles.

    The options are the fields of `MgmOptions`.
    """
    chosen, started = MgmOptions(**options), time.process_time()
    store = open_tiles(tiles, storage_options)

    def batches(part: Part, **more: Any) -> Batches:
        common = chosen.model_dump(include={"batch_size", "max_entities", "seed"})
        given = common | {"part": part, "split": split} | more
        return Batches(tiles, storage_options=storage_options, **given)

    # Scores use one seed, so that every model of a split is asked the same questions.
    parts = {"train": batches("train")} | {part: batches(part, seed=0) for part in PARTS[1:]}
    sized = parts["train"].split
    assert sized is not None
    counts: dict[str, int] = {part: one.count for part, one in parts.items()}
    counts["dropped between parts"] = store.layout.arrays["tile_id"].shape[0] - sum(counts.values())
    progress(
        f"Blocks of {sized.block_km:g} km: " + ", ".join(f"{n:,} {p}" for p, n in counts.items())
    )

    labels = batches("train", variables=["label"], max_entities=None)
    with training_on(chosen.device):
        trainer = _Trainer(store, chosen, labels)
        best_epoch = trainer.fit(parts["train"], parts["validation"], progress)
        test, prior = trainer.score(parts["test"])
    weights = {name: value.cpu().numpy() for name, value in trainer.network.state_dict().items()}
    kept = chosen.model_dump(include={"attention", "max_entities"})
    model = TileModel(**describe_tiles(store), **kept, weights=weights)
    return MgmResult(model, sized, counts, best_epoch, test, prior, time.process_time() - started)


def draw_hidden(
    label: NDArray[Any], weights: NDArray[Any], random: np.random.Generator
) -> NDArray[np.bool_]:
    """Flag 15% of the entities of each tile, drawn without replacement by class weight."""
    present = label >= 0
    # Rounding at random keeps the share in small tiles too.
    wanted = np.floor(HIDDEN_SHARE * present.sum(axis=1) + random.random(len(label)))
    arrivals = np.where(present, random.exponential(size=label.shape) / weights[label], np.inf)
    return np.asarray(arrivals.argsort(axis=1).argsort(axis=1) < wanted[:, None])


def symmetries(store: Store) -> NDArray[np.intp]:
    """Return an order of the reference points for each turn and flip that maps them onto
    themselves: eight, unless the resolution does not divide the tile."""
    x = np.unique(store.window("reference_x", {}))
    square = np.arange(len(x) ** 2).reshape(len(x), -1)
    centred = math.isclose(x[0] + x[-1], store.layout.attributes["geobatch:tile_size"])
    turns = range(4 if centred else 1)
    return np.array([np.rot90(side, turn).ravel() for side in (square, square.T) for turn in turns])


class _Trainer:
    def __init__(self, store: Store, options: MgmOptions, labels: Batches) -> None:
        self.options, self.device = options, torch_device(options.device)
        self.symmetries = symmetries(store)
        self.classes = classes = store.layout.arrays["class_name"].shape[0]
        seen = sum(
            np.bincount(batch["label"][batch["mask"]], minlength=classes) for batch in labels
        )
        self.weights = 1 / np.maximum(seen, 1) if options.masking == "inverse" else np.ones(classes)
        self.times_hidden = np.zeros(classes, np.int64)
        with seeded(options.seed):
            points = self.symmetries.shape[1]
            self.network = Transformer(classes=classes, points=points, attention=options.attention)
        self.network.to(self.device)

    def fit(self, train: Batches, validation: Batches, progress: Callable[[str], None]) -> int:
        """Train, keep the weights of the epoch with the least validation loss, and name it."""
        options, network = self.options, self.network
        optimiser = torch.optim.AdamW(
            network.parameters(), options.learning_rate, weight_decay=_WEIGHT_DECAY, fused=True
        )
        steps = options.epochs * len(train)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min(20 * (step + 1) / steps, 1 - step / steps)
        )
        random = np.random.default_rng([options.seed, 1])
        least, best, state = math.inf, 0, {}
        for epoch in range(1, options.epochs + 1):
            total, count = 0.0, 0
            for label, logits in self._questions(train, random, turned=True):
                self.times_hidden += np.bincount(label, minlength=self.classes)
                loss = self._loss(label, logits)
                optimiser.zero_grad()
                loss.backward()  # type: ignore[no-untyped-call]
                # Batches differ tenfold in their numbers of entities. This evens out their steps.
                nn.utils.clip_grad_norm_(network.parameters(), 1.0)
                optimiser.step()
                schedule.step()
                total, count = total + loss.item(), count + len(label)
            held_out = self._validation_loss(validation)
            progress(f"Epoch {epoch}: loss {total / max(count, 1):.3f}, validation {held_out:.3f}")
            if held_out < least:
                least, best = held_out, epoch
                state = {name: value.clone() for name, value in network.state_dict().items()}
        if not state:
            raise InputError("Training diverged. Give a lower learning_rate.")
        network.load_state_dict(state)
        return best

    def score(self, test: Batches) -> tuple[Confusion, Confusion]:
        model, prior = Confusion.empty(self.classes), Confusion.empty(self.classes)
        for label, logits in self._exam(test, _TEST_DRAWS):
            model.add(label, logits.cpu().numpy())
            prior.add(label, np.broadcast_to(self.times_hidden, logits.shape))
        return model, prior

    def _validation_loss(self, validation: Batches) -> float:
        losses = [(self._loss(*one).item(), len(one[0])) for one in self._exam(validation, 1)]
        total, count = np.sum(losses, axis=0)
        return float(total / count)

    @torch.no_grad()
    def _exam(self, tiles: Batches, draws: int) -> Iterator[tuple[NDArray[Any], torch.Tensor]]:
        """Ask the same questions every time. Tiny tiles are gone through until there is one."""
        random, asked, draw = np.random.default_rng(0), False, 0
        while draw < draws or not asked:
            for question in self._questions(tiles.epoch(draw), random, turned=False):
                asked = True
                yield question
            draw += 1

    def _questions(
        self, batches: Batches | Iterator[ArrayBatch], random: np.random.Generator, *, turned: bool
    ) -> Iterator[tuple[NDArray[Any], torch.Tensor]]:
        """Yield the classes that were hidden in each batch, and the network's logits for them."""
        for batch in batches:
            label, mpp = batch["label"], batch["mpp"]
            hidden = draw_hidden(label, self.weights, random)
            if not hidden.any():
                continue
            if turned:
                orders = random.choice(self.symmetries, len(mpp))
                mpp = np.array([tile[:, order] for tile, order in zip(mpp, orders, strict=True)])
            inputs = np.where(hidden, -1, label), mpp, batch["mask"], hidden
            vectors = self.network(*(torch.from_numpy(one).to(self.device) for one in inputs))
            yield label[hidden], self.network.head(vectors)

    def _loss(self, label: NDArray[Any], logits: torch.Tensor) -> torch.Tensor:
        target = torch.from_numpy(label).to(self.device, torch.int64)
        return nn.functional.cross_entropy(logits, target, reduction="sum")
