"""Derive jobs on a real cluster: their sources, their fits and the user's models."""

import os

import numpy as np
import pytest
import xarray as xr
from sklearn.linear_model import Ridge

import geobatch as gb
from tests.processes import wait_until
from tests.runtime.clusters import contents

pytestmark = pytest.mark.slow

SMALL = {"block_size": 2**15, "chunk_size": 2**12}
SOURCE = gb.GridJob(resolution=2, features="wrap", **SMALL)


def carried(client):
    plugins = client.run(lambda dask_worker: list(dask_worker.plugins)).values()
    return [name for names in plugins for name in names if name.startswith("geobatch")]


def test_a_source_in_a_bucket_and_a_model_from_a_notebook(client, s3):
    class Mine:
        def predict(self, vectors):
            return np.full(len(vectors), os.getpid()) if len(vectors) > 2 else vectors[:, 0]

    how = {"client": client, "storage_options": s3.options}
    SOURCE.run(source := f"{s3.url}/source.zarr", **how)
    features = {"where": gb.encoder("predict", model=Mine()), "region": "kmeans"}
    job = gb.DeriveJob(source, features=features, **SMALL)
    derived = job.run(f"{s3.url}/out.zarr", **how)
    assert set(np.unique(derived["where"])) <= set(client.run(os.getpid).values())
    xr.testing.assert_equal(derived.region, job.to_xarray(storage_options=s3.options).region)
    assert not carried(client)
    stored = b"".join(contents(f"{s3.url}/out.zarr", s3.options).values())
    secrets = [value for key, value in s3.options.items() if "key" in key]
    assert secrets
    assert not any(secret.encode() in stored for secret in secrets)


def test_a_dataset_in_hand_is_verified_with_its_model(client, out, tmp_path):
    ridge = Ridge().fit(np.eye(4), range(4))
    stored = SOURCE.run(source := tmp_path / "source.zarr")
    features = {"guess": gb.encoder("predict", model=ridge)}
    in_hand = gb.DeriveJob(stored, features=features).run(tmp_path / "hand.zarr", client=client)
    xr.testing.assert_allclose(
        gb.DeriveJob(source, features=features).run(out).guess, in_hand.guess
    )
    verdict = gb.verify(out, models=[ridge], client=client)
    assert (verdict.damaged, verdict.not_recomputed, carried(client)) == ({}, None, [])


def test_a_worker_killed_while_it_draws_the_sample(cluster, out, tmp_path):
    stalling = f"""
import itertools, pathlib, time
from geobatch.jobs import fitting
write, count = fitting.write_array, itertools.count()
def write_one(*arguments):
    if next(count):
        pathlib.Path({str(stalled := tmp_path / "stalled")!r}).touch()
        time.sleep(600)
    write(*arguments)
fitting.write_array = write_one
"""
    SOURCE.run(source := tmp_path / "source.zarr")
    job = gb.DeriveJob(source, features=gb.encoder("kmeans", sample=500), block_size=2**12)
    doomed = cluster.add_worker(setup=stalling)
    with cluster.client(workers=1) as client:
        run = job.submit(out, client=client)
    wait_until(stalled.exists)
    doomed.kill()
    cluster.add_worker()
    run.wait()
    xr.testing.assert_equal(gb.open(out).kmeans, job.to_xarray().kmeans)


def test_a_model_reaches_a_worker_that_joins_after_the_client_has_left(cluster, out, tmp_path):
    SOURCE.run(source := tmp_path / "source.zarr")
    ridge = Ridge().fit(np.eye(4), range(4))
    job = gb.DeriveJob(source, features=gb.encoder("predict", model=ridge), **SMALL)
    with cluster.client() as client:
        run = job.submit(out, client=client)
    cluster.add_worker()
    run.wait()
    xr.testing.assert_allclose(gb.open(out).predict, job.to_xarray().predict)
