"""Layers prepared for the kernels: packed weights, and buffers that each batch reuses."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from geobatch.encoders.learned.layers import Dense, Fourier, Layer, Sum
from geobatch.kernels import layers as kernels
from geobatch.kernels.lanes import LANES, scratch

Batch = NDArray[Any]
"""A row for each point. Rows may go on past their values, with anything at all."""

_PADDING = 128  # whole panels and blocks of every size
_ACTIVATIONS = {"identity": kernels.IDENTITY, "relu": kernels.RELU, "sine": kernels.SINE}


def aligned(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """Return an uninitialised array that starts on a cache line."""
    size = math.prod(shape)
    return scratch(-(-size // LANES), dtype).reshape(-1)[:size].reshape(shape)


def round_up(count: int, step: int) -> int:
    return -(-count // step) * step


def pack(weight: NDArray[Any], panel_bytes: int) -> NDArray[Any]:
    """Rearrange `weight[output, input]` into panels, adding zeros to fill the last."""
    outputs, inputs = weight.shape
    panel = panel_bytes // weight.itemsize
    padded = np.zeros((round_up(outputs, max(panel, LANES)), inputs), weight.dtype)
    padded[:outputs] = weight
    panels = aligned((len(padded) // panel, inputs, panel), weight.dtype)
    panels[:] = padded.reshape(-1, panel, inputs).transpose(0, 2, 1)
    return panels


class Buffers:
    """The memory of one call. Fresh pages for each batch would cost as much as a small layer."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self._slots: dict[int | str, NDArray[Any]] = {}

    def array(self, slot: int | str, *shape: int) -> NDArray[Any]:
        size = math.prod(shape)
        if len(self._slots.get(slot, ())) < size:
            self._slots[slot] = aligned([size], self.dtype)
        return self._slots[slot][:size].reshape(shape)

    def batch(self, slot: int, points: int, width: int) -> Batch:
        # The extra lanes keep rows off a power of two, at which they would evict one another.
        return self.array(slot, points, round_up(width, _PADDING) + LANES)


Step = Callable[[Batch, Buffers], Batch]


class DenseStep:
    def __init__(self, layer: Dense, slot: int, dtype: np.dtype[Any], *, after_relu: bool) -> None:
        weight, bias = layer.scaled(1 / math.tau if layer.activation == "sine" else 1, dtype)
        self._sparse = after_relu and min(weight.shape) >= _PADDING
        size = kernels.SPARSE_BYTES if self._sparse else kernels.DENSE_BYTES
        self.panels = pack(weight, size)
        self.columns = self.panels[:, 0].size
        self.bias = np.pad(bias, (0, self.columns - len(bias)))
        self._activation = _ACTIVATIONS[layer.activation]
        self._slot = slot

    def __call__(self, batch: Batch, buffers: Buffers) -> Batch:
        out = self.output(len(batch), buffers)
        if self._sparse:
            _, inputs, panel = self.panels.shape
            active = np.empty((-(-inputs // kernels.BLOCK), len(batch)), np.uint64)
            blocks = buffers.array("blocks", *active.shape, kernels.BLOCK)
            kernels.split_into_blocks(blocks, active, batch, inputs)
            sums = buffers.array("sums", len(batch), panel)
            kernels.multiply_sparse(out, blocks, active, self.panels, sums)
        else:
            kernels.multiply(out, np.ascontiguousarray(batch, out.dtype), self.panels)
        return self.activate(out)

    def output(self, points: int, buffers: Buffers) -> Batch:
        return buffers.batch(self._slot, points, self.columns)

    def activate(self, products: Batch) -> Batch:
        kernels.activate(products, self.bias, self._activation)
        return products


def prepare(
    layers: Sequence[Layer], width: int, dtype: np.dtype[Any], depth: int = 0
) -> list[Step]:
    """Turn layers that take `width` values into steps. Each depth of nesting has two buffers."""
    steps: list[Step] = []
    after_relu = False
    for index, layer in enumerate(layers):
        slot = 2 * depth + index % 2
        if isinstance(layer, Dense):
            steps.append(DenseStep(layer, slot, dtype, after_relu=after_relu))
        elif isinstance(layer, Fourier):
            steps.append(_fourier_step(layer, slot))
        else:
            steps.append(_sum_step(layer, slot, width, dtype, depth))
        after_relu = isinstance(layer, Dense) and layer.activation == "relu"
        width = layer.outputs(width)
    return steps


def run(steps: Sequence[Step], batch: Batch, buffers: Buffers) -> Batch:
    for step in steps:
        batch = step(batch, buffers)
    return batch


def _fourier_step(layer: Fourier, slot: int) -> Step:
    count, inputs = layer.cycles.shape
    cycles = np.zeros((inputs, round_up(count, LANES)))
    cycles[:, :count] = layer.cycles.T

    def step(batch: Batch, buffers: Buffers) -> Batch:
        out = buffers.batch(slot, len(batch), 2 * count)
        kernels.fill_fourier(out, np.array(batch[:, :inputs], np.float64, order="C"), cycles, count)
        return out

    return step


def _sum_step(layer: Sum, slot: int, inputs: int, dtype: np.dtype[Any], depth: int) -> Step:
    first, *others = (prepare(branch, inputs, dtype, depth + 1) for branch in layer.branches)
    width = layer.outputs(inputs)

    def step(batch: Batch, buffers: Buffers) -> Batch:
        out = buffers.batch(slot, len(batch), width)
        out[:, :width] = run(first, batch, buffers)[:, :width]
        for branch in others:
            out[:, :width] += run(branch, batch, buffers)[:, :width]
        return out

    return step
