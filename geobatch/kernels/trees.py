"""A k-d tree of boxes, and the count of points within a distance.

Nodes are in depth-first order, and each knows where its subtree ends, so a search needs no stack.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from geobatch.kernels.jit import helper, kernel

Numbers = NDArray[Any]

_BATCH = 512


class Forest(NamedTuple):
    """One tree for each group of items."""

    order: Numbers
    """The items, as the leaves hold them."""
    boxes: Numbers
    """Each node's lowest corner, then its highest."""
    links: Numbers
    """Each node's first item, the item after its last, and the node after its subtree."""
    roots: Numbers
    """Each group's first node, then the number of nodes."""


def build_tree(low: Numbers, high: Numbers, groups: Numbers, leaf_size: int) -> Forest:
    """Index boxes that come sorted by group. `groups` holds each one's first, then their number."""
    room = 2 * (len(low) // leaf_size + len(groups))
    items, order = np.ascontiguousarray(np.hstack([low, high])), np.arange(len(low))
    boxes, links = np.empty((room, items.shape[1])), np.empty((room, 3), np.uint32)
    nodes = _split(items, order, groups, leaf_size, boxes, links)
    starts = links[:nodes, 0].copy()
    links[:nodes, 2] = starts.searchsorted(links[:nodes, 1])
    return Forest(order, boxes[:nodes], links[:nodes], starts.searchsorted(groups))


@helper
def _partition(
    items: Numbers, order: Numbers, first: int, last: int, middle: int, axis: int
) -> None:
    """Move the items whose centres are lowest along an axis ahead of `middle`."""
    far = axis + items.shape[1] // 2
    while first < last:
        pivot, i, j = items[middle, axis] + items[middle, far], first, last
        while i <= j:
            while items[i, axis] + items[i, far] < pivot:
                i += 1
            while items[j, axis] + items[j, far] > pivot:
                j -= 1
            if i <= j:
                for side in range(items.shape[1]):
                    items[i, side], items[j, side] = items[j, side], items[i, side]
                order[i], order[j] = order[j], order[i]
                i, j = i + 1, j - 1
        first, last = i if j < middle else first, j if middle < i else last


@kernel
def _split(
    items: Numbers, order: Numbers, groups: Numbers, leaf_size: int, boxes: Numbers, links: Numbers
) -> int:
    axes, node = items.shape[1] // 2, 0
    stops = np.empty(64, np.int64)  # of the nodes that are yet to be written
    for group in range(len(groups) - 1):
        start, stops[0], depth = groups[group], groups[group + 1], 0
        while start < stops[0]:
            stop, widest, box = stops[depth], 0, boxes[node]
            for axis in range(axes):
                low, high = np.inf, -np.inf
                for item in range(start, stop):
                    low, high = min(low, items[item, axis]), max(high, items[item, axes + axis])
                box[axis], box[axes + axis] = low, high
                if high - low > box[axes + widest] - box[widest]:
                    widest = axis
            links[node, 0], links[node, 1] = start, stop
            node += 1
            if stop - start <= leaf_size:
                start = stop
                while depth and stops[depth] == start:
                    depth -= 1
            else:  # between whole leaves, so that only a group's last one is short
                middle = start + (stop - start + leaf_size - 1) // leaf_size // 2 * leaf_size
                _partition(items, order, start, stop - 1, middle, widest)
                depth += 1
                stops[depth] = middle
    return node


@helper
def _count_leaf(points: Numbers, start: int, stop: int, x: Any, y: Any, z: Any, limit: Any) -> int:
    count = 0
    for item in range(np.uintp(start), np.uintp(stop)):
        squared = (points[0, item] - x) ** 2 + (points[1, item] - y) ** 2
        count += squared + (points[2, item] - z) ** 2 <= limit
    return count


@kernel
def count_within(
    out: Numbers,
    queries: Numbers,
    order: Numbers,
    points: Numbers,
    boxes: Numbers,
    links: Numbers,
    roots: Numbers,
    limits: Numbers,
) -> None:
    """Count each group's `points[3, item]` within each squared distance of `queries[query, 3]`.

    Taken in an `order` that keeps neighbours together, queries find the tree in the cache and
    their branches predicted.
    """
    for first in range(0, len(order), _BATCH):
        for column in range(out.shape[1]):
            group, ring = divmod(column, len(limits))
            limit, root, end = limits[ring], np.uintp(roots[group]), np.uintp(roots[group + 1])
            for position in range(first, min(first + _BATCH, len(order))):
                query, count, node = order[position], 0, root
                x, y, z = queries[query, 0], queries[query, 1], queries[query, 2]
                while node < end:
                    nearest = farthest = 0.0
                    for axis, value in enumerate((x, y, z)):
                        below, above = boxes[node, axis] - value, value - boxes[node, axis + 3]
                        nearest += max(below, above, 0.0) ** 2
                        farthest += min(below, above) ** 2
                    start, stop, after = links[node, 0], links[node, 1], np.uintp(links[node, 2])
                    node += np.uintp(1)
                    if nearest > limit:
                        node = after
                    elif farthest <= limit:
                        count, node = count + int(stop) - int(start), after
                    elif node == after:
                        count += _count_leaf(points, start, stop, x, y, z, limit)
                out[query, column] = count
