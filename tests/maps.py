"""Small maps to tile, and tiles as plain tables."""

import tempfile

import geopandas
import numpy as np
import osmium
import pandas as pd
import pyproj
import shapely
from osmium.osm.mutable import Node, Relation, Way

from geobatch.io import locate
from geobatch.jobs.tiles import TileJob
from geobatch.query.lazy import lazy_dataset
from geobatch.workspace import Workspace

UTM = "EPSG:32632"
X0, Y0 = 540_000, 5_220_000


def transformed(shapes, source, target):
    move = pyproj.Transformer.from_crs(source, target, always_xy=True).transform
    return shapely.transform(shapes, move, interleaved=False)


def in_degrees(shapes):
    """Place shapes that are given in metres from a tile's corner in the Alps."""
    return transformed(shapely.transform(shapes, lambda xy: np.add(xy, (X0, Y0))), UTM, 4326)


def frame(shapes, crs=4326, **columns):
    return geopandas.GeoDataFrame(columns, geometry=list(shapes), crs=crs)


def square(x, y, side):
    return [(x, y), (x + side, y), (x + side, y + side), (x, y + side), (x, y)]


class Map:
    """OpenStreetMap objects, placed in metres as for `in_degrees`."""

    def __init__(self, sign=1):
        self.sign = sign
        self.nodes, self.ways, self.relations = {}, [], []

    def node(self, x, y, **tags):
        number = self.sign * (len(self.nodes) + 1)
        return self.nodes.setdefault((x, y), (number, tags))[0]

    def way(self, points, **tags):
        nodes = [self.node(*point) for point in points]
        self.ways.append(Way(id=self.sign * (len(self.ways) + 1), nodes=nodes, tags=tags))
        return self.ways[-1].id

    def multipolygon(self, outer, inner=(), **tags):
        members = [("w", way, "outer") for way in outer] + [("w", way, "inner") for way in inner]
        number, tags = self.sign * (len(self.relations) + 1), {"type": "multipolygon", **tags}
        self.relations.append(Relation(id=number, members=members, tags=tags))

    def write(self, path, *, box=None, keep=lambda x, y: True, order=list):
        """`keep` says which nodes the extract has, and `order` rearranges all objects."""
        header = osmium.io.Header()
        if box:
            header.add_box(osmium.osm.Box(*in_degrees(shapely.box(*box)).bounds))
        places = shapely.get_coordinates(in_degrees(shapely.multipoints(list(self.nodes))))
        nodes = [
            Node(id=number, location=tuple(place), tags=tags)
            for (point, (number, tags)), place in zip(self.nodes.items(), places, strict=True)
            if keep(*point)
        ]
        with osmium.SimpleWriter(path, header=header) as writer:
            for item in order([*nodes, *self.ways, *self.relations]):
                writer.add(item)
        return path


def entities(dataset):
    """Return a row for each entity, with its tile's variables."""
    dataset = dataset.compute(scheduler="synchronous")
    counts = dataset["tile_count"].values
    np.testing.assert_array_equal(dataset["tile_start"], np.cumsum(counts) - counts)
    about = ("id", "crs", "x0", "y0", "lon", "lat")
    table = pd.DataFrame(
        {f"tile_{name}": dataset[f"tile_{name}"].values.repeat(counts).tolist() for name in about}
    )
    return table.assign(
        kind=dataset["class_name"].values[dataset["label"].values].tolist(),
        source_id=dataset["source_id"].values.tolist(),
        geometry=shapely.from_wkb(dataset["geometry"].values),
        mpp=list(dataset["mpp"].values),
    )


def tiled(path, **settings):
    """Return a job's entities, with its summary in `attrs`, and write no store."""
    job = TileJob(path, **settings)
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(locate(folder))
        job.spill(workspace)
        plan = job.loaded().prepare(workspace)
        table = entities(lazy_dataset(plan, workspace.folder))
    table.attrs = plan.summary
    return table
