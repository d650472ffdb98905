"""The fastest plain ways to get crosses and context features without geobatch."""

import geopandas as gpd
import numpy as np
import rasterio
from pyproj import Transformer
from sklearn.neighbors import BallTree


def hashed_cross(lon, lat, lon_boundaries, lat_boundaries, size):
    multiplier, shift = np.uint64(0xC6A4A7935BD1E995), np.uint64(47)
    hashes = np.full(len(lon), 0xDECAFCAFFE, np.uint64)
    for values, boundaries in ((lat, lat_boundaries), (lon, lon_boundaries)):
        ids = np.float32(boundaries).searchsorted(values.astype(np.float32), side="right")
        ids = ids.view(np.uint64)
        ids *= multiplier
        ids ^= ids >> shift
        ids *= multiplier
        hashes ^= ids
        hashes ^= multiplier
        for _ in range(2):
            hashes *= multiplier
            hashes ^= hashes >> shift
    return hashes % np.uint64(size)


def spatial_join(path, column, lon, lat):
    regions = gpd.read_file(path, columns=[column])
    points = gpd.GeoDataFrame(geometry=gpd.points_from_xy(lon, lat), crs=4326).to_crs(regions.crs)
    # geopandas indexes the right frame and prepares the left, so this way round is the quick one.
    joined = gpd.sjoin(regions, points).sort_index(ascending=False)
    values = np.full(len(lon), np.nan)
    values[joined["index_right"]] = joined[column]
    return values


def ball_tree_counts(lon, lat, tags, radii):
    places = np.radians(np.column_stack([lat, lon]))
    # Chords between unit vectors give the same counts much faster than the haversine metric.
    cosines = np.cos(places[:, 0])
    vectors = np.column_stack(
        [cosines * np.cos(places[:, 1]), cosines * np.sin(places[:, 1]), np.sin(places[:, 0])]
    )
    chords = 2 * np.sin(np.array(radii) / 6371008.8 / 2)
    counts = []
    for tag in np.unique(tags):
        tree = BallTree(vectors[tags == tag])
        counts += [tree.query_radius(vectors, r, count_only=True) - (tags == tag) for r in chords]
    return np.transpose(counts)


def _projected(file, lon, lat):
    return Transformer.from_crs(4326, file.crs, always_xy=True).transform(lon, lat)


def rasterio_sample(path, lon, lat):
    with rasterio.open(path) as file:
        values = np.array(list(file.sample(zip(*_projected(file, lon, lat), strict=True))))
        return np.where(values == file.nodata, np.nan, values)


def rasterio_whole(path, lon, lat):
    """Read the whole map and index it, which works only while it fits in memory."""
    with rasterio.open(path) as file:
        columns, rows = np.floor(~file.transform @ _projected(file, lon, lat)).astype(int)
        values = file.read(1)[rows, columns, None]
        return np.where(values == file.nodata, np.nan, values)
