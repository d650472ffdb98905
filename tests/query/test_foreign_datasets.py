"""What other programs wrote: their nodata, their units, and their changes to a store."""

import matplotlib.pyplot as plt
import numpy as np
import pyproj
import pytest
import rasterio
import shapely
import xarray as xr

import geobatch as gb
from geobatch.errors import InputError, StoreError

AXES = {"lat": [0.5, -0.5], "lon": [0.5, 1.5]}
CELLS = {"lon": [0.5, 1.5, 0.5, 1.5], "lat": [0.5, 0.5, -0.5, -0.5]}


def raster(dtype="int16", hole=-9999, **attributes):
    values = np.array([[0, hole], [2, 4]], dtype)
    return xr.Dataset({"v": (("lat", "lon"), values, attributes)}, AXES)


@pytest.fixture(
    params=[
        raster(_FillValue=-9999),
        raster(missing_value=[-9999, -8888]).chunk(1),
        raster("uint8", 255, nodata=255),
        raster(nodatavals=(-9999.0,)),
        raster(valid_range=[0, 4]).chunk(1),
        raster("float32", valid_min=0),
        raster("uint8", 5, valid_max=4),
        raster("float32", 1e20, nodata=1e20, _FillValue=np.nan),
        raster("int8", -1, _FillValue=-1, _Unsigned="true", scale_factor=1.0, add_offset=0.0),
    ]
)
def holed(request):
    return request.param


def test_nodata_is_masked_in_samples_and_means(holed):
    for dataset in (holed, holed.geobatch.clip(shapely.box(0, -1, 2, 1))):
        found = dataset.geobatch.sample(**CELLS)
        assert found.status.values.tolist() == ["ok", "masked", "ok", "ok"]
        np.testing.assert_array_equal(found.v, [0, np.nan, 2, 4])
        assert dataset.geobatch.zonal_mean(shapely.box(0, -1, 2, 1)).v.item() == pytest.approx(2)


def test_nodata_is_like_nothing(holed):
    query = {"variable": "v", "metric": "euclidean"}
    assert holed.geobatch.similar([0], **query).v.values.tolist() == [0, 2, 4]
    np.testing.assert_array_equal(holed.geobatch.similarity([0], **query), [[0, np.nan], [2, 4]])


def test_nodata_is_left_out_of_plots_and_files(holed, tmp_path):
    axes = holed.geobatch.plot()
    assert axes.images[0].get_array().mask.tolist() == [[False, True], [False, False]]
    plt.close(axes.figure)
    holed.geobatch.export(tmp_path / "v.tif")
    with rasterio.open(tmp_path / "v.tif") as file:
        assert file.read(1, masked=True).tolist() == [[0, None], [2, 4]]
    rows = xr.Dataset({"v": holed.v.variable.stack(row=["lat", "lon"])})
    np.testing.assert_array_equal(rows.geobatch.to_frame().v, [0, np.nan, 2, 4])


def test_classes_are_not_blended_and_packed_values_are():
    between = {"lon": 0.9, "lat": -0.5, "method": "bilinear"}
    assert raster(_FillValue=-9999).geobatch.sample(**between).v.item() == 2
    packed = raster(_FillValue=-9999, scale_factor=0.5, add_offset=10.0)
    assert packed.geobatch.sample(**between).v.item() == pytest.approx(11.4)


def sampled(path, place=CELLS, **options):
    return gb.encoder("raster_sample", path=path, **options).encode(**place).ravel()


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize(
    ("dataset", "expected"),
    [
        (raster(nodatavals=[-9999.0]), [0, np.nan, 2, 4]),
        (raster(nodatavals=[-9999.0], scale_factor=0.1, add_offset=7.0), [7, np.nan, 7.2, 7.4]),
        (raster(valid_range="0, 2"), [0, np.nan, 2, np.nan]),
        (raster(valid_min=2), [np.nan, np.nan, 2, 4]),
        (raster("float32", 0.1, valid_max=0.1), [0, 0.1, np.nan, np.nan]),
        (raster("int8", -1, valid_range=[2, -2], _Unsigned="true"), [np.nan, np.nan, 2, 4]),
        # Whole limits are packed as the data is, and others are values.
        (raster(valid_range=[2, 4], scale_factor=-0.1, add_offset=7.0), [np.nan] * 2 + [6.8, 6.6]),
        (raster(valid_max=7.2, scale_factor=0.1, add_offset=7.0), [7, -992.9, 7.2, np.nan]),
    ],
)
def test_a_valid_range_and_nodatavals_mask_cells_everywhere(tmp_path, dataset, expected):
    dataset.to_zarr(path := tmp_path / "map.zarr")
    np.testing.assert_allclose(sampled(path), expected, rtol=1e-6)
    for opened in (dataset, xr.open_zarr(path), xr.open_zarr(path, chunks=None)):
        np.testing.assert_allclose(opened.geobatch.sample(**CELLS).v, expected, rtol=1e-6)


def test_a_geotiff_has_a_valid_range_for_each_band(tmp_path):
    profile = (2, 2, 2, 4326, rasterio.Affine(1, 0, 0, 0, -1, 1), "int16")
    with rasterio.open(path := tmp_path / "v.tif", "w", "GTiff", *profile) as file:
        file.write(np.stack([raster().v] * 2))
        file.scales = 1, 0.5
        file.update_tags(2, valid_range="{0,2}")
    np.testing.assert_array_equal(sampled(path, bands=1), [0, -9999, 2, 4])
    np.testing.assert_array_equal(sampled(path, bands=2), [0, np.nan, 1, np.nan])


def test_a_valid_range_that_is_given_to_a_stored_variable_holds(world):
    narrowed = world.assign(h=world.h.assign_attrs(valid_min=0))
    found, expected = (one.geobatch.sample(**CELLS).h for one in (narrowed, world))
    assert (expected < 0).any()
    np.testing.assert_array_equal(found, expected.where(expected >= 0))


def test_nodata_that_is_unclear_is_refused():
    with pytest.raises(InputError, match="different nodata values"):
        raster(nodatavals=(0, 255)).geobatch.sample(**CELLS)
    with pytest.raises(InputError, match="must be two numbers"):
        raster(valid_range=3).geobatch.sample(**CELLS)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("names", [("latitude", "longitude"), ("Lat", "Lon"), ("y", "x")])
def test_axes_and_crs_are_found_alike_in_a_file_and_in_hand(tmp_path, names):
    dataset = raster("float32", 1, **{"proj:code": "EPSG:4326"} if "y" in names else {})
    dataset = dataset.assign_coords(lon=("lon", AXES["lon"], {"valid_max": 1}))
    dataset = dataset.rename(lat=names[0], lon=names[1])
    dataset.to_zarr(path := tmp_path / "map.zarr")
    assert sampled(path).tolist() == [0, 1, 2, 4]
    assert dataset.geobatch.sample(**CELLS).v.values.tolist() == [0, 1, 2, 4]
    assert dataset.geobatch.clip((1, -1, 2, 1)).v.values.tolist() == [[1], [4]]
    assert dataset.geobatch.zonal_mean(shapely.box(0, -1, 2, 1)).v.item() == pytest.approx(1.75)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_crs_contradicts_a_map_only_with_override_crs(tmp_path):
    (dataset := raster(hole=1, **{"proj:code": "EPSG:4326"})).to_zarr(tmp_path / "v.zarr")
    dataset.geobatch.export(tmp_path / "v.tif")
    in_metres = {axis: np.divide(values, 111_320) for axis, values in CELLS.items()}
    for path in (tmp_path / "v.zarr", tmp_path / "v.tif"):
        assert sampled(path, crs=4326).tolist() == [0, 1, 2, 4]
        with pytest.raises(InputError, match="EPSG:4326, but `crs` is EPSG:3857"):
            sampled(path, crs=3857)
        assert sampled(path, in_metres, crs=3857, override_crs=True).tolist() == [0, 1, 2, 4]


def test_new_values_in_memory_are_seen():
    dataset = raster(_FillValue=-9999)
    for factor in (1, 2):
        dataset.v.values = np.full((2, 2), factor, np.int16)
        assert dataset.geobatch.zonal_mean(shapely.box(0, -1, 2, 1)).v == pytest.approx(factor)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_a_zarr_fill_value_is_missing_unless_it_is_zero(tmp_path, dtype):
    for fill, second in ((-9999, np.nan), (0, -9999)):
        path = tmp_path / f"{fill}.zarr"
        raster(dtype).to_zarr(path, encoding={"v": {"fill_value": fill}})
        np.testing.assert_array_equal(sampled(path), [0, second, 2, 4])
        if "fill_value" in (opened := xr.open_zarr(path)).v.encoding:  # older xarray drops it
            np.testing.assert_array_equal(opened.geobatch.sample(**CELLS).v, [0, second, 2, 4])


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_a_zarr_fill_value_is_compared_before_scaling(tmp_path):
    raster(scale_factor=0.5).to_zarr(tmp_path / "m.zarr", encoding={"v": {"fill_value": -9999}})
    np.testing.assert_array_equal(sampled(tmp_path / "m.zarr"), [0, np.nan, 1, 2])


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize(("units", "metres"), [("km", 1000), ("100 m", 100), ("feet", 0.3048)])
def test_coordinates_may_have_another_unit_than_their_crs(tmp_path, units, metres):
    crs = pyproj.CRS(32631)
    x, y = np.array([450e3, 460e3]), np.array([5410e3, 5400e3])
    lon, lat = pyproj.Proj(crs)(*(axis.ravel() for axis in np.meshgrid(x, y)), inverse=True)
    axes = {dim: (dim, axis / metres, {"units": units}) for dim, axis in (("x", x), ("y", y))}
    bare = xr.Dataset({"v": (("y", "x"), [[1.0, 2], [3, 4]])}, axes)
    by_wkt = bare.assign_coords(spatial_ref=((), 0, crs.to_cf()))
    assert by_wkt.geobatch.sample(lon=lon, lat=lat).v.values.tolist() == [1, 2, 3, 4]
    parameters = crs.to_cf() | {"false_easting": 500e3 / metres}
    del parameters["crs_wkt"]
    by_cf = bare.assign_coords(spatial_ref=((), 0, parameters))
    for number, (dataset, given) in enumerate([(by_wkt, None), (by_cf, None), (bare, 32631)]):
        dataset.to_zarr(path := tmp_path / f"{number}.zarr")
        assert sampled(path, {"lon": lon, "lat": lat}, crs=given).tolist() == [1, 2, 3, 4]


def test_a_geotiff_is_read_over_http(http_server, tmp_path):
    raster(_FillValue=-9999).geobatch.export(tmp_path / "v.tif")
    np.testing.assert_array_equal(sampled(f"{http_server.url}/v.tif"), [0, np.nan, 2, 4])


@pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:Object at")
@pytest.mark.parametrize("consolidated", [True, False])
def test_a_store_shows_what_xarray_added_and_refuses_other_lengths(tmp_path, consolidated):
    wrap = gb.GridJob(resolution=30, features="wrap").run(path := tmp_path / "out.zarr").wrap.load()
    mine = np.arange(144.0).reshape(2, 6, 12)
    added = xr.Dataset({"mine": (("year", "lat", "lon"), mine)}, {"year": [2020, 2021]})
    added.to_zarr(path, mode="a", consolidated=consolidated)
    both = gb.open(path)
    xr.testing.assert_identical(both.wrap, wrap)
    found = both.geobatch.sample(lon=-179, lat=89)
    assert found.mine.sel(year=2021).item() == 72
    assert both.geobatch.sample(lon=1, lat=1, method="exact", variables="wrap").status == "ok"

    more = xr.open_zarr(path, consolidated=consolidated).isel(lat=[0]).load()
    more.to_zarr(path, append_dim="lat", consolidated=consolidated)
    with pytest.raises(StoreError, match="7 values along lat, and the job wrote 6"):
        gb.open(path)
