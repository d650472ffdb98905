"""Several jobs in one file: what runs, what is kept, and what is refused before anything runs."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import geobatch as gb
from geobatch.errors import InputError, SettingsError
from geobatch.runtime.heartbeat import CancelledError
from tests.pipeline.steps import APART, SAMPLED, WORLD, actions, builds, gated, write
from tests.processes import shard_times, wait_until
from tests.runtime.clusters import contents, halts

FINER = WORLD.replace("resolution = 10", "resolution = 2")


def here():
    return sorted(path.name for path in Path().iterdir())


def assert_sampled_from_the_present_world(folder="."):
    world, sampled = gb.open(f"{folder}/world.zarr"), gb.open(f"{folder}/sampled.zarr")
    expected = world.wrap.sel(lon=sampled.lon, lat=sampled.lat, method="nearest")
    np.testing.assert_array_equal(sampled["map"], expected.transpose("row", ...))


def test_steps_write_what_the_jobs_would_one_by_one():
    file = write(WORLD, SAMPLED)
    last = gb.load_pipeline(file).run(progress=False)
    assert (last["map"].shape, here()) == ((3, 4), ["sampled.zarr", "world.zarr"])
    assert_sampled_from_the_present_world()
    before = builds()
    gb.GridJob(resolution=10, features="wrap").run("world.zarr")
    sample = gb.encoder("raster_sample", path="world.zarr")
    gb.TableJob(file.with_name("points.csv"), features={"map": sample}).run("sampled.zarr")
    assert builds() == before
    assert gb.verify("sampled.zarr")


def test_running_again_skips_finished_steps(cli):
    assert actions(cli, write(WORLD, SAMPLED)) == ["build", "build"]
    before = builds(), shard_times(Path("world.zarr"))
    assert actions(cli, write(WORLD, SAMPLED)) == ["keep", "keep"]
    assert (builds(), shard_times(Path("world.zarr"))) == before
    assert actions(cli, write(WORLD, SAMPLED, APART)) == ["keep", "keep", "build"]


@pytest.mark.parametrize("where", ["disk", "bucket"])
def test_a_step_follows_its_rebuilt_source(cli, s3, where):
    file, folder = write(WORLD, SAMPLED, APART), "out" if where == "disk" else s3.url
    actions(cli, file, "-o", folder)
    assert cli("status", file, "-o", folder)[:2] == (0, "finished\n")
    gb.GridJob(resolution=10, features="wrap").run(f"{folder}/world.zarr", overwrite=True)
    status, _, message = cli("status", file, "-o", folder)
    assert (status, "step 1 was built again after step 2" in message) == (1, True)
    assert actions(cli, file, "-o", folder) == ["keep", "rebuild", "keep"]
    assert actions(cli, file, "-o", folder) == ["keep", "keep", "keep"]
    assert cli("status", file, "-o", folder)[0] == 0
    assert_sampled_from_the_present_world(folder)


def test_a_step_follows_a_source_that_was_deleted_and_edited(cli):
    actions(cli, write(WORLD, SAMPLED, APART))
    shutil.rmtree("world.zarr")
    assert actions(cli, write(FINER, SAMPLED, APART)) == ["build", "rebuild", "keep"]
    assert_sampled_from_the_present_world()


@pytest.mark.parametrize("source", ["kept", "deleted"])
@pytest.mark.parametrize("change", ["setting", "encoder", "file"])
def test_any_other_change_takes_overwrite_and_is_refused_at_once(cli, change, source):
    file = write(WORLD, SAMPLED)
    actions(cli, file)
    if source == "deleted":
        shutil.rmtree("world.zarr")
    if change == "file":
        file.with_name("points.csv").write_text("lon,lat\n15,15\n")
    elif change == "setting":
        write(WORLD, SAMPLED.replace('csv" }', 'csv", chunk_size = 999 }'))
    else:
        write(WORLD, SAMPLED.replace('zarr" }', 'zarr", dtype = "float64" }'))
    before = builds()
    for dry in ([], ["--dry-run"]):
        status, _, message = cli("run", file, *dry)
        assert (status, builds()) == (1, before)
        assert "Step 2 (" in message
        assert "--overwrite-from 2" in message
    first = "keep" if source == "kept" else "build"
    assert actions(cli, file, "--overwrite-from", 2) == [first, "overwrite"]
    assert_sampled_from_the_present_world()


def test_overwrite_builds_every_step_again(cli):
    actions(cli, file := write(WORLD, SAMPLED, APART))
    before = builds()
    assert actions(cli, file, "--overwrite") == ["overwrite"] * 3
    assert not set(builds().values()) & set(before.values())


def test_an_interrupted_overwrite_goes_on_and_keeps_the_old_store_meanwhile(cli, gate):
    actions(cli, file := write(WORLD, gated(gate, "gated.zarr"), SAMPLED))
    old = builds()
    gate.breaks()
    with pytest.raises(ZeroDivisionError):
        gb.load_pipeline(file).run(overwrite=True, progress=False)
    halfway = builds(*old)
    assert [store for store in old if old[store] != halfway[store]] == ["world.zarr"]
    status, text, _ = cli("status", file)
    assert (status, text.splitlines()[0]) == (1, "failed")
    assert "step 2 of 3" in text
    assert "the gate is broken" in text
    assert cli("status", "sampled.zarr")[1] == text
    (gate.folder / "broken").unlink()
    assert actions(cli, file, "--overwrite") == ["keep", "overwrite", "overwrite"]
    assert builds()["world.zarr"] == halfway["world.zarr"]
    assert actions(cli, file, "--overwrite") == ["overwrite"] * 3


def test_a_cancelled_pipeline_starts_no_further_step_and_resumes(cli, gate):
    file = write(WORLD, gated(gate, "gated.zarr"), SAMPLED)
    gate.shut()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(gb.load_pipeline(file).run, workers=2, progress=False)
        gate.waiting()
        earlier, cancelling = halts(), pool.submit(gb.cancel, "sampled.zarr")
        wait_until(lambda: halts() > earlier)
        gate.open()
        assert (cancelling.result().state, cancelling.result().step) == ("cancelled", 2)
        assert isinstance(running.exception(), CancelledError)
    assert not Path("sampled.zarr").exists()
    kept = shard_times(Path("gated.zarr"))
    assert actions(cli, file) == ["keep", "resume", "build"]
    assert shard_times(Path("gated.zarr")).items() > kept.items()
    assert here() == ["gated.zarr", "sampled.zarr", "world.zarr"]


def test_a_failed_pipeline_does_not_hide_a_later_job_at_its_last_output(cli):
    file = write(WORLD, APART)
    file.with_name("points.csv").write_text("lon,lat\n10,100\n")
    with pytest.raises(InputError, match=r"Step 2 .*points\.csv"):
        gb.load_pipeline(file).run(progress=False)
    assert gb.status("apart.zarr").state == "failed"
    gb.GridJob(resolution=30, features="wrap").run("apart.zarr")
    assert gb.status("apart.zarr").state == "finished"


def test_a_stale_store_with_a_users_file_in_it_is_not_replaced(cli):
    actions(cli, file := write(WORLD, SAMPLED))
    shutil.rmtree("world.zarr")
    Path("sampled.zarr/notes.txt").write_text("mine")
    before = contents("sampled.zarr")
    assert "also holds notes.txt" in cli("run", file)[2]
    assert (here(), contents("sampled.zarr")) == (["sampled.zarr"], before)


def test_a_dry_run_tells_what_each_step_would_do(cli):
    file = write(WORLD, SAMPLED, APART)
    first, second, third = json.loads(cli("run", file, "--dry-run", "--json")[1])["steps"]
    assert first["report"]["estimate"]["stored_bytes"] > 0
    assert (second["report"], third["report"]["variables"]["xyz"]["shape"]) == (None, [3, 3])
    assert "known once step 1 is finished" in cli("run", file, "--dry-run")[1]
    assert not here()
    actions(cli, file)
    before = builds()
    assert actions(cli, file, "--dry-run", "--overwrite-from", 3) == ["keep", "keep", "overwrite"]
    assert builds() == before


@pytest.mark.parametrize("spelling", ["./world.zarr", "world.zarr/", "{here}/world.zarr", "link"])
def test_any_spelling_of_an_output_is_a_dependency(cli, spelling):
    path = spelling.format(here=Path.cwd().as_posix())
    file = write(WORLD, SAMPLED.replace('path = "world.zarr"', f'path = "{path}"'))
    file.with_name("link").symlink_to(Path.cwd() / "world.zarr")
    actions(cli, file)
    shutil.rmtree("world.zarr")
    assert actions(cli, file) == ["build", "rebuild"]


def test_outputs_may_go_to_a_folder_and_to_several_places(cli, tmp_path):
    elsewhere = APART.replace("apart.zarr", (tmp_path / "far/apart.zarr").as_posix())
    file = write(elsewhere, WORLD, SAMPLED, top='output = "default"')
    actions(cli, file)
    assert actions(cli, file, "-o", "given") == ["keep", "build", "build"]
    for folder in ("default", "given"):
        assert_sampled_from_the_present_world(folder)
    assert not list(tmp_path.rglob("*.geobatch-*"))


LATE_FAULTS = [
    (APART.replace("points.csv", "pionts.csv"), "There is no file at"),
    (APART.replace('csv" }', 'csv", keep = ["price"] }'), "price"),
    (APART.replace("cartesian3d", "cartesian"), "step 2: There is no encoder 'cartesian'"),
    (APART.replace("features", "feature"), "Did you mean 'features'?"),
    (APART.replace('output = "apart.zarr"', ""), "Step 2 needs an output"),
    (APART.replace("apart.zarr", "world.zarr"), "Steps 1 and 2 both write into"),
    (APART.replace("apart.zarr", "world.zarr/inner"), "Steps 1 and 2 both write into"),
    (APART.replace("apart.zarr", "apart.csv"), "A job writes a Zarr store"),
    (APART.replace("apart.zarr", "../mine"), "is not a geobatch store"),
    (APART.replace("points.csv", "world.zarr"), "A table job cannot read the store of step 1"),
    (APART.replace('"cartesian3d"', '"network", weights = "lost.npz"'), "no weights file"),
    (SAMPLED.replace('path = "world', 'path = "sampled'), "which it writes itself"),
    (SAMPLED.replace('zarr" }', 'zarr", variable = "warp" }'), "Did you mean 'wrap'?"),
    (SAMPLED.replace('csv" }', 'csv", lon = "x", lat = "y" }'), "'x'"),
    (
        FINER.replace("world", "huge").replace("= 2", "= 1e-4, block_size = 999"),
        "Use a coarser resolution",
    ),
    (FINER.replace("world", "land").replace("= 2", '= 2, mask = "points.csv"'), "has no polygons"),
    (APART + "[grid]\nresolution = 1", "as in [steps.grid]"),
]


@pytest.mark.parametrize(("step", "message"), LATE_FAULTS, ids=range(len(LATE_FAULTS)))
def test_a_fault_in_a_later_step_is_found_before_the_first_runs(cli, step, message):
    Path("../mine").write_text("a file of the user's")
    status, _, messages = cli("run", write(WORLD, step))
    assert (status, here()) == (1, [])
    assert message in messages


def test_other_mistakes_are_named(cli, s3):
    with pytest.raises(SettingsError, match=r"step 1: It reads .* which a later step writes"):
        gb.load_pipeline(write(SAMPLED, WORLD))
    assert (
        "step 1 writes no raster" in cli("run", write(APART.replace("apart", "world"), SAMPLED))[2]
    )
    assert "whole bucket" in cli("run", write(WORLD.replace("world.zarr", s3.url)))[2]
    file = write(WORLD, SAMPLED)
    assert "Give a folder" in cli("run", file, "-o", "all.zarr")[2]
    assert "from 1 to 2" in cli("run", file, "--overwrite-from", 3)[2]
    assert "step 1 has no finished store" in cli("status", file)[2]
    file.write_text("[steps]" + WORLD)
    assert "in double brackets" in cli("run", file)[2]
    file.write_text(WORLD)
    assert "has no [[steps]]" in cli("run", file, "--overwrite-from", 1)[2]
    assert not here()


def test_a_file_of_one_job_is_that_job_and_has_a_status_too(cli):
    (file := write()).write_text(WORLD)
    assert isinstance(gb.load_pipeline(file), gb.GridJob)
    assert cli("run", file)[0] == 0
    assert cli("status", file)[:2] == (0, "finished\n")


def _sampling(number, source):
    feature = f'"raster_sample", path = "{source}.zarr"' if source < number else '"wrap"'
    return f"""
output = "{number}.zarr"
grid = {{ resolution = 60 }}
features.f = {{ encoder = {feature} }}
"""


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.integers(0, 3), min_size=4, max_size=4), st.sets(st.integers(0, 3), max_size=2))
def test_exactly_the_lost_stores_and_all_that_came_from_them_are_built(sources, lost):
    stores = [f"{number}.zarr" for number in range(4)]
    for store in here():
        shutil.rmtree(store)
    pipeline = gb.load_pipeline(write(*map(_sampling, range(4), sources, strict=True)))
    pipeline.run(progress=False)
    before, expected = builds(), set(lost)
    for number, source in enumerate(sources):
        if source < number and source in expected:
            expected.add(number)
    for number in lost:
        shutil.rmtree(stores[number])
    pipeline.run(progress=False)
    assert {n for n, store in enumerate(stores) if builds()[store] != before[store]} == expected


@pytest.mark.parametrize("path", ['["half_w.zarr", "half_e.zarr"]', '"half_*.zarr"'])
def test_a_list_or_a_pattern_of_outputs_is_a_dependency_on_each(cli, path):
    west = WORLD.replace("world", "half_w").replace("10", "10, bounds = [-180, -90, 0, 90]")
    east = WORLD.replace("world", "half_e").replace("10", "10, bounds = [0, -90, 180, 90]")
    file = write(west, east, SAMPLED.replace('"world.zarr"', path))
    actions(cli, file)
    assert gb.open("sampled.zarr")["map"].notnull().all()
    shutil.rmtree("half_e.zarr")
    assert actions(cli, file) == ["keep", "build", "rebuild"]
