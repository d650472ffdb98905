"""One part of a network on the nodes around some cells, and the error of interpolating it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import EARTH_RADIUS_KM, Floats, wrap_longitudes
from geobatch.encoders.learned.base import Part
from geobatch.geometry.grid import Grid, Indices
from geobatch.kernels.lattice import subtract_interpolated
from geobatch.places.lattice.axes import Flags, NodeAxis, Stencils, grown

Window = tuple[slice, slice]

_CHECKED_SHARES = np.array([0.5, 0.25, 0.75])
"""How far across a gap its check lies. A smooth function's error peaks in the middle. A ReLU's
kink can leave no error there all along its length, so the checks take turns."""

LEAST_MARGIN = 1.5
"""How many times larger than at the checks the error between them is taken to be, at the least."""
_WITNESSES = 16

_JUMP = 0.01
"""In cells. Where the coordinates themselves interpolate worse than this, the map is torn."""


@dataclass(frozen=True)
class Sample:
    vectors: NDArray[Any]
    nodes: Indices
    """The number of each node's vector. A node that no wanted cell needs has the first."""
    rows: Stencils
    columns: Stencils
    error: float
    """The largest that any check found."""
    bound: float
    """That error, with a margin for the cells between the checks."""
    usable: Flags
    """The cells whose nodes are all on the map, with no jump between them."""


class Nodes:
    """The nodes and checks that some wanted cells of a window need, at one stride."""

    def __init__(self, grid: Grid, window: Window, wanted: Flags, stride: int, taps: int) -> None:
        self._grid = grid
        self._y, self._x = y, x = [
            NodeAxis(size, cells, stride, taps)
            for size, cells in zip(grid.shape, window, strict=True)
        ]
        self._checked = x.gaps_near(y.gaps_near(wanted).T).T
        self._needed = x.nodes_of(y.nodes_of(self._checked).T).T
        self.evaluations = np.count_nonzero(self._checked) + np.count_nonzero(self._needed)

    def sample(self, part: Part, *, normalize: bool) -> Sample:
        y, x, needed = self._y, self._x, self._needed
        (rows, columns), (down, across) = np.nonzero(needed), np.nonzero(self._checked)
        turns = np.array([x.number(across), y.number(down)]) % len(_CHECKED_SHARES)
        checks = [(y, down, _CHECKED_SHARES[turns[0]]), (x, across, _CHECKED_SHARES[turns[1]])]
        places = [
            np.concatenate([axis.nodes[own], axis.positions(gaps, shares)])
            for own, (axis, gaps, shares) in zip((rows, columns), checks, strict=True)
        ]
        lon, lat, values = _evaluate(part, self._grid, *places)
        stencils = [axis.stencils(gaps, shares) for axis, gaps, shares in checks]
        corners, weights = map(np.array, zip(*stencils, strict=True))

        nodes = _spread(np.arange(len(rows)), needed)

        def errors_of(table: NDArray[Any]) -> NDArray[Any]:
            errors = table[len(rows) :].copy()
            subtract_interpolated(errors, table, nodes, corners, weights.astype(table.dtype))
            return errors

        degrees = errors_of(np.column_stack([lon, lat]))
        degrees[:, 0] *= np.cos(np.radians(lat[len(rows) :]))
        smooth = np.radians(np.hypot(*degrees.T)) * EARTH_RADIUS_KM < _JUMP * self._grid.cell_km
        torn = grown(grown(_spread(~smooth, self._checked)).T).T
        largest = _largest(errors := errors_of(values))
        if normalize:
            largest = np.maximum(largest, _largest(_across(errors, values[len(rows) :])))
        error, bound = _with_margin(largest[smooth])
        return Sample(values, nodes, y.cells, x.cells, error, bound, ~torn[y.gap_of][:, x.gap_of])


def exact_sample(part: Part, grid: Grid, window: Window, wanted: Flags) -> Sample:
    """Make each wanted cell a node of its own."""
    rows, columns = np.nonzero(wanted)
    lon, _, values = _evaluate(part, grid, rows + window[0].start, columns + window[1].start)
    y, x = (Stencils(np.arange(size), np.ones((size, 1))) for size in wanted.shape)
    nodes = _spread(np.arange(len(rows)), wanted)
    return Sample(values, nodes, y, x, 0, 0, usable=_spread(~np.isnan(lon), wanted))


def _evaluate(
    part: Part, grid: Grid, rows: NDArray[Any], columns: NDArray[Any]
) -> tuple[Floats, Floats, NDArray[Any]]:
    """A place without finite values gets no longitude, and zeros that cannot spoil other cells."""
    lon, lat = grid.lonlat_on_map(rows, columns)
    values = part.encoder.encode(lon=lon, lat=lat)
    values[lost := ~np.isfinite(_largest(values))] = 0
    return np.where(lost, np.nan, wrap_longitudes(lon)), lat, values


def _with_margin(errors: NDArray[Any]) -> tuple[float, float]:
    """Return the largest error, and a bound that is up to four times as large.

    If many checks come near the largest error, no cell is much worse. If few do, they may have
    only grazed a kink.
    """
    worst = np.sort(np.append(errors, np.zeros(_WITNESSES)))[-_WITNESSES:].tolist()
    return worst[-1], max(LEAST_MARGIN * worst[-1], worst[-1] + 3 * (worst[-1] - worst[0]))


def _spread(values: NDArray[Any], flags: Flags) -> NDArray[Any]:
    """Put the values at the flagged places, and zeros elsewhere."""
    spread = np.zeros(flags.shape, values.dtype)
    spread[flags] = values
    return spread


def _largest(vectors: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.maximum(vectors.max(axis=1), -vectors.min(axis=1)))


def _across(errors: NDArray[Any], vectors: NDArray[Any]) -> NDArray[Any]:
    """Return what is left of the errors once the vectors are scaled to one length."""
    squares = np.maximum(np.einsum("pf,pf->p", vectors, vectors), np.finfo(vectors.dtype).tiny)
    along = np.einsum("pf,pf->p", errors, vectors) / squares
    return np.asarray(errors - vectors * along[:, None])
