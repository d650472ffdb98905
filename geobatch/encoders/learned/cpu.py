"""The forward pass on one CPU core."""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import Floats
from geobatch.encoders.base import Encoder
from geobatch.encoders.learned.first_layer import TABLE_INPUTS, FoldedLayer, InterpolatedLayer
from geobatch.encoders.learned.layers import Dense, Layer, flattened, output_width, widest
from geobatch.encoders.learned.steps import Batch, Buffers, DenseStep, prepare, run
from geobatch.encoders.position.harmonics import SphericalHarmonics
from geobatch.encoders.position.separable import SeparableEncoder
from geobatch.kernels import layers as kernels
from geobatch.kernels.lanes import scratch, storable
from geobatch.kernels.separable import RUN

_WAVE = 30  # the multiply-adds that one sine or position feature is worth


class CpuPass:
    """Holds nothing that a call changes, so threads can share it."""

    def __init__(
        self, position: Encoder, layers: Sequence[Layer], dtype: np.dtype[Any], *, normalize: bool
    ) -> None:
        self._position, self._dtype, self._normalize = position, dtype, normalize
        self._width = output_width(layers, position.width)
        self._steps = prepare(layers, position.width, dtype)
        self._batch = _batch_size(widest(layers, position.width))
        only = layers[0] if len(layers) == 1 else None
        self._is_linear = (
            isinstance(only, Dense) and only.activation == "identity" and not normalize
        )
        self._folded = None
        if isinstance(position, SeparableEncoder) and isinstance(
            first := self._steps[0], DenseStep
        ):
            self._folded = FoldedLayer(position, first)

    def fill(self, out: NDArray[Any], lon: Floats, lat: Floats) -> None:
        buffers = Buffers(self._dtype)
        if self._interpolated:
            batches = self._interpolated.at_points(lon, lat, self._batch, buffers)
        else:
            batches = (
                (np.arange(start, start + len(batch)), batch)
                for start, batch in self._first_layer(lon, lat, buffers)
            )
        for places, batch in batches:
            kernels.write_rows(storable(out), places, self._finish(batch, buffers))

    def fill_grid(self, out: NDArray[Any], lon: Floats, lat: Floats) -> None:
        buffers = Buffers(self._dtype)
        if self._folded and self._is_linear:
            self._folded.fill_series(out, lon, lat, buffers)
            return
        if self._folded:
            batches = self._folded.on_grid(lon, lat, self._batch, buffers)
        else:
            batches = self._first_layer(np.tile(lon, len(lat)), lat.repeat(len(lon)), buffers)
        cells, staged = storable(out).reshape(len(out), -1), scratch(RUN, self._dtype)
        for start, batch in batches:
            kernels.write_columns(cells, start, self._finish(batch, buffers), staged)

    @cached_property
    def _interpolated(self) -> InterpolatedLayer | None:
        return InterpolatedLayer.if_faster(self._folded) if self._folded else None

    def _first_layer(
        self, lon: Floats, lat: Floats, buffers: Buffers
    ) -> Iterator[tuple[int, Batch]]:
        for start in range(0, len(lon), self._batch):
            part = slice(start, start + self._batch)
            yield (
                start,
                self._steps[0](self._position.encode(lon=lon[part], lat=lat[part]), buffers),
            )

    def _finish(self, batch: Batch, buffers: Buffers) -> Batch:
        batch = run(self._steps[1:], batch, buffers)
        if self._normalize:
            scale_to_unit_length(batch[:, : self._width])
        return batch


class VectorPass:
    """The same, for vectors that are given. Those in float64 are worked on in float64."""

    def __init__(self, layers: Sequence[Layer], width: int, *, normalize: bool = False) -> None:
        self._steps = cache(partial(prepare, layers, width))
        self._width, self._normalize = output_width(layers, width), normalize
        self._batch = _batch_size(widest(layers, width))

    def fill(self, out: NDArray[Any], vectors: NDArray[Any]) -> None:
        for rows, batch in self.batches(vectors, np.result_type(out, vectors)):
            out[rows] = batch

    def batches(self, vectors: NDArray[Any], dtype: Any = None) -> Iterator[tuple[slice, Batch]]:
        """Yield some rows and their values, which last until the next are asked for."""
        buffers = Buffers(dtype or vectors.dtype)
        for start in range(0, len(vectors), self._batch):
            rows = slice(start, start + self._batch)
            batch = run(self._steps(buffers.dtype), vectors[rows], buffers)[:, : self._width]
            if self._normalize:
                scale_to_unit_length(batch)
            yield rows, batch


def multiply_adds(position: Encoder, layers: Sequence[Layer], *, on_a_grid: bool) -> float:
    """Estimate the work for one point, or for one cell of a grid."""
    work = sum(
        layer.weight.size if isinstance(layer, Dense) else _WAVE * len(layer.cycles)
        for layer in flattened(layers)
    )
    if isinstance(position, SeparableEncoder) and isinstance(first := layers[0], Dense):
        rest = work - first.weight.size
        if on_a_grid:
            return float(rest + len(first.weight) * (position.pairing.max() + 1))
        if isinstance(position, SphericalHarmonics) and position.width > TABLE_INPUTS:
            return rest + len(first.weight) * TABLE_INPUTS
    return work + _WAVE * position.width


def _batch_size(width: int) -> int:
    """Fill the second-level cache, with enough points to repay fetching the weights."""
    affordable = max(2**23 // width, 1)
    return min(max(2**18 // width, 384), 2048, affordable)


def scale_to_unit_length(rows: NDArray[Any]) -> None:
    """Normalise in place as PyTorch does, which leaves a zero vector zero."""
    rows /= np.maximum(np.sqrt(np.square(rows).sum(axis=1, keepdims=True)), 1e-12)
