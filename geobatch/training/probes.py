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
from geobatch.training.splits import Folds

# As shares of the features' total variance, from strong to weak.
_PENALTIES = 10.0 ** np.arange(2, -7.5, -0.5)
_LOGISTIC_PENALTIES = 10.0 ** np.arange(-2, -7, -1)
_NEIGHBOURS = (1, 3, 10, 30, 100)
_ROWS_AT_ONCE = 4096


def ridge(features: NDArray[Any], data: Examples, folds: Folds, held: Sequence[int]) -> list[float]:
    """Score ridge regression on each `held` fold, from one pass over the rows."""
    count = len(folds)
    # Shifting changes no fit, and keeps the sums of squares from cancelling.
    origin = np.r_[features.mean(axis=0, dtype=np.float64), 0, data.values.mean()]

    def moments_of(flags: NDArray[np.bool_]) -> Floats:
        total = np.zeros((len(origin), len(origin)))
        for rows in _in_pieces(np.flatnonzero(flags)):
            block = np.column_stack([features[rows], np.ones(len(rows)), data.values[rows]])
            block -= origin
            total += block.T @ block
        return total

    whole = [moments_of(folds.test(fold)) for fold in range(count)]

    def moments(flags: NDArray[np.bool_]) -> Floats:
        """Only the rows that a buffer takes from their folds are read again."""
        met = np.unique(folds.numbers[flags])
        lost = np.isin(folds.numbers, met) & ~flags
        return np.asarray(sum(whole[fold] for fold in met) - moments_of(lost))

    @cache
    def fitted(without: frozenset[int]) -> Floats:
        return _ridge_path(moments(folds.train(*without)))

    def errors(fold: int, *also_without: int) -> Floats:
        path = fitted(frozenset({fold, *also_without}))
        return np.asarray((path * (moments(folds.test(fold, *also_without)) @ path)).sum(axis=0))

    scores = []
    for fold in held:
        inner = np.sum([errors(other, fold) for other in range(count) if other != fold], axis=0)
        scores.append(score(errors(fold)[inner.argmin()], data, folds, fold))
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
        following = (fold + 1) % len(folds)
        train, test = folds.train(fold), folds.test(fold)
        rest, tuning = folds.train(fold, following), folds.test(following, fold)
        model = _Logistic(features, train, len(data.classes))
        inner = model.rows(rest)
        tried: list[tuple[float, float, Floats]] = []
        weights = np.zeros((inner.shape[1], len(data.classes)))
        for penalty in _LOGISTIC_PENALTIES:
            weights = model.fit(inner, data.values[rest], penalty, weights)
            loss, _ = _cross_entropy(model.rows(tuning) @ weights, data.values[tuning])
            if tried and loss > tried[-1][0]:
                break
            tried.append((loss, penalty, weights))
        weights = model.fit(model.rows(train), data.values[train], *tried[-1][1:])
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
    points, count = unit_vectors(**data.places), len(folds)

    def errors(fold: int, *also_without: int) -> Floats:
        known = folds.train(fold, *also_without)
        tree, values = KDTree(points[known]), data.values[known]
        total = np.zeros(len(_NEIGHBOURS))
        for rows in _in_pieces(np.flatnonzero(folds.test(fold, *also_without))):
            _, nearest = tree.query(points[rows], min(_NEIGHBOURS[-1], len(values)))
            seen = values[nearest.reshape(len(rows), -1)]
            total += [_error(seen[:, :k], data[rows]) for k in _NEIGHBOURS]
        return total

    scores = []
    for fold in range(count):
        inner = np.sum([errors(other, fold) for other in range(count) if other != fold], axis=0)
        scores.append(score(errors(fold)[inner.argmin()], data, folds, fold))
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
    if not data.classes:
        return [0.0] * len(folds)
    labels = data.values
    commonest = (np.bincount(labels[folds.train(fold)]).argmax() for fold in range(len(folds)))
    return [float(np.mean(labels[folds.test(fold)] == one)) for fold, one in enumerate(commonest)]


def score(error: float, data: Examples, folds: Folds, fold: int) -> float:
    """Turn a fold's sum of squared errors into R², or its number of wrong classes into accuracy."""
    truth = data.values[folds.test(fold)]
    if data.classes:
        return float(1 - error / len(truth))
    baseline = ((truth - data.values[folds.train(fold)].mean()) ** 2).sum()
    return float(1 - error / baseline) if baseline else 0.0


def _in_pieces(rows: NDArray[np.intp]) -> Iterator[NDArray[np.intp]]:
    return (rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))
