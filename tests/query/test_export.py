import csv
import io
import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely

import geobatch as gb
from geobatch.errors import DamagedStoreError, InputError, SettingsError
from geobatch.io import locate
from geobatch.query import open as open_store
from geobatch.query import tabulating


@pytest.mark.parametrize(
    ("store", "change", "epsg"),
    [
        ("land", lambda ds: ds, 4326),
        ("land", lambda ds: ds.geobatch.clip((160, -9, -160, 30)), 4326),
        ("land", lambda ds: ds.sortby("lat").isel(h_feature=[4, 1]) * 3, 4326),
        ("europe", lambda ds: ds.geobatch.clip(shapely.box(0, 45, 9, 50)), 3035),
        ("mixed", lambda ds: ds[["narrow"]], 4326),
        ("mixed", lambda ds: ds[["half"]], 4326),
        ("mixed", lambda ds: ds[["ids"]], 4326),
    ],
)
def test_a_geotiff_has_each_value_in_its_place(request, tmp_path, store, change, epsg):
    dataset = change(request.getfixturevalue(store))
    dataset.geobatch.export(tmp_path / "out.tif")
    [array] = dataset.data_vars.values()
    features, ys, xs = (dataset[dim].values for dim in array.dims)
    with rasterio.open(tmp_path / "out.tif") as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (file.crs.to_epsg(), file.descriptions) == (epsg, tuple(features))
        assert file.transform.e < 0
        np.testing.assert_equal(file.nodata, -1 if array.name == "ids" else np.nan)
        rows, columns = rasterio.transform.rowcol(file.transform, *np.meshgrid(xs, ys))
        np.testing.assert_array_equal(file.read()[:, rows, columns].reshape(array.shape), array)
    assert [path.name for path in tmp_path.iterdir()] == ["out.tif"]


def gdal_version():
    if not shutil.which("gdalinfo"):
        return ()
    words = subprocess.check_output(["gdalinfo", "--version"], text=True).split()
    return tuple(map(int, words[1].split(".")[:2]))


@pytest.mark.skipif(gdal_version() < (3, 13), reason="needs GDAL 3.13's programs on the PATH")
@pytest.mark.parametrize("store", ["land", "europe"])
def test_gdal_reads_the_store_itself(request, store):
    source = f'ZARR:"{request.getfixturevalue(f"{store}_path")}":/h'
    for lon, lat in [(2.3, 48.8), (-3.3, 44.1), (15.1, 52.3)]:
        command = ["gdallocationinfo", "-valonly", "-wgs84", source, str(lon), str(lat)]
        values = np.array(subprocess.check_output(command).split(), np.float32)
        found = request.getfixturevalue(store).geobatch.sample(lon=lon, lat=lat)
        np.testing.assert_array_equal(values, found.h[0])
    info = json.loads(subprocess.check_output(["gdalinfo", "-json", source]))
    assert info["bands"][0]["noDataValue"] == "NaN"


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_samples_become_a_column_for_each_feature(mixed, tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(tabulating, "BLOCK_BYTES", 256)
    found = mixed.geobatch.sample(lon=[1, 101, np.nan, 5, 3], lat=[31, 1, 1, 21, 33])
    found.geobatch.export(path := tmp_path / f"out.{suffix}")
    written = getattr(pd, f"read_{suffix}")(path)
    assert list(written["status"]) == ["ok", "masked", "missing", "ok", "ok"]
    for name in ("narrow", "half", "ids"):
        columns = [f"{name}_{feature}" for feature in found[f"{name}_feature"].values]
        np.testing.assert_array_equal(written[columns].astype(np.float32), found[name])


def test_a_frame_of_samples_joins_the_frame_that_was_sampled(world, places):
    some = places.set_index(["name", "seen"])[4:9]
    joined = some.join(world.geobatch.sample(some).geobatch.to_frame())
    np.testing.assert_array_equal(joined["lat"], some["latitude"])
    assert list(joined["status"]) == ["ok", "ok", "ok", "missing", "ok"]


def test_a_table_comes_back_as_it_went_in_and_a_part_as_it_is_now(table, places):
    pd.testing.assert_frame_equal(
        table.geobatch.to_frame()[places.columns], places, check_dtype=False
    )
    part = table.geobatch.clip((0, 0, 40, 40))
    frame = part.assign(distance=-part.distance).geobatch.to_frame(["distance", "name", "h"])
    np.testing.assert_array_equal(frame["distance"], -places["distance"][frame.index])
    np.testing.assert_array_equal(frame["name"], places["name"][frame.index])
    np.testing.assert_array_equal(frame.filter(like="h_"), part.h)
    assert table.geobatch.clip((0, 0, 1e-6, 1e-6)).geobatch.to_frame().empty


def test_nothing_is_replaced_unasked_or_left_half_written(world_path, tmp_path):
    (shutil.copytree(world_path, tmp_path / "store.zarr") / "h/c/0/2/2").unlink()
    (out := tmp_path / "out.tif").write_text("mine")
    damaged = open_store(tmp_path / "store.zarr")
    with pytest.raises(SettingsError, match="exists"):
        damaged.geobatch.export(out)
    with pytest.raises(DamagedStoreError):
        damaged.geobatch.export(out, overwrite=True)
    assert out.read_text() == "mine"
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.slow
def test_an_export_can_go_to_a_bucket(world, s3):
    world.geobatch.sample(lon=[1], lat=[2]).geobatch.export(url := f"{s3.url}/out.parquet")
    assert pd.read_parquet(io.BytesIO(locate(url).read()))["lat"].item() == 2


def test_wrong_exports_are_explained(mixed, table, tmp_path):
    with pytest.raises(SettingsError, match=r"must end in one of \.tif"):
        mixed.geobatch.export(tmp_path / "out.nc")
    with pytest.raises(SettingsError, match="Name just one"):
        mixed.geobatch.export(tmp_path / "out.tif")
    with pytest.raises(InputError, match="has no rows"):
        mixed.geobatch.export(tmp_path / "out.csv")
    with pytest.raises(InputError, match="no raster"):
        table.geobatch.export(tmp_path / "out.tif")
    assert not list(tmp_path.iterdir())


POINTS = """\
=name;status;Latitude;Longitude
=HYPERLINK("x");open;31,0;1,0
-5;@shut;1,0;101,0
Zürich;;;
"""


def test_the_sample_command(cli, land, land_path, tmp_path):
    (points := tmp_path / "points.csv").write_text(POINTS, "utf-8")
    status, _, messages = cli("sample", land_path, points, "-o", tmp_path / "out.parquet")
    assert (status, messages) == (0, "3 points, 1 masked, 1 missing, 1 ok.\n")
    written = pd.read_parquet(tmp_path / "out.parquet")
    assert list(written["=name"]) == ['=HYPERLINK("x")', "-5", "Zürich"]
    assert list(written["status"]) == ["ok", "masked", "missing"]
    assert written["status_input"][0] == "open"
    np.testing.assert_array_equal(written.filter(like="h_").iloc[0], land.h.sel(lon=1, lat=31))

    status, output, _ = cli("sample", land_path, points, "--keep", "=name", "status")
    assert [row[:2] for row in csv.reader(io.StringIO(output))] == [
        ["'=name", "status_input"],
        ['\'=HYPERLINK("x")', "open"],
        ["-5", "'@shut"],
        ["Zürich", ""],
    ]


def test_the_plot_and_export_commands(cli, world_path, table_path, tiles_path, tmp_path):
    for number, arguments in enumerate(
        [
            [world_path, "--like", -170, -3, "--bounds", 150, -30, -150, 30],
            [tiles_path, "--tile", 5, "--entity", 0],
        ]
    ):
        assert cli("plot", *arguments, "-o", tmp_path / f"{number}.png")[0] == 0
        assert (tmp_path / f"{number}.png").read_bytes().startswith(b"\x89PNG")
    status, _, messages = cli("plot", world_path, "-o", tmp_path / "0.png")
    assert (status, "exists" in messages) == (1, True)

    assert cli("export", world_path, "--bounds", -10, -4, 0, 0, "-o", tmp_path / "a.tif")[0] == 0
    with rasterio.open(tmp_path / "a.tif") as file:
        assert file.bounds == (-10, -4, 0, 0)
    assert cli("export", table_path, "--variables", "name", "-o", tmp_path / "a.csv")[0] == 0
    assert list(pd.read_csv(tmp_path / "a.csv").iloc[-1][["name"]]) == ["place 4999"]
    assert cli("export", tiles_path, "-o", tmp_path / "a.parquet")[0] == 0
    assert list(pd.read_parquet(tmp_path / "a.parquet")["tile_count"]) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    "crs", ["+proj=eqearth +lon_0=150", "+proj=healpix", "EPSG:8857", "ESRI:54009", "+proj=laea"]
)
def test_a_geotiff_never_loses_its_crs(crs, tmp_path):
    ds = gb.GridJob(resolution=1e5, bounds=(0, 0, 3e5, 2e5), crs=crs, features="wrap").to_xarray()
    if "eqearth" in crs or "healpix" in crs:
        with pytest.raises(InputError, match="cannot express"):
            ds.geobatch.export(tmp_path / "out.tif")
        assert not list(tmp_path.iterdir())
        return
    ds.geobatch.export(tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as file:
        assert file.crs == rasterio.CRS.from_user_input(crs)


@pytest.mark.parametrize("name", ["wrap", "buckets"])
def test_overviews_are_means_of_the_cells_with_data_or_else_ids_that_occur(
    name, tmp_path, monkeypatch
):
    monkeypatch.setenv("GDAL_DISABLE_READDIR_ON_OPEN", "EMPTY_DIR")
    features = ["wrap", gb.encoder("buckets", bins=50, bounds=(0, 0, 60, 30))]
    land = shapely.Point(30, 15).buffer(14)
    job = gb.GridJob(resolution=0.1, bounds=(0, 0, 60.3, 30.1), features=features, mask=land)
    (ds := job.to_xarray()).geobatch.export(tmp_path / "out.tif", variables=name)
    expected = ds[name]
    for level in (0, 1):
        if name == "wrap":
            expected = expected.coarsen(lat=2, lon=2, boundary="pad").mean()
        else:
            expected = expected[:, ::2, ::2]
        with rasterio.open(tmp_path / "out.tif", overview_level=level) as file:
            np.testing.assert_allclose(file.read(), expected, atol=1e-6)
    with rasterio.open(tmp_path / "out.tif") as file:
        assert (file.overviews(1), file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"]) == ([2, 4], "COG")
