"""A derive job takes its grid from anyone's raster, however that is laid out."""

import shutil

import numpy as np
import pytest
import shapely
import xarray as xr

import geobatch as gb
from geobatch.encoders import Dense, Network
from tests.lattice.networks import network
from tests.lattice.test_bound import BOUND, ROUNDING
from tests.lattice.test_jobs import lattices
from tests.processes import shard_bytes


def raster(lon, lat):
    values = np.ones((2, len(lat), len(lon)), "float32")
    return xr.Dataset({"v": (("band", "lat", "lon"), values)}, {"lon": lon, "lat": lat})


def assert_within_the_bound(derived, encoder):
    lon = np.fmod(derived.lon.values, 360)
    exact = encoder.encode_grid(lon=lon, lat=derived.lat.values)
    errors = np.abs(derived.e.values - exact).max(axis=0) / np.abs(exact).max(axis=0)
    assert errors.max() <= BOUND[encoder.dtype] + ROUNDING.get(encoder.dtype, 0)


@pytest.mark.parametrize(("down", "across"), [(1, 1), (1, -1), (-1, -1)])
def test_any_direction_and_chunks_of_any_size(down, across, tmp_path):
    lon, lat = 179.003 + 0.01 * np.arange(203), 40 + 0.004 * np.arange(187)
    source = raster(lon[::across], lat[::down])
    chunks = {"v": {"chunks": (2, 35, 69)}}
    source.to_zarr(tmp_path / "in.zarr", encoding=chunks, consolidated=False)
    encoder, total = network("relu", 0, dtype="int8"), Network(layers=[Dense(weight=[[1, 1]])])
    sizes = {"block_size": 300_001, "chunk_size": 20_000}
    job = gb.DeriveJob(tmp_path / "in.zarr", features={"e": encoder, "total": total}, **sizes)
    assert_within_the_bound(job.run(store := tmp_path / "out.zarr"), encoder)
    assert lattices(store)
    written = shard_bytes(store)
    shutil.rmtree(store / "e/c")
    assert gb.verify(store, repair=True).repaired
    assert shard_bytes(store) == written


@pytest.mark.parametrize(
    "settings", [{}, {"interpolate": False}, {"mask": shapely.box(-9, -90, 9, 90)}]
)
@pytest.mark.parametrize("lat", [np.linspace(90, -90, 1801), np.linspace(-90, 90, 3601)])
def test_centres_on_a_pole_or_past_a_whole_turn_have_values(lat, settings):
    source, encoder = raster(np.linspace(358, 362, 41), lat), network("smooth", 0, width=4)
    job = gb.DeriveJob(source, features={"e": encoder, "wrap": "wrap"}, **settings)
    assert_within_the_bound(derived := job.to_xarray(), encoder)
    assert derived.wrap.notnull().all()


@pytest.mark.parametrize("interpolate", [True, False])
def test_rows_wholly_beyond_a_pole_are_missing(interpolate):
    source = raster(np.arange(200) / 100, 89.01 + np.arange(200) / 100)
    job = gb.DeriveJob(source, features={"e": network("smooth", 0)}, interpolate=interpolate)
    np.testing.assert_array_equal(job.to_xarray().e[0, :, 0].isnull(), source.lat > 90.005)


def test_nothing_hides_between_nodes_along_the_longer_side_of_the_cells():
    source = raster(np.arange(1000) / 10, np.arange(40) / 1000)
    bump = gb.encoder("rbf", anchors=[[39.2, 0.02]], sigma=15)
    layer = Dense(weight=np.ones((64, 1)), bias=np.ones(64))
    encoder = Network(position=bump, layers=[layer, Dense(weight=np.ones((4, 64)))])
    assert_within_the_bound(gb.DeriveJob(source, features={"e": encoder}).to_xarray(), encoder)
