"""Simple models scored on held-out folds. Each tunes itself on the other folds alone.

A score is the accuracy, or R² against predicting the mean of the training folds.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.spatial import KDTree

from geobatch.coordinates import Floats
from geobatch.encoders.sphere import unit_vectors
from geobatch.training.examples import Examples

Folds = NDArray[np.intp]

# As shares of the features' total variance, from strong to weak.
_PENALTIES = 10.0 ** np.arange(2, -7.5, -0.5)
_LOGISTIC_PENALTIES = 10.0 ** np.arange(-2, -7, -1)
_NEIGHBOURS = (1, 3, 10, 30, 100)
_ROWS_AT_ONCE = 4096


def ridge(features: NDArray[Any], data: Examples, folds: Folds, held: Sequence[int]) -> list[float]:
    """Score ridge regression on each `held` fold, from one pass over the rows."""
    count = int(folds.max()) + 1
    # Shifting changes no fit, and keeps the sums of squares from cancelling.
    origin = np.r_[features.mean(axis=0, dtype=np.float64), 0, data.values.mean()]
    moments = np.zeros((count, len(origin), len(origin)))
    for fold in range(count):
        for rows in _in_pieces(np.flatnonzero(folds == fold)):
            block = np.column_stack([features[rows], np.ones(len(rows)), data.values[rows]])
            block -= origin
            moments[fold] += block.T @ block

    @cache
    def fitted(without: frozenset[int]) -> Floats:
        return _ridge_path(moments[sorted(set(range(count)) - without)].sum(axis=0))

    def errors(fold: int, *also_without: int) -> Floats:
        path = fitted(frozenset({fold, *also_without}))
        return np.asarray((path * (moments[fold] @ path)).sum(axis=0))

    scores = []
    for fold in held:
        inner = np.sum([errors(other, fold) for other in range(count) if other != fold], axis=0)
        scores.append(_r_squared(errors(fold)[inner.argmin()], data, folds == fold))
    return scores


def _ridge_path(moments: Floats) -> Floats:
    """Return a column for each penalty, which turns (features, 1, target) into the residual."""
    means = moments[-2] / moments[-2, -2]
    covariance = moments / moments[-2, -2] - np.outer(means, means)
    variances, axes = _principal_axes(covariance[:-2, :-2])
    pull = axes.T @ covariance[:-2, -1]
    weights = axes @ (pull[:, None] / (variances[:, None] + _PENALTIES * variances.sum()))
    return np.vstack([weights, means[-1] - means[:-2] @ weights, -np.ones(len(_PENALTIES))])


def _principal_axes(covariance: Floats) -> tuple[Floats, Floats]:
    variances, axes = np.linalg.eigh(covariance)
    return np.maximum(variances, 1e-20), axes


def logistic(
    features: NDArray[Any], data: Examples, folds: Folds, held: Sequence[int]
) -> list[float]:
    """Score multinomial logistic regression, with its penalty chosen on the next fold."""
    scores = []
    for fold in held:
        test, tuning = folds == fold, folds == (fold + 1) % (folds.max() + 1)
        model = _Logistic(features, ~test, len(data.classes))
        inner = model.rows(~test & ~tuning)
        tried: list[tuple[float, float, Floats]] = []
        weights = np.zeros((inner.shape[1], len(data.classes)))
        for penalty in _LOGISTIC_PENALTIES:
            weights = model.fit(inner, data.values[~test & ~tuning], penalty, weights)
            loss, _ = _cross_entropy(model.rows(tuning) @ weights, data.values[tuning])
            if tried and loss > tried[-1][0]:
                break
            tried.append((loss, penalty, weights))
        weights = model.fit(model.rows(~test), data.values[~test], *tried[-1][1:])
        predicted = (model.rows(test) @ weights).argmax(axis=1)
        scores.append(float(np.mean(predicted == data.values[test])))
    return scores


class _Logistic:
    """Works on the training rows' principal axes, where L-BFGS needs few steps."""

    def __init__(self, features: NDArray[Any], train: NDArray[np.bool_], classes: int) -> None:
        centred = features - features[train].mean(axis=0, dtype=np.float64)
        variances, axes = _principal_axes(centred[train].T @ centred[train] / train.sum())
        total = variances.sum()
        # Axes far weaker than the weakest penalty would get no weight.
        kept = variances / total > _LOGISTIC_PENALTIES[-1] / 10
        self._variances, self._classes = np.r_[variances[kept] / total, 1], classes
        projected = centred @ (axes[:, kept] / np.sqrt(total))
        self._all = np.column_stack([projected, np.ones(len(features))]).astype(np.float32)

    def rows(self, chosen: NDArray[np.bool_]) -> NDArray[Any]:
        return self._all[chosen]

    def fit(
        self, rows: NDArray[Any], labels: NDArray[Any], penalty: float, start: Floats
    ) -> Floats:
        penalties = np.r_[np.full(len(self._variances) - 1, penalty), 1e-6][:, None]
        scale = 1 / np.sqrt(self._variances[:, None] / (4 * self._classes) + penalties)

        def objective(flat: Floats) -> tuple[float, Floats]:
            weights = flat.reshape(start.shape) * scale
            loss, slopes = _cross_entropy(rows @ weights.astype(np.float32), labels)
            gradient = rows.T @ slopes + penalties * weights
            return loss + (penalties * weights**2).sum() / 2, (gradient * scale).ravel()

        options = {"maxiter": 100, "ftol": 1e-5}
        found = minimize(
            objective, (start / scale).ravel(), jac=True, method="L-BFGS-B", options=options
        )
        return np.asarray(found.x.reshape(start.shape) * scale)


def _cross_entropy(logits: NDArray[Any], labels: NDArray[Any]) -> tuple[float, NDArray[Any]]:
    """Return the mean loss, and its slope for each logit."""
    true = labels, np.arange(len(labels))
    shifted = np.ascontiguousarray(logits.T)  # NumPy is slow to reduce along a short last axis
    shifted -= shifted.max(axis=0)
    odds = np.exp(np.maximum(shifted, -30))  # never subnormal
    totals = odds.sum(axis=0)
    loss = np.mean(np.log(totals) - shifted[true], dtype=np.float64)
    odds /= totals
    odds[true] -= 1
    return float(loss), odds.T / len(labels)


def neighbours(data: Examples, folds: Folds) -> list[float]:
    """Score the mean or the vote of the nearest training rows, with their number tuned."""
    points, count = unit_vectors(**data.places), int(folds.max()) + 1

    def errors(fold: int, *also_without: int) -> Floats:
        known = ~np.isin(folds, [fold, *also_without])
        tree, values = KDTree(points[known]), data.values[known]
        total = np.zeros(len(_NEIGHBOURS))
        for rows in _in_pieces(np.flatnonzero(folds == fold)):
            _, nearest = tree.query(points[rows], min(_NEIGHBOURS[-1], len(values)))
            seen = values[nearest.reshape(len(rows), -1)]
            total += [_error(seen[:, :k], data[rows]) for k in _NEIGHBOURS]
        return total

    scores = []
    for fold in range(count):
        inner = np.sum([errors(other, fold) for other in range(count) if other != fold], axis=0)
        error, test = errors(fold)[inner.argmin()], folds == fold
        scores.append(1 - error / test.sum() if data.classes else _r_squared(error, data, test))
    return scores


def _error(seen: NDArray[Any], asked: Examples) -> float:
    if not asked.classes:
        return float(((seen.mean(axis=1) - asked.values) ** 2).sum())
    classes = len(asked.classes)
    cells = seen + classes * np.arange(len(seen))[:, None]
    votes = np.bincount(cells.ravel(), minlength=classes * len(seen)).reshape(-1, classes)
    return float((votes.argmax(axis=1) != asked.values).sum())


def constant(data: Examples, folds: Folds) -> list[float]:
    """Score the training folds' mean, which is 0 by definition, or their commonest class."""
    tests = (folds == fold for fold in range(folds.max() + 1))
    if not data.classes:
        return [0.0 for _ in tests]
    labels = data.values
    return [float(np.mean(labels[test] == np.bincount(labels[~test]).argmax())) for test in tests]


def _r_squared(error: float, data: Examples, test: NDArray[np.bool_]) -> float:
    baseline = ((data.values[test] - data.values[~test].mean()) ** 2).sum()
    return float(1 - error / baseline) if baseline else 0.0


def _in_pieces(rows: NDArray[np.intp]) -> Iterator[NDArray[np.intp]]:
    return (rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))
