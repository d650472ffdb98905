"""Features that are a longitude term times a latitude factor, or a sum of such products.

The point kernels work on sixteen points at a time, one in each lane. They collect a run of
features in `staged`, a row for each, and `write_staged` moves them to the output.
"""

from numpy import uintp

from geobatch.kernels import Numbers
from geobatch.kernels.jit import helper, kernel
from geobatch.kernels.lanes import (
    LANES,
    Lanes,
    like,
    load,
    load_some,
    multiply_add,
    store,
    store_some,
    transpose,
)
from geobatch.kernels.trigonometry import sin_cos

RUN = 256
"""Features staged at a time: few enough to stay in the first-level cache."""

ROWS_PER_FREQUENCY = 3
"""A table of waves holds each frequency's sine, cosine and negated sine."""


@helper
def load_turns(degrees: Numbers, point: int) -> Lanes:
    # A true division keeps the poles and the antimeridian exact.
    return load_some(degrees, point, len(degrees) - point) / 360.0


@helper
def write_staged(
    out: Numbers, feature_major: bool, point: int, feature: int, staged: Numbers, count: int
) -> None:
    """Move `count` features to `out`, which is `(features, points)` if `feature_major`."""
    if feature_major:
        for row in range(count):
            store_some(out, (feature + row, point), load(staged, row), out.shape[1] - point)
        return
    for row in range(0, count, LANES):
        transpose(staged, row)
    for lane in range(LANES):
        if point + lane < len(out):
            for row in range(0, count, LANES):
                store_some(
                    out, (point + lane, feature + row), load(staged, row + lane), count - row
                )


@kernel
def fill_waves(
    out: Numbers,
    feature_major: bool,
    lon: Numbers,
    lat: Numbers,
    frequencies: Numbers,
    lon_count: int,
    rows: Numbers,
    table: Numbers,
    staged: Numbers,
) -> None:
    """Write sums of products of waves.

    The first `lon_count` frequencies apply to longitude and the rest to latitude. `table` takes
    the waves of frequency zero and then theirs. `rows[product, axis, feature]` points into it.
    """
    width = rows.shape[2]
    store(table, 0, 0.0)
    store(table, 1, 1.0)
    for point in range(0, len(lon), LANES):
        x, y = load_turns(lon, point), load_turns(lat, point)
        for index in range(len(frequencies)):
            sine, cosine = sin_cos((x if index < lon_count else y) * frequencies[index], table)
            row = ROWS_PER_FREQUENCY * (index + 1)
            store(table, row, sine)
            store(table, row + 1, cosine)
            store(table, row + 2, -sine)
        for first in range(0, width, RUN):
            count = RUN if first + RUN < width else width - first
            for row in range(count):
                feature = uintp(first + row)
                value = load(table, rows[0, 0, feature]) * load(table, rows[0, 1, feature])
                if len(rows) > 1:
                    term, factor = (
                        load(table, rows[1, 0, feature]),
                        load(table, rows[1, 1, feature]),
                    )
                    value = multiply_add(term, factor, value)
                store(staged, row, value)
            write_staged(out, feature_major, point, first, staged, count)


@kernel
def fill_grid(
    out: Numbers, top: int, left: int, terms: Numbers, factors: Numbers, pairing: Numbers
) -> None:
    """Write a window of `out[feature, y, x]` from the tables of its two axes.

    Those are `terms[term, x]` and `factors[product, feature, y]`, and `pairing[product, feature]`
    names the term that goes with each factor. There are one or two products.
    """
    columns = terms.shape[1]
    for feature in range(len(out)):
        first, second = pairing[0, feature], pairing[-1, feature]
        for y in range(factors.shape[2]):
            factor = like(terms, factors[0, feature, y])
            other_factor = like(terms, factors[-1, feature, y])
            for x in range(0, columns, LANES):
                value = load_some(terms, (first, x), columns - x) * factor
                if len(pairing) > 1:
                    term = load_some(terms, (second, x), columns - x)
                    value = multiply_add(term, other_factor, value)
                store_some(out, (feature, top + y, left + x), value, columns - x)
