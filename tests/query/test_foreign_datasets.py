"""What other programs wrote: their nodata, their units, and their changes to a store."""

import matplotlib.pyplot as plt
import numpy as np
import pyproj
import pytest
import rasterio
import shapely
import xarray as xr

import geobatch as gb
from geobatch.errors import StoreError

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
