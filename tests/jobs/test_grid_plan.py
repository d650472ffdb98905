"""A grid's plan says what a run then does, and a grid that could never finish is refused."""

import re
import tracemalloc
from itertools import product

import numpy as np
import pytest
import shapely

import geobatch as gb
from geobatch.errors import ResourceError, SettingsError
from geobatch.io import locate
from geobatch.io.local import LocalLocation
from geobatch.places.mask import MaskCells, mask_rings
from geobatch.store.reading import Store
from geobatch.store.shards import encode_shard, index_bytes
from geobatch.workspace import Workspace
from tests.lattice.networks import network

HARMONICS = gb.encoder("spherical_harmonics", degrees=6)
ISLET = shapely.box(10, 45, 10.01, 45.01)


def land():
    """Two ragged continents, one of them across the antimeridian, and many islands."""
    random, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 3000, endpoint=False)
    radii = 30 + 8 * np.sin(7 * angles) + 2 * np.sin(90 * angles)
    coast = np.column_stack([radii * np.cos(angles), radii * np.sin(angles)])
    islands = shapely.buffer(shapely.points(random.uniform(-1, 1, (60, 2)) * (120, 80)), 0.4)
    continents = [shapely.Polygon(coast + centre) for centre in np.array([(-40, 30), (170, -20)])]
    return shapely.union_all([*continents, *islands])


def cells_with_values(report):
    return int(re.search(r"[\d,]+", report.summary["cells with values"])[0].replace(",", ""))


JOBS = {
    "harmonics": lambda: {"resolution": 0.25, "mask": land(), "features": {"e": HARMONICS}},
    "lattice": lambda: {
        "resolution": 0.02,
        "bounds": (-20, 10, 0, 40),
        "mask": land(),
        "features": {"e": network("smooth", 0, width=64, dtype="int8")},
    },
    "off the map": lambda: {
        "resolution": 50_000,
        "crs": "ESRI:54009",
        "bounds": (-181e5, -91e5, 181e5, 91e5),
        "features": {"e": HARMONICS},
    },
}


@pytest.mark.parametrize("name", JOBS)
def test_the_plan_has_the_cells_and_the_size_of_the_store(name, tmp_path):
    job = gb.GridJob(**JOBS[name](), block_size="2MiB")
    plan = job.plan(measure=True)
    job.run(tmp_path / "out.zarr", progress=False)
    store = Store.open(job.target(tmp_path / "out.zarr"))
    missing, cells = store.missing()["e"]
    assert cells_with_values(plan) == pytest.approx(cells - missing, rel=0 if job.mask else 0.01)
    assert plan.estimate.stored_bytes == pytest.approx(store.report().stored_bytes, rel=0.15)
    assert re.search(r"time: about .* on this machine's \d+ cores?, writing", str(plan))


def test_the_cells_of_a_huge_grid_are_counted_from_a_sample():
    plan = gb.GridJob(resolution=0.002, mask=land(), features=HARMONICS).plan()
    assert plan.summary["cells with values"].startswith("about")
    assert cells_with_values(plan) == pytest.approx(land().area / 0.002**2, rel=0.02)


def test_a_sample_does_not_miss_the_only_island():
    plan = gb.GridJob(resolution=0.0003, mask=ISLET, features=HARMONICS).plan(measure=True)
    assert cells_with_values(plan) == 35 * 34  # its southern edge lies between two rows
    indexes = plan.tasks * index_bytes(plan.layout.arrays["spherical_harmonics"])
    assert plan.estimate.stored_bytes == pytest.approx(indexes, rel=0.01)


@pytest.mark.parametrize("buffer", [0, 1.3])
def test_windows_and_blocks_of_a_mask_agree_with_the_whole(buffer):
    job = gb.GridJob(resolution=0.25, mask=land(), features="wrap")
    cells = MaskCells(mask_rings(job.mask, buffer, job.grid(), None), buffer, job.grid())
    whole, blocks = cells.touched(slice(0, 720), slice(0, 1440)), cells.touched_blocks(16, 32)
    for row, column in np.ndindex(blocks.shape):
        window = np.s_[16 * row : 16 * row + 16, 32 * column : 32 * column + 32]
        np.testing.assert_array_equal(cells.touched(*window), whole[window])
        assert blocks[row, column] >= whole[window].any()
    assert blocks.mean() < 0.5


def test_the_disk_must_hold_the_estimate_and_no_more(tmp_path, monkeypatch):
    job = gb.GridJob(**JOBS["harmonics"](), block_size="2MiB")
    needed = job.plan(measure=True).estimate.stored_bytes
    monkeypatch.setattr(LocalLocation, "free_bytes", lambda self: int(0.9 * needed))
    with pytest.raises(ResourceError, match=r"needs about .* is free"):
        job.run(tmp_path / "out.zarr", progress=False)
    monkeypatch.setattr(LocalLocation, "free_bytes", lambda self: int(1.1 * needed))
    assert job.run(tmp_path / "out.zarr", progress=False).e.notnull().any()


def test_a_grid_far_finer_than_its_encoder_is_offered_a_coarser_one():
    job = gb.GridJob(resolution=0.1, features={"e": HARMONICS, "fine": "sphere_m"})
    coarser = gb.GridJob(resolution=5, features={"e": HARMONICS}).plan()
    size = re.search(r"size: (.*)", str(coarser))[1]
    assert job.plan().summary["finer than needed for e"].endswith(f"resolution 5 would take {size}")
    assert re.search(r"resolution 5 would take about .* stored, and", str(job.plan(measure=True)))
    assert "finer than needed" not in str(coarser)


@pytest.mark.parametrize("kind", ["smooth", "rough", "relu"])
def test_the_coarser_grid_still_shows_what_the_layers_of_a_network_add(kind):
    encoder = network(kind, 0)
    advice = gb.GridJob(resolution=0.01, features={"e": encoder}).plan().summary
    half = float(re.search(r"resolution ([\d.]+)", advice["finer than needed for e"])[1]) / 2
    lon, lat = np.random.default_rng(1).uniform(-60, 60, (2, 200))
    exact = encoder.encode(lon=lon, lat=lat)
    corners = [
        encoder.encode(lon=lon + x, lat=lat + y) for x, y in product((-half, half), repeat=2)
    ]
    errors = np.abs(np.mean(corners, axis=0) - exact).max(axis=1) / np.abs(exact).max(axis=1)
    assert np.median(errors) < 0.15


@pytest.mark.parametrize("interpolate", [True, False])
def test_a_task_of_int8_stays_within_the_memory_of_its_plan(interpolate):
    encoder = network("relu", 0, width=512, dtype="int8")
    settings = {"resolution": 0.1, "bounds": (170, 0, -160, 30), "interpolate": interpolate}
    job = gb.GridJob(features={"e": encoder}, **settings)
    plan = job.prepare_here(Workspace(locate("unused"), None))
    group = plan.layout.groups[-1]
    tracemalloc.start()
    try:
        for block in plan.block(group.arrays, group.region(0), None):
            encode_shard(*block)
        assert 64 * 2**20 < tracemalloc.get_traced_memory()[1] <= plan.task_bytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("mask", [None, ISLET])
@pytest.mark.parametrize("start", ["plan", "to_xarray", "run", "submit"])
def test_too_many_tasks_are_refused_before_anything_is_allocated(start, mask, tmp_path):
    job = gb.GridJob(resolution=0.00003, features=HARMONICS, mask=mask, output=tmp_path / "o.zarr")
    tracemalloc.start()
    try:
        with pytest.raises(SettingsError, match=r"PiB .* [\d,]{11} tasks, .* is 50,000,000"):
            getattr(job, start)()
        assert tracemalloc.get_traced_memory()[1] < 50 * 2**20
    finally:
        tracemalloc.stop()
    assert not list(tmp_path.iterdir())


def test_a_hopeless_grid_leaves_a_bucket_empty(s3):
    job = gb.GridJob(resolution=0.00003, features=HARMONICS)
    with pytest.raises(SettingsError, match="the limit is"):
        job.run(f"{s3.url}/out.zarr", storage_options=s3.options)
    assert not s3.contents()


def test_only_the_cells_with_values_count_towards_the_limit_of_bytes():
    wide = gb.encoder("spherical_harmonics", degrees=16)
    settings = {"resolution": 0.0002, "features": wide, "block_size": "1GiB"}
    with pytest.raises(SettingsError, match=r"1\.47 PiB uncompressed, and the limit is 1\.00 PiB"):
        gb.GridJob(**settings).plan()
    assert gb.GridJob(**settings, mask=ISLET).plan().nbytes > 2**50
