"""How far each place is from the nearest shape of a layer."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from geobatch.coordinates import WGS84, Floats, check_degrees, from_lonlat, to_lonlat, whole_turn
from geobatch.encoders.context.points import RADIUS_M, queries_in_order
from geobatch.encoders.context.polygons import NO_OWNER, Polygons
from geobatch.encoders.context.tagged import TaggedEncoder
from geobatch.encoders.sphere import unit_vectors
from geobatch.encoders.state import Array
from geobatch.errors import InputError
from geobatch.io import StorageOptions
from geobatch.kernels.nearest import measure_to_arcs
from geobatch.kernels.regions import PolygonIndex
from geobatch.kernels.trees import Forest, build_tree
from geobatch.readers.inputs import Data
from geobatch.settings import Value

if TYPE_CHECKING:
    from geobatch.geometry.flat import Flat

_STRAY_M = 0.5
"""How far an edge may stray from the great circles that stand for it."""
_MOST_HALVINGS = 20
_LEAF_ARCS = 8
_QUERIES_TOGETHER = 64
_SEAM = 1e-6  # of a turn: layers such as Natural Earth stop a little short of the antimeridian
_POLE = 89.99


class Outlines(Value):
    crs: str
    edges: Array
    """Both ends of each edge, in the layer's CRS, where it is straight. A point has two alike."""
    codes: Array
    """Each edge's position in `categories`."""
    categories: Array
    areas: Polygons | None
    """Their owners are positions in `categories`."""


class Distance(TaggedEncoder[Outlines]):
    """The metres along the sphere to the nearest point, line or polygon, for each category."""

    name = "distance"
    always_fits = True

    path: Data = Field(description="A table or frame of shapes, or an OpenStreetMap extract.")
    to: Literal["shape", "boundary"] = Field(
        "shape", description="Inside a polygon, give 0 or else the distance to its outline."
    )

    @property
    def feature_names(self) -> list[str]:
        return [f"to_{tag}" for tag in self._content.categories]

    @property
    def tolerance(self) -> float:
        return 1e-6

    def _read(self, storage_options: StorageOptions) -> Outlines:
        from geobatch.geometry.antimeridian import unwrapped_wkb
        from geobatch.geometry.flat import Wkb, flatten
        from geobatch.readers.layers import read_layer

        if self._is_extract:
            wkb, tags = self._read_extract(storage_options)
            wkb, crs = unwrapped_wkb(Wkb(wkb), WGS84, "short").column, WGS84
        else:
            options: dict[str, Any] = {**self.options, "keep": [*filter(None, [self.category])]}
            layer = read_layer(self.path, storage_options=storage_options, **options)
            wkb, crs = layer.wkb, layer.crs
            tags = self._tags(layer.columns.get(self.category or ""), len(wkb), "nearest")
        (names, codes), flat = self._chosen(*tags), flatten(wkb)
        self._check_width(len(names), "Check the column, or choose categories.")
        if not np.isfinite(flat.xy).all():
            raise InputError(f"{self.path} has a shape with a vertex that is not finite.")
        check_degrees(flat.xy, self.path, turn=whole_turn(crs))
        edges, owners, of_ring = _edges(flat, codes)
        if not len(edges):
            raise InputError(f"{self.path} has no shape to measure to.")
        areas = Polygons.of(flat, crs, codes)
        if areas and self.to == "boundary":
            edges, owners, areas = *_without_cuts(edges, owners, of_ring, areas), None
        return Outlines(crs=crs, edges=edges, codes=owners, categories=names, areas=areas)

    @cached_property
    def _index(self) -> tuple[Floats, Forest, list[PolygonIndex | None]]:
        outlines = self._content
        start, end, codes = _great_circles(outlines, self.path)
        order = np.argsort(codes, kind="stable")
        start, end = start[order], end[order]
        groups = codes[order].searchsorted(np.arange(len(outlines.categories) + 1))
        normals = np.cross(start, end - start)
        normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-300)
        arcs = np.hstack([start, end, normals, np.cross(normals, start), np.cross(end, normals)])
        bulge = np.square(end - start).sum(axis=1, keepdims=True) / 4 + 1e-14
        low, high = np.minimum(start, end) - bulge, np.maximum(start, end) + bulge
        forest, areas = build_tree(low, high, groups, _LEAF_ARCS), outlines.areas
        insides = [areas.index(code) if areas else None for code in range(len(groups) - 1)]
        return arcs[forest.order], forest, insides

    def _fill(self, out: NDArray[Any], /, *, lon: Floats, lat: Floats) -> None:
        (arcs, (_, boxes, links, roots), insides), areas = self._index, self._content.areas
        queries, order = queries_in_order(lon, lat, _QUERIES_TOGETHER)
        x, y = from_lonlat(areas.crs, lon=lon[order], lat=lat[order]) if areas else (lon, lat)
        for code, inside in enumerate(insides):
            # A class that an extract lacks is at no known distance.
            metres = np.full(len(out), 0.0 if (known := roots[code] < roots[code + 1]) else np.nan)
            outside = (
                order[areas.owners_at(inside, x, y) == NO_OWNER] if areas and inside else order
            )
            if known:
                measure_to_arcs(metres, queries, outside, arcs, boxes, links, roots[code], RADIUS_M)
            out[:, code] = metres


def _edges(flat: "Flat", codes: NDArray[Any]) -> tuple[Floats, NDArray[Any], NDArray[np.bool_]]:
    """Return the edges of the tagged shapes, each one's code, and whether it is part of a ring."""
    from geobatch.kernels.shapes_wkb import OPEN

    lengths = np.diff(flat.first_vertex)
    path = np.repeat(np.arange(len(lengths)), lengths)
    of_ring, owners = (flat.kinds != OPEN)[path], np.repeat(codes, np.diff(flat.first_path))[path]
    following = np.arange(1, len(path) + 1)
    is_last = following == flat.first_vertex[path + 1]
    # A last vertex leads back to the first, which closes an open ring and leaves a point in place.
    following[is_last] = flat.first_vertex[path[is_last]]
    is_open = (flat.xy != flat.xy[following]).any(axis=1)
    kept = (owners >= 0) & (~is_last | (of_ring & is_open) | (lengths[path] == 1))
    return np.hstack([flat.xy, flat.xy[following]])[kept], owners[kept], of_ring[kept]


def _without_cuts(
    edges: Floats, codes: NDArray[Any], of_ring: NDArray[np.bool_], areas: Polygons
) -> tuple[Floats, NDArray[Any]]:
    """Leave out the edges along which a polygon was only cut, to lay the globe flat."""
    if not (turn := areas.turn):
        return edges, codes
    x, y = edges[:, ::2] / turn, edges[:, 1::2] * (360 / turn)
    is_cut = of_ring & (np.abs(y) > _POLE).all(axis=1)
    on_seam = of_ring & (np.abs(2 * x - np.round(2 * x[:, :1])) < 2 * _SEAM).all(axis=1)
    for code in np.unique(codes[on_seam]):
        if index := areas.index(code):
            rows = np.flatnonzero(on_seam & (codes == code))
            middles = edges[rows, 1::2].mean(axis=1)
            sides = (edges[rows, 0] + side * 3 * _SEAM * turn for side in (-1, 1))
            inside = [areas.owners_at(index, at, middles) != NO_OWNER for at in sides]
            is_cut[rows] |= inside[0] & inside[1]
    return edges[~is_cut], codes[~is_cut]


def _great_circles(outlines: Outlines, source: object) -> tuple[Floats, Floats, NDArray[Any]]:
    """Halve each edge until it is as good as a great circle. Return both ends as unit vectors."""

    def along(edges: Floats, share: float) -> Floats:
        x, y = (edges[:, :2] * (1 - share) + edges[:, 2:] * share).T.copy()
        if turn := whole_turn(outlines.crs):
            x -= turn * np.round(x / turn)
        lon, lat = to_lonlat(outlines.crs, x=x, y=y)
        if np.isnan(lon).any():
            raise InputError(f"{source} has a shape that lies off the Earth. Check its CRS.")
        return unit_vectors(lon=lon, lat=lat)

    edges, codes, done = outlines.edges, outlines.codes, []
    for left in reversed(range(_MOST_HALVINGS)):
        start, end = along(edges, 0), along(edges, 1)
        normals = np.cross(start, end - start)
        allowed = np.linalg.norm(normals, axis=1) * (_STRAY_M / RADIUS_M) + 1e-20
        # A long edge may cross its great circle in the middle, or end where it began.
        bent = np.zeros(len(edges), bool)
        for share in (0.25, 0.5, 0.75):
            middle = along(edges, share) - start
            bent |= np.abs((middle * normals).sum(axis=1)) > allowed
            bent |= np.square(middle).sum(axis=1) > np.minimum(
                0.01, np.square(end - start).sum(axis=1) + 1e-14
            )
        bent &= left > 0
        done.append((start[~bent], end[~bent], codes[~bent]))
        if not bent.any():
            break
        first, last = edges[bent, :2], edges[bent, 2:]
        halves = [first, (first + last) / 2], [(first + last) / 2, last]
        edges, codes = np.block([*halves]), np.tile(codes[bent], 2)
    starts, ends, owners = map(np.concatenate, zip(*done, strict=True))
    return starts, ends, owners
