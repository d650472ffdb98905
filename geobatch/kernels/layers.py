"""The layers of a network, on a batch that has a row for each point.

BLAS would repack the weights at every call, start threads of its own and round a point according
to its place in the batch. Here weights are packed once into `panels[panel, input, output]`, and
every sum runs in the order of its inputs. A batch's rows may be longer than their values.
"""

from numpy import uint64, uintp

from geobatch.kernels import Numbers
from geobatch.kernels.jit import helper, kernel
from geobatch.kernels.lanes import (
    AVX512,
    LANES,
    Lanes,
    greater,
    like,
    load,
    load_wide,
    lowest_bit,
    multiply_add,
    nonzero_bits,
    prefetch,
    store,
    store_some,
)
from geobatch.kernels.separable import RUN, write_staged
from geobatch.kernels.trigonometry import sin_cos

# The width of a panel, such that the sums in progress fit in the vector registers.
DENSE_BYTES = 256 if AVX512 else 64
SPARSE_BYTES = 512 if AVX512 else 256

BLOCK = 64
"""Inputs that `multiply_sparse` takes at a time. Their weights fit in the first-level cache."""
_BLOCK_LINES = BLOCK * SPARSE_BYTES // 64

IDENTITY, RELU, SINE = range(3)


@helper
def _zeros(model: Numbers) -> Lanes:
    return like(load_wide(model, 0, DENSE_BYTES), 0.0)


@kernel
def multiply(out: Numbers, batch: Numbers, panels: Numbers) -> None:
    """Write `batch @ weights`. Six points share each load of weights."""
    last = len(batch) - 1
    for panel in range(len(panels)):
        column = panel * panels.shape[2]
        for first in range(0, len(batch), 6):
            # Past the end, the last point is simply computed again.
            a, b, c = uintp(first), uintp(min(first + 1, last)), uintp(min(first + 2, last))
            d, e = uintp(min(first + 3, last)), uintp(min(first + 4, last))
            f = uintp(min(first + 5, last))
            sum_a = sum_b = sum_c = sum_d = sum_e = sum_f = _zeros(panels)
            for k in range(uintp(panels.shape[1])):
                weights = load_wide(panels, (panel, k), DENSE_BYTES)
                sum_a = multiply_add(batch[a, k], weights, sum_a)
                sum_b = multiply_add(batch[b, k], weights, sum_b)
                sum_c = multiply_add(batch[c, k], weights, sum_c)
                sum_d = multiply_add(batch[d, k], weights, sum_d)
                sum_e = multiply_add(batch[e, k], weights, sum_e)
                sum_f = multiply_add(batch[f, k], weights, sum_f)
            store(out, (a, column), sum_a)
            store(out, (b, column), sum_b)
            store(out, (c, column), sum_c)
            store(out, (d, column), sum_d)
            store(out, (e, column), sum_e)
            store(out, (f, column), sum_f)


@kernel
def split_into_blocks(blocks: Numbers, active: Numbers, batch: Numbers, inputs: int) -> None:
    """Copy a batch to `blocks[block, point]`, and mark what is not zero in `active`'s bits."""
    for point in range(len(batch)):
        for block in range(len(blocks)):
            bits = uint64(0)
            for lane in range(0, BLOCK, LANES):
                values = load(batch, (point, block * BLOCK + lane))
                store(blocks, (block, point, lane), values)
                bits |= nonzero_bits(values) << uint64(lane)
            padding = uint64(max((block + 1) * BLOCK - inputs, 0))
            active[block, point] = bits << padding >> padding


@kernel
def multiply_sparse(
    out: Numbers, blocks: Numbers, active: Numbers, panels: Numbers, sums: Numbers
) -> None:
    """Give the same bits as `multiply`, but skip zeros. A ReLU leaves more of them than not."""
    line = 64 // panels.itemsize
    for panel in range(len(panels)):
        for block in range(len(blocks)):
            values, weights = blocks[block], panels[panel, block * BLOCK :]
            for point in range(uintp(len(out))):
                # Large layers exceed the caches, so fetch the next block while this one is used.
                if point < _BLOCK_LINES // 2:
                    prefetch(weights, (BLOCK, 2 * point * line))
                    prefetch(weights, (BLOCK, 2 * point * line + line))
                total = load_wide(sums, point, SPARSE_BYTES)
                if block == 0:
                    total = like(total, 0.0)
                bits = active[block, point]
                while bits:
                    k = lowest_bit(bits)
                    bits &= bits - uint64(1)
                    row = load_wide(weights, k, SPARSE_BYTES)
                    total = multiply_add(values[point, k], row, total)
                if block < len(blocks) - 1:
                    store(sums, point, total)
                else:
                    store(out, (point, panel * panels.shape[2]), total)


@kernel
def activate(batch: Numbers, bias: Numbers, function: int) -> None:
    """Add the bias and apply the activation, in place. `SINE` takes turns."""
    for point in range(len(batch)):
        for column in range(0, len(bias), LANES):
            value = load(batch, (point, column)) + load(bias, column)
            if function == RELU:
                value = greater(value, 0.0)
            elif function == SINE:
                value, _ = sin_cos(value, value)
            store(batch, (point, column), value)


@kernel
def fill_fourier(out: Numbers, batch: Numbers, cycles: Numbers, count: int) -> None:
    """Write `count` cosines, then the sines, of the turns `batch @ cycles`, which are float64."""
    for point in range(len(batch)):
        for column in range(0, count, LANES):
            turns = like(cycles, 0.0)
            for k in range(len(cycles)):
                turns = multiply_add(batch[point, k], load(cycles, (k, column)), turns)
            sine, cosine = sin_cos(turns, out)
            store_some(out, (point, column), cosine, count - column)
            store_some(out, (point, count + column), sine, count - column)


@kernel
def fold(
    out: Numbers, panels: Numbers, factors: Numbers, features: Numbers, starts: Numbers
) -> None:
    """Write `out[row]`: panels whose inputs are the longitude terms, for each row of latitude.

    Entries `starts[term]` to `starts[term + 1]` of `factors[row]` multiply that term, and of
    `features` name the inputs of `panels` that the products belong to.
    """
    for panel in range(len(panels)):
        for term in range(len(starts) - 1):
            for row in range(len(factors)):
                total = _zeros(panels)
                for k in range(uintp(starts[term]), uintp(starts[term + 1])):
                    weights = load_wide(panels, (panel, features[k]), DENSE_BYTES)
                    total = multiply_add(factors[row, k], weights, total)
                store(out, (row, panel, term), total)


@kernel
def interpolate(out: Numbers, table: Numbers, corners: Numbers, shares: Numbers) -> None:
    """Write weighted sums over squares of the vectors `table[y, x]`.

    A point's square starts at `corners[axis, point]`, and is weighted by `shares[axis, point]`.
    """
    size = shares.shape[2]
    for point in range(len(out)):
        top, left = corners[0, point], corners[1, point]
        for column in range(0, table.shape[2], DENSE_BYTES // table.itemsize):
            total = _zeros(table)
            for y in range(size):
                row = _zeros(table)
                for x in range(size):
                    vector = load_wide(table, (top + y, left + x, column), DENSE_BYTES)
                    row = multiply_add(shares[1, point, x], vector, row)
                total = multiply_add(shares[0, point, y], row, total)
            store(out, (point, column), total)


@kernel
def write_rows(out: Numbers, places: Numbers, batch: Numbers) -> None:
    """Copy a batch to those rows of `out[point, feature]`."""
    width = out.shape[1]
    for point in range(len(batch)):
        for column in range(0, width, LANES):
            store_some(out, (places[point], column), load(batch, (point, column)), width - column)


@kernel
def write_columns(out: Numbers, start: int, batch: Numbers, staged: Numbers) -> None:
    """Copy a batch to the columns of `out[feature, point]` from `start` on."""
    for feature in range(0, len(out), LANES):
        for first in range(0, len(batch), RUN):
            count = min(RUN, len(batch) - first)
            for row in range(count):
                store(staged, row, load(batch, (first + row, feature)))
            write_staged(out, False, feature, start + first, staged, count)
