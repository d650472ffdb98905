"""Submitting, following and cancelling, on a scheduler and workers in processes of their own."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import geobatch as gb
from geobatch.errors import SettingsError, StoreError
from geobatch.runtime.heartbeat import CancelledError
from geobatch.runtime.watching import RunError
from tests.processes import shard_times, wait_until
from tests.runtime.clusters import contents, halts
from tests.servers import ACCESS_KEY, SECRET_KEY

pytestmark = pytest.mark.slow

MASK = '{"type": "Polygon", "coordinates": [[[0, 0], [90, 0], [90, 60], [0, 60], [0, 0]]]}'

SCRIPT = """
import sys
import geobatch as gb
from beside import Doubled

class Halved(gb.Encoder):
    name = "halved"
    feature_names = property(lambda self: ["half"])

    def _fill(self, out, *, lon, lat):
        out[:, 0] = lon / 2

gb.GridJob(resolution=2, features=[Halved(), Doubled()]).submit("out.zarr", client=sys.argv[1])
"""
BESIDE = """
import geobatch as gb

class Doubled(gb.Encoder):
    name = "doubled"
    feature_names = property(lambda self: ["double"])

    def _fill(self, out, *, lon, lat):
        out[:, 0] = lat * 2
"""


def test_status_follows_a_run_from_start_to_finish(client, gate, clean, out, cli):
    gate.shut()
    run = gate.job.submit(out, client=client)
    gate.waiting(2)
    wait_until(lambda: gb.status(out).done)
    status = run.status()
    assert (status.state, status.stage, status.workers) == ("running", "encode", 2)
    assert 0 < status.done < status.total
    assert status.seconds_left == (status.total - status.done) / status.rate
    code, text, _ = cli("status", out)
    assert (code, text.splitlines()[0]) == (0, "running on 2 workers")
    assert f"/{status.total} tasks" in text
    prefixes = {key.partition("-")[0] for keys in client.processing().values() for key in keys}
    assert prefixes == {"geobatch_driver", "geobatch_encode"}
    with pytest.raises(TimeoutError):
        run.wait(0)
    gate.open()
    assert cli("status", "--watch", out)[:2] == (0, "finished\n")
    assert contents(out) == clean
    before = shard_times(out)
    assert gate.job.submit(out, client=client).status().state == "finished"
    assert (shard_times(out), contents(out)) == (before, clean)


def test_a_cancelled_run_stops_and_resumes(client, gate, clean, out, cli):
    gate.shut()
    run = gate.job.submit(out, client=client)
    gate.waiting(2)
    with ThreadPoolExecutor() as pool:
        earlier, cancelling = halts(client), pool.submit(run.cancel)
        wait_until(lambda: halts(client) == earlier + 2)
        gate.open()
        assert cancelling.result().state == "cancelled"
    kept = shard_times(out)
    assert len(kept) < len([key for key in clean if "/c" in key])
    assert cli("status", out)[0] == 1
    with pytest.raises(RunError, match="cancelled"):
        run.wait()
    gate.job.submit(out, client=client).wait()
    assert shard_times(out).items() >= kept.items()
    assert contents(out) == clean


def test_a_run_that_is_not_submitted_can_be_cancelled_too(gate, clean, out):
    gate.shut()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(gate.job.run, out, workers=2, progress=False)
        gate.waiting()
        earlier, cancelling = halts(), pool.submit(gb.cancel, out)
        wait_until(lambda: halts() > earlier)
        gate.open()
        assert cancelling.result().state == "cancelled"
        assert isinstance(running.exception(), CancelledError)
    gate.job.run(out, workers=2)
    assert contents(out) == clean


def test_a_task_that_always_fails_stops_the_run_with_its_real_error(client, gate, out, cli):
    gate.breaks()
    with pytest.raises(ZeroDivisionError, match="the gate is broken"):
        gate.job.run(out, client=client)
    with pytest.raises(RunError, match="ZeroDivisionError: the gate is broken"):
        gate.job.submit(out, client=client).wait()
    code, text, _ = cli("status", out, "--json")
    assert (code, json.loads(text)["state"]) == (1, "failed")
    assert "_fill_grid" in json.loads(text)["traceback"]


@pytest.mark.parametrize("where", ["disk", "bucket"])
@pytest.mark.parametrize("replacing", [False, True])
def test_the_same_job_several_times_at_once(client, gate, clean, out, s3, where, replacing):
    target = out if where == "disk" else f"{s3.url}/out.zarr"
    options = {"client": client, "overwrite": replacing, "storage_options": s3.options}
    if replacing:
        gb.GridJob(resolution=60, features="wrap").run(target, **options)
    with ThreadPoolExecutor() as pool:
        submitted = [pool.submit(gate.job.submit, target, **options) for _ in range(2)]
        attached = [pool.submit(gate.job.run, target, progress=False, **options) for _ in range(2)]
        for twin in submitted:
            twin.result().wait()
        for twin in attached:
            twin.result()
    wait_until(lambda: not any(client.processing().values()))
    assert contents(target) == clean
    assert not out.with_name("out.zarr.geobatch-partial").exists()


def test_of_different_jobs_that_race_for_a_bucket_one_wins(client, s3):
    jobs = [gb.GridJob(resolution=step, features="wrap") for step in (2, 3, 4, 5)]
    url = f"{s3.url}/out.zarr"
    with ThreadPoolExecutor() as pool:
        runs = [
            pool.submit(job.submit, url, client=client, storage_options=s3.options) for job in jobs
        ]
    [winner] = [number for number, run in enumerate(runs) if not run.exception()]
    assert sum(isinstance(run.exception(), StoreError) for run in runs) == 3
    runs[winner].result().wait()
    xr.testing.assert_equal(gb.open(url), jobs[winner].to_xarray())


def test_a_job_that_is_overwritten_in_mid_run_loses_and_leaves_nothing(gate, s3, tmp_path):
    other, url = gb.GridJob(resolution=5, features="wrap"), f"{s3.url}/out.zarr"
    other.run(tmp_path / "other.zarr")
    gate.shut()
    with ThreadPoolExecutor() as pool:
        losing = pool.submit(gate.job.run, url, workers=1, progress=False)
        gate.waiting()
        other.run(url, workers=1, overwrite=True)
        gate.open()
        with pytest.raises(StoreError, match="taken over by another job"):
            losing.result()
    assert contents(url) == contents(tmp_path / "other.zarr")


def test_a_tenth_of_all_s3_requests_may_fail(client, s3, tmp_path):
    random = np.random.default_rng(0)
    table = {"lon": random.uniform(-180, 180, 40_000), "lat": random.uniform(-90, 90, 40_000)}
    pd.DataFrame(table).to_csv(tmp_path / "points.csv", index=False)
    job = gb.TableJob(s3.upload(tmp_path / "points.csv"), features="wrap")
    job.run(f"{s3.url}/clean.zarr")
    faults = s3.spoil_share(0.1)
    job.submit(f"{s3.url}/out.zarr", client=client, storage_options=s3.options).wait()
    assert len(set(faults)) == 5
    assert contents(f"{s3.url}/out.zarr") == contents(f"{s3.url}/clean.zarr")
    assert gb.verify(f"{s3.url}/out.zarr", client=client, storage_options=s3.options)


def test_no_credentials_reach_a_store_a_status_or_a_log(
    shared_cluster, client, s3, http_server, tmp_path
):
    (tmp_path / "mask.geojson").write_text(MASK)
    http_server.allows = lambda request: request.path.endswith("?sig=hunter2")
    mask, url = f"{http_server.url}/mask.geojson?sig=hunter2", f"{s3.url}/out.zarr"
    job = gb.GridJob(resolution=2, features="wrap", mask=mask)
    s3.spoil(lambda method, path: 403 if "/wrap/c/" in path else None)
    with pytest.raises(RunError, match=r"wrap/c/.* is denied") as failed:
        job.submit(url, client=client, storage_options=s3.options).wait()
    s3.spoil(lambda *_: None)
    stored = b"".join(contents(url).values()).decode("latin-1")
    log = shared_cluster.log.read_text()
    assert "is denied" in stored
    assert "is denied" in log
    for secret in (ACCESS_KEY, SECRET_KEY, "hunter2"):
        assert secret not in f"{failed.value}{stored}{log}"
    job.submit(url, client=client, storage_options=s3.options).wait()


def test_a_submitted_job_that_is_refused_says_why_and_blocks_nothing(client, out, tmp_path):
    (table := tmp_path / "points.csv").write_text("lon,lat\n10,100\n")
    with pytest.raises(RunError, match=r"points\.csv"):
        gb.TableJob(table, features="wrap").submit(out, client=client).wait()
    table.write_text("lon,lat\n100,10\n")
    gb.TableJob(table, features="wrap").submit(out, client=client).wait()
    assert gb.open(out).lat.values.tolist() == [10]


def test_a_script_with_encoders_of_its_own_submits_and_exits(shared_cluster, client, tmp_path, out):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "beside.py").write_text(BESIDE)
    subprocess.run([sys.executable, "script.py", shared_cluster.file], cwd=tmp_path, check=True)
    wait_until(lambda: not gb.status(out).active)
    store = gb.open(out)
    assert (store.halved == store.lon / 2).all()
    assert (store.doubled == store.lat * 2).all()


def test_the_commands_take_a_scheduler_file_or_an_address(shared_cluster, client, tmp_path, cli):
    (pipeline := tmp_path / "job.toml").write_text(
        '[grid]\nresolution = 2\n[features.wrap]\nencoder = "wrap"\n'
    )
    by_file, by_address = tmp_path / "file.zarr", tmp_path / "address.zarr"
    submit = ["submit", pipeline, "--scheduler", shared_cluster.file, "--wait"]
    assert cli(*submit, "-o", by_file)[:2] == (0, "finished\n")
    assert cli("run", pipeline, "--scheduler", client.scheduler.address, "-o", by_address)[0] == 0
    assert contents(by_file) == contents(by_address)
    (by_file / "wrap/c/0/0/0").unlink()
    assert cli("verify", by_file, "--repair", "--scheduler", shared_cluster.file)[0] == 0
    assert contents(by_file) == contents(by_address)


def test_what_cannot_be_submitted_or_followed_is_said(out, cli):
    job = gb.GridJob(resolution=60, features="wrap")
    with pytest.raises(SettingsError, match="needs a cluster"):
        job.submit(out)
    with pytest.raises(SettingsError, match="nor the scheduler file"):
        job.submit(out, client=out.with_name("scheduler.json"))
    for command in ("status", "cancel"):
        assert "no geobatch store or run at" in cli(command, out)[2]
    assert not out.exists()
