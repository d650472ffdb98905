"""A dense layer straight after a separable encoder, without ever computing that encoder."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import Floats
from geobatch.encoders.learned.steps import Batch, Buffers, DenseStep, aligned, pack
from geobatch.encoders.position.harmonics import SphericalHarmonics
from geobatch.encoders.position.separable import SeparableEncoder
from geobatch.kernels import layers as kernels

_FOLDED_BYTES = 2**19  # the weights of the rows in hand stay in the second-level cache
_SERIES, _SERIES_COLUMNS = 96, 1024  # as do the series in hand, and their values
_TABLE_BYTES = 2**28
_SPAN = 8
"""Nodes along each side of the square that a point is interpolated from."""
TABLE_INPUTS = 5 * _SPAN**2
"""A dense layer with this many inputs takes as long as interpolating it does."""


class FoldedLayer:
    """Along a row of latitude, the latitude factors are constants, which fold into the weights.

    The layer then takes only the longitude terms: 79 in place of 1,600 harmonics.
    """

    def __init__(self, position: SeparableEncoder, layer: DenseStep) -> None:
        self.position, self.layer = position, layer
        terms = position.pairing.ravel()
        self._by_term = np.argsort(terms, kind="stable")
        self._features = self._by_term % position.width
        self._starts = np.concatenate([[0], np.bincount(terms).cumsum()])

    def on_grid(
        self, lon: Floats, lat: Floats, size: int, buffers: Buffers
    ) -> Iterator[tuple[int, Batch]]:
        """Yield the layer's output for runs of about `size` cells, each after its first index."""
        # Strips bound the tables, however long and thin the grid is.
        strips = -(-len(lon) // size)
        columns = -(-len(lon) // strips)
        rows = size // columns if strips == 1 else 1
        for left in range(0, len(lon), columns):
            terms = self.position.longitude_terms(lon[left : left + columns])
            inputs = np.ascontiguousarray(terms.T, buffers.dtype)
            weights = self.weights_by_row(lat, buffers.dtype)
            for top in range(0, len(lat), rows):
                out = self.layer.output(min(rows, len(lat) - top) * len(inputs), buffers)
                for row in out.reshape(-1, len(inputs), out.shape[1]):
                    kernels.multiply(row, inputs, next(weights))
                yield top * len(lon) + left, self.layer.activate(out)

    def fill_series(self, out: NDArray[Any], lon: Floats, lat: Floats, buffers: Buffers) -> None:
        """Write `out[feature, y, x]` where the layer, with no activation, is the whole network.

        Each row of `out` is then a short Fourier series. With the roles of points and weights
        swapped, the product comes out in that order and at that width, however few the features.
        """
        features, count = len(out), len(self._starts) - 1
        rows = max(_SERIES // features, 1)
        series = np.empty((rows, features, count + 1), buffers.dtype)
        series[..., count] = self.layer.bias[:features]
        for left in range(0, len(lon), _SERIES_COLUMNS):
            strip = out[..., left : left + _SERIES_COLUMNS]
            terms = self.position.longitude_terms(lon[left : left + _SERIES_COLUMNS])
            terms = np.vstack([terms, np.ones(strip.shape[2])], dtype=buffers.dtype)
            panels = pack(terms.T, kernels.DENSE_BYTES)
            weights = self.weights_by_row(lat, buffers.dtype)
            for top in range(0, len(lat), rows):
                some = series[: len(lat) - top]
                for row in some:
                    row[:, :count] = next(weights).transpose(0, 2, 1).reshape(-1, count)[:features]
                values = buffers.batch(0, len(some) * features, strip.shape[2])
                kernels.multiply(values, some.reshape(len(values), -1), panels)
                by_row = values.reshape(len(some), features, -1)[..., : strip.shape[2]]
                strip[:, top : top + rows] = by_row.transpose(1, 0, 2)

    def weights_by_row(self, lat: Floats, dtype: np.dtype[Any]) -> Iterator[NDArray[Any]]:
        rows = max(_FOLDED_BYTES // dtype.itemsize // len(self._features), 1)
        for top in range(0, len(lat), rows):
            yield from self.fold(self.position.latitude_factors(lat[top : top + rows]), dtype)

    def fold(self, factors: NDArray[Any], dtype: np.dtype[Any]) -> Iterator[NDArray[Any]]:
        """Yield each row's weights. They last until the next row's are asked for."""
        panels = self.layer.panels
        by_row = np.ascontiguousarray(factors.reshape(-1, factors.shape[2])[self._by_term].T, dtype)
        shape = (len(panels), len(self._starts) - 1, panels.shape[2])
        rows = min(max(_FOLDED_BYTES // (int(np.prod(shape)) * dtype.itemsize), 1), len(by_row))
        folded = aligned((rows, *shape), dtype)
        for top in range(0, len(by_row), rows):
            some = by_row[top : top + rows]
            kernels.fold(folded, panels, some, self._features, self._starts)
            yield from folded[: len(some)]


class InterpolatedLayer:
    """A layer over harmonics at scattered points, by the method of the non-uniform FFT.

    Before its activation, the layer is a Fourier series in both coordinates, with no frequency
    of `degrees` or more. Sample it at twice the rate that this needs, and sharpen the samples to
    undo the blur of a bump-shaped window. Any point is then a sum over the 8 × 8 nodes under its
    window, to the precision of float32. (Barnett, Magland and af Klinteberg 2019.)
    """

    def __init__(self, folded: FoldedLayer, degrees: int) -> None:
        self.layer = folded.layer
        self._nodes = nodes = 4 * degrees
        circle = np.arange(nodes) * (360 / nodes)
        # The table goes on past the poles and the antimeridian, by half a window.
        ys, xs = ((np.arange(end + _SPAN) + 1 - _SPAN // 2) % nodes for end in (nodes // 2, nodes))
        exact = folded.position.replace(dtype="float64")
        terms = _sharpen(exact.longitude_terms(circle - 180), degrees)[..., xs]
        factors = _sharpen(exact.latitude_factors(circle - 90), degrees)[..., ys]
        inputs = np.ascontiguousarray(terms.T, np.float32)
        self._table = aligned((len(ys), len(xs), self.layer.columns), np.float32)
        for row, weights in zip(self._table, folded.fold(factors, inputs.dtype), strict=True):
            kernels.multiply(row, inputs, weights)

    @classmethod
    def if_faster(cls, folded: FoldedLayer) -> "InterpolatedLayer | None":
        position, panels = folded.position, folded.layer.panels
        if not isinstance(position, SphericalHarmonics) or panels.dtype != np.float32:
            return None
        # The table is about ten times the weights, and slower to read than they are.
        if position.width < TABLE_INPUTS or 10 * panels.nbytes > _TABLE_BYTES:
            return None
        return cls(folded, position.degrees)

    def at_points(
        self, lon: Floats, lat: Floats, size: int, buffers: Buffers
    ) -> Iterator[tuple[NDArray[np.intp], Batch]]:
        """Yield the layer's output for batches of neighbours, which share cached nodes."""
        places = np.stack([lat + 90, lon + 180]) * (self._nodes / 360)
        corners = places.astype(np.intp)
        cells = corners[0] * (self._nodes + 1) + corners[1]
        order = np.argsort(cells.astype(np.min_scalar_type(cells.max())), kind="stable")
        for start in range(0, len(order), size):
            chosen = order[start : start + size]
            near = corners.take(chosen, axis=1)
            offsets = (places.take(chosen, axis=1) - near)[..., None] - np.arange(_SPAN)
            shares = _window(offsets + (_SPAN // 2 - 1)).astype(np.float32)
            out = self.layer.output(len(chosen), buffers)
            kernels.interpolate(out, self._table, near, shares)
            yield chosen, self.layer.activate(out)


def _window(nodes_away: Floats) -> Floats:
    height: Floats = np.sqrt(1 - (nodes_away * (2 / _SPAN)) ** 2)
    return np.exp(2.3 * _SPAN * (height - 1))


def _sharpen(samples: Floats, degrees: int) -> Floats:
    """Divide each frequency along the last axis, a full circle, by the window's response."""
    nodes, steps = samples.shape[-1], 16
    offsets = np.linspace(-_SPAN / 2, _SPAN / 2, _SPAN * steps + 1)
    waves = np.cos(2 * np.pi / nodes * np.outer(np.arange(degrees), offsets))
    response = (waves * _window(offsets)).sum(axis=1) / steps
    return np.fft.irfft(np.fft.rfft(samples)[..., :degrees] / response, nodes)
