"""A made-up map of any size, about as dense and as detailed as OpenStreetMap in a settled region.

Shapes come in no spatial order, as they do in an extract.
"""

import math
from functools import partial

import geopandas
import numpy as np
import osmium
import pyarrow as pa
import pyarrow.compute as pc
import pyproj
import shapely

CRS = "EPSG:32632"
SHAPES_PER_TILE = 260
TAGS = {
    "food_and_drink": "amenity=cafe",
    "residential_road": "highway=residential",
    "meadow": "landuse=meadow",
    "building": "building=yes",
}
_BATCH = 100_000


def make_map(count, *, buildings=0):
    """Yield frames with a `kind` column. `buildings` adds so many unclassed shapes for each."""
    side = 1000 * math.ceil(math.sqrt(count / SHAPES_PER_TILE))
    to_degrees = pyproj.Transformer.from_crs(CRS, "EPSG:4326", always_xy=True).transform
    corner = np.array([500_000 - side / 2, 5_300_000])
    for first in range(0, count, _BATCH):
        random, size = np.random.default_rng(first), min(_BATCH, count - first)
        points, lines = size // 5, 2 * size // 5
        makers = {
            "food_and_drink": (points, lambda random, centres: shapely.points(centres)),
            "residential_road": (lines, _roads),
            "meadow": (size - points - lines, partial(_fields, radius=50, corners=14)),
            "building": (buildings * size, partial(_fields, radius=8, corners=1)),
        }
        shapes = [
            make(random, corner + random.uniform(0, side, (number, 2)))
            for number, make in makers.values()
            if number
        ]
        shapes = shapely.transform(
            np.concatenate(shapes), lambda xy: np.column_stack(to_degrees(*xy.T)).round(7)
        )
        kinds = np.repeat(list(makers), [number for number, _ in makers.values()])
        yield geopandas.GeoDataFrame({"kind": kinds}, geometry=shapes, crs="EPSG:4326")


def write_layer(path, frames):
    for number, frame in enumerate(frames):
        frame.to_file(path, mode="a" if number else "w", use_arrow=True, SPATIAL_INDEX="NO")


def write_extract(path, frames):
    """Write a PBF file, by way of osmium's text format, which Arrow can spell quickly."""
    nodes, ways = path.with_name("nodes.opl"), path.with_name("ways.opl")
    next_node = next_way = 1
    with nodes.open("wb") as node_file, ways.open("wb") as way_file:
        for frame in frames:
            shapes, tags = frame.geometry.values, pa.array(frame["kind"].map(TAGS), pa.string())
            xy, owners = shapely.get_coordinates(shapes, return_index=True)
            ends = np.cumsum(np.bincount(owners))
            starts, dimensions = np.r_[0, ends[:-1]], shapely.get_dimensions(shapes)
            own = np.ones(len(xy), bool)
            own[ends[dimensions == 2] - 1] = False  # a ring ends in its first node
            ids = next_node + np.cumsum(own) - 1
            ids[~own] = ids[starts[dimensions == 2]]
            node_tags = pc.if_else(dimensions[owners] == 0, tags.take(owners), "")
            lines = _spell("n", ids, " T", node_tags, " x", xy[:, 0], " y", xy[:, 1], "\n")
            node_file.write(_joined(lines.filter(own)))
            lists = pc.binary_join(pa.ListArray.from_arrays(np.r_[0, ends], _spell("n", ids)), ",")
            lines = _spell("w", next_way + np.arange(len(tags)), " T", tags, " N", lists, "\n")
            way_file.write(_joined(lines.filter(dimensions > 0)))
            next_node, next_way = next_node + own.sum(), next_way + len(tags)
    with osmium.SimpleWriter(osmium.io.File(path, "pbf,add_metadata=false")) as writer:
        for text in (nodes, ways):
            osmium.apply(text, writer)
            text.unlink()


def _roads(random, centres):
    owners = np.repeat(np.arange(len(centres)), 1 + random.geometric(1 / 10, len(centres)))
    headings = random.uniform(0, 7, len(centres))[owners] + random.normal(0, 0.3, len(owners))
    walked = (25 * np.column_stack([np.cos(headings), np.sin(headings)])).cumsum(axis=0)
    walked -= walked[np.searchsorted(owners, owners)]
    return shapely.linestrings(centres[owners] + walked, indices=owners)


def _fields(random, centres, *, radius, corners):
    counts = 3 + random.geometric(1 / corners, len(centres))
    owners = np.repeat(np.arange(len(centres)), counts)
    steps = np.arange(len(owners)) - np.searchsorted(owners, owners)
    angles = 2 * np.pi * (steps + random.uniform(0, 0.5, len(owners))) / counts[owners]
    radii = radius * random.lognormal(0, 0.7, len(centres))[owners]
    radii *= random.uniform(0.7, 1, len(owners))
    xy = centres[owners] + radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    return shapely.polygons(shapely.linearrings(xy, indices=owners))


def _spell(*parts):
    texts = [part if isinstance(part, str) else pa.array(part).cast(pa.string()) for part in parts]
    return pc.binary_join_element_wise(*texts, "")


def _joined(lines):
    return pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")[0].as_buffer()
