"""Running a job again after an upgrade: work is kept wherever its values still hold."""

import json
import shutil
from typing import ClassVar

import pytest
import xarray as xr

import geobatch as gb
from geobatch.encoders.base import registry
from geobatch.errors import DamagedStoreError, StoreError
from geobatch.io import locate
from geobatch.store.metadata import FORMAT_VERSION
from tests.processes import shard_times
from tests.runtime.clusters import contents
from tests.store.earlier_jobs import CHANGED, RUNS, UNCHANGED, job
from tests.store.test_released import RELEASED, jobs


def assert_is_todays(dataset, name):
    xr.testing.assert_allclose(dataset.load(), job(name).to_xarray().load(), atol=1e-6)


@pytest.mark.parametrize("kind", ["grid", "table", "tiles"])
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_released_stores_job_does_nothing(version, kind, tmp_path):
    store = shutil.copytree(RELEASED / f"v{version}" / f"{kind}.zarr", tmp_path / "out.zarr")
    before, times = contents(store), shard_times(store)
    jobs(version)[kind].run(store)
    assert (contents(store), shard_times(store)) == (before, times)
    assert gb.verify(store).outdated is None


@pytest.mark.parametrize("name", UNCHANGED)
def test_an_interrupted_run_is_finished_and_keeps_its_shards(name, tmp_path):
    store = shutil.copytree(RUNS / f"{name}-interrupted", tmp_path / "out.zarr")
    assert (kept := shard_times(store))
    assert_is_todays(job(name).run(store), name)
    assert shard_times(store).items() > kept.items()
    verdict = gb.verify(store)
    assert (verdict.damaged, verdict.outdated) == ({}, None)
    assert not list(store.glob("_geobatch/*/work"))


@pytest.mark.parametrize("name", CHANGED)
def test_an_interrupted_run_whose_values_have_changed_is_redone(name, tmp_path):
    store = shutil.copytree(RUNS / f"{name}-interrupted", tmp_path / "out.zarr")
    before = shard_times(store)
    assert_is_todays(job(name).run(store), name)
    assert not shard_times(store).items() & before.items()
    assert list(tmp_path.iterdir()) == [store]


@pytest.mark.parametrize("name", ["table", "centroids"])
def test_an_interrupted_run_in_a_bucket_is_finished(name, s3):
    folder = locate(RUNS / f"{name}-interrupted")
    for file in folder.walk():
        key = file.url.removeprefix(folder.url)
        locate(f"{s3.url}/out.zarr{key}").write(folder.at(file.url).read())
    assert_is_todays(job(name).run(f"{s3.url}/out.zarr"), name)
    assert gb.verify(f"{s3.url}/out.zarr")


@pytest.mark.parametrize("name", CHANGED)
def test_a_finished_store_whose_values_have_changed_is_outdated(name, tmp_path):
    store = shutil.copytree(RUNS / f"{name}-finished", tmp_path / "out.zarr")
    before = contents(store)
    with pytest.raises(StoreError, match=r"outdated store of this job.*other values for"):
        job(name).run(store)
    assert contents(store) == before
    assert gb.open(store).load()
    assert_is_todays(job(name).run(store, overwrite=True), name)


def test_verify_calls_it_outdated_and_never_repairs_across_the_change(tmp_path):
    store = shutil.copytree(RUNS / "mask-finished", tmp_path / "out.zarr")
    verdict = gb.verify(store)
    assert (bool(verdict), verdict.damaged) == (True, {})
    assert "outdated: this version of geobatch gives other values for mask" in str(verdict)
    (store / "wrap/c/0/0/0").unlink()
    with pytest.raises(DamagedStoreError, match="because it is outdated"):
        gb.verify(store, repair=True)


def test_verify_says_when_it_cannot_tell():
    verdict = gb.verify(RUNS / "centroids-finished")
    assert (bool(verdict), verdict.outdated, verdict.maybe_outdated) == (True, None, True)
    assert "To see whether it is outdated, run its job again" in str(verdict)


def test_an_interrupted_replacement_is_finished(tmp_path):
    gb.GridJob(resolution=60, features="direct").run(store := tmp_path / "out.zarr")
    kept = shard_times(shutil.copytree(RUNS / "grid-interrupted", tmp_path / "out.zarr.partial"))
    assert_is_todays(job("grid").run(store, overwrite=True), "grid")
    assert shard_times(store).items() > kept.items()
    assert list(tmp_path.iterdir()) == [store]


def test_another_job_is_still_refused(tmp_path):
    store = shutil.copytree(RUNS / "grid-interrupted", tmp_path / "out.zarr")
    with pytest.raises(StoreError, match="different job: it has another value for resolution"):
        gb.GridJob(resolution=5, features="wrap").run(store)


def as_revision_1(store):
    [file] = store.glob("_geobatch/*/recipe.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"revision": 1}))


def test_a_lost_column_of_an_earlier_store_is_repaired_from_its_file(tmp_path):
    (source := tmp_path / "points.csv").write_text("lon,lat,name\n1,2,a\n")
    gb.TableJob(source, features="wrap").run(store := tmp_path / "out.zarr")
    as_revision_1(store)
    (store / "name/c/0").unlink()
    assert gb.verify(store, repair=True).repaired
    assert gb.open(store).name.values.tolist() == ["a"]


def test_a_new_option_with_a_default_makes_no_different_job(tmp_path):
    class Later(gb.GridJob):
        like: str | None = None

    gb.GridJob(resolution=30, features="wrap").run(store := tmp_path / "out.zarr")
    before = shard_times(store)
    Later(resolution=30, features="wrap").run(store)
    assert shard_times(store) == before
    with pytest.raises(StoreError, match="another value for like"):
        Later(resolution=30, features="wrap", like="scene.tif").run(store)


def test_a_new_revision_of_an_encoder_outdates_its_stores(tmp_path, monkeypatch):
    class Revised(gb.Encoder):
        name: ClassVar[str] = "revised"
        feature_names: ClassVar[list[str]] = ["lat"]

        def _fill(self, out, *, lon, lat):
            out[:, 0] = lat

    gb.GridJob(resolution=30, features=Revised()).run(store := tmp_path / "out.zarr")
    Revised.revision = 2
    try:
        with pytest.raises(StoreError, match=r"outdated.*revised revision 1"):
            gb.GridJob(resolution=30, features=Revised()).run(store)
        verdict = gb.verify(store)
    finally:
        del registry["revised"]
    assert "revised revision 1" in verdict.outdated
    assert not verdict.damaged
