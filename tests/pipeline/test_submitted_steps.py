"""A pipeline on a scheduler and workers in processes of their own."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import geobatch as gb
from geobatch.encoders.base import registry
from geobatch.errors import ResourceError
from geobatch.runtime.watching import RunError
from tests.pipeline.steps import APART, SAMPLED, WORLD, actions, builds, gated, write
from tests.processes import geobatch, shard_times, wait_until
from tests.runtime.clusters import contents, halts
from tests.runtime.test_failures import driver_host
from tests.servers import ACCESS_KEY, SECRET_KEY

pytestmark = pytest.mark.slow


def test_all_steps_run_after_the_client_has_gone(cluster, cli):
    file = write(WORLD, SAMPLED, APART)
    done = geobatch("submit", file, "--scheduler", cluster.file)
    assert (done.returncode, done.stdout.split()[0]) == (0, "queued"), done.stderr
    assert cli("status", file)[1].startswith("queued")
    cluster.add_worker()
    assert cli("status", "--watch", file)[:2] == (0, "finished\n")
    wait_until(lambda: len(list(Path().iterdir())) == 3)
    assert actions(cli, file) == ["keep"] * 3


def test_one_status_and_one_cancel(client, gate, cli):
    file = write(WORLD, gated(gate, "gated.zarr"), SAMPLED)
    gate.shut()
    run = gb.load_pipeline(file).submit(client=client)
    gate.waiting(2)
    wait_until(lambda: run.status().step == 2 and run.status().total)
    found = json.loads(cli("status", file, "--json")[1])
    expected = {"state": "running", "step": 2, "steps": 3, "stage": "encode", "workers": 2}
    assert found.items() >= expected.items()
    assert found["output"].endswith("/gated.zarr")
    with ThreadPoolExecutor() as pool:
        earlier, cancelling = halts(client), pool.submit(geobatch, "cancel", file)
        wait_until(lambda: halts(client) == earlier + 2)
        gate.open()
        assert cancelling.result().stdout.startswith("cancelled\nstep 2 of 3")
    assert (gb.status("gated.zarr").state, Path("sampled.zarr").exists()) == ("cancelled", False)
    first, kept = builds("world.zarr"), shard_times(Path("gated.zarr"))
    gb.load_pipeline(file).submit(client=client).wait()
    assert shard_times(Path("gated.zarr")).items() > kept.items()
    assert builds("world.zarr") == first
    assert actions(cli, file) == ["keep"] * 3


def test_a_queued_pipeline_can_be_cancelled(cluster):
    run = gb.load_pipeline(write(WORLD, SAMPLED)).submit(client=cluster.file)
    assert run.cancel().state == "cancelled"
    cluster.add_worker()
    gb.load_pipeline(write(APART)).submit(client=cluster.file).wait()
    assert (run.status().state, Path("world.zarr").exists()) == ("cancelled", False)


@pytest.mark.parametrize("end", ["kill", "terminate"])
def test_an_overwrite_survives_its_drivers_worker(cluster, gate, cli, end):
    actions(cli, file := write(WORLD, gated(gate, "gated.zarr"), SAMPLED))
    old, clean = builds(), contents("gated.zarr")
    cluster.add_worker(), cluster.add_worker()
    gate.shut()
    with cluster.client(workers=2) as client:
        run = gb.load_pipeline(file).submit(client=client, overwrite=True)
        gate.waiting(2)
        wait_until(lambda: run.status().step == 2 and run.status().total)
        first, kept = builds("world.zarr"), shard_times(Path("gated.zarr.geobatch-partial"))
        getattr(cluster.workers[driver_host(client)], end)()
        wait_until(lambda: len(client.nthreads()) == 1)
    gate.open()
    run.wait()
    assert not set(builds(*old).values()) & set(old.values())
    assert builds("world.zarr") == first
    assert shard_times(Path("gated.zarr")).items() > kept.items()
    assert contents("gated.zarr") == clean


def test_a_second_submission_takes_over(client, gate, cli):
    pipeline = gb.load_pipeline(file := write(WORLD, gated(gate, "gated.zarr"), SAMPLED))
    gate.shut()
    first = pipeline.submit(client=client)
    gate.waiting(2)
    second = pipeline.submit(client=client)
    gate.open()
    assert first.wait().state == second.wait().state == "finished"
    wait_until(lambda: not any(client.processing().values()))
    assert sorted(builds()) == ["gated.zarr", "sampled.zarr", "world.zarr"]
    assert actions(cli, file) == ["keep"] * 3


def test_a_step_that_fails_is_named_and_no_credentials_are_stored(client, s3):
    pipeline = gb.load_pipeline(write(WORLD, SAMPLED))
    options = {"client": client, "storage_options": s3.options}
    s3.spoil(lambda method, path: 403 if "/map/c/" in path else None)
    with pytest.raises(RunError, match=r"(?s)step 2 of 2.*is denied") as failed:
        pipeline.submit(s3.url, **options).wait()
    s3.spoil(lambda *_: None)
    stored = b"".join(contents(s3.url).values()).decode("latin-1")
    assert not any(secret in f"{failed.value}{stored}" for secret in (ACCESS_KEY, SECRET_KEY))
    pipeline.submit(s3.url, **options).wait()
    wait_until(lambda: not any(".geobatch-" in key for key in s3.contents()))


def test_a_store_is_followed_by_one_who_may_read_nothing_beside_it(s3):
    gb.GridJob(resolution=30, features="wrap").run(url := f"{s3.url}/out.zarr")
    s3.spoil(lambda method, path: 403 if ".geobatch-steps" in path else None)
    assert gb.status(url).state == "finished"


def test_the_workers_are_checked_for_every_step_before_the_first(client):
    class Needy(gb.Encoder):
        name = "needy"
        feature_names = property(lambda self: ["one"])

        def _fill(self, out, *, lon, lat):
            import a_package_that_is_missing  # noqa: F401

    try:
        pipeline = gb.load_pipeline(write(WORLD, APART.replace("cartesian3d", "needy")))
        with pytest.raises(ResourceError, match=r"Step 2 .*a_package_that_is_missing"):
            pipeline.submit(client=client)
    finally:
        del registry["needy"]
    assert not list(Path().iterdir())
