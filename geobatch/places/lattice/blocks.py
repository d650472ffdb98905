"""Fill one block from a lattice. Cells that fail their check get a finer one, or exact values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch import quantise
from geobatch.encoders.learned.base import LearnedEncoder
from geobatch.encoders.learned.steps import aligned, round_up
from geobatch.geometry.grid import Grid
from geobatch.kernels.lanes import LANES, WRITES_HALF, storable
from geobatch.kernels.lattice import GROUP, fill_chunks
from geobatch.places.lattice.axes import Flags
from geobatch.places.lattice.samples import Nodes, Sample, Window, exact_sample
from geobatch.settings import Value
from geobatch.store.chunked import ChunkedBlock
from geobatch.store.layout import Region, ShardedArray

PAYS = 0.8
"""The most nodes and checks for each cell at which a lattice is still worth having."""


class Lattice(Value):
    """How a feature is interpolated. Each list has an entry for each part of its encoder."""

    strides: tuple[int, ...]
    """The most cells from one node to the next. A part with a stride of 1 is computed exactly."""
    taps: tuple[int, ...]
    """How many nodes along each axis a cell is interpolated from."""


def interpolate(
    encoder: LearnedEncoder,
    lattice: Lattice,
    grid: Grid,
    array: ShardedArray,
    region: Region,
    kept: Flags,
) -> tuple[ChunkedBlock, NDArray[np.float32]]:
    """Return the kept cells as they are stored, and int8's scales, NaN where one is missing."""
    block = _Block(encoder, grid, array, region, kept)
    strides, wanted, exact = list(lattice.strides), kept, np.zeros_like(kept)
    samples: dict[int, Sample] = {}
    while wanted.any():
        nodes = {
            index: Nodes(grid, block.window, wanted, stride, lattice.taps[index])
            for index, stride in enumerate(strides)
            if stride > 1 and index not in samples
        }
        for index, needed in nodes.items():
            if needed.evaluations > PAYS * np.count_nonzero(wanted):
                strides[index] = 1
        if max(strides) == 1:
            break
        for index, part in enumerate(encoder.parts):
            if index not in samples and strides[index] > 1:
                samples[index] = nodes[index].sample(part, normalize=encoder.normalize)
            elif index not in samples:
                samples[index] = exact_sample(part, grid, block.window, wanted)
        wanted, hopeless = block.fill([samples[index] for index in range(len(strides))], wanted)
        exact |= hopeless
        torn = [index for index in samples if (wanted & ~samples[index].usable).any()]
        if any(strides[index] == 1 for index in torn):
            break
        for index in torn or [max(samples, key=lambda index: samples[index].bound)]:
            strides[index] = max(strides[index] // 2, 1)
            del samples[index]
    samples.clear()  # to make room for the exact vectors
    block.fill_exactly(exact | wanted)
    block.values.missing = int(np.isnan(block.scales).sum())
    return block.values, block.scales


class _Block:
    def __init__(
        self, encoder: LearnedEncoder, grid: Grid, array: ShardedArray, region: Region, kept: Flags
    ) -> None:
        self._encoder, self._grid = encoder, grid
        self.window: Window = region[grid.y.dim], region[grid.x.dim]
        dtype = "float32" if array.dtype == "float16" and not WRITES_HALF else array.dtype
        self.values = ChunkedBlock(array, region, dtype, whole=bool(kept.all()))
        self.scales = np.full(kept.shape, np.nan, np.float32)

    def fill(self, samples: Sequence[Sample], wanted: Flags) -> tuple[Flags, Flags]:
        """Write the wanted cells. Return those that need a finer lattice, and exact values."""
        encoder = self._encoder
        largest, lengths = self._write(samples, wanted)
        allowed = largest * encoder.error_bound
        bound, noise = sum(one.bound for one in samples), sum(one.noise for one in encoder.parts)
        usable = np.logical_and.reduce([wanted, *(one.usable for one in samples)])
        with np.errstate(all="ignore"):  # the sizes of cells that are not wanted mean nothing
            stored = largest / lengths
            # The exact values of a vector that is too large for its type raise the usual error.
            sound = (noise < allowed) & (stored < 0.99 * np.finfo(encoder.output_dtype).max)
            passed = usable & sound & (bound < allowed)
            np.divide(stored, quantise.LEVELS, out=self.scales, where=passed, casting="same_kind")
        smallest = float(largest.min(where=passed, initial=np.inf))
        if passed.any():
            found = sum(one.error for one in samples) / smallest
            self.values.error = max(self.values.error, found)
        return wanted & ~(passed | (usable & ~sound)), usable & ~sound

    def fill_exactly(self, cells: Flags) -> None:
        if not cells.any():
            return
        rows, columns = np.nonzero(cells)
        top, left = (side.start for side in self.window)
        lon, lat = self._grid.lonlat_on_map(rows + top, columns + left)
        vectors = self._encoder.encode(lon=lon, lat=lat)
        if self._encoder.dtype == "int8":
            vectors, self.scales[cells] = quantise.quantise(vectors, axis=-1)
        else:
            self.scales[cells] = np.where(np.isnan(vectors).all(axis=1), np.nan, 1)
        self.values.put(rows, columns, vectors)

    def _write(self, samples: Sequence[Sample], wanted: Flags) -> NDArray[Any]:
        """Return each cell's largest value and its length, before it was normalised or rounded."""
        out, (height, width) = self.values.chunks, wanted.shape
        dtype, features = samples[0].vectors.dtype, round_up(out.shape[2], GROUP)
        # No strip may leave its chunk.
        strip = next(n for n in range(LANES, 0, -1) if out.shape[1] == 1 or out.shape[4] % n == 0)
        flags = np.pad(wanted, [(0, -height % GROUP), (0, -width % strip)])
        bits = np.zeros((len(flags), flags.shape[1] // strip, 2), np.uint8)
        bits[..., : -(-strip // 8)] = np.packbits(
            flags.reshape(len(flags), -1, strip), axis=2, bitorder="little"
        )
        x = [sample.columns.grouped(strip, LANES, dtype) for sample in samples]
        y = [sample.rows.grouped(GROUP, GROUP, dtype) for sample in samples]
        rings = [1 << (weights.shape[1] - 1).bit_length() for _, weights in y]
        sizes = np.zeros((2, *bits.shape[:2], LANES), dtype)
        fill_chunks(
            storable(out),
            sizes,
            bits.view("<u2")[..., 0],
            tuple(sample.vectors for sample in samples),
            tuple(sample.nodes for sample in samples),
            tuple(zip(*x, strict=True)),  # type: ignore[arg-type]
            tuple(zip(*y, strict=True)),  # type: ignore[arg-type]
            tuple(aligned((rows, features, LANES), dtype) for rows in rings),
            aligned((GROUP, features, LANES), dtype),
            strip,
            float(quantise.LEVELS * (out.dtype == np.int8)),
            self._encoder.normalize,
        )
        return sizes[..., :strip].reshape(2, len(flags), -1)[:, :height, :width]
