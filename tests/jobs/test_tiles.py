import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from distributed import Client, LocalCluster

import geobatch as gb
from geobatch.errors import InputError, StoreError
from geobatch.jobs.tiles import TileJob
from geobatch.places.tiling import cutting, partition, reading
from geobatch.readers import spill
from tests.maps import UTM, X0, Y0, Map, entities, frame, in_degrees, tiled, transformed
from tests.processes import GEOBATCH, geobatch, shard_bytes, shard_times, started, wait_until


@pytest.fixture(scope="module")
def region(tmp_path_factory):
    """An extract, and the class and shape in metres of each of its objects."""
    random, town, objects = np.random.default_rng(0), Map(), {}
    for centre in random.uniform(-1500, 1500, (60, 2)):
        walk = list(map(tuple, centre + random.normal(0, 150, (9, 2)).cumsum(axis=0)))
        blob = shapely.buffer(shapely.LineString(walk), 40, quad_segs=2)
        outer, *holes = (town.way(ring.coords) for ring in shapely.get_rings(blob))
        kind = random.choice(["lake", "forest"])
        town.multipolygon([outer], holes, natural={"lake": "water", "forest": "wood"}[kind])
        objects[f"relation/{len(town.relations)}"] = kind, blob
        objects[f"way/{town.way(walk, highway='tertiary')}"] = (
            "tertiary_road",
            shapely.LineString(walk),
        )
        objects[f"node/{town.node(*centre, shop='books')}"] = (
            "commercial_amenity",
            shapely.Point(centre),
        )
    path = town.write(tmp_path_factory.mktemp("region") / "region.osm.pbf")
    # OpenStreetMap keeps seven decimals of a degree.
    for name, (kind, shape) in objects.items():
        stored = shapely.transform(in_degrees(shape), lambda xy: xy.round(7))
        objects[name] = kind, transformed(stored, 4326, UTM)
    return path, objects


@pytest.fixture
def small_parts(monkeypatch):
    """Give a small input many parts, files and ranges."""
    monkeypatch.setattr(reading, "_PART_BYTES", 1)
    monkeypatch.setattr(cutting, "_FILE_BYTES", 2**12)
    monkeypatch.setattr(spill, "BATCH_BYTES", 2**10)
    monkeypatch.setattr(partition, "_RANGE_BYTES", (4 * partition.BATCH_BYTES,) * 2)


@pytest.mark.parametrize(
    "settings",
    [{}, {"tile_size": 600, "stride": 250, "resolution": 100, "scale": 70, "min_entities": 5}],
)
def test_plain_shapely_gives_the_same_tiles(tmp_path, region, small_parts, settings):
    path, objects = region
    size, spacing = settings.get("tile_size", 1000), settings.get("resolution", 50)
    stride, expected = settings.get("stride", size), {}
    names, kinds, shapes = list(objects), *map(np.array, zip(*objects.values(), strict=True))
    for x0, y0 in np.mgrid[-4000:4000:stride, -4000:4000:stride].reshape(2, -1).T + (X0, Y0):  # noqa: RUF005
        square = shapely.box(x0, y0, x0 + size, y0 + size)
        rows = np.flatnonzero(shapely.intersects(square, shapes))
        if len(rows) >= settings.get("min_entities", 1):
            pieces = {(names[row], kinds[row]): shapes[row] & square for row in rows}
            lakes = [piece for (_, kind), piece in pieces.items() if kind == "lake"]
            pieces["land", "land"] = square - shapely.union_all(lakes)
            for key, piece in pieces.items():
                moved = shapely.transform(piece, lambda xy, corner=(x0, y0): xy - corner)
                expected[f"32632_{x0}_{y0}", *key] = moved

    table = entities(TileJob(path, **settings).run(tmp_path / "out.zarr", progress=False))
    found = list(zip(table.tile_id, table.source_id, table.kind, strict=True))
    assert sorted(found) == sorted(expected)
    pieces = np.array([expected[key] for key in found])
    assert shapely.hausdorff_distance(table.geometry, pieces).max() < 1e-3
    axis = np.arange(spacing / 2, size, spacing)
    points = shapely.points([(x, y) for y in axis for x in axis])
    values = np.exp(-shapely.distance(pieces[:, None], points) / settings.get("scale", spacing))
    np.testing.assert_allclose(list(table.mpp), values, rtol=0, atol=1e-5)
    centres = shapely.points(table.tile_x0 + size / 2, table.tile_y0 + size / 2)
    places = shapely.get_coordinates(transformed(centres, UTM, 4326))
    np.testing.assert_allclose(table[["tile_lon", "tile_lat"]], places)


def test_tiles_do_not_depend_on_the_extent_or_the_parts(region, request):
    whole = tiled(region[0])
    request.getfixturevalue("small_parts")
    box = in_degrees(shapely.box(-900, 100, 900, 900)).bounds
    part = tiled(region[0], bounds=box)
    assert set(part.tile_id) == {"32632_539000_5220000", "32632_540000_5220000"}
    same = whole[whole.tile_id.isin(part.tile_id)]
    assert list(part.source_id) == list(same.source_id)
    np.testing.assert_allclose(list(part.mpp), list(same.mpp), rtol=0, atol=1e-6)


@pytest.mark.filterwarnings("error")
def test_a_frame_gives_a_store_that_plain_xarray_reads(tmp_path):
    shapes = frame(in_degrees(shapely.points([(25, 75), (1025, 25)])), use=["well", "gate"])
    job, out = TileJob(shapes, class_column="use", dtype="float16"), tmp_path / "out.zarr"
    job.run(out, progress=False)
    dataset = xr.open_zarr(out).compute()
    xr.testing.assert_equal(dataset, job.to_xarray().drop_vars(["entity", "category"]).compute())
    assert dataset["class_name"].values[dataset["label"]].tolist() == ["well", "gate"]
    assert dataset["mpp"].dtype == np.float16
    nearest = dataset["mpp"][0, dataset["mpp"][0].values.argmax()]
    assert (nearest, nearest["reference_x"], nearest["reference_y"]) == (1, 25, 75)

    written = shard_times(out)
    TileJob(shapes.copy(), class_column="use", dtype="float16").run(out, progress=False)
    assert shard_times(out) == written
    with pytest.raises(StoreError, match="path"):
        TileJob(shapes[::-1], class_column="use", dtype="float16").run(out, progress=False)


def test_verify_finds_and_mends_damage(tmp_path, region, small_parts):
    TileJob(region[0], block_size=2**17).run(out := tmp_path / "out.zarr", progress=False)
    before = shard_bytes(out)
    assert gb.verify(out)
    (out / "mpp/c/1/0").unlink()
    (out / "geometry/c/2").write_bytes(before["geometry/c/2"][:-1])
    (out / "tile_start/c/0").unlink()
    assert set(gb.verify(out).damaged) == {"mpp/c/1/0", "geometry/c/2", "tile_start/c/0"}
    assert gb.verify(out, repair=True)
    assert shard_bytes(out) == before


@pytest.mark.slow
def test_a_killed_run_resumes_to_what_worker_processes_write(tmp_path, region):
    out, other = tmp_path / "out.zarr", tmp_path / "other.zarr"
    arguments = ["tiles", region[0], "--stride", 100, "-o", out, "--workers", 1]
    for stage in ("**/pieces/*.arrow", "mpp/c/0/0"):
        with started([*GEOBATCH, *arguments]) as process:
            wait_until(lambda stage=stage: any(out.glob(stage)) or process.poll() is not None)
        with pytest.raises(StoreError, match="unfinished"):
            gb.open(out)
    first = shard_times(out)["mpp/c/0/0"]
    done = geobatch(*arguments, "--json")
    assert json.loads(done.stdout)["summary"]["shapes"] == 180, done.stderr
    assert shard_times(out)["mpp/c/0/0"] == first
    assert not any(out.glob("**/*.arrow"))

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        TileJob(region[0], stride=100).run(other, client=client, progress=False)
    assert shard_bytes(out) == shard_bytes(other)


def test_bad_input_leaves_no_store(tmp_path, region):
    (cut := tmp_path / "cut.osm.pbf").write_bytes(region[0].read_bytes()[:-99])
    with pytest.raises(InputError, match="cut short"):
        TileJob(cut).run(tmp_path / "out.zarr", progress=False)
    assert not (tmp_path / "out.zarr").exists()


def test_the_example_pipeline(tmp_path, region, cli):
    pipeline = shutil.copy(Path(__file__).parents[2] / "pipelines/tiles_osm.toml", tmp_path)
    (tmp_path / "data").mkdir()
    shutil.copy(region[0], tmp_path / "data")
    assert cli("run", pipeline, "-o", tmp_path / "out.zarr")[0] == 0
    dataset = gb.open(tmp_path / "out.zarr")
    assert dataset["tile_count"].min() > 10
    assert set(dataset["tile_x0"].values % 1000) == {0, 500}


@pytest.mark.slow
def test_inputs_and_the_store_may_be_urls(tmp_path, region, s3, http_server):
    frame(in_degrees([shapely.box(-500, -500, 500, 500)])).to_file(tmp_path / "park.shp")
    paths = [region[0], tmp_path / "park.shp"]
    urls = [s3.upload(region[0]), f"{http_server.url}/park.shp"]
    remote = entities(TileJob(urls).run(f"{s3.url}/out.zarr", progress=False))
    pd.testing.assert_frame_equal(remote, tiled(paths))
