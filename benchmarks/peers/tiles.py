"""Tile matrices with pyogrio, shapely and xarray: python -m benchmarks.peers.tiles INPUT OUTPUT."""

import sys

import numpy as np
import pandas as pd
import pyogrio
import shapely
import xarray as xr

CRS, SIZE, SPACING = "EPSG:32632", 1000, 50


def reference_points():
    axis = np.arange(SPACING / 2, SIZE, SPACING)
    return shapely.points(*(values.ravel() for values in np.meshgrid(axis, axis)))


def mpp(shapes):
    out, points = np.empty((len(shapes), (SIZE // SPACING) ** 2), np.float32), reference_points()
    for first in range(0, len(shapes), 4096):
        block = slice(first, first + 4096)
        out[block] = np.exp(shapely.distance(shapes[block, None], points) / -SPACING)
    return out


def read(path):
    if not path.endswith(".pbf"):
        frame = pyogrio.read_dataframe(path, use_arrow=True)
        return frame.assign(source_id="map/" + frame.index.astype(str))
    frames = []
    for layer, where, kind, prefix, column in (
        ("points", "other_tags LIKE '%cafe%'", "food_and_drink", "node/", "osm_id"),
        ("lines", "highway = 'residential'", "residential_road", "way/", "osm_id"),
        ("multipolygons", "landuse = 'meadow'", "meadow", "way/", "osm_way_id"),
    ):
        frame = pyogrio.read_dataframe(path, layer=layer, where=where, use_arrow=True)
        frames.append(frame[["geometry"]].assign(kind=kind, source_id=prefix + frame[column]))
    return pd.concat(frames, ignore_index=True)


def main(path, output):
    frame = read(path).to_crs(CRS)
    shapes = np.asarray(frame.geometry.make_valid(method="structure"))
    west, south, east, north = frame.total_bounds // SIZE * SIZE
    axes = np.arange(west, east + 1, SIZE), np.arange(south, north + 1, SIZE)
    x0, y0 = (values.ravel() for values in np.meshgrid(*axes))
    squares = shapely.box(x0, y0, x0 + SIZE, y0 + SIZE)
    tiles, rows = shapely.STRtree(shapes).query(squares, predicate="intersects")
    pieces = shapes[rows]
    crossing = np.bincount(rows)[rows] > 1
    pieces[crossing] = shapely.intersection(pieces[crossing], squares[tiles[crossing]])
    corners = np.column_stack([x0, y0])[tiles].repeat(shapely.get_num_coordinates(pieces), axis=0)
    pieces = shapely.transform(pieces, lambda xy: xy - corners)
    labels, names = pd.factorize(frame["kind"])
    used, starts, counts = np.unique(tiles, return_index=True, return_counts=True)
    xr.Dataset(
        {
            "mpp": (("entity", "reference_point"), mpp(pieces)),
            "label": ("entity", labels[rows].astype(np.int16)),
            "source_id": ("entity", frame["source_id"].to_numpy(object)[rows]),
            "class_name": ("category", names.to_numpy(object)),
            "tile_start": ("tile", starts),
            "tile_count": ("tile", counts),
            "tile_x0": ("tile", x0[used]),
            "tile_y0": ("tile", y0[used]),
        }
    ).to_zarr(output, consolidated=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
