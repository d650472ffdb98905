"""Interpolation from a lattice of nodes: along the rows of nodes first, and then between them.

Lanes run along a strip of neighbouring columns. For each strip, or each group of four rows, a
`span` gives the first node that it needs and how many, and `weights` has a row for each of those.
The vector at a node is `vectors[nodes[row, column]]`.
"""

from numpy import uint64, uintp

from geobatch.kernels import Numbers
from geobatch.kernels.jit import helper, kernel
from geobatch.kernels.lanes import (
    LANES,
    Lanes,
    greater,
    like,
    load,
    load_some,
    load_wide,
    multiply_add,
    square_root,
    store,
    store_some,
    store_where,
)
from geobatch.kernels.layers import DENSE_BYTES

GROUP = 4
"""How many rows of cells, or features, share each load."""

Each = tuple[Numbers, ...]
"""An array for each of the parts that are added up."""


@kernel
def fill_chunks(
    out: Numbers,
    sizes: Numbers,
    wanted: Numbers,
    vectors: Each,
    nodes: Each,
    x: tuple[Each, Each],
    y: tuple[Each, Each],
    lines: Each,
    sums: Numbers,
    strip_width: int,
    levels: float,
    normalize: bool,
) -> None:
    """Write the sum of the parts into `out[chunk row, chunk column, feature, row, column]`.

    Only cells whose bit is set in `wanted[row, strip]` are written. `sizes[:, row, strip]` receives
    each sum's largest value and its length. If `levels` is not zero, the largest is scaled to it.
    `lines` and `sums` are scratch tables, with room for a whole number of groups of features.
    """
    _, _, features, chunk_rows, chunk_columns = out.shape
    for strip in range(wanted.shape[1]):
        across, column = divmod(strip * strip_width, chunk_columns)
        previous = -1
        for group in range(len(wanted) // GROUP):
            top = group * GROUP
            if not wanted[top : top + GROUP, strip].any():
                continue
            for part in range(len(nodes)):
                spans, ring = y[0][part], lines[part]
                first, count = spans[group]
                left, terms = x[0][part][strip]
                ready = spans[previous].sum() if previous >= 0 else 0
                for row in range(max(first, ready), first + count):
                    near = nodes[part][row, left : left + terms]
                    _along_row(ring[row % len(ring)], vectors[part], near, x[1][part][strip])
                _between_rows(sums, ring, first, count, y[1][part][group], part > 0)
            previous = group
            for row in range(top, top + GROUP):
                cells, bits = sums[row - top, :features], uint64(wanted[row, strip])
                largest = _largest(sums[row - top])
                length = _length(cells) if normalize else like(sums, 1.0)
                store(sizes, (0, row, strip), largest)
                store(sizes, (1, row, strip), length)
                factor = levels / largest if levels else 1.0 / length
                down, inside = divmod(row, chunk_rows)
                for feature in range(features if bits else 0):
                    value = load(cells, feature) * factor
                    store_where(out, (down, across, feature, inside, column), value, bits)


@helper
def _along_row(line: Numbers, vectors: Numbers, near: Numbers, weights: Numbers) -> None:
    last = vectors.shape[1] - 1
    for first in range(0, len(line), GROUP):
        # Past the end, the last feature is simply computed again.
        i, j = uintp(first), uintp(min(first + 1, last))
        k, m = uintp(min(first + 2, last)), uintp(min(first + 3, last))
        a = b = c = d = like(line, 0.0)
        for term in range(uintp(len(near))):
            node, weight = uintp(near[term]), load(weights, term)
            a = multiply_add(vectors[node, i], weight, a)
            b = multiply_add(vectors[node, j], weight, b)
            c = multiply_add(vectors[node, k], weight, c)
            d = multiply_add(vectors[node, m], weight, d)
        store(line, first, a)
        store(line, first + 1, b)
        store(line, first + 2, c)
        store(line, first + 3, d)


@helper
def _between_rows(
    sums: Numbers, ring: Numbers, first: int, count: int, weights: Numbers, add: bool
) -> None:
    """Put four rows of cells into `sums`, or `add` them to it."""
    last = len(ring) - 1  # its length is a power of two
    for at in range(0, sums.shape[1] * LANES, DENSE_BYTES // sums.itemsize):
        a = b = c = d = like(load_wide(sums, 0, DENSE_BYTES), 0.0)
        if add:
            a, b = (
                load_wide(sums, (0, 0, at), DENSE_BYTES),
                load_wide(sums, (1, 0, at), DENSE_BYTES),
            )
            c, d = (
                load_wide(sums, (2, 0, at), DENSE_BYTES),
                load_wide(sums, (3, 0, at), DENSE_BYTES),
            )
        for term in range(count):
            line = load_wide(ring, ((first + term) & last, 0, at), DENSE_BYTES)
            a, b = multiply_add(weights[term, 0], line, a), multiply_add(weights[term, 1], line, b)
            c, d = multiply_add(weights[term, 2], line, c), multiply_add(weights[term, 3], line, d)
        store(sums, (0, 0, at), a)
        store(sums, (1, 0, at), b)
        store(sums, (2, 0, at), c)
        store(sums, (3, 0, at), d)


@helper
def _largest(cells: Numbers) -> Lanes:
    most = like(cells, 0.0)
    for first in range(0, len(cells), GROUP):
        one = greater(abs(load(cells, first)), abs(load(cells, first + 1)))
        other = greater(abs(load(cells, first + 2)), abs(load(cells, first + 3)))
        most = greater(most, greater(one, other))
    return most


@helper
def _length(cells: Numbers) -> Lanes:
    """As in PyTorch's `normalize`, no length is quite zero."""
    squares = like(cells, 0.0)
    for feature in range(len(cells)):
        squares = multiply_add(load(cells, feature), load(cells, feature), squares)
    return greater(square_root(squares), 1e-12)


@kernel
def subtract_interpolated(
    exact: Numbers, vectors: Numbers, nodes: Numbers, corners: Numbers, weights: Numbers
) -> None:
    """Turn the exact vectors at some points into the errors of interpolating them.

    A point's square of nodes starts at `corners[axis, point]`, and has `weights[axis, point]`.
    """
    width, taps = exact.shape[1], weights.shape[2]
    for point in range(len(exact)):
        top, left = corners[0, point], corners[1, point]
        for feature in range(0, width, LANES):
            total = like(vectors, 0.0)
            for y in range(taps):
                row = like(vectors, 0.0)
                for x in range(taps):
                    node = load_some(vectors, (nodes[top + y, left + x], feature), width - feature)
                    row = multiply_add(weights[1, point, x], node, row)
                total = multiply_add(weights[0, point, y], row, total)
            error = load_some(exact, (point, feature), width - feature) - total
            store_some(exact, (point, feature), error, width - feature)
