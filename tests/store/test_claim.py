"""What a job does with a path that already holds something."""

import shutil

import pytest
import xarray as xr

import geobatch as gb
from geobatch.errors import InputError, ResourceError, StoreError
from geobatch.store import writing
from tests.processes import shard_times

OLD = gb.GridJob(resolution=60, features="wrap")
NEW = gb.GridJob(resolution=30, features="cartesian3d")


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def store(tmp_path):
    OLD.run(tmp_path / "out.zarr")
    return tmp_path / "out.zarr"


def test_the_same_job_again_does_nothing(store):
    before = shard_times(store)
    OLD.run(store)
    assert shard_times(store) == before


def test_a_different_job_is_refused_and_told_why(store):
    before = snapshot(store.parent)
    with pytest.raises(StoreError, match=r"another value for features, resolution.*--overwrite"):
        NEW.run(store)
    assert snapshot(store.parent) == before


def test_overwrite_replaces_the_whole_store(store):
    assert list(NEW.run(store, overwrite=True).data_vars) == ["cartesian3d"]
    assert not (store / "wrap").exists()
    assert list(store.parent.iterdir()) == [store]


def test_a_replacement_that_fails_its_checks_leaves_the_old_store(store, tmp_path_factory):
    before = snapshot(store.parent)
    with pytest.raises(ResourceError, match=r"needs about .* but .* is free"):
        gb.GridJob(resolution="1/3600", features="wrap").run(store, overwrite=True)
    (mask := tmp_path_factory.mktemp("input") / "mask.geojson").write_text("{")
    with pytest.raises(InputError):
        gb.GridJob(resolution=1, features="wrap", mask=mask).run(store, overwrite=True)
    assert snapshot(store.parent) == before


def test_an_interrupted_replacement_is_no_leave_to_replace_a_later_store(store, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(writing, "commit", interrupt)
        NEW.run(store, overwrite=True)
    shutil.rmtree(store)
    gb.GridJob(resolution=90, features="direct").run(store)
    with pytest.raises(StoreError, match="holds a different job"):
        NEW.run(store)
    assert list(gb.open(store).data_vars) == ["direct"]
    assert list(NEW.run(store, overwrite=True).data_vars) == ["cartesian3d"]


def test_a_file_in_a_variables_folder_is_not_overwritten(store):
    (store / "wrap/notes.txt").write_text("thesis")
    with pytest.raises(StoreError, match=r"also holds wrap/notes\.txt"):
        NEW.run(store, overwrite=True)


@pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:Object at")
@pytest.mark.parametrize("with_coordinates", [False, True])
def test_a_store_stays_ours_when_xarray_adds_a_variable(store, with_coordinates):
    before = gb.open(store).load()
    added = before.wrap.sum("wrap_feature") if with_coordinates else xr.DataArray([1], dims="z")
    added.to_dataset(name="mine").to_zarr(store, mode="a")
    assert gb.open(store).drop_vars("mine").equals(before)
    assert (gb.open(store)["mine"].values == added.values).all()
    assert gb.open(store).attrs["proj:code"] == "EPSG:4326"
    with pytest.raises(StoreError, match="also holds mine"):
        NEW.run(store, overwrite=True)
    assert "zarr.json" in gb.verify(store, repair=True).damaged
    assert xr.open_zarr(store).attrs["proj:code"] == "EPSG:4326"
    assert (xr.open_zarr(store)["mine"].values == added.values).all()


def a_file(path):
    path.write_text("thesis")


def a_folder(path):
    path.mkdir()
    (path / "thesis.txt").write_text("thesis")


def another_zarr_store(path):
    xr.Dataset({"a": ("x", [1, 2])}).to_zarr(path, consolidated=False)


def a_store_derived_from_ours(path):
    (OLD.run(path.with_name("ours.zarr")).drop_encoding()).to_zarr(path, consolidated=False)


def our_store_with_a_file_added(path):
    OLD.run(path)
    (path / "notes.txt").write_text("notes")


@pytest.mark.parametrize(
    "make",
    [a_file, a_folder, another_zarr_store, a_store_derived_from_ours, our_store_with_a_file_added],
)
@pytest.mark.parametrize("overwrite", [False, True])
def test_nothing_of_the_users_is_destroyed(tmp_path, make, overwrite):
    make(tmp_path / "out.zarr")
    before = snapshot(tmp_path)
    with pytest.raises(StoreError, match=r"[Cc]hoose another output"):
        NEW.run(tmp_path / "out.zarr", overwrite=overwrite)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("make", [a_folder, OLD.run, NEW.run])
def test_whatever_the_user_calls_partial_is_left_alone(store, make):
    make(other := store.with_name("out.zarr.partial"))
    before = snapshot(other)
    assert "cartesian3d" in NEW.run(store, overwrite=True)
    assert snapshot(other) == before


def test_the_place_of_a_replacement_is_no_output(store):
    with pytest.raises(StoreError, match="keeps names like"):
        NEW.run(store.with_name("out.zarr.geobatch-partial"))


def test_an_empty_folder_and_a_link_to_one_can_take_a_store(tmp_path):
    (tmp_path / "disk").mkdir()
    (link := tmp_path / "link.zarr").symlink_to(tmp_path / "disk")
    OLD.run(link)
    assert "cartesian3d" in NEW.run(link, overwrite=True)
    assert link.is_symlink()


def test_a_moved_store_is_whole(store):
    moved = store.rename(store.with_name("moved.zarr"))
    assert gb.verify(moved)
    assert gb.open(moved).geobatch.encoder("wrap") == gb.encoder("wrap")


def test_a_later_format_is_refused(store):
    root = store / "zarr.json"
    root.write_text(root.read_text().replace('format_version": 2', 'format_version": 3'))
    with pytest.raises(StoreError, match=r"format version 3.*Upgrade"):
        gb.open(store)
