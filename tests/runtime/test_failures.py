"""Whatever dies, the store ends as a clean run's: by itself, or after the same command again."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import geobatch as gb
from geobatch.errors import InputError, ResourceError
from geobatch.runtime import workers as pool
from geobatch.runtime.watching import RunError
from geobatch.store import status
from tests.processes import geobatch, shard_times, wait_until
from tests.runtime.clusters import contents

pytestmark = pytest.mark.slow


def driver_host(client):
    """Return the id of the process in which a submitted run's driver is at work."""

    def hosts():
        tasks = client.processing().items()
        return [worker for worker, keys in tasks if any("driver" in key for key in keys)]

    wait_until(hosts)
    [pid] = client.run(os.getpid, workers=hosts()).values()
    return pid


def test_a_worker_killed_in_mid_task(cluster, gate, clean, out):
    cluster.add_worker(), cluster.add_worker()
    gate.shut()
    with cluster.client(workers=2) as client:
        run = gate.job.submit(out, client=client)
        [other] = set(gate.waiting(2)) - {driver_host(client)}
    cluster.workers[other].kill()
    gate.open()
    run.wait()
    assert contents(out) == clean


def test_the_drivers_worker_killed_more_often_than_dask_allows(cluster, gate, clean, out):
    """Each worker in turn lets a few tasks through, and then is killed."""
    few_tasks = """
import itertools, os, time
from geobatch.runtime import blocks, bundles
write, count = blocks.write_block, itertools.count()
def write_a_few(*arguments):
    time.sleep(0.15 if next(count) < 2 else 600)
    return write(*arguments)
blocks.write_block, bundles.BUNDLE_SECONDS = write_a_few, 0.01
"""
    with cluster.client() as client:
        run = gate.job.submit(out, client=client)
    for turn in range(1, 6):
        worker = cluster.add_worker(setup=few_tasks)
        wait_until(lambda turn=turn: run.status().done == 2 * turn)
        worker.kill()
    kept = shard_times(out)
    cluster.add_worker()
    run.wait()
    assert shard_times(out).items() >= kept.items()
    assert contents(out) == clean


def test_the_drivers_worker_retired(cluster, gate, clean, out):
    cluster.add_worker(), cluster.add_worker()
    gate.shut()
    with cluster.client(workers=2) as client:
        run = gate.job.submit(out, client=client)
        gate.waiting(2)
        leaving = cluster.workers[driver_host(client)]
        leaving.terminate()
        wait_until(lambda: len(client.nthreads()) == 1)
    gate.open()
    run.wait()
    assert contents(out) == clean


def test_the_scheduler_killed(cluster, gate, clean, tmp_path, s3, monkeypatch):
    monkeypatch.setattr(status, "STALLED_SECONDS", 2)
    submitted, attached = f"{s3.url}/out.zarr", tmp_path / "attached.zarr"
    cluster.add_worker("--nthreads", 32)
    gate.shut()
    with cluster.client(workers=1, timeout=2) as client, ThreadPoolExecutor() as pool:
        run = gate.job.submit(submitted, client=client, storage_options=s3.options)
        gate.waiting()
        running = pool.submit(gate.job.run, attached, client=client, progress=False)
        wait_until(lambda: list(attached.glob("_geobatch/*/manifest.json")))
        cluster.scheduler.kill()
        with pytest.raises(ResourceError, match="cluster went away"):
            running.result()
    with pytest.raises(RunError, match="stalled"):
        run.wait()
    gate.open()
    monkeypatch.setattr(status, "STALLED_SECONDS", 60)
    cluster.start_scheduler()
    cluster.add_worker()
    gate.job.submit(submitted, client=cluster.file, storage_options=s3.options).wait()
    gate.job.run(attached, client=cluster.file)
    assert contents(submitted) == contents(attached) == clean


def test_the_client_gone_before_there_is_any_worker(cluster, tmp_path, out):
    (pipeline := tmp_path / "job.toml").write_text(
        '[grid]\nresolution = 1\n[features.wrap]\nencoder = "wrap"\n'
    )
    dropped = tmp_path / "dropped.zarr"
    done = geobatch("submit", pipeline, "--scheduler", cluster.file, "-o", out)
    assert (done.returncode, done.stdout.split()[0]) == (0, "queued"), done.stderr
    assert (
        gb.load_pipeline(pipeline).submit(dropped, client=cluster.file).cancel().state
        == "cancelled"
    )
    cluster.add_worker()
    wait_until(lambda: not gb.status(out).active)
    gb.load_pipeline(pipeline).run(tmp_path / "clean.zarr")
    assert contents(out) == contents(tmp_path / "clean.zarr")
    assert gb.status(dropped).state == "cancelled"
    assert not shard_times(dropped)


def test_a_task_that_kills_every_worker_is_named(cluster, gate, out, tmp_path):
    with cluster.client() as client, ThreadPoolExecutor() as pool:
        client.run_on_scheduler(
            lambda dask_scheduler: setattr(dask_scheduler, "allowed_failures", 0)
        )
        gate.shut()
        worker = cluster.add_worker()
        running = pool.submit(gate.job.run, out, client=client, progress=False)
        gate.waiting()
        worker.kill()
        with pytest.raises(ResourceError, match="Several workers died"):
            running.result()


def test_a_scheduler_that_dies_while_a_run_is_queued_stalls_it(cluster, gate, out):
    with cluster.client(timeout=3) as client:
        run = gate.job.submit(out, client=client)
        cluster.scheduler.kill()
        assert run.watch(60, progress=False).state == "stalled"


def test_workers_that_are_all_paused_end_the_run(cluster, gate, out, monkeypatch):
    monkeypatch.setattr(pool, "PAUSED_SECONDS", 0.5)
    cluster.add_worker("--memory-limit", 0)  # or Dask would see that it can go on

    def pause(dask_worker):
        dask_worker.status = type(dask_worker.status).paused

    with cluster.client(workers=1) as client:
        client.run(pause)
        with pytest.raises(ResourceError, match="paused every worker"):
            gate.job.run(out, client=client, progress=False)


def test_a_finished_submission_holds_nothing_on_the_cluster(client, gate, out):
    run = gate.job.submit(out, client=client)
    assert run.wait(60, progress=False).state == "finished"
    wait_until(lambda: not any(client.has_what().values()))


def test_an_error_from_gdal_reaches_the_client_as_it_is(client, out, tmp_path):
    (path := tmp_path / "bad.gpkg").write_bytes(b"SQLite format 3\0" + bytes(200))
    with pytest.raises(InputError, match=r"bad\.gpkg cannot be read"):
        gb.TableJob(path, features="wrap").run(out, client=client)


def test_a_client_that_closes_in_mid_call_is_a_lost_cluster(client, gate, out, monkeypatch):
    async def cancelled(*_, **__):
        await asyncio.to_thread(client.close)
        raise asyncio.CancelledError

    monkeypatch.setattr(client, "gather", cancelled)
    with pytest.raises(pool.ClusterLostError):
        gate.job.run(out, client=client, progress=False)


def test_a_bug_is_not_taken_for_a_lost_cluster(client):
    with pytest.raises(UnboundLocalError), pool.reaching(client):
        raise UnboundLocalError
