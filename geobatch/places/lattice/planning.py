"""Choose each part's stride, by trying the network at a few places on the grid.

Nothing here depends on timing, so the same job gets the same lattice. A poor choice costs only
speed, since every block checks itself.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import WGS84, Floats
from geobatch.encoders import Encoder
from geobatch.encoders.learned.base import LearnedEncoder, Part
from geobatch.geometry.grid import Grid, Indices
from geobatch.places.lattice.blocks import PAYS, Lattice
from geobatch.places.lattice.samples import LEAST_MARGIN, Nodes

_FEWEST_CELLS = 2**15  # fewer are computed about as soon as a lattice is found
_LONGEST_STRIDE = 128  # beyond it, nearly all of a block's nodes would lie around the block
_PROBES = 8
_NEXT_TO_NOTHING = 0.04  # of the whole cost
_SLACK = 0.75  # of the stride that only just passes, because other places are rougher
_WAVE_ERROR = 0.15  # midway between four cells, if a wave's half length is four cells each way


def find_lattice(encoder: Encoder, grid: Grid, block: Sequence[int]) -> Lattice | None:
    """Return None if the encoder is to be computed at every cell of blocks of this shape."""
    if math.prod(grid.shape) < _FEWEST_CELLS or min(grid.shape) < 2:
        return None
    if not isinstance(encoder, LearnedEncoder) or not encoder.parts:
        return None
    # No wave may fit between the nodes and checks, where they would miss it.
    quarter_waves = (part.finest_km / 2 / grid.longer_side_km for part in encoder.parts)
    longest = [int(np.clip(cells, 1, _LONGEST_STRIDE)) for cells in quarter_waves]
    if not _pays(encoder.parts, longest, grid, block):
        return None
    strides = _passing_strides(_on_the_cpu(encoder), grid, longest)
    if not _pays(encoder.parts, strides, grid, block):
        return None
    strides = _with_cheap_parts_finer(encoder.parts, strides, grid, block)
    return Lattice(strides=tuple(strides), taps=tuple(part.taps for part in encoder.parts))


def tried_finest_km(encoder: Encoder, grid: Grid) -> float | None:
    """Return the finest length that an encoder shows on a grid, down to the size of a cell.

    A network reports that of its position encoder, but its layers can make far finer detail.
    """
    km = encoder.finest_km
    if not km or not isinstance(encoder, LearnedEncoder):
        return km
    encoder, (rows, columns) = _on_the_cpu(encoder), _some_cells(grid)
    exact = encoder.encode(**_degrees(grid, rows, columns)).astype(float)
    while km > grid.cell_km:
        reach = km / 8 / grid.cell_km
        corners = [
            encoder.encode(**_degrees(grid, rows + down, columns + across))
            for down, across in itertools.product((-reach, reach), repeat=2)
        ]
        errors = np.abs(np.mean(corners, axis=0, dtype=float) - exact).max(axis=1)
        rough = errors > _WAVE_ERROR * np.abs(exact).max(axis=1)
        if np.isfinite(errors).any() and rough[np.isfinite(errors)].mean() <= 0.5:
            break
        km /= 2
    return km


def _on_the_cpu(encoder: LearnedEncoder) -> LearnedEncoder:
    """Only the workers need to have the device."""
    return encoder if getattr(encoder, "device", "cpu") == "cpu" else encoder.replace(device="cpu")


def _some_cells(grid: Grid) -> Indices:
    return np.random.default_rng(0).integers(grid.shape, size=(4 * _PROBES, 2)).T


def _degrees(grid: Grid, rows: NDArray[Any], columns: NDArray[Any]) -> dict[str, Floats]:
    return dict(zip(("lon", "lat"), grid.lonlat_on_map(rows, columns), strict=True))


def _passing_strides(encoder: LearnedEncoder, grid: Grid, longest: list[int]) -> list[int]:
    parts, strides = encoder.parts, list(longest)
    rows, columns = _some_cells(grid)
    lon, lat = grid.lonlat_on_map(rows, columns)
    largest = np.abs(sum(part.encoder.encode(lon=lon, lat=lat) for part in parts)).max(axis=1)
    if not (found := np.flatnonzero(np.isfinite(largest))).size:
        return strides
    allowed = float(np.median(largest[found])) * encoder.error_bound / LEAST_MARGIN
    windows = [np.s_[rows[i] : rows[i] + 1, columns[i] : columns[i] + 1] for i in found]

    def error_of(index: int) -> float:
        if (stride := strides[index]) == 1:
            return 0
        part, cell = parts[index], np.ones((1, 1), bool)
        probes = (Nodes(grid, window, cell, stride, part.taps) for window in windows[:_PROBES])
        return max(nodes.sample(part, normalize=encoder.normalize).error for nodes in probes)

    def urgency(index: int) -> tuple[bool, float]:
        """A part that fails by itself comes first, and then the one that is cheapest to mend."""
        return errors[index] > allowed, errors[index] * strides[index] ** 2 / parts[index].cost

    errors = list(map(error_of, range(len(parts))))
    while not sum(errors) <= allowed:
        index = max(range(len(parts)), key=urgency)
        # At best the error falls with this power of the stride.
        factor = (allowed / errors[index]) ** (1 / parts[index].taps)
        strides[index] = max(int(strides[index] * min(factor, 0.8)), 2) if strides[index] > 2 else 1
        errors[index] = error_of(index)
    return [
        stride if stride in (1, 2) or error < allowed / 100 else round(stride * _SLACK)
        for stride, error in zip(strides, errors, strict=True)
    ]


def _pays(parts: Sequence[Part], strides: Sequence[int], grid: Grid, block: Sequence[int]) -> bool:
    exact = sum(part.cost_on_a_grid if grid.crs == WGS84 else part.cost for part in parts)
    return sum(_costs(parts, strides, grid, block)) < PAYS * exact


def _with_cheap_parts_finer(
    parts: Sequence[Part], strides: list[int], grid: Grid, block: Sequence[int]
) -> list[int]:
    """The parts share one bound. One that costs next to nothing should leave it to the others."""
    cheap = _NEXT_TO_NOTHING * sum(_costs(parts, strides, grid, block))
    while True:
        halved = [max(stride // 2, 1) for stride in strides]
        pairs = zip(halved, _costs(parts, halved, grid, block), strides, strict=True)
        finer = [half if cost < cheap else stride for half, cost, stride in pairs]
        if finer == strides:
            return strides
        strides = finer


def _costs(
    parts: Sequence[Part], strides: Sequence[int], grid: Grid, block: Sequence[int]
) -> list[float]:
    """Return the multiply-adds that each part takes for a cell."""
    sides = np.minimum(block, grid.shape)

    def share(stride: int, taps: int) -> float:
        checks = sides / max(stride, 1) + 2
        return float(min((checks.prod() + (checks + taps - 1).prod()) / sides.prod(), 1))

    return [part.cost * share(n, part.taps) for part, n in zip(parts, strides, strict=True)]
