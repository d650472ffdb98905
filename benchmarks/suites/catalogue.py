"""Sparse codes, hashed crosses and context features, on one core.

`sdr` needs `--data nupic=PYTHON`, a Python 2.7 that has NuPIC. The context benchmarks include
reading the file and building any index. They make their own input, or take real input from
`--data regions=LAYER` (with a numeric first column), `listings=CSV` (with longitude, latitude and
room_type) and `raster=GEOTIFF`.
"""

import json
import statistics
from pathlib import Path

import numpy as np

import geobatch as gb
from benchmarks.harness import Result, benchmark, race, random_points, run

PEERS = Path(__file__).parents[1] / "peers"
CITY = (-74.25, 40.5, -73.7, 40.9)


def _scatter(count, bounds):
    lon, lat = np.random.default_rng(0).uniform(bounds[:2], bounds[2:], (int(count), 2)).T
    return lon.copy(), lat.copy()


def _compare(context, work, peer, ours, theirs):
    values = ours()
    np.testing.assert_array_equal(values, np.reshape(theirs(), values.shape))
    seconds = race(context, ours, theirs)
    return Result(work, peer, *seconds, note=f"{len(values) / seconds[0]:,.0f} points/s")


@benchmark
def sdr(context):
    if "nupic" not in context.data:
        return
    for radius, count in ((2, 4000), (15, 200)):
        lon, lat = _scatter(count * context.scale, (-180, -70, 180, 70))
        speed = np.full(len(lon), radius / 1.5)
        points = context.scratch / "points.json"
        points.write_text(json.dumps(np.column_stack([speed, lon, lat]).tolist()))
        command = [context.data["nupic"], PEERS / "nupic_sdr.py", points]
        answers = [json.loads(run(command)) for _ in range(context.repeats)]

        def ours(lon=lon, lat=lat, speed=speed):
            return gb.encoder("geospatial_sdr").encode(lon=lon, lat=lat, speed=speed)

        assert [code[code >= 0].tolist() for code in ours()] == answers[0]["bits"]
        [seconds] = race(context, ours)
        theirs = statistics.median(answer["seconds"] for answer in answers)
        note = f"{len(lon) / seconds:,.0f} points/s"
        yield Result(f"geospatial_sdr, radius {radius}", "NuPIC", seconds, theirs, note)


@benchmark
def bucket_cross(context):
    from benchmarks.peers.catalogue import hashed_cross

    lon, lat = random_points(int(2e6 * context.scale))
    for bins in (16, 100, 4000):
        encoder = gb.encoder("bucket_cross", bins=bins, strategy="quantile", hash_buckets=100_003)
        encoder = encoder.fit(lon=lon, lat=lat)
        yield _compare(
            context,
            f"bucket_cross, {bins} × {bins}, hashed",
            "NumPy",
            lambda encoder=encoder: encoder.encode(lon=lon, lat=lat),
            lambda encoder=encoder: hashed_cross(lon, lat, *encoder.boundaries, 100_003),
        )


@benchmark
def region_lookup(context):
    import geopandas as gpd
    import shapely

    from benchmarks.peers.catalogue import spatial_join

    if not (path := context.data.get("regions")):
        path = context.scratch / "regions.gpkg"
        cells = shapely.voronoi_polygons(shapely.multipoints(np.transpose(_scatter(2000, CITY))))
        clipped = shapely.clip_by_rect(shapely.get_parts(cells), *CITY)
        shapes = shapely.segmentize(clipped, 0.0005)
        gpd.GeoDataFrame({"value": range(len(shapes))}, geometry=shapes, crs=4326).to_file(path)
    layer = gpd.read_file(path)
    column = layer.select_dtypes("number").columns[0]
    lon, lat = _scatter(1e6 * context.scale, layer.to_crs(4326).total_bounds)
    yield _compare(
        context,
        f"region_lookup, {len(layer):,} regions, {len(lon):,} points",
        "geopandas.sjoin",
        lambda: gb.encoder("region_lookup", path=path, columns=column).encode(lon=lon, lat=lat),
        lambda: spatial_join(path, column, lon, lat),
    )


@benchmark
def radial_counts(context):
    import pandas as pd

    from benchmarks.peers.catalogue import ball_tree_counts

    if path := context.data.get("listings"):
        table = pd.read_csv(path)
        lon, lat, tags = table.longitude, table.latitude, table.room_type.to_numpy(str)
    else:
        random, count = np.random.default_rng(0), int(50_000 * context.scale)
        lon, lat = random.normal((-73.95, 40.73), 0.05, (count, 2)).T
        tags = random.choice(["home", "room", "shared"], count, p=[0.52, 0.45, 0.03])
    encoder = gb.encoder("radial_counts", radii=[250, 1000, 4000])
    yield _compare(
        context,
        f"radial_counts, {len(lon):,} points against themselves, 3 radii",
        "scikit-learn BallTree",
        lambda: encoder.fit_encode(lon=lon, lat=lat, category=tags),
        lambda: ball_tree_counts(lon, lat, tags, encoder.radii),
    )


@benchmark
def raster_sample(context):
    import rasterio
    import rasterio.warp

    from benchmarks.peers.catalogue import rasterio_sample, rasterio_whole

    if not (path := context.data.get("raster")):
        path, transform = context.scratch / "map.tif", rasterio.Affine(0.1, 0, -180, 0, -0.1, 90)
        profile = {"nodata": 0, "tiled": True, "compress": "deflate"}
        with rasterio.open(
            path, "w", "GTiff", 3600, 1800, 1, "EPSG:4326", transform, "uint8", **profile
        ) as file:
            file.write(np.random.default_rng(0).integers(0, 9, (1, 1800, 3600), np.uint8))
    with rasterio.open(path) as file:
        west, south, east, north = rasterio.warp.transform_bounds(file.crs, 4326, *file.bounds)
    margins = np.array([east - west, north - south, west - east, south - north]) / 20
    for name, peer, count in (("sample", rasterio_sample, 5e4), ("read", rasterio_whole, 1e6)):
        lon, lat = _scatter(count * context.scale, margins + np.array([west, south, east, north]))
        yield _compare(
            context,
            f"raster_sample, {len(lon):,} points",
            f"rasterio {name}",
            lambda lon=lon, lat=lat: gb.encoder("raster_sample", path=path).encode(
                lon=lon, lat=lat
            ),
            lambda lon=lon, lat=lat, peer=peer: peer(path, lon, lat),
        )
