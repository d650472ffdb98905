import json
import os
from typing import ClassVar

import numpy as np
import pytest
import xarray as xr

import geobatch as gb
from geobatch.encoders.base import registry
from geobatch.errors import DamagedStoreError
from tests.processes import shard_bytes, shard_times

SHARD = "wrap/c/0/1/2"


@pytest.fixture
def store(tmp_path, small_blocks):
    gb.GridJob(resolution=1, features=["wrap", "cartesian3d"], **small_blocks).run(
        tmp_path / "out.zarr"
    )
    return tmp_path / "out.zarr"


def delete(file):
    file.unlink()


def truncate(file):
    file.write_bytes(file.read_bytes()[:-100])


def empty(file):
    file.write_bytes(b"")


def flip_a_bit(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 3] ^= 1
    file.write_bytes(data)


def swap(file):
    file.write_bytes(file.with_name("1").read_bytes())


@pytest.mark.parametrize(
    ("damage", "faults"),
    [
        (delete, {"missing"}),
        (truncate, {"cut short"}),
        (empty, {"cut short"}),
        (flip_a_bit, {"altered"}),
        (swap, {"altered", "cut short"}),
    ],
)
def test_damage_is_found_and_only_that_is_redone(store, damage, faults):
    clean, times = shard_bytes(store), shard_times(store)
    damage(store / SHARD)
    verdict = gb.verify(store)
    assert not verdict
    assert list(verdict.damaged) == [SHARD]
    assert verdict.damaged[SHARD] in faults

    assert gb.verify(store, repair=True).repaired
    assert shard_bytes(store) == clean
    assert {key for key, time in shard_times(store).items() if time != times[key]} == {SHARD}
    assert not gb.verify(store).damaged


@pytest.mark.parametrize("damage", [delete, truncate, empty, flip_a_bit])
def test_a_damaged_shard_never_reads_as_data(store, damage):
    damage(store / SHARD)
    with pytest.raises((DamagedStoreError, ValueError), match=r"damaged|checksum"):
        gb.open(store).load()


def test_coordinates_and_metadata_are_mended_and_added_attributes_kept(store):
    expected = xr.open_zarr(store).load()
    for key in ("lat/c/0", "wrap_feature/c/0", "spatial_ref/c", "cartesian3d/zarr.json"):
        (store / key).unlink()
    document = json.loads((store / "wrap/zarr.json").read_text())
    document["attributes"] |= {"mine": 1, "proj:code": "EPSG:3857"}
    (store / "wrap/zarr.json").write_text(json.dumps(document))

    assert len(gb.verify(store, repair=True).damaged) == 5
    assert not gb.verify(store).damaged
    mended = xr.open_zarr(store, consolidated=False)
    assert mended["wrap"].attrs.pop("mine") == 1
    xr.testing.assert_identical(mended, expected)


@pytest.fixture
def drifting():
    class Drifting(gb.Encoder):
        name: ClassVar[str] = "drifting"

        @property
        def feature_names(self):
            return ["lat"]

        def _fill(self, out, *, lon, lat):
            out[:, 0] = lat + float(os.environ.get("DRIFT", 0))

    yield Drifting
    registry.pop("drifting", None)


def test_the_sample_catches_values_that_were_wrong_when_written(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(gb.encoders.Wrap, "_fill_grid", lambda _, out, **__: out.fill(0))
        gb.GridJob(resolution=30, features="wrap").run(store := tmp_path / "out.zarr")
    assert gb.verify(store, sample=0)
    assert gb.verify(store).damaged == {"wrap/c/0/0/0": "not what its encoder gives"}


def test_a_users_encoder_that_gives_other_values_outdates_its_store(
    tmp_path, drifting, monkeypatch
):
    gb.GridJob(resolution=30, features=drifting()).run(store := tmp_path / "out.zarr")
    monkeypatch.setenv("DRIFT", "0.01")
    verdict = gb.verify(store)
    assert (verdict.damaged, verdict.outdated) == (
        {},
        "the encoder of drifting gives other values now",
    )


def test_checksums_need_no_encoder(tmp_path, drifting):
    gb.GridJob(resolution=30, features=drifting()).run(store := tmp_path / "out.zarr")
    moved = store.rename(tmp_path / "elsewhere.zarr")
    del registry["drifting"]
    verdict = gb.verify(moved)
    assert verdict
    assert "no encoder 'drifting'" in verdict.not_recomputed
    delete(moved / "drifting/c/0/0/0")
    with pytest.raises(DamagedStoreError, match="cannot be repaired"):
        gb.verify(moved, repair=True)


@pytest.fixture
def table(tmp_path, small_blocks):
    random = np.random.default_rng(0)
    rows = (f"{x},{y},n{x}" for x, y in random.uniform(-90, 90, (5000, 2)))
    (source := tmp_path / "points.csv").write_text("\n".join(["lon,lat,name", *rows]))
    gb.TableJob(source, features="wrap", **small_blocks).run(tmp_path / "table.zarr")
    return source, tmp_path / "table.zarr"


def test_features_are_repaired_without_the_input(table):
    source, store = table
    clean = shard_bytes(store)
    source.unlink()
    delete(store / "wrap/c/1/0")
    assert gb.verify(store, repair=True).repaired
    assert shard_bytes(store) == clean


def test_kept_columns_are_repaired_only_from_unchanged_input(table):
    source, store = table
    clean = shard_bytes(store)
    for key in ("name/c/2", "lon/c/1", "wrap/c/1/0"):
        delete(store / key)
    assert gb.verify(store, repair=True).repaired
    assert shard_bytes(store) == clean
    assert not list(store.glob("_geobatch/*/work"))

    delete(store / "name/c/2")
    source.write_text(source.read_text() + "\n0,0,more")
    with pytest.raises(DamagedStoreError, match=r"points\.csv has changed"):
        gb.verify(store, repair=True)
