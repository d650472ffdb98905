"""Steps that derive from the stores of earlier ones."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import geobatch as gb
from tests.encoders.learned.conftest import geoclip_weights  # noqa: F401
from tests.pipeline.steps import APART, WORLD, actions, builds, write
from tests.processes import wait_until
from tests.runtime.test_failures import driver_host

EXAMPLE = Path(__file__).parents[2] / "pipelines/geoclip_regions.toml"
COMPONENTS = """
output = "components.zarr"
derive = { path = "world.zarr" }
features.pc = { encoder = "pca", components = 3 }
"""
REGIONS = """
output = "regions.zarr"
derive = { path = "components.zarr" }
features.region = { encoder = "kmeans", clusters = 4 }
"""
WIDER = WORLD.replace('encoder = "wrap"', 'encoder = "spherical_harmonics"')


def test_a_rebuilt_source_flows_down_the_whole_chain(cli):
    file = write(WORLD, COMPONENTS, REGIONS)
    assert actions(cli, file) == ["build"] * 3
    assert actions(cli, file) == ["keep"] * 3
    gb.load_pipeline(file).steps[0].run(overwrite=True)
    assert "step 1 was built again after step 2" in cli("status", file)[2]
    assert actions(cli, file) == ["keep", "rebuild", "rebuild"]
    shutil.rmtree("world.zarr")
    assert actions(cli, write(WIDER, COMPONENTS, REGIONS)) == ["build", "rebuild", "rebuild"]
    actions(cli, file, "-o", "fresh")
    xr.testing.assert_equal(gb.open("regions.zarr"), gb.open("fresh/regions.zarr"))
    assert gb.verify("regions.zarr")


def test_editing_the_last_step_spares_the_first(cli):
    actions(cli, write(WORLD, COMPONENTS, REGIONS))
    file, before = write(WORLD, COMPONENTS, REGIONS.replace("= 4", "= 5")), builds()
    assert "--overwrite-from 3" in cli("run", file)[2]
    shutil.move("world.zarr", "../world.zarr")
    assert "--overwrite-from 3" in cli("run", file)[2]
    shutil.move("../world.zarr", "world.zarr")
    assert builds() == before
    assert actions(cli, file, "--overwrite-from", 3) == ["keep", "keep", "overwrite"]
    assert len(np.unique(gb.open("regions.zarr").region)) == 5


def test_a_source_from_outside_the_pipeline_that_was_rebuilt_is_noticed(cli):
    source = gb.GridJob(resolution=10, features="wrap", output="../files/world.zarr")
    source.run()
    actions(cli, file := write(COMPONENTS, REGIONS))
    source.run(overwrite=True)
    assert "world.zarr has changed" in cli("run", file)[2]


def test_a_dry_run_knows_the_widths_down_the_chain(cli):
    output = cli("run", write(WORLD, COMPONENTS, REGIONS), "--dry-run", "--json")[1]
    widths = [step["widths"] for step in json.loads(output)["steps"]]
    assert widths == [{"wrap": 4}, {"pc": 3}, {"region": 1}]


def test_a_table_is_derived_from_by_its_columns_and_by_features_that_need_fitting(cli):
    table = APART.replace("apart", "world").replace('csv" }', 'csv", keep = ["price"] }')
    table += 'features.cell = { encoder = "bucket_cross", strategy = "quantile", bins = 2 }\n'
    file = write(
        table, COMPONENTS.replace("components = 3", 'components = 2, input = ["xyz", "price"]')
    )
    file.with_name("points.csv").write_text("lon,lat,price\n5,5,1\n-125,45,2\n175,-35,4\n")
    assert actions(cli, file) == ["build", "build"]
    shutil.rmtree("world.zarr")
    assert actions(cli, file) == ["build", "rebuild"]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([WORLD, COMPONENTS.replace("= 3", "= 5")], "wrap has only 4 values"),
        ([WORLD, COMPONENTS.replace("= 3", '= 3, input = "warp"')], "Did you mean 'wrap'?"),
        ([WORLD + 'features.two = { encoder = "wrap" }', COMPONENTS], "Give pc an input"),
        ([WORLD, COMPONENTS, REGIONS.replace('"kmeans", clusters', '"pca", components')], "only 3"),
        ([WORLD, COMPONENTS.replace('zarr" }', 'zarr", mask = "lost.shp" }')], "no file at"),
        ([WORLD, COMPONENTS.replace('zarr" }', 'zarr", decode = "tessera" }')], "needs no decode"),
        ([WORLD, COMPONENTS.replace('path = "world', 'path = "wrold')], "wrold.zarr"),
        ([WORLD, REGIONS.replace("components", "regions")], "would change the source"),
    ],
    ids=range(8),
)
def test_a_step_that_does_not_suit_its_source_is_refused_before_that_is_built(cli, steps, message):
    status, _, messages = cli("run", write(*steps))
    assert (status, list(Path().iterdir())) == (1, [])
    assert message in messages


HANG_IN_STEP_2 = """
import pathlib, time
from geobatch.runtime import blocks
write = blocks.write_block
def write_when_open(run, *arguments):
    while "components" in run.store.url and pathlib.Path("shut").exists():
        pathlib.Path("waiting").touch()
        time.sleep(0.01)
    return write(run, *arguments)
blocks.write_block = write_when_open
"""
SUBMIT = """
import json, sys
import geobatch as gb
file, folder, scheduler, options = sys.argv[1:]
gb.load_pipeline(file).submit(folder, client=scheduler, storage_options=json.loads(options))
"""


@pytest.mark.slow
def test_the_geoclip_example_survives_a_killed_worker(cluster, s3, geoclip_weights):  # noqa: F811
    (file := Path("coarser.toml")).write_text(EXAMPLE.read_text().replace("= 0.05,", "= 1,"))
    (cluster.folder / "shut").touch()
    for _ in range(2):
        cluster.add_worker(setup=HANG_IN_STEP_2)
    regions = f"{s3.url}/regions.zarr"
    with cluster.client(workers=2) as client:
        arguments = [file, s3.url, cluster.file, json.dumps(s3.options)]
        subprocess.run([sys.executable, "-c", SUBMIT, *arguments], check=True)
        wait_until(lambda: (cluster.folder / "waiting").exists() or not gb.status(regions).active)
        wait_until(lambda: gb.status(regions).step == 2 or not gb.status(regions).active)
        assert gb.status(regions).state == "running"
        first = builds(f"{s3.url}/geoclip.zarr")
        cluster.workers[driver_host(client)].kill()
    (cluster.folder / "shut").unlink()
    wait_until(lambda: not gb.status(regions).active)
    assert gb.status(regions).state == "finished"
    assert builds(*first) == first

    local = gb.load_pipeline(file).run(progress=False)
    xr.testing.assert_equal(gb.open(regions), local)
    assert gb.open(f"{s3.url}/components.zarr").pc.shape == (16, 28, 60)
    assert len(np.unique(local.region)) == 20
