"""What `compare` found, as objects, as text and as TOML."""

import statistics
from dataclasses import dataclass
from typing import Any

from geobatch.encoders import Encoder
from geobatch.training.candidates import as_toml, parameters, toml_value
from geobatch.training.covariates import reads_target
from geobatch.training.scores import columns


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

    @property
    def cells(self) -> list[str]:
        figures = self.mean, self.spread, min(self.scores), max(self.scores)
        return [f"{figure:.3f}" for figure in figures]


@dataclass(frozen=True)
class Report:
    target: str
    metric: str
    rows: dict[str, int]
    """How many were used, and how many were left out for each reason."""
    block_km: float
    buffer_km: float
    entries: list[Entry]

    def to_dict(self) -> dict[str, Any]:
        entries = [
            {key: getattr(entry, key) for key in ("name", "mean", "spread", "scores", "width")}
            | {"recipe": entry.encoder and _recipe(entry.encoder)}
            for entry in self.entries
        ]
        return vars(self) | {"entries": entries}

    @property
    def _heading(self) -> str:
        rows = ", ".join(f"{count:,} {kind}" for kind, count in self.rows.items() if count)
        folds = f"{len(self.entries[0].scores)} folds of {self.block_km:g} km blocks"
        buffers = f", with {self.buffer_km:g} km buffers" if self.buffer_km else ""
        return f"{self.target}: {folds}{buffers}. Rows: {rows}."


@dataclass(frozen=True)
class Comparison(Report):
    """The `entries` are the encoders and the baselines, best first."""

    @property
    def winner(self) -> Encoder:
        return next(entry.encoder for entry in self.entries if entry.encoder)

    @property
    def toml(self) -> str:
        return as_toml(self.winner)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"toml": self.toml}

    def __str__(self) -> str:
        table = [["", "", "features", self.metric, "± sd", "worst", "best"]]
        for rank, entry in enumerate(self.entries, 1):
            table.append([f"{rank:2}", entry.name, str(entry.width or ""), *entry.cells])
        best = "The best encoder" + ("" if self.entries[0].encoder else " (a baseline does better)")
        advice = f"# {best}, for a pipeline file:\n{self.toml}"
        return "\n\n".join([self._heading, columns(table, left=2), advice])


@dataclass(frozen=True)
class Candidate:
    name: str
    encoder: Encoder
    width: int
    gain: float
    """The share of the error that it removed by itself, in the search."""
    folds: int
    """The number of folds whose own search chose it."""


@dataclass(frozen=True)
class Selection(Report):
    """The `entries` are the scores with the features that each fold's search chose, and without."""

    features: dict[str, Encoder]
    """What a search on all folds chose, in that order, ready for a job's `features`."""
    candidates: list[Candidate]
    target_column: str
    columns: list[str]
    """The other columns that the trees were given, beside longitude and latitude."""
    left_out: dict[str, str]
    """The columns that they could not use, with the reason."""

    @property
    def toml(self) -> str:
        tables = [as_toml(one, name) for name, one in self.features.items()]
        if any(map(reads_target, self.features.values())):
            tables.append(f"[table.columns]\ntarget = {toml_value(self.target_column)}")
        return "\n\n".join(tables)

    def to_dict(self) -> dict[str, Any]:
        features = {name: _recipe(one) for name, one in self.features.items()}
        tried = [vars(one) | {"encoder": _recipe(one.encoder)} for one in self.candidates]
        return super().to_dict() | {"features": features, "candidates": tried, "toml": self.toml}

    def __str__(self) -> str:
        heading = f"{self._heading}\nColumns: {', '.join(['lon', 'lat', *self.columns])}."
        if self.left_out:
            reasons = (f"{name} ({reason})" for name, reason in self.left_out.items())
            heading += f"\nLeft out: {', '.join(reasons)}."
        scores = [["On folds that the search never saw", self.metric, "± sd", "worst", "best"]]
        scores += [[entry.name, *entry.cells] for entry in self.entries]
        steps = {name: step for step, name in enumerate(self.features, 1)}
        tried = [["added", "name", "encoder", "features", "error alone", "folds that chose it"]]
        for one in sorted(self.candidates, key=lambda one: steps.get(one.name, 1e6 - one.gain)):
            figures = str(one.width), f"{-one.gain:+.1%}", str(one.folds)
            tried.append([str(steps.get(one.name, "")), one.name, one.encoder.label(), *figures])
        return "\n\n".join([heading, columns(scores), columns(tried, left=3), self._advice])

    @property
    def _advice(self) -> str:
        if not self.features:
            return "# No feature helped. Use the columns alone."
        chosen, plain = self.entries
        doubt = (
            "" if chosen.mean > plain.mean else " (on unseen folds, the columns alone did as well)"
        )
        return f"# The chosen features{doubt}, for a pipeline file:\n{self.toml}"


def _recipe(encoder: Encoder) -> dict[str, Any]:
    return {"encoder": encoder.label(), **parameters(encoder)}
