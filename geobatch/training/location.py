"""Fit a head on a position encoder, and return both as a `network` encoder."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import EARTH_RADIUS_KM
from geobatch.encoders import Encoder, Network
from geobatch.encoders.learned.pytorch import torch_device
from geobatch.encoders.sphere import unit_vectors
from geobatch.errors import InputError, SettingsError
from geobatch.io import StorageOptions
from geobatch.training import heads
from geobatch.training.candidates import default_encoder, spell
from geobatch.training.examples import Examples
from geobatch.training.options import LocationOptions
from geobatch.training.pytorch import nn, seeded, torch, training_on
from geobatch.training.scores import Confusion, columns
from geobatch.training.splits import NO_PART, PARTS, SAMPLE, Split, extent_km, rounded

_STEPS_A_CHECK = 50
_PATIENCE = 10  # checks, or as many steps again as it took to reach the best, if that is more
_AVERAGING = 0.98
_WEIGHT_DECAY = 0.1
_ROWS_AT_ONCE = 2**13


@dataclass(frozen=True)
class LocationResult:
    network: Network
    """Trained on every row of the table."""
    description: str
    split: Split
    rows: dict[str, int]
    steps: int
    test: dict[str, float]
    baseline: dict[str, float]
    """The scores of the mean, or the commonest class, of the training rows."""

    def to_dict(self) -> dict[str, Any]:
        outputs = self.network.feature_names
        fields = vars(self) | {"split": self.split.model_dump(), "outputs": outputs}
        return {name: value for name, value in fields.items() if name != "network"}

    def __str__(self) -> str:
        rows = ", ".join(f"{count:,} {part}" for part, count in self.rows.items() if count)
        constant = "commonest class" if "accuracy" in self.test else "mean"
        table = [["test", *self.test]] + [
            [name, *(f"{one:,.0f}" if abs(one) >= 1000 else f"{one:#.4g}" for one in row.values())]
            for name, row in (("model", self.test), (constant, self.baseline))
        ]
        return (
            f"{self.description}, {self.steps:,} steps.\n"
            f"Blocks of {self.split.block_km:g} km. Rows: {rows}.\n\n{columns(table)}"
        )


def train_location(
    table: Any,
    *,
    test_table: Any = None,
    split: Split = Split(),  # noqa: B008
    storage_options: StorageOptions = None,
    progress: Callable[[str], None] = lambda line: None,
    **options: Any,
) -> LocationResult:
    """Learn `target` from place alone. The options are the fields of `LocationOptions`.

    Validation blocks decide how long to train. The network that is returned is then trained for
    that long on every row, so that its map has no holes. It is scored on `test_table`, if there is
    one. Otherwise the score is that of the first network, on test blocks that it never saw.
    """
    chosen = LocationOptions(**options)
    data = chosen.read(table, storage_options)
    data.require_variety()
    position = (chosen.encoder or default_encoder(extent_km(**data.places))).loaded(storage_options)
    if set(position.inputs) != {"lon", "lat"} or position.output_dtype.kind != "f":
        raise SettingsError(
            f"{position.label()} cannot feed a head. "
            "Choose an encoder that turns lon and lat into floats."
        )
    test = None if test_table is None else _like(data, chosen.read(test_table, storage_options))
    if test:
        block_km = split.block_km or _block_like(data, test, split.smallest_block_km)
        split = split.model_copy(update={"test": 0.0, "block_km": block_km})
    split = split.sized_for(**data.places)
    codes = split.codes(**data.places)
    parts: dict[str, Examples] = {part: data[codes == code] for code, part in enumerate(PARTS)}
    parts["test"] = test or parts["test"]
    for part, rows in parts.items():
        if not rows:
            raise split.empty_part(part)

    with training_on(chosen.device):
        first = _Fit(position, parts["train"], chosen)
        steps, tuned = first.until_best(parts["validation"].at_most(SAMPLE, chosen.seed), progress)
        progress(f"Training on every row for {steps:,} steps.")
        final = _Fit(position, data, chosen)
        network = final.network(next(head for step, head in final.train() if step >= steps))
        scored, seen = (network, data) if test else (first.network(tuned), parts["train"])
    counts = {part: len(rows) for part, rows in parts.items()} | {"incomplete": data.skipped}
    if split.buffer_km:
        counts["in buffers"] = int((codes == NO_PART).sum())
    return LocationResult(
        network,
        f"{data.name} from {spell(chosen.encoder or position)} and a {chosen.head} head",
        split,
        counts,
        steps,
        *_scores(scored, parts["test"], seen),
    )


def _like(data: Examples, test: Examples) -> Examples:
    """Number the test table's classes as the training table's are."""
    if bool(data.classes) != bool(test.classes):
        raise InputError(f"{data.name!r} holds numbers in only one of the tables. Save both alike.")
    if unknown := [name for name in test.classes if name not in data.classes]:
        raise InputError(
            f"The test table has the class {unknown[0]!r:.60}, which the other lacks. "
            "Remove its rows, or add some to train on."
        )
    if not data.classes:
        return test
    codes = np.array([data.classes.index(name) for name in test.classes])
    return replace(test, values=codes[test.values], classes=data.classes)


def _block_like(data: Examples, test: Examples, smallest_km: float) -> float | None:
    """Size validation blocks so that their rows are about as far from training rows as the test
    rows are, if that is less than the default."""
    from scipy.spatial import KDTree

    asked = unit_vectors(**test.at_most(SAMPLE, 0).places)
    chords, _ = KDTree(unit_vectors(**data.places)).query(asked)
    size = rounded(2 * EARTH_RADIUS_KM * float(np.median(chords)))
    return max(size, smallest_km) if size < extent_km(**data.places) / 50 else None


class _Fit:
    """A head learning from some rows. Inputs and targets are scaled by those rows alone."""

    def __init__(self, position: Encoder, rows: Examples, options: LocationOptions) -> None:
        self.position = position.fit(**rows.places) if position.needs_fit else position
        self.rows, self.options, self.device = rows, options, torch_device(options.device)
        sample = self._encode(rows.at_most(SAMPLE, options.seed))
        self.centre = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
        # One scale for all columns: each one's own would blow up the rounding in a constant one.
        self.scale = math.sqrt(sample.var(axis=0, dtype=np.float64).sum()) or 1.0
        self.mean, self.spread = 0.0, 1.0
        if not rows.classes:
            self.mean, self.spread = float(rows.values.mean()), float(rows.values.std()) or 1.0
        self.names = tuple(f"{rows.name}={name}" for name in rows.classes) or (rows.name,)
        self.names = self.names[1:] if len(rows.classes) == 2 else self.names

    def train(self) -> Iterator[tuple[int, nn.Sequential]]:
        """Every so many steps, yield their number and a running mean of the head's weights."""
        options, random = self.options, np.random.default_rng(self.options.seed)
        with seeded(options.seed):
            head = heads.build(
                options.head,
                inputs=self.position.width,
                outputs=len(self.names),
                width=options.width,
                depth=options.depth or heads.DEPTHS[options.head],
            ).to(self.device)
        average = copy.deepcopy(head).requires_grad_(False)
        # A linear head's weights are as large as its outputs: they have far to go, and decay
        # would pull every prediction toward the mean.
        boost, decay = (10, 0.0) if options.head == "linear" else (1, _WEIGHT_DECAY)
        optimiser = torch.optim.AdamW(
            head.parameters(), boost * options.learning_rate, weight_decay=decay, fused=True
        )
        for step in range(1, options.steps + 1):
            batch = self.rows[random.integers(len(self.rows), size=options.batch_size)]
            optimiser.zero_grad()
            self._loss(head, batch).backward()  # type: ignore[no-untyped-call]
            optimiser.step()
            for mean, now in zip(average.parameters(), head.parameters(), strict=True):
                mean.lerp_(now.detach(), max(1 - _AVERAGING, 4 / (step + 3)))
            if step % _STEPS_A_CHECK == 0 or step == options.steps:
                yield step, average

    def until_best(
        self, validation: Examples, progress: Callable[[str], None]
    ) -> tuple[int, nn.Sequential]:
        least, best = math.inf, None
        for step, head in self.train():
            loss = self._error(head, validation)
            if step % (_PATIENCE * _STEPS_A_CHECK) == 0:
                progress(f"Step {step:,}: validation error {loss:.4f}")
            if loss < least:
                least, best = loss, (step, copy.deepcopy(head))
            elif not best or step - best[0] >= max(best[0], _PATIENCE * _STEPS_A_CHECK):
                break
        if not best:
            raise InputError("Training diverged. Give a lower learning_rate.")
        return best

    def network(self, head: nn.Sequential) -> Network:
        """Fold the scaling of inputs and targets into the first and last layers."""
        head = copy.deepcopy(head).cpu().double()
        first, last = head[0], head[-1]
        assert isinstance(first, nn.Linear) and isinstance(last, nn.Linear)  # noqa: PT018
        first.weight /= self.scale
        first.bias.sub_(first.weight @ torch.from_numpy(self.centre).double())
        last.weight *= self.spread
        last.bias.mul_(self.spread).add_(self.mean)
        layers = heads.as_layers(list(head.float()))
        return Network(position=self.position, layers=tuple(layers), names=self.names)

    def _encode(self, rows: Examples) -> NDArray[Any]:
        features = self.position.encode(**rows.places).astype(np.float32, copy=False)
        if np.isnan(features).any():
            raise InputError(
                f"{self.position.label()} has missing values at some places. Leave out those rows."
            )
        return features

    def _outputs(self, head: nn.Sequential, rows: Examples) -> tuple[torch.Tensor, torch.Tensor]:
        """Return logits and classes, or else scaled predictions and targets."""
        features = (self._encode(rows) - self.centre) / self.scale
        outputs = head(torch.from_numpy(features).to(self.device))
        if rows.classes:  # of two classes, the first has the logit 0
            logits = nn.functional.pad(outputs, (len(rows.classes) - len(self.names), 0))
            return logits, torch.tensor(rows.values, device=self.device)
        targets = torch.from_numpy((rows.values - self.mean) / self.spread)
        return outputs[:, 0], targets.float().to(self.device)

    def _loss(self, head: nn.Sequential, rows: Examples) -> torch.Tensor:
        loss = nn.functional.cross_entropy if rows.classes else nn.functional.mse_loss
        return loss(*self._outputs(head, rows))

    def _error(self, head: nn.Sequential, rows: Examples) -> float:
        """The mean squared error. For classes that is the Brier score: cross-entropy turns upwards
        at a few confident mistakes, while the accuracy is still rising."""
        outputs, targets = self._outputs(head, rows)
        if rows.classes:
            outputs, targets = outputs.softmax(1), nn.functional.one_hot(targets, len(rows.classes))
        return (outputs - targets).square().sum().item() / len(rows)


def _scores(
    network: Network, test: Examples, seen: Examples
) -> tuple[dict[str, float], dict[str, float]]:
    """Score the network as it is saved, and a constant guess from the rows that it has seen."""
    if not test.classes:
        guesses = network.encode(**test.places)[:, 0], seen.values.mean()
        errors = [float(np.mean((guess - test.values) ** 2)) for guess in guesses]
        model, mean = ({"RMSE": e**0.5, "R²": 1 - e / (errors[1] or math.inf)} for e in errors)
        return model, mean
    both = [Confusion.empty(len(test.classes)) for _ in range(2)]
    prior = np.bincount(seen.values, minlength=len(test.classes))
    for start in range(0, len(test), _ROWS_AT_ONCE):
        rows = test[start : start + _ROWS_AT_ONCE]
        logits = network.encode(**rows.places)
        logits = np.pad(logits, [(0, 0), (len(prior) - network.width, 0)])  # of two, one is 0
        both[0].add(rows.values, logits)
        both[1].add(rows.values, np.broadcast_to(prior, logits.shape))
    model, commonest = ({"accuracy": one.top_1, "macro F1": one.macro_f1} for one in both)
    return model, commonest
