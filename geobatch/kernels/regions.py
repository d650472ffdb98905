"""Which polygon holds each point.

A tree finds the polygons whose boxes hold it. Each polygon's edges are sorted into horizontal
bands, so that a ray from the point meets only a few.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uintp
from numpy.typing import NDArray

from geobatch.kernels.jit import helper, kernel
from geobatch.kernels.trees import build_tree

Numbers = NDArray[Any]


class PolygonIndex(NamedTuple):
    boxes: Numbers
    links: Numbers
    """A tree with one polygon in each leaf. The next three are in the order of its leaves."""
    owners: Numbers
    band_scales: Numbers
    first_bands: Numbers
    first_edges: Numbers
    """Where each band starts in `edges`."""
    edges: Numbers
    """x and y of the lower end, then of the upper."""


def index_polygons(xy: Numbers, rings: Numbers, polygons: Numbers, owners: Numbers) -> PolygonIndex:
    """Index polygons, given the first vertex of each closed ring and of each polygon."""
    starts = np.delete(np.arange(len(xy)), rings[1:] - 1)
    rising = xy[starts, 1] <= xy[starts + 1, 1]
    edges = np.hstack([xy[starts + ~rising], xy[starts + rising]])
    polygon = polygons.searchsorted(starts, side="right") - 1
    low, high = (side.reduceat(xy, polygons[:-1]) for side in (np.minimum, np.maximum))

    # An edge is listed in every band that it meets, so polygons with tall edges get fewer bands.
    count, climb = (np.bincount(polygon, w, len(low)) for w in (None, edges[:, 3] - edges[:, 1]))
    scales = np.divide(3 * count, climb, out=np.zeros(len(low)), where=climb > 0)
    bands = ((high[:, 1] - low[:, 1]) * scales).astype(np.int64) + 1
    first_bands = bands.cumsum() - bands
    first, last = ((edges[:, [1, 3]].T - low[polygon, 1]) * scales[polygon]).astype(np.int64)
    copies = last - first + 1
    band = np.repeat(first_bands[polygon] + first - (copies.cumsum() - copies), copies)
    band += np.arange(len(band))
    listed = np.repeat(np.arange(len(edges)), copies)[band.argsort(kind="stable")]
    first_edges = np.concatenate([[0], np.bincount(band, minlength=bands.sum()).cumsum()])

    order, boxes, links, _ = build_tree(low, high, np.array([0, len(low)]), 1)
    by_leaf = owners[order], scales[order], first_bands[order]
    return PolygonIndex(boxes, links, *by_leaf, first_edges, edges[listed])


@helper
def _covers(edges: Numbers, start: int, stop: int, x: float, y: float) -> bool:
    inside = touches = False
    for edge in range(uintp(start), uintp(stop)):
        x0, y0, x1, y1 = edges[edge, 0], edges[edge, 1], edges[edge, 2], edges[edge, 3]
        # Two polygons that share an edge work out the same two numbers, so no point slips between.
        left, right = (x0 - x) * (y1 - y), (x1 - x) * (y0 - y)
        inside ^= (y0 <= y) & (y < y1) & (left > right)
        touches |= (left == right) & (y0 <= y) & (y <= y1) & ((x0 - x) * (x1 - x) <= 0)
    return inside | touches


@kernel
def find_owners(
    out: Numbers,
    xs: Numbers,
    ys: Numbers,
    boxes: Numbers,
    links: Numbers,
    owners: Numbers,
    band_scales: Numbers,
    first_bands: Numbers,
    first_edges: Numbers,
    edges: Numbers,
) -> None:
    """Lower each of `out` to the least owner of a polygon that holds or touches the point."""
    for point in range(len(out)):
        x, y, node = xs[point], ys[point], uintp(0)
        while node < uintp(len(links)):
            south, after = boxes[node, 1], uintp(links[node, 2])
            within = (boxes[node, 0] <= x) & (x <= boxes[node, 2]) & (south <= y)
            within &= y <= boxes[node, 3]
            leaf = links[node, 0]
            if within & (after == node + uintp(1)) and owners[leaf] < out[point]:
                band = first_bands[leaf] + int((y - south) * band_scales[leaf])
                if _covers(edges, first_edges[band], first_edges[band + 1], x, y):
                    out[point] = owners[leaf]
            node = node + uintp(1) if within else after
