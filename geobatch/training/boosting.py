"""One fit of gradient boosting. It runs in a process of its own, which imports nothing else."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

Rows = tuple[NDArray[Any], NDArray[Any]]
"""Features and targets."""

_QUICK = {"max_iter": 70, "learning_rate": 0.12, "max_features": 0.3}
"""With 40 trees of 15 leaves on half the rows, the search chose worse features."""
_QUICK_BINS = 63


def errors(
    train: Rows,
    tests: dict[int, Rows],
    *,
    categories: dict[int, int],
    classes: int,
    quick: bool,
    seed: int,
) -> dict[int, float]:
    """Return the sum of squared errors on each set of test rows, or the number of wrong classes.

    A `quick` model is cheap, and only ranks features. Its error on classes is the squared error of
    their probabilities, which moves before any prediction does. `categories` gives the position and
    the number of values of each column that is no amount.
    """
    settings: dict[str, Any] = {"early_stopping": False, "random_state": seed}
    settings["categorical_features"] = list(categories) or None
    if quick:
        settings |= _QUICK | {"max_bins": max([_QUICK_BINS, *categories.values()])}
    if classes:
        # Without a penalty, the leaves of a rare class grow without bound.
        model = HistGradientBoostingClassifier(l2_regularization=1, **settings)
        model = (model if np.ptp(train[1]) else DummyClassifier()).fit(*train)
    else:
        model = HistGradientBoostingRegressor(**settings).fit(*train)

    def error(features: NDArray[Any], truth: NDArray[Any]) -> float:
        if not len(truth):  # all of a fold may lie in the buffer of another
            return 0.0
        if not classes:
            return float(np.square(model.predict(features) - truth).sum())
        if not quick:
            return float((model.predict(features) != truth).sum())
        chances = np.zeros((len(truth), classes))
        chances[:, model.classes_] = model.predict_proba(features)
        chances[np.arange(len(truth)), truth] -= 1
        return float(np.square(chances).sum())

    return {fold: error(*rows) for fold, rows in tests.items()}
