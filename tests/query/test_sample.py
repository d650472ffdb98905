import pickle
import shutil
from functools import partial

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import geobatch as gb
from geobatch.errors import DamagedStoreError, InputError, SettingsError, StoreError
from geobatch.query import sampling

METHODS = ["nearest", "bilinear", "exact"]


def scattered(count, west=-180, south=-90, east=180, north=90):
    random = np.random.default_rng(count)
    return {"lon": random.uniform(west, east, count), "lat": random.uniform(south, north, count)}


def along_points(**coordinates):
    return {name: xr.DataArray(values, dims="point") for name, values in coordinates.items()}


def by_xarray(dataset, **points):
    return dataset.h.sel(along_points(**points), method="nearest").transpose("point", ...).values


def test_nearest_agrees_with_plain_xarray_and_reads_each_chunk_once(world, world_path, chunks_read):
    points = scattered(30_000)
    found = world.geobatch.sample(**points)
    assert found.h.dims == ("point", "h_feature")
    assert (found.status == "ok").all()
    np.testing.assert_array_equal(found.h, by_xarray(xr.open_zarr(world_path).load(), **points))
    np.testing.assert_array_equal(found.h_feature, world.h_feature)
    assert len(chunks_read) == len(set(chunks_read)) > 100


@pytest.mark.parametrize("method", METHODS)
def test_cell_centres_give_the_encoder(world, method):
    lon, lat = (axis.ravel() for axis in np.meshgrid(world.lon[::7], world.lat[::5]))
    expected = world.geobatch.encoder("h").encode(lon=lon, lat=lat)
    found = world.geobatch.sample(lon=lon, lat=lat, method=method)
    np.testing.assert_allclose(found.h, expected, atol=2e-6)


def test_edges_belong_to_the_cell_east_and_south_whatever_the_rounding(build):
    grid = gb.open(build(gb.GridJob(resolution=0.1, bounds=(0, 0, 5, 5), features=["wrap"])))
    edges = np.round(np.arange(51) * 0.1, 1)
    cells = np.minimum(np.arange(51), 49)
    found = grid.geobatch.sample(lon=edges, lat=edges[::-1])
    np.testing.assert_array_equal(found.wrap, grid.wrap.values[:, cells, cells].T)


def test_the_poles_and_both_antimeridians_are_inside(world):
    found = world.geobatch.sample(lon=[-180, 180, 359, -359], lat=[90, -90, 1, 1])
    expected = world.h.values[:, [0, -1, 44, 44], [0, -1, 89, 90]].T
    np.testing.assert_array_equal(found.h, expected)


@pytest.mark.parametrize("method", METHODS)
def test_points_outside_are_never_clamped(pacific, method):
    lon = [175, -175, 185, 169.99, -169.99, 175, np.nan, 0]
    found = pacific.geobatch.sample(lon=lon, lat=[0, 0, 0, 0, 0, 10.01, 0, None], method=method)
    assert list(found.status.values) == ["ok"] * 3 + ["outside"] * 3 + ["missing"] * 2
    np.testing.assert_array_equal(found.h[1], found.h[2])
    assert found.h[:3].notnull().all()
    assert found.h[3:].isnull().all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("lon", [[], [0.0]])
def test_no_point_inside(pacific, method, lon):
    found = pacific.geobatch.sample(lon=lon, lat=lon, method=method)
    assert found.h.shape == (len(lon), 16)
    assert found.h.isnull().all()


def test_bilinear_agrees_with_xarray_in_any_batches(world, monkeypatch, chunks_read):
    monkeypatch.setattr(sampling, "_BATCH_BYTES", 2**16)
    points = scattered(5000, -179, -89, 179, 89)
    found = world.geobatch.sample(**points, method="bilinear")
    assert len(chunks_read) == len(set(chunks_read))
    expected = world.h.compute().interp(along_points(**points)).transpose("point", ...)
    np.testing.assert_allclose(found.h, expected, atol=1e-6)


def test_bilinear_wraps_at_the_antimeridian(world):
    found = world.geobatch.sample(lon=[180, -180, 179.5], lat=[1, 1, 1], method="bilinear")
    last, first = world.h.sel(lat=1).values[:, [-1, 0]].T
    expected = [(last + first) / 2, (last + first) / 2, 0.75 * last + 0.25 * first]
    np.testing.assert_allclose(found.h, expected, atol=1e-6)


def test_bilinear_has_no_seam_where_cells_do_not_divide_the_circle(build):
    grid = gb.open(build(gb.GridJob(resolution=13, features=["wrap"])))
    found = grid.geobatch.sample(lon=[179.9999, -179.9999], lat=[0, 0], method="bilinear")
    np.testing.assert_allclose(found.wrap[0], found.wrap[1], atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_masks_the_same_points(land, method):
    points = scattered(3000)
    masked = np.isnan(by_xarray(land.compute(), **points)[:, 0])
    found = land.geobatch.sample(**points, method=method)
    np.testing.assert_array_equal(found.status, np.where(masked, "masked", "ok"))
    np.testing.assert_array_equal(found.h.isnull().any("h_feature"), masked)
    assert 0.05 < masked.mean() < 0.95


def test_bilinear_does_not_blend_with_masked_cells(land):
    level = (land * 0 + 7).compute()
    found = level.geobatch.sample(**scattered(3000), method="bilinear")
    np.testing.assert_allclose(found.h[found.status == "ok"], 7, rtol=1e-6)


def test_ids_are_never_interpolated(world):
    ids = xr.DataArray(np.arange(90 * 180).reshape(90, 180), dims=("lat", "lon"))
    codes = ids.astype("float32").assign_attrs({"geobatch:discrete": True})
    labelled = world.assign(ids=ids, codes=codes)
    found = labelled.geobatch.sample(lon=[-178.1, np.nan], lat=[87.9, 0], method="bilinear")
    assert list(found.ids.values) == [180, -1]
    np.testing.assert_array_equal(found.codes, [180, np.nan])


def test_exact_is_the_encoder_at_the_point_and_reads_nothing(world, chunks_read):
    points = scattered(100)
    found = world.geobatch.sample(**points, method="exact")
    np.testing.assert_array_equal(found.h, world.geobatch.encoder("h").encode(**points))
    assert not chunks_read


@pytest.mark.parametrize("method", METHODS)
def test_a_projected_grid_takes_points_in_any_crs(europe, method):
    lon, lat = np.array([2.35, 13.4, -170, 100]), np.array([48.85, 52.5, -52, 0])
    x, y = pyproj.Transformer.from_crs(4326, 3035, always_xy=True).transform(lon, lat)
    found = europe.geobatch.sample(lon=lon, lat=lat, method=method)
    assert list(found.status.values) == ["ok", "ok", "outside", "outside"]
    np.testing.assert_allclose(found.h[:2], by_xarray(europe, x=x[:2], y=y[:2]), atol=0.01)
    shapes = gpd.GeoSeries(shapely.points(lon, lat), crs=4326).to_crs(3857)
    for other in (
        europe.geobatch.sample(lon=x[:2], lat=y[:2], crs=3035, method=method),
        europe.geobatch.sample(shapes, method=method).isel(point=[0, 1]).drop_vars("point"),
    ):
        np.testing.assert_allclose(other.h, found.h[:2], atol=1e-6)
        np.testing.assert_allclose(other.lon, lon[:2])


def test_frames_keep_their_index(world):
    frame = pd.DataFrame({"Latitude": [10, None], "Longitude": [20, 30]}, index=["a", "b"])
    found = world.geobatch.sample(frame.convert_dtypes())
    assert found.status.to_series().to_dict() == {"a": "ok", "b": "missing"}
    renamed = frame.set_axis(["north", "east"], axis=1)
    xr.testing.assert_identical(world.geobatch.sample(renamed, lon="east", lat="north"), found)
    shapes = gpd.GeoDataFrame(geometry=[shapely.Point(20, 10), shapely.Point(), None], crs=4326)
    assert list(world.geobatch.sample(shapes).status.values) == ["ok", "missing", "missing"]


CHANGES = {
    "sliced": lambda ds: ds.sel(lat=slice(50, -20), lon=slice(-100, 60)),
    "sliced twice": lambda ds: ds.isel(lat=slice(5, 80)).isel(lat=slice(5, 70)),
    "strided": lambda ds: ds.isel(lat=slice(1, None, 3), lon=slice(None, None, -2)),
    "features": lambda ds: ds.isel(h_feature=[5, 2, 9]),
    "one feature": lambda ds: ds.isel(h_feature=3),
    "doubled": lambda ds: ds.assign(h=ds.h * 2),
    "moved": lambda ds: ds.assign_coords(lon=ds.lon + 10),
    "rolled": lambda ds: ds.roll(lon=7),
    "mirrored": lambda ds: ds.isel(lat=slice(None, None, -1)).assign_coords(lat=ds.lat),
    "transposed": lambda ds: ds.transpose("lon", "h_feature", "lat"),
    "coarsened": lambda ds: ds.coarsen(lat=2, lon=2).mean(),
    "loaded": lambda ds: ds.compute(),
    "pickled": lambda ds: pickle.loads(pickle.dumps(ds)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_dataset_gives_its_own_values(world, change):
    changed = CHANGES[change](world)
    points = scattered(200, -90, -10, 50, 40)
    found = changed.geobatch.sample(**points)
    np.testing.assert_array_equal(found.h, by_xarray(changed.compute(), **points))


def test_changes_in_place_are_seen(world):
    def value():
        return world.geobatch.sample(lon=-179, lat=89).h.values[0, 1]

    before = value()
    world["h"][1, 0, 0] = 5
    assert value() == 5 != before
    world["h"] = world.h + 1
    assert value() == 6
    world["lon"] = world.lon + 2
    assert value() == world.h.values[1, 0, -1]


def test_a_slice_is_still_read_directly_and_ends_where_it_ends(world, chunks_read):
    part = CHANGES["sliced"](world).isel()
    found = part.geobatch.sample(lon=[-99, -60, 61], lat=[49, 30, 0])
    assert list(found.status.values) == ["ok", "ok", "outside"]
    assert len(chunks_read) == 2
    exact = part.geobatch.sample(lon=[-99, 61], lat=[49, 0], method="exact")
    np.testing.assert_allclose(exact.h, found.h[[0, 2]], atol=2e-6)


@pytest.mark.parametrize("change", ["doubled", "moved", "rolled", "mirrored", "coarsened"])
def test_exact_refuses_what_the_encoder_did_not_write(world, change):
    with pytest.raises(InputError, match="may not describe it"):
        CHANGES[change](world).geobatch.sample(lon=0, lat=0, method="exact")


@given(start=st.integers(0, 88), size=st.integers(1, 40), lat=st.floats(-90, 90))
def test_a_slice_agrees_with_the_whole_wherever_it_has_cells(world_path, start, size, lat):
    whole = gb.open(world_path)
    part = whole.isel(lat=slice(start, start + size))
    found = part.geobatch.sample(lon=1, lat=lat)
    north, south = part.lat.values[0] + 1, part.lat.values[-1] - 1
    if south + 1e-6 < lat <= north:
        xr.testing.assert_identical(found, whole.geobatch.sample(lon=1, lat=lat))
    elif not south - 1e-6 <= lat <= north + 1e-6:
        assert found.status.item() == "outside"


@pytest.mark.parametrize("damage", ["lost", "empty", "altered"])
@pytest.mark.parametrize("method", ["nearest", "bilinear"])
def test_a_damaged_shard_is_an_error(world_path, tmp_path, damage, method):
    shard = shutil.copytree(world_path, tmp_path / "copy.zarr") / "h/c/0/0/0"
    data = shard.read_bytes()
    shard.unlink()
    if damage != "lost":
        shard.write_bytes(b"" if damage == "empty" else bytes([data[0] ^ 1]) + data[1:])
    damaged = gb.open(tmp_path / "copy.zarr")
    for dataset in (damaged, damaged * 2):
        with pytest.raises(DamagedStoreError, match="h/c/0/0/0"):
            dataset.geobatch.sample(lon=-179, lat=89, method=method)


def test_a_store_that_was_overwritten_is_not_read_as_the_old_one(tmp_path):
    path = tmp_path / "out.zarr"
    old = gb.GridJob(resolution=1, bounds=(0, 0, 9, 9), features=["wrap"]).run(path)
    gb.GridJob(resolution=1, bounds=(1, 1, 10, 10), features=["wrap"]).run(path, overwrite=True)
    sample = partial(old.geobatch.sample, lon=5, lat=5)
    rebuild = partial(old.geobatch.encoder, "wrap")
    for read in (old.compute, sample, partial(sample, method="exact"), rebuild):
        with pytest.raises(StoreError, match="Open it again"):
            read()


def test_a_variable_from_another_store_has_no_encoder_here(world, land):
    assert world.load().isel(lat=slice(3)).geobatch.encoder("h").degrees == 4
    with pytest.raises(StoreError, match="from another store"):
        world.assign(h=land.h).geobatch.encoder("h")


def test_a_lone_row_of_coarser_cells_is_not_taken_for_the_stores_own(world):
    coarse = world.coarsen(lat=5, lon=5).mean()
    with pytest.raises(InputError, match="does not tell how large"):
        coarse.sel(lat=[25]).geobatch.sample(lon=12, lat=22)
    cell = coarse.geobatch.clip((10, 20, 20, 30))
    assert cell.geobatch.sample(lon=[12, 12], lat=[22, 19]).status.values.tolist() == [
        "ok",
        "outside",
    ]
    assert world.sel(lat=[25]).geobatch.sample(lon=12, lat=24.1).status == "ok"


def test_an_edge_belongs_to_the_same_cell_however_the_axes_run(world):
    flipped = world.isel(lat=slice(None, None, -1), lon=slice(None, None, -1))
    edges = {"lon": [10, 0, 33], "lat": [20, 90, -90]}
    xr.testing.assert_equal(flipped.geobatch.sample(**edges), world.geobatch.sample(**edges))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lon": 45, "lat": 120}, "swapped"),
        ({"lon": 500_000, "lat": 4_000_000}, "projected"),
        ({"lon": [1, 2], "lat": [1]}, "one value for each point"),
        ({"lon": 1}, "both"),
        ({"lon": "east", "lat": 1}, "numbers"),
        ({"lon": 1, "lat": 1, "method": "linear"}, "bilinear"),
        ({"lon": 1, "lat": 1, "variables": "hh"}, "Did you mean 'h'"),
        ({"lon": 1, "lat": 1, "crs": "nowhere"}, "not a known CRS"),
    ],
)
def test_mistakes_are_explained(world, arguments, message):
    with pytest.raises((InputError, SettingsError), match=message):
        world.geobatch.sample(**arguments)


def test_what_is_not_points_on_a_raster_is_refused(world):
    with pytest.raises(InputError, match="not evenly spaced"):
        world.isel(lon=[0, 1, 5]).geobatch.sample(lon=0, lat=0)
    with pytest.raises(InputError, match="no CRS"):
        world.geobatch.sample(gpd.GeoSeries([shapely.Point(0, 0)]))
    with pytest.raises(InputError, match="Polygon, not a point"):
        world.geobatch.sample(gpd.GeoSeries([shapely.box(0, 0, 1, 1)], crs=4326))
    with pytest.raises(InputError, match="no coordinate columns"):
        world.geobatch.sample(pd.DataFrame({"a": [1]}))
