"""Searches of a tree of `trees.py` for what is nearest, on the unit sphere.

Distances are squared chords. Each search visits the nearer half of a node first, and starts from
what the query before it found, so queries should come in an order that keeps neighbours together.
The results do not depend on that order.
"""

import numpy as np
from numpy import uintp

from geobatch.kernels import Numbers
from geobatch.kernels.jit import helper, kernel

Index = np.uintp
"""Unsigned, which spares a check for counting from the end."""

MEAN, MEDIAN, STD, MIN, MAX, WEIGHTED_MEAN = range(6)
LEAF_POINTS = 32

_DEEPEST = 64
_MOST_TO_RANK = 256
_TINY = 1e-16  # 6 cm, squared


@helper
def _squared(x: float, y: float, z: float) -> float:
    return x * x + y * y + z * z


@helper
def _to_box(boxes: Numbers, node: Index, x: float, y: float, z: float) -> float:
    return _squared(
        max(boxes[node, 0] - x, x - boxes[node, 3], 0.0),
        max(boxes[node, 1] - y, y - boxes[node, 4], 0.0),
        max(boxes[node, 2] - z, z - boxes[node, 5], 0.0),
    )


@helper
def _push_halves(
    nodes: Numbers,
    gaps: Numbers,
    depth: int,
    node: Index,
    boxes: Numbers,
    links: Numbers,
    at: Numbers,
) -> None:
    """Put a node's halves on the stack, with the nearer on top."""
    one, other = node + uintp(1), uintp(links[node + uintp(1), 2])
    near, far = _to_box(boxes, one, at[0], at[1], at[2]), _to_box(boxes, other, at[0], at[1], at[2])
    swap = far < near
    nodes[depth], gaps[depth] = (one, near) if swap else (other, far)
    nodes[depth + 1], gaps[depth + 1] = (other, far) if swap else (one, near)


@helper
def _arc(squared_chord: float) -> float:
    return float(2 * np.arcsin(min(np.sqrt(squared_chord) / 2, 1.0)))


@kernel
def least_rows(rows: Numbers, links: Numbers) -> Numbers:
    """Return the least of the rows under each node."""
    least = np.empty(len(links), np.int64)
    for node in range(len(links) - 1, -1, -1):
        if links[node, 2] == node + 1:
            least[node] = rows[links[node, 0] : links[node, 1]].min()
        else:
            least[node] = min(least[node + 1], least[links[node + 1, 2]])
    return least


@helper
def _keep_nearest(found: Numbers, which: Numbers, count: int, k: int, rows: Numbers) -> int:
    """Sort the first `count` of row 0 by distance and then by table row, and keep at most `k`.

    Rows 1 and 2 of both arrays are scratch.
    """
    for i in range(count):
        found[1, i], which[1, i], which[2, i] = found[0, i], which[0, i], rows[which[0, i]]
    if count > _MOST_TO_RANK:
        by_row = np.argsort(which[2, :count])
        order = by_row[np.argsort(found[1, :count][by_row], kind="mergesort")]
        for i in range(min(count, k)):
            found[0, i], which[0, i] = found[1, order[i]], which[1, order[i]]
        return min(count, k)
    # Counting what comes before each one has no branch, so it beats sorting so few.
    padded = (count + 15) // 16 * 16
    found[1, count:padded] = np.inf
    for i in range(uintp(count)):
        distance, row, rank = found[1, i], which[2, i], 0
        for j in range(uintp(padded)):
            rank += (found[1, j] < distance) | ((found[1, j] == distance) & (which[2, j] < row))
        found[0, rank], which[0, rank] = distance, which[1, i]
    return min(count, k)


@helper
def _gather(
    found: Numbers,
    which: Numbers,
    nodes: Numbers,
    gaps: Numbers,
    tree: tuple[Numbers, Numbers, Numbers, Numbers, Numbers],
    at: Numbers,
    own_row: int,
    limit: float,
    k: int,
) -> int:
    """List the points within a limit, in no order. It may leave out all but the nearest `k`."""
    points, rows, boxes, links, least = tree
    x, y, z, count, depth, last_row = at[0], at[1], at[2], 0, 1, np.iinfo(np.int64).max
    nodes[0], gaps[0] = 0, 0.0
    while depth:
        depth -= 1
        node, gap = uintp(nodes[depth]), gaps[depth]
        # The second test spares a look at each of many rows at one place.
        if gap > limit * (1 + 1e-12) or (gap == limit and least[node] > last_row):
            continue
        if links[node, 2] != node + uintp(1):
            _push_halves(nodes, gaps, depth, node, boxes, links, at)
            depth += 2
            continue
        for item in range(uintp(links[node, 0]), uintp(links[node, 1])):
            distance = _squared(points[0, item] - x, points[1, item] - y, points[2, item] - z)
            found[0, uintp(count)], which[0, uintp(count)] = distance, item
            count += (distance <= limit) & (rows[item] != own_row)
        if count > 2 * k + 8:
            count = _keep_nearest(found, which, count, k, rows)
            limit, last_row = found[0, k - 1], rows[which[0, k - 1]]
    return count


@helper
def _summarise(
    out: Numbers,
    found: Numbers,
    which: Numbers,
    count: int,
    values: Numbers,
    stats: Numbers,
    metre: float,
) -> None:
    """Write each statistic of each column of `values`, over the points that have a value."""
    for column in range(values.shape[1]):
        known, total, cells, weights = 0, 0.0, found[1], found[2]
        for i in range(uintp(count)):
            value = values[uintp(which[0, i]), column]
            cells[uintp(known)], weights[uintp(known)] = value, found[0, i]
            known += value == value
            total += value if value == value else 0.0
        for number in range(len(stats)):
            stat, result = stats[number], total / known
            if known and stat == MEDIAN:
                result = np.median(cells[:known])
            elif known and stat in (MIN, MAX):
                result = cells[:known].min() if stat == MIN else cells[:known].max()
            elif known and stat == STD:
                squares = 0.0
                for i in range(known):
                    squares += (cells[i] - result) ** 2
                result = np.sqrt(squares / known)
            elif known and stat == WEIGHTED_MEAN:
                above = below = 0.0
                for i in range(known):
                    weight = 1 / max(_arc(weights[i]), metre)
                    above, below = above + weight * cells[i], below + weight
                result = above / below
            out[column * len(stats) + number] = result


@kernel
def summarise_neighbours(
    out: Numbers,
    queries: Numbers,
    own_rows: Numbers,
    order: Numbers,
    tree: tuple[Numbers, Numbers, Numbers, Numbers, Numbers],
    values: Numbers,
    ks: Numbers,
    limits: Numbers,
    stats: Numbers,
    radius: float,
) -> None:
    """Write the statistics and the k-th distance for each k, then the statistics for each limit.

    `tree` holds `points[3, item]`, each one's table row, the boxes, the links and `least_rows`.
    """
    most, width = ks.max() if len(ks) else 0, values.shape[1] * len(stats)
    room = max(len(values) * (len(limits) > 0), 2 * most + 8) + LEAF_POINTS + 16
    found, which = np.empty((3, room)), np.empty((3, room), np.int64)
    nodes, gaps, limit = np.empty(_DEEPEST, np.int64), np.empty(_DEEPEST), np.inf
    for query in order:
        at, own, row, column = queries[query], own_rows[query], out[query], 0
        if most:
            count = _gather(found, which, nodes, gaps, tree, at, own, limit, most)
            if count < most:
                count = _gather(found, which, nodes, gaps, tree, at, own, 2.5 * limit, most)
            if count < most:
                count = _gather(found, which, nodes, gaps, tree, at, own, np.inf, most)
            count = _keep_nearest(found, which, count, most, tree[1])
            limit = 1.4 * found[0, count - 1] + _TINY if count == most else np.inf
            for k in ks:
                _summarise(row[column:], found, which, min(k, count), values, stats, 1 / radius)
                row[column + width] = radius * _arc(found[0, k - 1]) if k <= count else np.nan
                column += width + 1
        for within in limits:
            count = _gather(found, which, nodes, gaps, tree, at, own, within, len(values))
            _summarise(row[column:], found, which, count, values, stats, 1 / radius)
            column += width


@helper
def _to_arc(arcs: Numbers, arc: Index, x: float, y: float, z: float) -> float:
    """An arc is its two ends, the normal of its plane, and the tangent inwards at each end."""
    ends = min(
        _squared(arcs[arc, 0] - x, arcs[arc, 1] - y, arcs[arc, 2] - z),
        _squared(arcs[arc, 3] - x, arcs[arc, 4] - y, arcs[arc, 5] - z),
    )
    beside = (arcs[arc, 9] * x + arcs[arc, 10] * y + arcs[arc, 11] * z > 0) & (
        arcs[arc, 12] * x + arcs[arc, 13] * y + arcs[arc, 14] * z > 0
    )
    if not beside:
        return ends
    sine = (arcs[arc, 6] * x + arcs[arc, 7] * y + arcs[arc, 8] * z) ** 2
    return float(min(ends, 2 * sine / (1 + np.sqrt(max(1 - sine, 0.0)))))


@kernel
def measure_to_arcs(
    out: Numbers,
    queries: Numbers,
    order: Numbers,
    arcs: Numbers,
    boxes: Numbers,
    links: Numbers,
    root: int,
    radius: float,
) -> None:
    """Write the distance from each query in `order` to the nearest arc of one tree."""
    nodes, gaps, nearest = np.empty(_DEEPEST, np.int64), np.empty(_DEEPEST), uintp(links[root, 0])
    for query in order:
        at = queries[query]
        x, y, z, depth = at[0], at[1], at[2], 1
        best, nodes[0], gaps[0] = _to_arc(arcs, nearest, x, y, z), root, 0.0
        while depth:
            depth -= 1
            node = uintp(nodes[depth])
            if gaps[depth] >= best:
                continue
            if links[node, 2] != node + uintp(1):
                _push_halves(nodes, gaps, depth, node, boxes, links, at)
                depth += 2
                continue
            for arc in range(links[node, 0], links[node, 1]):
                distance = _to_arc(arcs, uintp(arc), x, y, z)
                if distance < best:
                    best, nearest = distance, uintp(arc)
        out[query] = radius * _arc(best)
