"""Interpolated rasters as stores: they repeat, resume, verify and say what they are."""

import json
import shutil

import numpy as np
import pytest
import xarray as xr

import geobatch as gb
from geobatch.encoders import Dense, Network
from geobatch.errors import InputError
from geobatch.io import locate
from geobatch.runtime import blocks
from geobatch.store import writing
from geobatch.store.reading import Store
from tests.devices import TORCH_DEVICES
from tests.encoders.learned.conftest import geoclip_weights  # noqa: F401
from tests.encoders.learned.test_onnx import export
from tests.lattice.networks import GRIDS, network
from tests.lattice.test_bound import planned, worst_share_of_bound
from tests.processes import shard_bytes, shard_times
from tests.store import earlier_jobs


def job(dtype="int8", grid="masked", **settings):
    features = {"e": network("relu", 0, dtype=dtype), "wrap": "wrap"}
    sizes = {"block_size": "512KiB", "chunk_size": "4KiB"}
    return gb.GridJob(features=features, **GRIDS[grid][1], **sizes | settings)


def lattices(store):
    return Store.open(locate(store)).manifest["lattices"]


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32"])
def test_the_store_equals_the_lazy_dataset_and_verifies(dtype, tmp_path):
    stored = job(dtype).run(store := tmp_path / "out.zarr")
    assert set(lattices(store)) == {"e"}
    xr.testing.assert_equal(stored.e, job(dtype).to_xarray().e)
    assert gb.verify(store, sample=100).damaged == {}
    missing = Store.open(locate(store)).missing()
    assert missing["e"] == missing["wrap"] == [int(stored.e[0].isnull().sum()), stored.e[0].size]


def test_workers_resumes_and_repairs_change_no_bit(tmp_path, monkeypatch):
    job(grid="seam").run(first := tmp_path / "first.zarr", workers=1)
    with monkeypatch.context() as patch:
        patch.setattr(writing, "commit", None)
        with pytest.raises(TypeError):
            job(grid="seam").run(second := tmp_path / "second.zarr", workers=4)
    (second / "e/c/0/1/0").unlink()
    job(grid="seam").run(second)
    (second / "e_scale/c/0/1").unlink()
    assert gb.verify(second, repair=True).repaired
    assert shard_bytes(first) == shard_bytes(second)
    errors = (next(one.glob("_geobatch/*/errors.json")).read_text() for one in (first, second))
    assert len(set(errors)) == 1


def test_the_store_tells_its_largest_error(tmp_path, cli):
    assert "interpolated e: from nodes up to" in str(job().plan())
    job().run(store := tmp_path / "out.zarr")
    found = json.loads(next(store.glob("_geobatch/*/errors.json")).read_text())
    assert 1e-5 < found["e"] < 0.25 / 127
    assert f"with errors up to {found['e']:.2g} of a vector's largest" in cli("info", store)[1]


def test_it_can_be_turned_off(tmp_path, cli):
    (encoder := network("smooth", 0)).save(weights := tmp_path / "net.safetensors")
    command = ["grid", "--resolution", 0.01, "--bounds", 9, 44, 11, 46]
    command += ["-e", f"e=network:weights={weights}", "-o", store := tmp_path / "out.zarr"]
    assert cli(*command, "--no-interpolate")[0] == 0
    stored = gb.open(store)
    np.testing.assert_array_equal(stored.e, encoder.encode_grid(lon=stored.lon, lat=stored.lat))
    assert lattices(store) == {}


@pytest.mark.parametrize(("dtype", "change"), [("float32", 1e-3), ("int8", 1e-2)])
@pytest.mark.parametrize("interpolate", [True, False])
def test_verify_judges_small_vectors_by_their_own_size(
    dtype, change, interpolate, tmp_path, monkeypatch
):
    """Values of about 0.001 are written slightly wrong, with receipts that match."""
    *hidden, last = (encoder := network("smooth", 0, dtype=dtype)).layers
    encoder = encoder.replace(layers=[*hidden, last.model_copy(update={"gain": 1e-3})])
    encode = blocks.encode_shard

    def slightly_wrong(array, values):
        is_spoilt = array.feature and array.dtype == "float32"
        return encode(array, np.asarray(values) * np.float32(1 + change) if is_spoilt else values)

    with monkeypatch.context() as patch:
        patch.setattr(blocks, "encode_shard", slightly_wrong)
        settings = GRIDS["plain"][1] | {"interpolate": interpolate}
        gb.GridJob(features=encoder, **settings).run(tmp_path / "out.zarr")
    assert set(gb.verify(tmp_path / "out.zarr").damaged.values()) == {"not what its encoder gives"}


def test_a_grid_of_the_first_release_resumes_and_repairs_without_a_lattice(tmp_path):
    fine = earlier_jobs.job("fine")
    assert "interpolated" in str(fine.plan())
    exact = fine.model_copy(update={"interpolate": False}).to_xarray().network
    for state in ("interrupted", "finished"):
        store = shutil.copytree(earlier_jobs.RUNS / f"fine-{state}", tmp_path / state)
        kept = shard_times(store)
        fine.run(store)
        assert shard_times(store).items() >= kept.items()
        shutil.rmtree(store / "network/c")
        assert gb.verify(store, repair=True).repaired
        assert lattices(store) == {}
        assert "interpolated" not in str(Store.open(locate(store)).report())
        np.testing.assert_array_equal(gb.open(store).network, exact)


def test_only_a_model_whose_finest_scale_is_known_is_interpolated(tmp_path):
    class Mine(Network):
        pass

    class Steps(gb.encoders.Wrap):
        pass

    layers = [Dense(weight=np.ones((200, 4)), activation="sine")]
    assert planned(Network(position="wrap", layers=layers), "plain").lattices
    lookup = gb.encoder("radial_counts", radii=[1e4, 2e4, 3e4, 4e4]).fit(lon=[10], lat=[45])
    model = gb.encoder("onnx", weights=export(tmp_path / "m.onnx"), order="lonlat")
    for exact in (
        Mine(position="wrap", layers=layers),
        Network(position=Steps(), layers=layers),
        Network(position=lookup, layers=layers, resolves_km=1000),
        network("relu", 0, dtype="int8").replace(resolves_km=None),
        model,
    ):
        assert not planned(exact, "plain").lattices
    plan = planned(model.replace(resolves_km=1000, normalize=True), "seam")
    assert plan.lattices
    assert worst_share_of_bound(plan) <= 1


def test_a_value_that_float16_cannot_hold_is_still_an_error(tmp_path):
    *hidden, last = (encoder := network("smooth", 0, dtype="float16")).layers
    encoder = encoder.replace(layers=[*hidden, last.model_copy(update={"gain": 3e5})])
    assert planned(encoder, "plain").lattices
    with pytest.raises(InputError, match="which float16 cannot hold"):
        gb.GridJob(features=encoder, **GRIDS["plain"][1]).run(tmp_path / "out.zarr")


@pytest.mark.parametrize("device", TORCH_DEVICES)
def test_the_nodes_may_be_computed_in_pytorch(device):
    plan = planned(network("relu", 0, dtype="int8", device=device), "utm_seam")
    assert plan.lattices
    assert worst_share_of_bound(plan) <= 1


@pytest.mark.parametrize("grid", ["plain", "utm"])
def test_the_real_geoclip(grid, geoclip_weights):  # noqa: F811
    plan = planned(gb.encoder("geoclip", dtype="int8", normalize=grid == "utm"), grid)
    assert len(set(plan.lattices["e"].strides)) == 3
    assert worst_share_of_bound(plan) <= 1
