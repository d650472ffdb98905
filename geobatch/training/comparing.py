"""Which encoder, at which scale, for this table: linear probes under spatial cross-validation."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.encoders import Encoder, IndexEncoder, encoder
from geobatch.errors import InputError, SettingsError
from geobatch.interop import one_hot
from geobatch.io import StorageOptions
from geobatch.training import probes
from geobatch.training.candidates import as_toml, candidates, parameters, spell
from geobatch.training.examples import Examples
from geobatch.training.options import CompareOptions
from geobatch.training.scores import columns
from geobatch.training.splits import Folds, Split, extent_km, strays

MAX_FEATURES = 2048
_MAX_ROWS = {"regression": 50_000, "classes": 10_000}


@dataclass(frozen=True)
class Entry:
    name: str
    scores: list[float]
    """One for each fold."""
    encoder: Encoder | None = None
    """None for a baseline."""
    width: int | None = None

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores)

    @property
    def spread(self) -> float:
        return statistics.stdev(self.scores)


@dataclass(frozen=True)
class Comparison:
    target: str
    metric: str
    rows: dict[str, int]
    """How many were used, and how many were left out for each reason."""
    block_km: float
    entries: list[Entry]
    """Best first."""

    @property
    def winner(self) -> Encoder:
        return next(entry.encoder for entry in self.entries if entry.encoder)

    @property
    def toml(self) -> str:
        return as_toml(self.winner)

    def to_dict(self) -> dict[str, Any]:
        entries = [
            {key: getattr(entry, key) for key in ("name", "mean", "spread", "scores", "width")}
            | {"recipe": (one := entry.encoder) and {"encoder": one.label(), **parameters(one)}}
            for entry in self.entries
        ]
        return vars(self) | {"entries": entries, "toml": self.toml}

    def __str__(self) -> str:
        rows = ", ".join(f"{count:,} {kind}" for kind, count in self.rows.items() if count)
        folds = len(self.entries[0].scores)
        table = [["", "", "features", self.metric, "± sd", "worst", "best"]]
        for rank, entry in enumerate(self.entries, 1):
            figures = entry.mean, entry.spread, min(entry.scores), max(entry.scores)
            width = str(entry.width or "")
            table.append([f"{rank:2}", entry.name, width, *(f"{one:.3f}" for one in figures)])
        best = "The best encoder" + ("" if self.entries[0].encoder else " (a baseline does better)")
        return "\n\n".join(
            [
                f"{self.target}: {folds} folds of {self.block_km:g} km blocks. Rows: {rows}.",
                columns(table, left=2),
                f"# {best}, for a pipeline file:\n{self.toml}",
            ]
        )


def compare(
    table: Any,
    *,
    storage_options: StorageOptions = None,
    progress: Callable[[str], None] = lambda line: None,
    **options: Any,
) -> Comparison:
    """Rank encoders by how well a ridge or logistic probe predicts `target` in unseen blocks.

    `table` is anything that a table job reads. The options are the fields of `CompareOptions`.
    """
    chosen = CompareOptions(**options)
    encoders = [one.loaded(storage_options) for one in chosen.encoders]
    for one in encoders:
        if set(one.inputs) != {"lon", "lat"}:
            raise SettingsError(f"{one.label()} needs more than lon and lat. Leave it out.")
    whole = chosen.read(table, storage_options)
    limit = chosen.max_rows or _MAX_ROWS["classes" if whole.classes else "regression"]
    # A linear probe's error at one such place would outweigh all the others.
    near = whole[~strays(**whole.places)]
    data = near.at_most(limit, chosen.seed)
    data.require_variety()
    split = Split(
        block_km=chosen.block_km, validation=0, test=0, seed=chosen.seed, buffer_km=chosen.buffer_km
    )
    split = split.sized_for(**whole.places)
    folds = split.deal(chosen.folds, **data.places)
    assert split.block_km is not None

    entries = [
        Entry("baseline: nearest neighbours", probes.neighbours(data, folds)),
        Entry("baseline: raw coordinates", *_probe(encoder("direct"), data, folds)[:1], width=2),
        Entry(
            f"baseline: {'commonest class' if data.classes else 'mean'}",
            probes.constant(data, folds),
        ),
    ]
    given = chosen.encoders or list(candidates(extent_km(**data.places)))
    for number, (one, loaded) in enumerate(zip(given, encoders or given, strict=True), 1):
        scores, width = _probe(loaded, data, folds)
        entries.append(entry := Entry(spell(one), scores, one, width))
        progress(f"{number}/{len(given)} {entry.name}: {entry.mean:.3f}")
    entries.sort(key=lambda entry: -entry.mean)
    rows = {
        "used": len(data),
        "not sampled": len(near) - len(data),
        "far from all others": len(whole) - len(near),
        "incomplete": whole.skipped,
    }
    metric = "accuracy" if data.classes else "R²"
    return Comparison(data.name, metric, rows, split.block_km, entries)


def _probe(candidate: Encoder, data: Examples, folds: Folds) -> tuple[list[float], int]:
    """Return the score of each fold, and the number of features."""
    probe = probes.logistic if data.classes else probes.ridge
    numbers = range(len(folds))
    # An encoder that learns is fitted again for each fold, which it must not see.
    rounds: Iterable[list[int]] = ([n] for n in numbers) if candidate.needs_fit else [[*numbers]]
    scores = []
    for held in rounds:
        train = folds.train(*held) if candidate.needs_fit else np.zeros(len(data), bool)
        features = _features(candidate, data, train=train)
        scores += probe(features, data, folds, held)
    return scores, features.shape[1]


def _features(candidate: Encoder, data: Examples, *, train: NDArray[np.bool_]) -> NDArray[Any]:
    fitted = candidate.fit(**data[train].places) if candidate.needs_fit else candidate
    width = fitted.one_hot_width if isinstance(fitted, IndexEncoder) else fitted.width
    if width > MAX_FEATURES:
        raise SettingsError(
            f"{spell(candidate)} has {width:,} features, and a probe takes up to "
            f"{MAX_FEATURES:,}. Make it narrower."
        )
    values = np.empty((len(data), fitted.width), fitted.output_dtype)
    values[~train] = fitted.encode(**data[~train].places)
    values[train] = fitted.encode_rows(0, **data[train].places)
    if isinstance(fitted, IndexEncoder):
        return np.asarray(one_hot(fitted, values, sparse=False))
    if missing := int(np.isnan(values).any(axis=1).sum()):
        raise InputError(
            f"{spell(candidate)} has missing values at {missing:,} places. Leave out those rows."
        )
    return values
