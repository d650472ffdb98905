"""How well classes were predicted."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


@dataclass
class Confusion:
    """Counts by true class (rows) and predicted class (columns), gathered a batch at a time."""

    counts: NDArray[np.int64]
    among_five: int = 0

    @classmethod
    def empty(cls, classes: int) -> Self:
        return cls(np.zeros((classes, classes), np.int64))

    def add(self, labels: NDArray[Any], scores: NDArray[Any]) -> Self:
        """Count items with these true classes, and a score for each class."""
        best = np.argsort(-scores, axis=1, kind="stable")[:, :5]
        np.add.at(self.counts, (labels, best[:, 0]), 1)
        self.among_five += int((best == labels[:, None]).sum())
        return self

    @property
    def top_1(self) -> float:
        return float(self.counts.trace() / self.counts.sum())

    @property
    def top_5(self) -> float:
        return float(self.among_five / self.counts.sum())

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the classes that occur or are predicted, as in scikit-learn."""
        totals = self.counts.sum(axis=0) + self.counts.sum(axis=1)
        return float(np.mean(2 * self.counts.diagonal()[totals > 0] / totals[totals > 0]))

    def to_dict(self) -> dict[str, Any]:
        scores = {"top_1": self.top_1, "top_5": self.top_5, "macro_f1": self.macro_f1}
        return scores | {"confusion": self.counts.tolist()}


def columns(rows: list[list[str]], *, left: int = 1) -> str:
    """Line up a table as plain text, with all but the first `left` columns to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligns = ["<" if position < left else ">" for position in range(len(widths))]
    cells = (map("{:{}{}}".format, row, aligns, widths, strict=True) for row in rows)
    return "\n".join("  ".join(row).rstrip() for row in cells)
