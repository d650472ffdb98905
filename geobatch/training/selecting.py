"""Which features help trees on this table: a greedy search inside spatial cross-validation.

Each fold is scored with the features that a search on the other folds chose. One more search, on
all folds, gives the features to use.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, cpu_count, delayed, parallel_config
from numpy.typing import NDArray
from scipy import stats

from geobatch.coordinates import Floats
from geobatch.encoders import Encoder
from geobatch.errors import SettingsError
from geobatch.training import boosting, probes
from geobatch.training.candidates import MAX_FEATURES, spell
from geobatch.training.covariates import Covariates, reads_target
from geobatch.training.examples import Examples
from geobatch.training.splits import Folds

Names = frozenset[str]

_LEAST_GAIN = 0.002
"""The share of the error that a feature must remove to be added."""
_QUICK_ROWS = 16_000
_MOST_PROCESSES = 16


class Fit(NamedTuple):
    """A model with these features, trained without these folds."""

    features: Names
    held: frozenset[int]


@dataclass
class Search:
    """Adds the feature that helps most, until none does. One that does harm is not tried again."""

    trials: list[tuple[int, int]]
    """Each is a fold to measure the error on, and a second that the model does not see either."""
    waiting: list[str]
    chosen: list[str] = field(default_factory=list)
    alone: dict[str, float] = field(default_factory=dict)
    """The share of the error that each feature removed in the first round."""

    def fits(self) -> Iterator[Fit]:
        sets = [frozenset([*self.chosen, name]) for name in self.waiting]
        for features in [frozenset(self.chosen), *sets] if sets else ():
            yield from (Fit(features, frozenset(trial)) for trial in self.trials)

    def advance(self, errors: dict[Fit, dict[int, float]]) -> None:
        def by_fold(*added: str) -> Floats:
            features, totals = frozenset([*self.chosen, *added]), defaultdict[int, float](float)
            for fold, other in self.trials:
                totals[fold] += errors[Fit(features, frozenset([fold, other]))][fold]
            return np.array([*totals.values()])

        if not self.waiting:
            return
        before = by_fold()
        by_name = {name: _gains(before, by_fold(name)) for name in self.waiting}
        gains = {name: float(own.mean()) for name, own in by_name.items()}
        # Later features mostly repeat the first, and one that wins by chance does harm elsewhere.
        sure = {name: _at_least(own) for name, own in by_name.items()} if self.chosen else gains
        self.alone, best = self.alone or gains, max(sure, key=sure.__getitem__)
        self.waiting = []
        if sure[best] > _LEAST_GAIN:
            self.chosen.append(best)
            self.waiting = [name for name, gain in gains.items() if gain > 0 and name != best]


def _gains(before: Floats, after: Floats) -> Floats:
    """Each fold's change is relative to its own errors, so that no hard region decides alone."""
    level = (before + after) / 2
    return (before - after) / np.where(level > 0, level, 1)


def _at_least(gains: Floats) -> float:
    """Return the lower end of the 95% confidence interval of their mean."""
    error = gains.std(ddof=1) / np.sqrt(len(gains))
    return float(gains.mean() - stats.t.ppf(0.975, len(gains) - 1) * error)


class Outcome(NamedTuple):
    final: Search
    searches: list[Search]
    """One for each fold, which it never saw."""
    scores: list[float]
    plain_scores: list[float]
    """Without any feature."""
    widths: dict[str, int]

    def votes(self, name: str) -> int:
        return sum(name in search.chosen for search in self.searches)


def select(
    candidates: dict[str, Encoder],
    data: Examples,
    covariates: Covariates,
    folds: Folds,
    seed: int,
    progress: Callable[[str], None],
) -> Outcome:
    models, count = Models(candidates, data, covariates, folds, seed), len(folds)
    # A model that is trained without two folds serves the searches of both.
    tuning = [sorted({(fold + step) % count for step in (-2, -1, 1, 2)}) for fold in range(count)]
    trials = [[(other, fold) for other in others] for fold, others in enumerate(tuning)]
    searches = [Search(own, list(candidates)) for own in (*trials, [*itertools.chain(*trials)])]
    errors: dict[Fit, dict[int, float]] = {}
    for number in itertools.count(1):
        if not any(search.waiting for search in searches):
            break
        wanted = (fit for search in searches for fit in search.fits() if fit not in errors)
        fits = list(dict.fromkeys(wanted))
        progress(f"Round {number}: fitting {len(fits)} models.")
        errors |= models.errors(fits, quick=True)
        for search in searches:
            search.advance(errors)

    *searches, final = searches
    picked = [Fit(frozenset(one.chosen), frozenset([fold])) for fold, one in enumerate(searches)]
    plain = [fit._replace(features=frozenset()) for fit in picked]
    progress(f"Scoring {count} folds.")
    errors = models.errors(dict.fromkeys(picked + plain), quick=False)
    scores, plain_scores = (
        [probes.score(errors[fit][fold], data, folds, fold) for fold, fit in enumerate(fits)]
        for fits in (picked, plain)
    )
    return Outcome(final, searches, scores, plain_scores, models.widths)


class Models:
    """Fits trees on the coordinates, the other columns and some features, many side by side."""

    def __init__(
        self,
        candidates: dict[str, Encoder],
        data: Examples,
        covariates: Covariates,
        folds: Folds,
        seed: int,
    ) -> None:
        self._candidates, self._covariates = candidates, covariates
        self._data, self._folds, self._seed = data, folds, seed
        own = (values[data.rows] for values in covariates.values.values())
        self._columns = np.column_stack([*own, data.lon, data.lat])
        self._categories = {
            position: covariates.categories[name]
            for position, name in enumerate(covariates.values)
            if name in covariates.categories
        }
        self._shuffled = np.random.default_rng(seed).permutation(len(data))
        self._features: dict[tuple[str, frozenset[int]], NDArray[Any]] = {}

    @property
    def widths(self) -> dict[str, int]:
        return {name: values.shape[1] for (name, _), values in self._features.items()}

    def errors(self, fits: Iterable[Fit], *, quick: bool) -> dict[Fit, dict[int, float]]:
        """Return each model's error on each fold that it did not see."""
        fits = list(fits)
        settings = {"categories": self._categories, "classes": len(self._data.classes)}
        blocks = [self._blocks(fit) for fit in fits]
        calls = (
            delayed(boosting.errors)(
                *self._rows(fit, own, quick), **settings, quick=quick, seed=self._seed
            )
            for fit, own in zip(fits, blocks, strict=True)
        )
        # The threads of one fit wait for each other by spinning, which stalls a busy machine.
        with parallel_config("loky", inner_max_num_threads=1):
            found = Parallel(min(cpu_count(), _MOST_PROCESSES), max_nbytes=None)(calls)
        return dict(zip(fits, found, strict=True))

    def _rows(
        self, fit: Fit, blocks: list[NDArray[Any]], quick: bool
    ) -> tuple[boosting.Rows, dict[int, boosting.Rows]]:
        def take(rows: NDArray[Any]) -> boosting.Rows:
            return np.hstack([block[rows] for block in blocks]), self._data.values[rows]

        train = self._shuffled[self._folds.train(*fit.held)[self._shuffled]]
        tests = {fold: take(self._folds.test(fold, *fit.held - {fold})) for fold in fit.held}
        return take(np.sort(train[:_QUICK_ROWS] if quick else train)), tests

    def _blocks(self, fit: Fit) -> list[NDArray[Any]]:
        blocks = [self._columns]
        for name, encoder in self._candidates.items():
            if name in fit.features:
                key = name, fit.held if reads_target(encoder) else frozenset[int]()
                if key not in self._features:
                    self._features[key] = self._encode(encoder, fit.held)
                blocks.append(self._features[key])
        return blocks

    def _encode(self, encoder: Encoder, held: frozenset[int]) -> NDArray[Any]:
        data, covariates = self._data, self._covariates
        if not encoder.needs_fit and encoder.width > MAX_FEATURES:
            raise SettingsError(
                f"{spell(encoder)} has {encoder.width:,} features, and compare takes up to "
                f"{MAX_FEATURES:,}. Make it narrower."
            )
        if not reads_target(encoder):
            values = covariates.encode(encoder, data.rows)
            return values if values.dtype.kind == "f" else _ranks(values)
        # Only the training rows' targets reach the encoder.
        train = self._folds.train(*held)
        known = covariates.inputs(encoder, data.rows[train])
        fitted = encoder.fit(**known, target=data[train].as_given)
        values = np.empty((len(data), fitted.width), fitted.output_dtype)
        values[train] = fitted.encode_rows(0, **data[train].places)
        values[~train] = fitted.encode(**data[~train].places)
        return values


def _ranks(ids: NDArray[Any]) -> NDArray[Any]:
    """Trees need only the order of ids, which floats would round together."""
    return np.column_stack([np.unique(column, return_inverse=True)[1] for column in ids.T])
