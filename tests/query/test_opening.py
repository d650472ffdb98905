import shutil
import sys

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import geobatch as gb
from geobatch.errors import DamagedStoreError
from geobatch.io import locate
from geobatch.store import shards
from geobatch.store.reading import Store


@pytest.mark.parametrize("store", ["land_path", "europe_path", "table_path", "tiles_path"])
def test_a_store_opens_as_plain_xarray_opens_it(request, store):
    path = request.getfixturevalue(store)
    stored = gb.open(path).drop_vars(["entity", "category"], errors="ignore")  # only positions
    xr.testing.assert_identical(stored, xr.open_zarr(path, chunks=None))


def test_opening_reads_the_axes_alone_and_a_selection_its_own_chunk(world_path, chunks_read):
    world = gb.open(world_path)
    assert len(chunks_read) == len(world.indexes)
    chunks_read.clear()
    world.sel(lon=1, lat=1).compute()
    assert len(chunks_read) == 1


@pytest.fixture(scope="module")
def stored(land_path):
    return Store.open(locate(land_path)), xr.open_zarr(land_path, chunks=None).h.values


def slices(size):
    ends = st.none() | st.integers(-size - 2, size + 2)
    return st.builds(slice, ends, ends, st.none() | st.integers(1, size))


@given(features=slices(16), rows=slices(90), columns=slices(180))
def test_any_window_equals_what_zarr_reads(stored, features, rows, columns):
    store, values = stored
    window = store.window("h", {"h_feature": features, "lat": rows, "lon": columns})
    np.testing.assert_array_equal(window, values[features, rows, columns])


@given(seed=st.integers(0, 99), count=st.integers(0, 3000), spread=st.integers(1, 45))
def test_any_points_equal_what_zarr_reads(stored, seed, count, spread):
    store, values = stored
    rows, columns = np.random.default_rng(seed).integers(-spread, spread, (2, count)) + 45
    taken = store.take("h", lon=columns, lat=rows)
    np.testing.assert_array_equal(taken, values[:, rows, columns].T)


@pytest.mark.skipif(sys.platform != "linux", reason="other builds may hide their C functions")
def test_many_chunks_are_decoded_by_the_kernel(world_path, monkeypatch):
    world = gb.open(world_path)
    monkeypatch.delattr(shards, "decode_chunk")
    values = Store.open(locate(world_path)).window("h", {})
    expected = world.geobatch.encoder("h").encode_grid(lon=world.lon, lat=world.lat)
    np.testing.assert_array_equal(values, expected)


@given(share=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7), cut=st.booleans())
def test_any_damage_is_noticed_among_many_chunks(world_path, tmp_path_factory, share, bit, cut):
    copy = shutil.copytree(world_path, tmp_path_factory.mktemp("damaged") / "store.zarr")
    data = bytearray((shard := copy / "h/c/0/1/1").read_bytes())
    if cut:
        del data[int(share * len(data))]
    else:
        data[int(share * len(data))] ^= 1 << bit
    shard.write_bytes(data)
    with pytest.raises(DamagedStoreError, match="h/c/0/1/1"):
        Store.open(locate(copy)).window("h", {})


@pytest.mark.parametrize("row", [-1, 90])
def test_an_index_beyond_the_array_is_an_error(stored, row):
    with pytest.raises(IndexError, match="lat"):
        stored[0].take("h", lat=np.array([row]), lon=np.array([0]))


@pytest.mark.parametrize("method", ["nearest", "bilinear", "exact"])
def test_int8_is_decoded_and_ids_stay_whole(mixed, mixed_path, method):
    points = {"lon": [1.0, 21.0, 101.0], "lat": [31.0, -31.0, 1.0]}
    found = mixed.geobatch.sample(**points, method=method)
    assert list(found.status.values) == ["ok", "ok", "masked"]
    assert found.ids.values.tolist() == [[2, 2], [2, 0], [-1, -1]]
    assert (found.narrow.dtype, found.half.dtype) == (np.float32, np.float32)
    expected = mixed.geobatch.encoder("narrow").encode(**points)[:2]
    np.testing.assert_allclose(found.narrow[:2], expected, atol=np.abs(expected).max() / 250)
    assert found.narrow[2].isnull().all()
    if method != "exact":
        plain = xr.open_zarr(mixed_path, chunks=None).geobatch.sample(**points, method=method)
        xr.testing.assert_equal(plain, found)


def test_int8_reads_the_same_through_xarray(mixed, mixed_path):
    plain = xr.open_zarr(mixed_path, chunks=None)
    np.testing.assert_array_equal(mixed.narrow, plain.narrow * plain.narrow_scale)
    np.testing.assert_array_equal(mixed.narrow[3, 30, 90], mixed.narrow.values[3, 30, 90])


@pytest.fixture(params=["http", "s3"])
def served(request, world_path, tmp_path):
    """A store's URL, and the requests that its server gets."""
    if request.param == "s3":
        bucket = request.getfixturevalue("s3")
        return bucket.upload(world_path), bucket.requests
    server = request.getfixturevalue("http_server")
    shutil.copytree(world_path, tmp_path / "store.zarr")
    return f"{server.url}/store.zarr", server.requests


@pytest.mark.slow
def test_a_remote_point_costs_two_requests_and_one_chunk(served, world, world_path, monkeypatch):
    url, requests = served
    remote = gb.open(url)
    kind, sizes = type(locate(url)), []
    read = kind.read
    monkeypatch.setattr(kind, "read", lambda *a: (sizes.append(len(data := read(*a))), data)[1])
    shard_bytes = (world_path / "h/c/0/1/1").stat().st_size
    for dataset in (remote, remote.sel(lat=slice(60, -60))):
        requests.clear(), sizes.clear()
        found = dataset.geobatch.sample(lon=2, lat=3)
        assert [method for method, _ in requests] == ["GET", "GET"]
        assert 0 < sum(sizes) < shard_bytes / 10
        xr.testing.assert_identical(found, world.geobatch.sample(lon=2, lat=3))

    requests.clear()
    lon, lat = np.random.default_rng(0).uniform(-90, 90, (2, 9000)) * [[2], [1]]
    found = remote.geobatch.sample(lon=lon, lat=lat)
    assert len(requests) < 3 * world.h.data.npartitions  # neighbouring chunks share a request
    xr.testing.assert_identical(found, world.geobatch.sample(lon=lon, lat=lat))
    xr.testing.assert_identical(remote.compute(), world.compute())

    whole = Store.open(locate(url)).window("h", {"lat": slice(0, None, 16)})
    np.testing.assert_array_equal(whole, world.h[:, ::16])  # requests that span unwanted chunks


def test_damage_is_noticed_among_many_remote_chunks(world_path, s3):
    store = Store.open(locate(s3.upload(world_path)))
    data = (shard := store.location / "h/c/0/1/1").read()
    for damaged in (data[:99] + bytes([data[99] ^ 1]) + data[100:], data[len(data) // 2 :]):
        shard.write(damaged)
        with pytest.raises(DamagedStoreError, match="h/c/0/1/1"):
            store.window("h", {})


def test_a_lost_remote_shard_is_an_error(http_server, world_path, tmp_path):
    (shutil.copytree(world_path, tmp_path / "store.zarr") / "h/c/0/0/0").unlink()
    remote = gb.open(f"{http_server.url}/store.zarr")
    for read in (remote.compute, lambda: remote.geobatch.sample(lon=-179, lat=89)):
        with pytest.raises(DamagedStoreError, match="it is missing"):
            read()
