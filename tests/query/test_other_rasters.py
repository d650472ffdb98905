"""`geobatch.open` on what geobatch did not write, and every question to it."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
import xarray as xr
import zarr

import geobatch as gb
from geobatch.errors import InputError, SettingsError, StoreError
from geobatch.query import direct, foreign
from geobatch.query.fields import StoredField
from geobatch.query.view import View
from geobatch.store.metadata import placeholder_root
from tests import rasters
from tests.rasters import SOUTH_UP, centres, write_tiff
from tests.readers.test_open_dataset import chips

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

TESSERA = rasterio.Affine(10, 0, 500_000, 0, -10, -1_000_000), "EPSG:32633"


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """So that these small files have several Dask chunks, and several slabs."""
    monkeypatch.setattr(foreign, "BLOCK_BYTES", 2**10)
    monkeypatch.setattr(direct, "BLOCK_BYTES", 2**12)


@pytest.fixture
def alphaearth(tmp_path):
    values = rasters.write_alphaearth(tmp_path / "tile.tiff")
    return gb.open(tmp_path / "tile.tiff", decode="alphaearth"), values


@pytest.fixture
def tessera(tmp_path):
    values = rasters.write_tessera(tmp_path / "v1")
    return gb.open(tmp_path / "v1" / "utm33"), values


@pytest.fixture
def climate(tmp_path):
    blocks = {"t": rasters.climate()["t"].encoding | {"chunksizes": (1, 9, 36)}}
    rasters.climate().to_netcdf(tmp_path / "cube.nc", engine="h5netcdf", encoding=blocks)
    return gb.open(tmp_path / "cube.nc"), rasters.climate()["t"].values


def test_alphaearth_gives_unit_vectors_at_the_right_places(alphaearth):
    dataset, values = alphaearth
    assert dataset["band_data"].chunksizes["y"] == (16, 16, 8)
    rows, columns = np.array([0, 39, 17, 3]), np.array([0, 49, 30, 2])
    for held in (dataset, dataset * 1, dataset.compute()):
        found = held.geobatch.sample(**centres(rows, columns, SOUTH_UP))
        assert found["status"].values.tolist() == ["masked", "ok", "ok", "ok"]
        np.testing.assert_allclose(found["band_data"], values[:, rows, columns].T, rtol=1e-7)
    np.testing.assert_allclose(np.linalg.norm(found["band_data"][1:], axis=1), 1, atol=0.02)


def test_alphaearth_without_decode_gives_its_codes_and_says_so(alphaearth, tmp_path, caplog):
    assert not caplog.text
    assert gb.open(tmp_path / "tile.tiff")["band_data"].max() > 1
    assert 'decode="alphaearth"' in caplog.text


@pytest.mark.parametrize("name", ["tile.tiff", "v1/utm33", "cube.nc"])
def test_xarray_saves_what_was_opened_and_rioxarray_places_it(
    alphaearth, tessera, climate, tmp_path, name
):
    pytest.importorskip("rioxarray")
    dataset = gb.open(tmp_path / name)
    assert dataset.rio.crs == View(dataset).raster.crs
    dataset.to_netcdf(tmp_path / "again.nc", engine="h5netcdf")
    dataset.to_zarr(tmp_path / "again.zarr")
    for again in ("again.nc", "again.zarr"):
        xr.testing.assert_equal(gb.open(tmp_path / again), dataset)
        assert View(gb.open(tmp_path / again)).raster == View(dataset).raster


def test_search_zones_and_export_on_a_south_up_file(alphaearth, tmp_path):
    dataset, values = alphaearth
    place = centres(33, 41, SOUTH_UP)
    best = dataset.geobatch.similar(**place, k=2).isel(point=0)
    np.testing.assert_allclose([best["lon"], best["lat"]], list(place.values()), rtol=1e-12)
    box = shapely.box(418_080 + 100, 4_423_680 + 50, 418_080 + 300, 4_423_680 + 200)
    mean = dataset.geobatch.zonal_mean(box, crs=rasters.UTM)["band_data"][0]
    np.testing.assert_allclose(mean, values[:, 5:20, 10:30].mean((1, 2)), atol=1e-6)
    dataset.geobatch.export(tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as file:
        assert (file.transform.e, file.bounds.bottom, file.descriptions[1]) == (
            -10,
            4_423_680,
            "A01",
        )
        np.testing.assert_allclose(file.read(), values[:, ::-1], rtol=1e-7)
    np.testing.assert_allclose(gb.open(tmp_path / "out.tif")["band_data"], values[:, ::-1], 1e-7)


def test_one_point_of_a_remote_cog_costs_its_block_and_not_the_file(tmp_path, s3, monkeypatch):
    monkeypatch.undo()  # the usual Dask chunks, which hold all of this file
    values = np.random.default_rng(0).random((1, 2048, 1024), np.float32)
    path = write_tiff(tmp_path / "a.tif", values, blockxsize=128, blockysize=128)
    dataset = gb.open(s3.upload(path, "a.tif"), storage_options=s3.options)
    before = len(s3.requests)
    found = dataset.geobatch.sample(**centres([1500], [700]))
    assert found["band_data"].item() == values[0, 1500, 700]
    assert len(s3.requests) - before <= 2


def test_whole_numbers_are_measures_with_or_without_a_nodata_value(tmp_path):
    heights = np.arange(-5, 2000 - 5, dtype=np.int16).reshape(40, 50)
    box = shapely.box(418_080, 4_423_670, 418_080 + 100, 4_423_680)
    for name, nodata in (("a.tif", None), ("b.tif", -9999)):
        queries = gb.open(write_tiff(tmp_path / name, heights, nodata=nodata)).geobatch
        assert queries.sample(**centres([0], [4]))["status"].item() == "ok"  # -1 is a height
        assert queries.zonal_mean(box, crs=rasters.UTM)["band_data"].item() == pytest.approx(
            -0.5, abs=1e-4
        )


def test_a_cube_on_0_to_360_answers_for_every_step(climate, tmp_path):
    dataset, values = climate
    found = dataset.geobatch.sample(lon=[-60, 10], lat=[-45, 85])
    np.testing.assert_allclose(found["t"], values[:, [4, 17], [30, 1]].T)
    assert list(found.geobatch.to_frame())[-3:] == ["t_2024-01-01", "t_2024-02-01", "t_2024-03-01"]
    mean = dataset.geobatch.zonal_mean(shapely.box(-15, 0, 15, 10))["t"][0]
    np.testing.assert_allclose(mean, values[:, 9, [35, 0, 1]].mean(axis=1))
    assert dataset.geobatch.clip((-15, 0, 15, 10)).sizes["longitude"] == 3
    dataset.geobatch.export(tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as file:
        np.testing.assert_allclose(file.read(), values[:, ::-1])


def test_a_step_and_an_area_are_still_read_directly(tessera):
    dataset, values = tessera
    box = (500_080, -1_000_160, 500_160, -1_000_080)
    year = dataset.sel(time=2024)
    selections = [
        year,
        year.geobatch.clip(box, crs=TESSERA[1]),
        dataset.geobatch.clip(box, crs=TESSERA[1]).sel(time=2024),
        dataset.sel(time=[2024]),
    ]
    for selection in selections:
        assert isinstance(View(selection).field("embeddings"), StoredField)
        found = selection.geobatch.sample(**centres([9], [12], *TESSERA))["embeddings"]
        np.testing.assert_array_equal(found.squeeze(), values[1, :, 9, 12])
        mean = selection.geobatch.zonal_mean(box, crs=TESSERA[1])["embeddings"].squeeze()
        np.testing.assert_allclose(mean, values[1, :, 8:16, 8:16].mean((1, 2)), atol=1e-6)
    relabelled = dataset.sel(time=2023).assign_coords(time=2024)
    found = relabelled.geobatch.sample(**centres([9], [12], *TESSERA))["embeddings"]
    np.testing.assert_array_equal(found.squeeze(), values[0, :, 9, 12])


def test_a_clip_of_a_global_mosaic_leaves_the_rest_out_of_its_graph(tmp_path, monkeypatch):
    """Laid out as AlphaEarth's, with one chunk written."""
    monkeypatch.undo()
    rule = {"method": "signed_square", "quantized_dtype": "int8"}
    root = zarr.open_group(tmp_path / "a", mode="w", attributes={"geoemb:quantization": rule})
    about = {"proj:code": "EPSG:4326", "spatial:dimensions": ["y", "x"]}
    array = root.create_array(
        "embeddings",
        shape=(9, 64, 200_000, 400_000),
        chunks=(1, 64, 256, 256),
        dtype="int8",
        fill_value=-128,
        dimension_names=("time", "band", "y", "x"),
        attributes=about | {"spatial:transform": [0.0001, 0, 0, 0, -0.0001, 60]},
    )
    root.create_array("time", data=np.arange(2017, 2026), dimension_names=["time"])
    array[7, :, 1030:1040, 2050:2060] = levels = rasters.alphaearth_levels(
        rasters.unit_vectors(64, 10, 10)
    )
    year = gb.open(tmp_path / "a").geobatch.clip((0.205, 59.896, 0.206, 59.897)).sel(time=2024)
    assert len(year["embeddings"].data.dask) < 20
    assert isinstance(View(year).field("embeddings"), StoredField)
    np.testing.assert_allclose(year["embeddings"], rasters.alphaearth_values(levels), rtol=1e-7)


def test_every_step_is_sampled_searched_and_exported(tessera, tmp_path):
    dataset, values = tessera
    found = dataset.geobatch.sample(**centres([9, 0], [12, 0], *TESSERA), method="bilinear")
    np.testing.assert_allclose(found["embeddings"][0], values[:, :, 9, 12], atol=1e-4)
    assert found["status"].values.tolist() == ["ok", "masked"]
    assert found.geobatch.to_frame()["embeddings_2024_3"][0] == found["embeddings"][0, 1, 3]
    box = (500_080, -1_000_160, 500_160, -1_000_080)
    mean = dataset.geobatch.zonal_mean(box, crs=TESSERA[1])["embeddings"][0]
    np.testing.assert_allclose(mean, values[:, :, 8:16, 8:16].mean((2, 3)), atol=1e-6)

    best = dataset.geobatch.similar(values[1, :, 9, 12], k=3)
    assert (best["time"].values[0], best.sizes["point"]) == (2024, 3)
    assert (np.diff(best["similarity"]) <= 0).all()
    best = dataset.geobatch.similar(**centres(9, 12, *TESSERA), k=2)
    assert sorted(best["time"].values) == [2023, 2024]
    scores = dataset.geobatch.similarity(**centres(10, 22, *TESSERA))  # not written for 2024
    assert scores.dims == ("time", "y", "x")
    assert scores[0, 10, 22] == pytest.approx(1)
    assert scores[1].isnull().all()
    with pytest.raises(InputError, match="it is masked"):
        dataset.geobatch.similar(**centres(0, 0, *TESSERA))

    assert "time 2023" in dataset.geobatch.plot().get_title()
    dataset.geobatch.export(tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as file:
        assert file.descriptions[129] == "2024_1"
        np.testing.assert_array_equal(file.read(), values.reshape(256, 20, 24))


@pytest.mark.parametrize("chunks", [None, {}])
def test_a_quantised_dataset_in_hand_is_decoded_once(tmp_path, chunks):
    values = rasters.write_tessera(tmp_path / "v1")
    held = xr.open_zarr(tmp_path / "v1", group="utm33", chunks=chunks, consolidated=False)
    held.attrs |= json.loads((tmp_path / "v1" / "zarr.json").read_text())["attributes"]
    by_hand = held.assign(embeddings=held["embeddings"] * held["scales"])
    for dataset in (held, by_hand):
        found = dataset.geobatch.sample(**centres([9], [12], *TESSERA), variables="embeddings")
        np.testing.assert_array_equal(found["embeddings"][0], values[:, :, 9, 12])


def test_a_table_of_vectors_is_searched_and_exported(tmp_path):
    frame, vectors = chips(50)
    frame.to_parquet(tmp_path / "chips.gpq")
    dataset, place = gb.open(tmp_path / "chips.gpq"), frame.centroid.to_crs(4326)[7]
    best = dataset.geobatch.similar(lon=place.x, lat=place.y, k=4, beyond_km=0.5)
    scores = vectors @ vectors[7] / np.linalg.norm(vectors, axis=1)
    assert best["id"].values.tolist() == np.argsort(-scores)[1:5].tolist()
    assert dataset.geobatch.near(lon=place.x, lat=place.y, k=1)["id"].values == [7]
    dataset.geobatch.export(tmp_path / "out.parquet")
    np.testing.assert_array_equal(pd.read_parquet(tmp_path / "out.parquet").iloc[:, -8:], vectors)


def test_a_copy_that_xarray_made_of_a_store_opens_as_anyone_s_zarr(tmp_path):
    features = {"w": gb.encoder("wrap", dtype="float16")}
    store = gb.GridJob(resolution=30, features=features).run(tmp_path / "a.zarr", progress=False)
    xr.open_zarr(tmp_path / "a.zarr").drop_encoding().to_zarr(tmp_path / "copy.zarr")
    copied = gb.open(tmp_path / "copy.zarr")
    assert copied["w"].dtype == np.float32
    np.testing.assert_array_equal(copied["w"], store["w"])
    with pytest.raises(InputError, match="no exact value"):
        copied.geobatch.sample(lon=0, lat=0, method="exact")
    with pytest.raises(StoreError, match="not tied to a store"):
        copied.geobatch.encoders()


def test_what_is_unfinished_or_unknown_does_not_open(tmp_path):
    path = tmp_path / "a.zarr"
    gb.GridJob(resolution=30, features="wrap").run(path, progress=False)
    with pytest.raises(SettingsError, match="Leave decode out"):
        gb.open(path, decode="alphaearth")
    with pytest.raises(InputError, match="declares the CRS EPSG:4326"):
        gb.open(path, crs="EPSG:3857")
    fingerprint = gb.open(path).attrs["geobatch:fingerprint"]
    (path / "zarr.json").write_text(json.dumps(placeholder_root(fingerprint)))
    for _ in range(2):
        with pytest.raises(StoreError, match="is unfinished"):
            gb.open(path)
        shutil.rmtree(path / "_geobatch", ignore_errors=True)
    with pytest.raises(InputError, match="nor a Zarr store that xarray opens"):
        gb.open(path / "wrap")
    (tmp_path / "a.csv").write_text("lon,lat\n1,2\n")
    with pytest.raises(StoreError, match="not a geobatch store, nor a GeoTIFF"):
        gb.open(tmp_path / "a.csv")
    with pytest.raises(StoreError, match="There is no store at"):
        gb.open(tmp_path / "absent.tif")


def test_the_commands_take_any_raster(alphaearth, tessera, tmp_path, cli):
    out = tmp_path / "out.tif"
    assert not cli("export", tmp_path / "tile.tiff", "--decode", "alphaearth", "-o", out)[0]
    np.testing.assert_allclose(gb.open(out)["band_data"], alphaearth[1][:, ::-1], rtol=1e-7)
    zone = tmp_path / "v1" / "utm33"
    assert not cli("export", zone, "--time", "2024", "-o", out, "--overwrite")[0]
    np.testing.assert_array_equal(gb.open(out)["band_data"], tessera[1][1])
    assert not cli("plot", zone, "--time", "2024", "-o", tmp_path / "a.png")[0]
    assert (
        "They run from 2023 to 2024"
        in cli("plot", zone, "--time", "202", "-o", tmp_path / "b.png")[2]
    )


def test_a_zarr_store_on_a_web_server_is_opened_and_derived_from(tmp_path, http_server):
    values = rasters.write_tessera(tmp_path / "v1")
    zarr.consolidate_metadata(tmp_path / "v1" / "utm33")
    url = f"{http_server.url}/v1/utm33"
    np.testing.assert_array_equal(gb.open(url)["embeddings"], values)
    job = gb.DeriveJob(url, features={"pc": gb.encoder("pca", components=2)})
    derived = job.run(tmp_path / "pc.zarr", progress=False)
    joined = gb.open([url, tmp_path / "pc.zarr"])
    found = joined.geobatch.sample(**centres([9], [12], *TESSERA))
    np.testing.assert_array_equal(found["pc"][0], derived["pc"][:, :, 9, 12])
    np.testing.assert_array_equal(found["embeddings"][0], values[:, :, 9, 12])
    assert joined.sel(time=2024).geobatch.similar(**centres(9, 12, *TESSERA), variable="pc", k=1)[
        "similarity"
    ] == pytest.approx(1)
