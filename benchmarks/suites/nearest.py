"""`neighbours` and `distance`, on one core. Both sides build their index in the time."""

from importlib.metadata import version

import numpy as np
import shapely

import geobatch as gb
from benchmarks.harness import Result, benchmark, check_same, race, random_points


@benchmark
def neighbours(context):
    from scipy.spatial import KDTree

    random, count = np.random.default_rng(0), int(1e6 * context.scale)
    towns = random.uniform((-10, 36), (30, 60), (300, 2))
    lon, lat = random.normal(towns[random.integers(300, size=count)], 0.2).T.copy()
    values = random.normal(size=(count, 3))
    encoder = gb.encoder("neighbours", k=20, values=["a", "b", "c"])

    def ours():
        return encoder.fit_encode(lon=lon, lat=lat, **dict(zip("abc", values.T, strict=True)))

    def theirs():
        x, y = np.radians([lon, lat])
        points = np.column_stack([np.cos(y) * np.cos(x), np.cos(y) * np.sin(x), np.sin(y)])
        chords, rows = KDTree(points, balanced_tree=False).query(points, 21)
        means = [column[rows[:, 1:]].mean(axis=1) for column in values.T.copy()]
        return np.column_stack([*means, 2 * 6_371_008.8 * np.arcsin(chords[:, -1] / 2)])

    np.testing.assert_allclose(ours(), theirs(), rtol=1e-5, atol=1e-6)
    work = f"neighbours, {count:,} rows, k=20, three columns"
    yield Result(work, f"SciPy {version('scipy')} KDTree, NumPy", *race(context, ours, theirs))


def _coastline(context):
    """`--data land=` names a layer of land polygons. Without it, some rough islands stand in."""
    import geopandas

    if path := context.data.get("land"):
        return geopandas.read_file(path).boundary
    random, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 1000)
    radii = 6 * np.exp(random.normal(0, 0.02, (60, 1000)).cumsum(axis=1) / 2)
    centres = random.uniform((-160, -60), (160, 60), (60, 1, 2))
    rings = centres + np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=2)
    return geopandas.GeoSeries(shapely.linestrings(rings), crs=4326)


@benchmark
def distance(context):
    """The peer measures in flat degrees, which is less work. So only near answers are compared."""
    coast, (lon, lat) = _coastline(context), random_points(int(1e6 * context.scale))
    xy, line = shapely.get_coordinates(shapely.get_parts(coast.values), return_index=True)

    def ours():
        return gb.encoder("distance", path=coast).encode(lon=lon, lat=lat)[:, 0]

    def theirs():
        # A tree of single edges is many times faster than one of whole lines.
        edges = shapely.linestrings(np.stack([xy[:-1], xy[1:]], axis=1)[line[:-1] == line[1:]])
        tree, points = shapely.STRtree(edges), shapely.points(lon, lat)
        return tree.query_nearest(points, return_distance=True, all_matches=False)[1]

    degrees = theirs()
    flat = (np.abs(lat) < 2) & (degrees < 2)
    check_same(ours()[flat], degrees[flat] * 111_195, tolerance=3e-3)
    work = f"distance, {len(lon):,} points to a coast of {len(xy):,} vertices"
    yield Result(work, f"shapely {version('shapely')} STRtree", *race(context, ours, theirs))
