"""Where the nodes lie along one axis of a grid, and how much each weighs at any position."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import Floats
from geobatch.geometry.grid import Indices

Flags = NDArray[np.bool_]


class Stencils(NamedTuple):
    """For each of some positions, the first node that it needs, and the weights from there on."""

    first: Indices
    weights: Floats

    def grouped(self, size: int, lanes: int, dtype: np.dtype[Any]) -> tuple[Indices, Floats]:
        """Return the spans and weights that `fill_chunks` takes, for `size` cells at a time."""
        count, taps = self.weights.shape
        cells = np.minimum(np.arange(-(-count // size) * size), count - 1).reshape(-1, size)
        first = self.first[cells]
        terms = (first - first[:, :1])[..., None] + np.arange(taps)
        weights = np.zeros((len(cells), terms.max() + 1, lanes), dtype)
        groups, places = np.ogrid[: len(cells), :size]
        weights[groups[..., None], terms, places[..., None]] = self.weights[cells]
        return np.column_stack([first[:, 0], terms[:, -1, -1] + 1]), weights


class NodeAxis:
    """The nodes around a window, and the gaps between them. Both are numbered from the window on.

    Nodes are spread evenly from the grid's first cell to its last, whatever the window. So none
    lies past a pole or an edge of the grid, and the stencils there lean inwards.
    """

    def __init__(self, size: int, window: slice, stride: int, taps: int) -> None:
        gaps = max(math.ceil((size - 1) / stride), taps - 1)
        self.taps, self._step = taps, (size - 1) / gaps
        positions = np.arange(window.start, window.stop) / self._step
        gap_of = np.minimum(positions.astype(np.intp), gaps - 1)
        # One more gap is checked on each side, so that nothing hides in a corner of the window.
        self._gaps = np.arange(max(gap_of[0] - 1, 0), min(gap_of[-1] + 2, gaps))
        first = np.clip(self._gaps - (taps // 2 - 1), 0, gaps + 1 - taps)
        self._origin, self._first = first[0], first - first[0]
        self.nodes: Floats = np.arange(first[0], first[-1] + taps) * self._step
        """Their positions, in cells of the grid."""
        self.gap_of: Indices = gap_of - self._gaps[0]
        """The gap that each cell of the window lies in."""
        self._shares = positions - gap_of

    @property
    def cells(self) -> Stencils:
        return self.stencils(self.gap_of, self._shares)

    def stencils(self, gaps: Indices, shares: Floats) -> Stencils:
        """Return Lagrange's weights for points that lie some `shares` of the way across gaps."""
        first = self._first[gaps]
        taps = np.arange(self.taps)
        offsets = (self._gaps[gaps] - self._origin - first + shares)[:, None] - taps
        weights = np.ones(offsets.shape)
        for tap in taps:
            others = taps != tap
            weights[:, tap] = offsets[:, others].prod(axis=1) / (tap - taps[others]).prod()
        return Stencils(first, weights)

    def positions(self, gaps: Indices, shares: Floats) -> Floats:
        return np.asarray((self._gaps[gaps] + shares) * self._step)

    def number(self, gaps: Indices) -> Indices:
        """Count gaps from the start of the grid."""
        return self._gaps[gaps]

    def gaps_near(self, cells: Flags) -> Flags:
        """Along the first axis, flag the gaps that hold a flagged cell, and their neighbours."""
        used, starts = np.unique(self.gap_of, return_index=True)
        gaps = np.zeros((len(self._gaps), cells.shape[1]), bool)
        gaps[used] = np.logical_or.reduceat(cells, starts)
        return grown(gaps)

    def nodes_of(self, gaps: Flags) -> Flags:
        """Along the first axis, flag the nodes that the flagged gaps are interpolated from."""
        used, starts = np.unique(self._first, return_index=True)
        stencils = np.logical_or.reduceat(gaps, starts)
        nodes = np.zeros((len(self.nodes), gaps.shape[1]), bool)
        for tap in range(self.taps):
            nodes[used + tap] |= stencils
        return nodes


def grown(flags: Flags) -> Flags:
    """Also flag each flag's two neighbours along the first axis."""
    wider = flags.copy()
    wider[1:] |= flags[:-1]
    wider[:-1] |= flags[1:]
    return wider
