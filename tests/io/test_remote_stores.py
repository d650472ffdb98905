"""Stores in a bucket and on a web server are the very stores that a disk holds."""

import pickle
import time
from types import SimpleNamespace

import pytest
import xarray as xr

import geobatch as gb
from geobatch.errors import DamagedStoreError, StoreError
from geobatch.io import locate
from tests.runtime.clusters import contents

FEATURES = ["wrap", "cartesian3d"]
JOB = gb.GridJob(resolution=3, features=FEATURES)


def test_a_store_in_a_bucket_is_the_same_as_on_disk(s3, tmp_path, small_blocks):
    job = gb.GridJob(resolution=3, features=FEATURES, **small_blocks)
    local, remote = job.run(tmp_path / "out.zarr"), job.run(f"{s3.url}/out.zarr/")
    build = {"geobatch:fingerprint": local.attrs["geobatch:fingerprint"]}
    xr.testing.assert_identical(pickle.loads(pickle.dumps(remote)).assign_attrs(build), local)
    assert contents(f"{s3.url}/out.zarr") == contents(tmp_path / "out.zarr")


def test_a_lost_object_is_noticed_and_repaired(s3):
    whole = JOB.run(url := f"{s3.url}/out.zarr").compute()
    locate(f"{url}/wrap/c/0/0/0").delete()
    with pytest.raises(DamagedStoreError, match=f"wrap/c/0/0/0 of {url}"):
        gb.open(url).compute()
    assert gb.verify(url, repair=True).damaged == {"wrap/c/0/0/0": "missing"}
    xr.testing.assert_identical(gb.open(url), whole)


def test_only_a_store_of_ours_is_replaced_in_a_bucket(s3):
    locate(f"{s3.url}/thesis/text").write(b"thesis")
    with pytest.raises(StoreError, match="not a geobatch store"):
        JOB.run(f"{s3.url}/thesis", overwrite=True)
    JOB.run(url := f"{s3.url}/out.zarr")
    other = gb.GridJob(resolution=30, features="direct")
    with pytest.raises(StoreError, match="different job"):
        other.run(url)
    assert list(other.run(url, overwrite=True).data_vars) == ["direct"]
    assert "wrap" not in locate(url).children()
    assert s3.contents("thesis") == {"text": b"thesis"}


@pytest.mark.parametrize("ranges", [True, False])
def test_a_store_is_read_from_a_web_server(http_server, tmp_path, ranges):
    http_server.ranges = ranges
    local, url = JOB.run(tmp_path / "my store.zarr"), f"{http_server.url}/my%20store.zarr"
    xr.testing.assert_identical(gb.open(url).isel(lat=3, lon=4), local.isel(lat=3, lon=4))
    xr.testing.assert_identical(gb.open(url), local)
    assert gb.verify(url)
    with pytest.raises(StoreError, match="only reads"):
        JOB.run(f"{http_server.url}/new.zarr")


@pytest.mark.parametrize("consolidated", [True, False])
def test_xarray_reads_any_zarr_store_through_a_location(s3, tmp_path, small_blocks, consolidated):
    gb.GridJob(resolution=3, features=FEATURES, **small_blocks).run(tmp_path / "out.zarr")
    store = locate(s3.upload(tmp_path / "out.zarr")).zarr_store()
    remote = xr.open_zarr(store, consolidated=consolidated, chunks=None).isel(lat=slice(3, 5))
    xr.testing.assert_equal(remote, xr.open_zarr(tmp_path / "out.zarr").isel(lat=slice(3, 5)))


@pytest.mark.parametrize("seconds_ahead", [0, 600])
def test_an_open_dataset_outlives_a_repair_but_not_an_overwrite(s3, monkeypatch, seconds_ahead):
    clock = SimpleNamespace(time=lambda: time.time() + seconds_ahead)
    monkeypatch.setattr("geobatch.io.remote.time", clock)
    opened = JOB.run(url := f"{s3.url}/out.zarr")
    whole = opened.compute()
    time.sleep(1)  # servers give whole seconds
    locate(f"{url}/wrap/c/0/0/0").delete()
    gb.verify(url, repair=True)
    xr.testing.assert_identical(opened.compute(), whole)
    other = {"wrap": gb.encoder("wrap", variant="satclip")}
    gb.GridJob(resolution=3, features=other).run(url, overwrite=True)
    for dataset, name in ((opened, "cartesian3d"), (pickle.loads(pickle.dumps(opened)), "wrap")):
        with pytest.raises(StoreError, match="replaced or removed"):
            dataset.geobatch.sample(lon=1, lat=2, variables=name)
