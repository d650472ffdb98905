"""raster_sample against rasterio."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import rasterio
import rasterio.warp
import rioxarray
import shapely
import xarray as xr
from rasterio import Affine

import geobatch as gb
from geobatch.errors import InputError, SettingsError
from geobatch.readers.rasters import cache, patches

LAMBERT = Affine(100, 0, 140_000, 0, -100, 180_000)
nan = np.nan


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(patches, "_LEAST_BLOCK_VALUES", 1)
    monkeypatch.setattr(cache, "THREAD_BYTES", 2**11)


def write(path, values, transform, crs="EPSG:4326", **profile):
    bands, height, width = values.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, bands, crs, transform, values.dtype, **profile
    ) as file:
        file.write(values)
    return path


def land_use(folder, transform=LAMBERT):
    values = np.random.default_rng(0).choice(np.uint8([1, 2, 5, 255]), (2, 90, 110))
    return write(folder / "map.tif", values, transform, "EPSG:31370", nodata=255)


def places(count=2000):
    lon, lat = np.random.default_rng(1).uniform((4.2, 50.83), (4.42, 50.95), (count, 2)).T
    return {"lon": lon, "lat": lat}


def rasterio_patches(path, size, lon, lat):
    """Return `(points, bands, cells)`, with NaN for a point that is off the map."""
    with rasterio.open(path) as file:
        xs, ys = rasterio.warp.transform("EPSG:4326", file.crs, lon, lat)
        values = file.read(masked=True).astype(float).filled(nan)
        cells = zip(*rasterio.transform.rowcol(file.transform, xs, ys), strict=True)
    padded = np.pad(values, [(0, 0), *[(size // 2,) * 2] * 2], constant_values=nan)
    out = np.full((len(lon), len(values), size * size), nan)
    for point, (row, column) in enumerate(cells):
        if 0 <= row < values.shape[1] and 0 <= column < values.shape[2]:
            out[point] = padded[:, row : row + size, column : column + size].reshape(
                len(values), -1
            )
    return out


@pytest.mark.parametrize("transform", [LAMBERT, LAMBERT @ Affine.rotation(20)])
@pytest.mark.parametrize("patch", [1, 5])
def test_cells_are_rasterios(tmp_path, transform, patch):
    path = land_use(tmp_path, transform)
    values = gb.encoder("raster_sample", path=path, patch=patch).encode(**places())
    expected = rasterio_patches(path, patch, **places()).reshape(len(values), -1)
    np.testing.assert_array_equal(values, expected)
    assert 0.2 < np.isnan(values).mean() < 0.8


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
def test_classes_are_one_hot_and_patches_can_be_pooled(tmp_path):
    path = land_use(tmp_path)
    cells = rasterio_patches(path, 3, **places())[:, 1]
    hot = np.where(np.isnan(cells)[..., None], nan, cells[..., None] == [1, 2, 5])
    encoder = gb.encoder("raster_sample", path=path, bands=2, patch=3, categorical=True)
    assert encoder.feature_names[2:4] == ["band_2_r-1_c-1=5", "band_2_r-1_c+0=1"]
    np.testing.assert_array_equal(encoder.encode(**places()), hot.reshape(len(hot), -1))

    shares = encoder.replace(pooling="mean", classes=[5, 1])
    assert shares.feature_names == ["band_2=5", "band_2=1"]
    np.testing.assert_allclose(shares.encode(**places()), np.nanmean(hot, 1)[:, [2, 0]], rtol=1e-6)
    means = encoder.replace(pooling="mean", categorical=False).encode(**places())
    np.testing.assert_allclose(means[:, 0], np.nanmean(cells, 1), rtol=1e-6)


@pytest.mark.parametrize("west", [-180, 0])
def test_a_global_map_wraps_and_reaches_the_poles(tmp_path, west):
    east_edges = np.broadcast_to((np.arange(west, west + 360.0, 5) + 5) % 360, (1, 36, 72))
    path = write(tmp_path / "map.tif", east_edges, Affine(5, 0, west, 0, -5, 90))
    encoder = gb.encoder("raster_sample", path=path, patch=3)
    values = encoder.encode(lon=[180, -180, -1, 359, 0], lat=[0, 90, -90, 0, 0])
    assert values[:, 3:6].tolist() == [[180, 185, 190]] * 2 + [[355, 0, 5]] * 2 + [[0, 5, 10]]


def test_scales_masks_and_band_names_are_honoured(tmp_path, monkeypatch):
    monkeypatch.setenv("GDAL_DISABLE_READDIR_ON_OPEN", "EMPTY_DIR")
    path = write(tmp_path / "map.tif", np.int16([[[10, 20]]]), Affine(1, 0, 0, 0, -1, 1))
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(path, "r+") as file:
        file.scales, file.offsets, file.descriptions = [0.5], [100], ["height"]
        file.write_mask(np.array([[True, False]]))
    encoder = gb.encoder("raster_sample", path=path).loaded()
    assert encoder.feature_names == ["height"]
    with ThreadPoolExecutor(1) as other_thread:
        assert np.isnan(encoder.encode(lon=[9], lat=[9])).all()
        values = other_thread.submit(encoder.encode, lon=[0.5, 1.5], lat=[0.5, 0.5]).result()
    np.testing.assert_array_equal(values, [[105], [nan]])


@pytest.mark.parametrize(
    ("dtype", "nodata"),
    [
        ("int16", -9999),
        ("int32", -(2**31)),
        ("uint32", 2**32 - 1),
        ("float32", -3.4e38),
        ("float64", nan),
    ],
)
@pytest.mark.parametrize("patch", [1, 3])
def test_nodata_of_every_type(tmp_path, dtype, nodata, patch):
    values = np.array([[[7, nodata]]], dtype)
    path = write(tmp_path / "map.tif", values, Affine(1, 0, 0, 0, -1, 1), nodata=nodata)
    sampled = gb.encoder("raster_sample", path=path, patch=patch).encode(
        lon=[0.5, 1.5], lat=[0.5, 0.5]
    )
    np.testing.assert_array_equal(sampled[:, patch**2 // 2], [7, nan])


def test_a_grid_job_makes_a_map_even_in_int8(tmp_path):
    layers = [gb.encoders.Dense(weight=np.eye(4))]
    small = gb.encoder("network", position="wrap", layers=layers, dtype="int8")
    job = gb.GridJob(resolution=30, features=["wrap", small], mask=shapely.box(1, 1, 59, 29))
    stored = job.run(tmp_path / "out.zarr")
    encoder = gb.encoder("raster_sample", path=tmp_path / "out.zarr", variable="wrap")
    expected = gb.encoder("wrap").encode(lon=[45], lat=[15])
    np.testing.assert_allclose(encoder.encode(lon=[50], lat=[20]), expected, atol=1e-6)
    points = {"lon": [50, 10, -100], "lat": [20, 20, 20]}
    values = encoder.replace(variable="network").encode(**points)
    np.testing.assert_array_equal(values, stored.geobatch.sample(**points).network)
    np.testing.assert_allclose(values[:1], expected, atol=0.004)
    assert np.isnan(values[2]).all()


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning:rioxarray")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarr_gives_what_geotiff_does(tmp_path, zarr_format):
    path, store = land_use(tmp_path), tmp_path / "map.zarr"
    with rioxarray.open_rasterio(path) as array:
        south_up = array.isel(y=slice(None, None, -1)).transpose("x", "band", "y")
        south_up.to_dataset(name="use").to_zarr(store, zarr_format=zarr_format)
    encoder = gb.encoder("raster_sample", path=store)
    assert encoder.feature_names == ["use_1", "use_2"]
    expected = encoder.replace(path=path).encode(**places())
    np.testing.assert_array_equal(encoder.encode(**places()), expected)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_zarr_variables_are_chosen_and_checked(tmp_path):
    grid = ("latitude", "longitude"), [[1.0, 2, 3], [4, 5, 6]]
    maps = xr.Dataset({"rain": grid, "snow": grid}, {"latitude": [1, 0], "longitude": [0, 1, 2]})
    maps.to_zarr(tmp_path / "even.zarr")
    maps.assign_coords(longitude=[0, 1, 5]).to_zarr(tmp_path / "uneven.zarr")
    encoder = gb.encoder("raster_sample", path=tmp_path / "even.zarr", variable="rain")
    assert encoder.encode(lon=[2.4], lat=[0.4]).tolist() == [[6]]
    with pytest.raises(InputError, match="several maps: rain, snow"):
        encoder.replace(variable=None).loaded()
    with pytest.raises(InputError, match="not evenly spaced"):
        encoder.replace(path=tmp_path / "uneven.zarr").loaded()


def test_a_changed_map_is_noticed_and_a_touched_one_is_not(tmp_path):
    path = land_use(tmp_path)
    kept = pickle.dumps(gb.encoder("raster_sample", path=path).loaded())
    path.touch()
    assert pickle.loads(kept).encode(**places(1)).shape == (1, 2)
    land_use(tmp_path, LAMBERT @ Affine.translation(1, 0))
    with pytest.raises(InputError, match="has changed"):
        pickle.loads(kept).encode(**places(1))


def test_mistakes_are_explained(tmp_path):
    path = write(tmp_path / "map.tif", np.float32([[[0.5, 2]]]), Affine(1, 0, 0, 0, -1, 1), None)
    encoder = gb.encoder("raster_sample", path=path, crs=4326)
    assert encoder.encode(lon=[0.5], lat=[0.5]).tolist() == [[0.5]]
    (tmp_path / "text.tif").write_text("<html>")
    (tmp_path / "cut.tif").write_bytes(path.read_bytes()[:20])
    (tmp_path / "empty.tif").touch()
    (tmp_path / "map.asc").write_text("ncols 2\nnrows 1\n")
    xr.Dataset({"v": ("x", [1.0])}).to_netcdf(tmp_path / "map.nc", engine="scipy")
    for changes, message in [
        ({"crs": None}, "has no CRS"),
        ({"categorical": True}, "does not look categorical"),
        ({"bands": 2}, "has bands 1 to 1"),
        ({"patch": 2}, "odd"),
        ({"path": tmp_path / "absent.tif"}, "no file"),
        ({"path": tmp_path / "text.tif"}, "is an HTML page"),
        ({"path": tmp_path / "map.nc", "variable": "v"}, "no variable with coordinates x and y"),
        ({"path": tmp_path / "map.asc"}, "is not a TIFF file"),
        ({"path": tmp_path / "empty.tif"}, "is not a TIFF file"),
        ({"path": tmp_path / "cut.tif"}, "damaged or cut short"),
        ({"path": tmp_path}, "nor a Zarr store"),
    ]:
        with pytest.raises((InputError, SettingsError), match=message):
            encoder.replace(**changes).loaded()


def test_ids_are_never_rounded_and_metres_never_taken_for_degrees(tmp_path):
    def sampler(name, west, **parameters):
        transform = rasterio.Affine(1, 0, west, 0, -1, 1)
        with rasterio.open(
            tmp_path / name, "w", "GTiff", 1, 1, 1, 4326, transform, "int32"
        ) as file:
            file.write(np.array([[[36_061_001]]]))
        return partial(
            gb.encoder("raster_sample", path=tmp_path / name, **parameters).encode, lat=[0.5]
        )

    assert sampler("exact.tif", 1, dtype="float64")(lon=[1.5]).item() == 36_061_001
    with pytest.raises(InputError, match="36061001, which float32 would round"):
        sampler("ids.tif", 1)(lon=[1.5])
    with pytest.raises(InputError, match="in degrees, but longitude 500000"):
        sampler("metres.tif", 500_000)(lon=[1.5])


@pytest.mark.parametrize("options", [{}, {"categorical": True}, {"bands": 2, "patch": 3}])
def test_a_map_that_is_held_whole_gives_the_same(tmp_path, monkeypatch, options):
    encode = partial(gb.encoder, "raster_sample", path=land_use(tmp_path), **options)
    by_tiles = encode().encode(**places())
    monkeypatch.setattr(cache, "THREAD_BYTES", 2**20)
    np.testing.assert_array_equal(encode().encode(**places()), by_tiles)
