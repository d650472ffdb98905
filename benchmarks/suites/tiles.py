"""MPP and the tile job. `--data osm=FILE` gives the encoder real shapes."""

import resource
import shutil
import statistics
import sys

import numpy as np

from benchmarks.harness import GEOBATCH, Result, benchmark, check_same, race, run


@benchmark
def mpp(context):
    import pandas as pd
    import shapely

    from benchmarks import maps
    from benchmarks.peers import tiles as peer
    from geobatch.jobs.tiles import TileJob

    job = TileJob(context.data.get("osm") or pd.concat(maps.make_map(10_000)))
    shapes = shapely.from_wkb(job.to_xarray()["geometry"].values)
    count = int(10_000 * context.scale)
    angles = np.linspace(0, 2 * np.pi, 100_000)
    radii = 350 + 100 * np.sin(9 * angles) + 20 * np.sin(700 * angles)
    coast = shapely.polygons(500 + radii[:, None] * np.c_[np.cos(angles), np.sin(angles)])
    for work, sample in (
        (f"{count:,} shapes", np.random.default_rng(0).choice(shapes, count)),
        ("a coastline of 100,000 vertices", np.array([coast])),
    ):
        contenders = (
            lambda sample=sample, encoder=job.encoder: encoder.encode(geometry=sample),
            lambda sample=sample: peer.mpp(sample),
        )
        check_same(*(contender() for contender in contenders), tolerance=1e-5)
        note = f"{shapely.get_num_coordinates(sample).mean():,.0f} vertices a shape"
        seconds = race(context, *contenders)
        yield Result(f"mpp, 400 points, {work}", f"shapely {shapely.__version__}", *seconds, note)


@benchmark
def tiles_layer(context):
    from benchmarks import maps

    count, path = int(500_000 * context.scale), context.scratch / "map.gpkg"
    maps.write_layer(path, maps.make_map(count))
    yield _race_jobs(context, f"{count:,} shapes in a GeoPackage", path, "--class-column", "kind")


@benchmark
def tiles_osm(context):
    from benchmarks import maps

    count, path = int(500_000 * context.scale), context.scratch / "map.osm.pbf"
    maps.write_extract(path, maps.make_map(count, buildings=2))
    yield _race_jobs(context, f"{count:,} shapes among twice as many buildings, in PBF", path)


def _race_jobs(context, work, path, *options):
    """Compare CPU seconds. The peer has nothing to compile and takes minutes, so it runs once."""
    ours, theirs = context.scratch / "ours.zarr", context.scratch / "theirs.zarr"
    seconds = []
    for _ in range(context.repeats + 1):
        shutil.rmtree(ours, ignore_errors=True)
        seconds.append(_cpu_seconds([*GEOBATCH, "tiles", path, *options, "-o", ours]))
    peer = _cpu_seconds([sys.executable, "-m", "benchmarks.peers.tiles", path, theirs])
    (names, values), (their_names, their_values) = _entities(ours), _entities(theirs)
    np.testing.assert_array_equal(names, their_names)
    check_same(values, their_values, tolerance=1e-5)
    median = statistics.median(seconds[1:])
    return Result(f"Tile job, {work}", "pyogrio, shapely, to_zarr", median, peer, "CPU seconds")


def _cpu_seconds(command):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    run(command)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def _entities(store):
    """Return each entity's tile and id in order, and the values of every tenth, but no land."""
    import xarray as xr

    dataset = xr.open_zarr(store, chunks=None, consolidated=False)
    corners = zip(dataset["tile_x0"].values, dataset["tile_y0"].values, strict=True)
    tiles = np.repeat([f"{x:.0f} {y:.0f} " for x, y in corners], dataset["tile_count"].values)
    ids = dataset["source_id"].values
    names = np.strings.add(tiles, ids.astype(np.dtypes.StringDType()))
    order = np.argsort(names)
    order = order[ids[order] != "land"]
    return names[order], dataset["mpp"].values[order[::10]]
