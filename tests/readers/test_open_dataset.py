"""Anyone's raster or table of vectors, opened lazily and without Dask."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import geopandas
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import rasterio
import shapely
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from rasterio.shutil import copy
from rasterio.vrt import WarpedVRT

from geobatch.errors import InputError, SettingsError
from geobatch.io import locate
from geobatch.io.remote import BucketLocation
from geobatch.readers import base
from geobatch.readers.rasters.grids import grid_of, time_dim
from geobatch.readers.rasters.opening import dataset_files, open_dataset
from tests import rasters
from tests.rasters import NORTH_UP, UTM, write_tiff

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

VALUES = np.random.default_rng(0).normal(size=(3, 40, 50)).astype(np.float32)


def opened(path, **options):
    return open_dataset(locate(path), **options)


@pytest.fixture(scope="module")
def alphaearth(tmp_path_factory):
    path = tmp_path_factory.mktemp("alphaearth") / "tile.tiff"
    return path, rasters.write_alphaearth(path)


def indexers(size):
    steps = st.sampled_from([None, 1, 3, -1, -2])
    slices = st.builds(slice, st.none() | st.integers(0, size - 1), st.none(), steps)
    return slices | st.integers(-size, size - 1) | st.lists(st.integers(0, size - 1), max_size=4)


@given(band=indexers(64), y=indexers(40), x=indexers(50))
def test_any_selection_reads_what_numpy_selects(alphaearth, band, y, x):
    path, expected = alphaearth
    chosen = {"band": band, "y": y, "x": x}
    found = opened(path, decode="alphaearth")["band_data"].variable.isel(chosen)
    assert found.dtype == np.float32
    assert found.chunks is None
    wanted = xr.Variable(("band", "y", "x"), expected).isel(chosen)
    np.testing.assert_allclose(found.values, wanted.values, rtol=1e-7)


def test_a_geotiff_keeps_its_order_its_blocks_and_its_exact_transform(alphaearth, tmp_path):
    dataset = opened(alphaearth[0])
    assert grid_of(dataset).transform == rasters.SOUTH_UP[:6]
    assert dataset["band_data"].encoding["preferred_chunks"] == {"band": 64, "y": 16, "x": 16}
    assert dataset["band"].values[1] == "A01"
    odd = rasterio.Affine(1 / 120, 0, -179.9999999, 0, -1 / 120, 83.68570533713473)
    assert grid_of(opened(write_tiff(tmp_path / "a.tif", VALUES, odd, 4326))).transform == odd[:6]


@pytest.mark.parametrize("remote", [False, True])
def test_threads_and_other_processes_read_the_same(alphaearth, remote, request):
    path, expected = alphaearth
    url = request.getfixturevalue("s3").upload(path, "tile.tiff") if remote else path
    variable = pickle.loads(pickle.dumps(opened(url, decode="alphaearth")))["band_data"]
    with ThreadPoolExecutor(8) as pool:
        rows = list(pool.map(lambda row: variable[:, row].values, range(40)))
    np.testing.assert_allclose(np.stack(rows, 1), expected, rtol=1e-7)


def test_bands_with_their_own_scales_and_a_mask_are_decoded_as_gdal_does(tmp_path):
    stored = np.arange(2 * 40 * 50, dtype=np.int16).reshape(2, 40, 50)
    path = write_tiff(tmp_path / "a.tif", stored, nodata=7, scales=(0.5, 2), offsets=(1, 0))
    expected = np.where(stored == 7, np.nan, stored * [[[0.5]], [[2]]] + [[[1]], [[0]]])
    np.testing.assert_array_equal(opened(path)["band_data"][::-1].values, expected[::-1])
    with rasterio.open(write_tiff(path, stored), "r+") as file:
        file.write_mask(stored[0] > 100)
    expected = np.where(stored[0] > 100, stored, np.nan)
    np.testing.assert_array_equal(opened(path)["band_data"].values, expected)


def test_crs_states_a_missing_one_and_contradicts_none(tmp_path):
    bare, labelled = write_tiff(tmp_path / "a.tif", VALUES, crs=None), tmp_path / "b.tif"
    with pytest.raises(InputError, match="has no CRS"):
        opened(bare)
    assert grid_of(opened(bare, crs=UTM)).crs == UTM
    with pytest.raises(InputError, match=r"declares the CRS EPSG:32613.*EPSG:32614"):
        opened(write_tiff(labelled, VALUES), crs="EPSG:32614")
    assert grid_of(opened(labelled, crs="EPSG:32614", override_crs=True)).crs == "EPSG:32614"


def test_a_rotated_map_is_only_placed_for_those_who_can_use_it(tmp_path):
    transform = NORTH_UP @ rasterio.Affine.rotation(20)
    dataset = opened(write_tiff(tmp_path / "a.tif", VALUES, transform))
    assert grid_of(dataset, rotated=True).transform == transform[:6]
    with pytest.raises(InputError, match="rotated"):
        grid_of(dataset)


def test_a_damaged_tiff_is_named_when_it_is_read(tmp_path):
    path = tmp_path / "a.tif"
    copy(write_tiff(tmp_path / "whole.tif", VALUES), path, driver="COG")
    path.write_bytes(path.read_bytes()[:-4000])
    with pytest.raises(InputError, match=r"a\.tif is a TIFF file that is damaged or cut short"):
        opened(path).load()


def write_mosaic(folder, prefix=""):
    (folder / "parts").mkdir(parents=True)
    write_tiff(folder / "parts" / "west.tif", VALUES[..., :20])
    write_tiff(folder / "parts" / "east.tif", VALUES[..., 20:])
    sources = [(f"{prefix}parts/west.tif", 0, 20), (f"{prefix}parts/east.tif", 20, 30)]
    (folder / "inner.vrt").write_text(rasters.vrt_text(sources, 50, 40, 3))
    (folder / "all.vrt").write_text(rasters.vrt_text([("inner.vrt", 0, 50)], 50, 40, 3))
    return folder


@pytest.mark.parametrize("where", ["disk", "web", "bucket", "vsis3"])
def test_a_vrt_and_its_sources_are_reached_as_any_file_is(tmp_path, where, s3, http_server):
    prefix = f"/vsis3/{s3.url[5:]}/maps/" if where == "vsis3" else ""
    folder = write_mosaic(tmp_path / "maps", prefix)
    root = {"disk": folder, "web": f"{http_server.url}/maps"}.get(where) or s3.upload(
        folder, "maps"
    )
    np.testing.assert_array_equal(opened(f"{root}/all.vrt")["band_data"].values, VALUES)
    names = [file.url.rpartition("/")[2] for file in dataset_files(locate(f"{root}/all.vrt"))]
    assert names == ["all.vrt", "inner.vrt", "east.tif", "west.tif"]


def test_a_warped_vrt_turns_a_remote_south_up_tile_over(alphaearth, tmp_path, s3):
    path, expected = alphaearth
    north_up = {
        "transform": NORTH_UP @ rasterio.Affine.translation(0, -40),
        "width": 50,
        "height": 40,
    }
    with rasterio.open(path) as file, WarpedVRT(file, crs=UTM, **north_up) as warped:
        copy(warped, tmp_path / "a.vrt", driver="VRT")
    s3.upload(path, "tile.tiff")
    text = (tmp_path / "a.vrt").read_text().replace(str(path), f"/vsis3/{s3.url[5:]}/tile.tiff")
    (tmp_path / "a.vrt").write_text(text.replace("Int16", "Int8"))  # rasterio widens it
    found = opened(s3.upload(tmp_path / "a.vrt", "a.vrt"), decode="alphaearth")["band_data"]
    np.testing.assert_allclose(found.values, expected[:, ::-1], rtol=1e-7)


def test_a_vrt_says_what_is_wrong_with_its_sources(tmp_path, http_server):
    folder = write_mosaic(tmp_path / "maps", f"{tmp_path}/maps/")
    with pytest.raises(InputError, match="is remote, but draws on the local file"):
        opened(f"{http_server.url}/maps/all.vrt")
    (folder / "parts" / "east.tif").unlink()
    with pytest.raises(InputError, match=r"east\.tif"):
        opened(folder / "all.vrt").load()
    (folder / "zipped.vrt").write_text(rasters.vrt_text([("/vsizip/a.zip/a.tif", 0, 5)], 5, 5))
    with pytest.raises(InputError, match="/vsizip/"):
        opened(folder / "zipped.vrt")


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("form", ["scipy", "h5netcdf", "zarr2", "zarr3"])
def test_a_climate_cube_is_the_same_in_every_format(tmp_path, form, remote, request):
    cube, path = rasters.climate(), tmp_path / "cube"
    if form.startswith("zarr"):
        cube.to_zarr(path, zarr_format=int(form[-1]))
    else:
        cube.to_netcdf(path, engine=form)
    url = request.getfixturevalue("s3").upload(path, "cube") if remote else path
    dataset = pickle.loads(pickle.dumps(opened(url)))
    xr.testing.assert_allclose(dataset["t"].drop_vars("spatial_ref"), cube["t"])
    assert time_dim(dataset) == "time"
    assert grid_of(dataset).transform == (10, 0, -5, 0, 10, -90)


def test_other_calendars_and_axes_known_only_by_their_attributes(tmp_path):
    axes = {
        "t": ("t", [0, 360], {"units": "days since 2000-01-01", "calendar": "360_day"}),
        "j": ("j", [10.0, 11.0], {"units": "degrees_north"}),
        "i": ("i", [20.0, 21.0], {"units": "degrees_east"}),
    }
    cube = xr.Dataset({"v": (("t", "j", "i"), np.ones((2, 2, 2)))}, axes)
    cube.to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    dataset = opened(tmp_path / "a.nc")
    assert (time_dim(dataset), dataset["t"].dt.year.values.tolist()) == ("t", [2000, 2001])
    assert (grid_of(dataset).dims, grid_of(dataset).crs) == (("j", "i"), "EPSG:4326")


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
def test_a_netcdf_file_that_is_cut_short_is_refused(tmp_path, engine):
    rasters.climate().to_netcdf(path := tmp_path / "a.nc", engine=engine)
    path.write_bytes(path.read_bytes()[:-1500])
    with pytest.raises(InputError, match="damaged or cut short"):
        opened(path).load()


@pytest.mark.parametrize("geoemb", [True, False])
def test_tessera_is_decoded_by_the_attributes_of_its_root_or_by_name(tmp_path, geoemb):
    expected = rasters.write_tessera(tmp_path / "v1", geoemb=geoemb)
    dataset = opened(tmp_path / "v1" / "utm33", decode=None if geoemb else "tessera")
    assert list(dataset) == ["embeddings"]
    assert dataset["embeddings"].dtype == np.float32
    assert dataset["embeddings"].encoding["preferred_chunks"]["y"] == 8
    np.testing.assert_array_equal(dataset["embeddings"].values, expected)
    np.testing.assert_array_equal(
        dataset["embeddings"][1, 3:9, [7, 2]].values, expected[1, 3:9, [7, 2]].swapaxes(0, 1)
    )
    with pytest.raises(InputError, match=r"holds the groups utm33\. Open one"):
        opened(tmp_path / "v1")


def write_quantised(path, levels, rule, **array):
    """With no coordinates, as the `spatial` convention allows."""
    about = {"proj:code": "EPSG:4326", "spatial:dimensions": ["y", "x"]}
    about["spatial:transform"] = [0.5, 0, -180, 0, -0.5, 83]
    group = zarr.open_group(path, mode="w", attributes={"geoemb:quantization": rule})
    dims = ("embedding", "y", "x")
    group.create_array("embeddings", data=levels, dimension_names=dims, attributes=about, **array)
    return path


def test_each_form_of_geoemb_quantization(tmp_path):
    levels = np.arange(-128, 128, dtype=np.int8).reshape(4, 8, 8)
    linear = {"method": "linear", "scale": {"type": "scalar", "scale": 0.5, "offset": 2}}
    dataset = opened(write_quantised(tmp_path / "a", levels, linear, fill_value=-128))
    assert grid_of(dataset).transform == (0.5, 0, -180, 0, -0.5, 83)
    assert dataset["embeddings"].dtype == np.float32
    expected = np.where(levels == -128, np.nan, levels * 0.5 + 2)
    np.testing.assert_array_equal(dataset["embeddings"], expected)

    path = write_quantised(tmp_path / "b", levels, {"method": "something new"})
    with pytest.raises(InputError, match="quantised by the method 'something new'"):
        opened(path)
    found = opened(path, decode="alphaearth")["embeddings"]
    np.testing.assert_allclose(found, rasters.alphaearth_values(levels), rtol=1e-7)


def test_decode_is_refused_for_what_it_does_not_describe(tmp_path, alphaearth):
    with pytest.raises(InputError, match="int8 levels, but band_data is float32"):
        opened(write_tiff(tmp_path / "a.tif", VALUES), decode="alphaearth")
    with pytest.raises(InputError, match="without scales"):
        opened(alphaearth[0], decode="tessera")
    with pytest.raises(SettingsError, match="Did you mean 'alphaearth'"):
        opened(alphaearth[0], decode="alpha_earth")


def test_a_pyramid_opens_at_its_finest_level(tmp_path):
    layout = [{"asset": "0", "spatial:transform": [1, 0, 5, 0, -1, 50]}, {"asset": "1"}]
    about = {"multiscales": {"layout": layout}, "proj:code": "EPSG:4326"}
    about["spatial:dimensions"] = ["y", "x"]
    root = zarr.open_group(tmp_path / "a", mode="w", attributes=about)
    root.create_group("0").create_array("v", data=VALUES[0], dimension_names=("y", "x"))
    assert grid_of(opened(tmp_path / "a")).bounds == (5, 10, 55, 50)


def chips(count, start=0):
    vectors = np.random.default_rng(start).normal(size=(count, 8)).astype(np.float32)
    west = 500_000 + 1000.0 * np.arange(start, start + count)
    columns = {"id": np.arange(start, start + count), "embedding": list(vectors)}
    boxes = shapely.box(west, 4e6, west + 1000, 4.001e6)
    return geopandas.GeoDataFrame(columns, geometry=boxes, crs=UTM), vectors


def test_a_table_of_vectors_is_read_a_batch_at_a_time_across_files(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "BATCH_BYTES", 500)
    (first, early), (second, late) = chips(70), chips(30, 70)
    for year, frame in ((2023, first), (2024, second)):
        (tmp_path / f"year={year}").mkdir()
        frame.to_parquet(tmp_path / f"year={year}" / "part.parquet", row_group_size=40)
    dataset, vectors = pickle.loads(pickle.dumps(opened(tmp_path))), np.vstack([early, late])
    assert dataset["embedding"].dims == ("row", "embedding_feature")
    for rows in ([99, 3, 41, 70], slice(35, 75), slice(20, 30), slice(None, None, -7), 69):
        np.testing.assert_array_equal(dataset["embedding"][rows, 2:5], vectors[rows][..., 2:5])
        np.testing.assert_array_equal(dataset["id"][rows], np.arange(100)[rows])
    assert dataset["year"].values[[69, 70]].tolist() == ["2023", "2024"]
    places = first.centroid.to_crs(4326)
    np.testing.assert_allclose([dataset["lon"][:70], dataset["lat"][:70]], [places.x, places.y])


def test_gaps_in_a_table_of_vectors_stay_gaps_and_odd_lengths_are_placed(tmp_path):
    columns = {
        "lon": [1.0, 2, None],
        "lat": [3.0, 4, None],
        "v": [None, [1.0, 2], [3.0, 4]],
        "count": [1, None, 3],
        "cell": [2**60 + 1, None, 3],
        "pixel_bbox": [[0, 0, 1, 1]] * 3,
    }
    pq.write_table(pa.table(columns), path := tmp_path / "a.parquet")
    dataset = opened(path)
    assert list(dataset) == ["v", "count", "cell"]
    np.testing.assert_array_equal(dataset["v"], [[np.nan, np.nan], [1, 2], [3, 4]])
    np.testing.assert_array_equal(dataset["count"], [1, np.nan, 3])
    assert dataset["cell"].values.tolist() == [str(2**60 + 1), "", "3"]
    pq.write_table(pa.table(columns | {"v": [[1.0, 2], [1.0, 2], [1.0]]}), path)
    with pytest.raises(InputError, match="row 3: v has 1 values, where the first vector has 2"):
        opened(path).load()
    pq.write_table(pa.table(columns).drop_columns("v"), path)
    with pytest.raises(InputError, match="no list column of vectors"):
        opened(path)


def test_a_failed_request_is_not_taken_for_damage(tmp_path, s3, monkeypatch):
    values = np.random.default_rng(0).random((1, 512, 512), np.float32)
    dataset = opened(s3.upload(write_tiff(tmp_path / "a.tif", values)))

    def fail(*arguments):
        raise ConnectionError("the network is down")

    with monkeypatch.context() as broken:
        broken.setattr(BucketLocation, "_get", fail)
        with pytest.raises(ConnectionError, match="the network is down"):
            dataset["band_data"].values  # noqa: B018
    np.testing.assert_array_equal(dataset["band_data"], values)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_threads_read_a_remote_vrt_of_more_sources_than_gdal_keeps_open(tmp_path, http_server):
    values = np.random.default_rng(0).random((2, 110), np.float32)
    for left in range(110):
        write_tiff(tmp_path / f"{left}.tif", values[:, left : left + 1])
    sources = [(f"{left}.tif", left, 1) for left in range(110)]
    (tmp_path / "a.vrt").write_text(rasters.vrt_text(sources, 110, 2))
    variable = opened(f"{http_server.url}/a.vrt")["band_data"]
    with ThreadPoolExecutor(2) as pool:
        rows = list(pool.map(lambda row: variable[0, row].values, range(2)))
    np.testing.assert_array_equal(rows, values)
