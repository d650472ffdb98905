"""Interpolation from a lattice of nodes: along the rows of nodes first, and then between them.

Lanes run along a strip of neighbouring columns. For each strip, or each group of four rows, a
`span` gives the first node that it needs and how many, and `weights` has a row for each of those.
"""

from numpy import uint64, uintp

from geobatch.kernels.jit import helper, kernel
from geobatch.kernels.lanes import (
    LANES,
    Lanes,
    greater,
    like,
    load,
    load_some,
    multiply_add,
    square_root,
    store,
    store_some,
    store_where,
)
from geobatch.kernels.separable import Numbers

GROUP = 4
"""Rows of cells that share each load."""

Each = tuple[Numbers, ...]
"""An array for each of the parts that are added up."""


@kernel
def fill_chunks(
    out: Numbers,
    sizes: Numbers,
    wanted: Numbers,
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
    `lines` and `sums` are scratch tables.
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
                ready = spans[previous].sum() if previous >= 0 else 0
                for row in range(max(first, ready), first + count):
                    line = ring[row % len(ring)]
                    _along_row(line, nodes[part][row], x[0][part][strip], x[1][part][strip])
                largest = _between_rows(sums, ring, first, count, y[1][part][group], part > 0)
            previous = group
            for row in range(top, top + GROUP):
                vectors, bits = sums[row - top], uint64(wanted[row, strip])
                length = _length(vectors) if normalize else like(sums, 1.0)
                store(sizes, (0, row, strip), largest[row - top])
                store(sizes, (1, row, strip), length)
                factor = levels / largest[row - top] if levels else 1.0 / length
                down, inside = divmod(row, chunk_rows)
                for feature in range(features if bits else 0):
                    value = load(vectors, feature) * factor
                    store_where(out, (down, across, feature, inside, column), value, bits)


@helper
def _along_row(line: Numbers, nodes: Numbers, span: Numbers, weights: Numbers) -> None:
    for feature in range(uintp(len(line))):
        total = like(line, 0.0)
        for term in range(uintp(span[1])):
            total = multiply_add(nodes[uintp(span[0]) + term, feature], load(weights, term), total)
        store(line, feature, total)


@helper
def _between_rows(
    sums: Numbers, ring: Numbers, first: int, count: int, weights: Numbers, add: bool
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Put four rows of vectors into `sums`, or `add` them, and return their largest values."""
    zero, last = like(sums, 0.0), len(ring) - 1  # its length is a power of two
    most_a = most_b = most_c = most_d = zero
    for feature in range(sums.shape[1]):
        a = b = c = d = zero
        if add:
            a, b = load(sums, (0, feature)), load(sums, (1, feature))
            c, d = load(sums, (2, feature)), load(sums, (3, feature))
        for term in range(uintp(count)):
            line = load(ring, ((first + term) & last, feature))
            a, b = multiply_add(weights[term, 0], line, a), multiply_add(weights[term, 1], line, b)
            c, d = multiply_add(weights[term, 2], line, c), multiply_add(weights[term, 3], line, d)
        store(sums, (0, feature), a)
        store(sums, (1, feature), b)
        store(sums, (2, feature), c)
        store(sums, (3, feature), d)
        most_a, most_b = greater(most_a, abs(a)), greater(most_b, abs(b))
        most_c, most_d = greater(most_c, abs(c)), greater(most_d, abs(d))
    return most_a, most_b, most_c, most_d


@helper
def _length(vectors: Numbers) -> Lanes:
    """As in PyTorch's `normalize`, no length is quite zero."""
    squares = like(vectors, 0.0)
    for feature in range(len(vectors)):
        squares = multiply_add(load(vectors, feature), load(vectors, feature), squares)
    return greater(square_root(squares), 1e-12)


@kernel
def subtract_interpolated(
    exact: Numbers, nodes: Numbers, corners: Numbers, weights: Numbers
) -> None:
    """Turn the exact vectors at some points into the errors of interpolating them.

    A point's square of nodes starts at `corners[axis, point]`, and has `weights[axis, point]`.
    """
    width, taps = exact.shape[1], weights.shape[2]
    for point in range(len(exact)):
        top, left = corners[0, point], corners[1, point]
        for feature in range(0, width, LANES):
            total = like(nodes, 0.0)
            for y in range(taps):
                row = like(nodes, 0.0)
                for x in range(taps):
                    node = load_some(nodes, (top + y, left + x, feature), width - feature)
                    row = multiply_add(weights[1, point, x], node, row)
                total = multiply_add(weights[0, point, y], row, total)
            error = load_some(exact, (point, feature), width - feature) - total
            store_some(exact, (point, feature), error, width - feature)
