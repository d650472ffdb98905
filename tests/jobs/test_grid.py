import json
import warnings

import numpy as np
import pyproj
import pytest
import rioxarray  # noqa: F401  # registers `.rio`
import xarray as xr
import zarr_cm
from hypothesis import given
from hypothesis import strategies as st

import geobatch as gb
from geobatch.errors import SettingsError

HARMONICS = gb.encoder("spherical_harmonics", degrees=4)


def at_centres(encoder, lon, lat):
    return encoder.encode(lon=lon.ravel(), lat=lat.ravel()).T.reshape(-1, *lon.shape)


def test_plain_xarray_reads_the_encoders_values_without_a_warning(tmp_path, small_blocks):
    features = {"a": HARMONICS, "b": gb.encoder("sphere_m", frequencies=2, dtype="float16")}
    job = gb.GridJob(resolution=1.7, features=features, **small_blocks)
    ours = job.run(tmp_path / "out.zarr")
    for consolidated in (True, False):
        with warnings.catch_warnings(action="error"):
            plain = xr.open_zarr(tmp_path / "out.zarr", consolidated=consolidated).load()
        xr.testing.assert_identical(plain, ours)
    xr.testing.assert_equal(job.to_xarray(), plain)
    for name, encoder in features.items():
        assert plain[name].dims == (f"{name}_feature", "lat", "lon")
        assert plain[name].dtype == encoder.dtype
        assert list(plain[f"{name}_feature"].values) == list(encoder.feature_names)
        expected = at_centres(encoder, *np.meshgrid(plain["lon"], plain["lat"]))
        np.testing.assert_allclose(plain[name], expected, atol=encoder.tolerance)
        assert ours.geobatch.encoder(name) == encoder


def test_results_do_not_depend_on_the_blocks_or_the_workers(tmp_path, small_blocks):
    job = gb.GridJob(resolution=1, features=[HARMONICS, "space2vec_theory"])
    whole = job.run(tmp_path / "whole.zarr", workers=1)
    job = gb.GridJob(
        resolution=1, features=[HARMONICS], bounds=(-180, -90, 180, 90), **small_blocks
    )
    cut = job.run(tmp_path / "cut.zarr", workers=4)
    np.testing.assert_array_equal(cut["spherical_harmonics"], whole["spherical_harmonics"])


@pytest.mark.parametrize(
    ("settings", "epsg", "transform"),
    [
        ({"resolution": 2}, 4326, (2, 0, -180, 0, -2, 90)),
        ({"resolution": 1, "bounds": (170, -20, -170, 10)}, 4326, (1, 0, 170, 0, -1, 10)),
        (
            {"resolution": 500, "crs": 32618, "bounds": (580e3, 4500e3, 600e3, 4530e3)},
            32618,
            (500, 0, 580e3, 0, -500, 4530e3),
        ),
    ],
)
def test_georeferencing(tmp_path, settings, epsg, transform):
    gb.GridJob(features={"h": HARMONICS}, **settings).run(store := tmp_path / "out.zarr")
    raster = xr.open_zarr(store)["h"]
    assert raster.rio.crs.to_epsg() == epsg
    assert tuple(raster.rio.transform())[:6] == transform
    assert tuple(raster.rio.transform(recalc=True))[:6] == transform
    assert raster.rio.bounds() == tuple(raster.attrs["spatial:bbox"])
    for key in ("zarr.json", "h/zarr.json"):
        document = json.loads((store / key).read_text())
        zarr_cm.proj.validate_node_metadata(document)
        zarr_cm.spatial.validate_node_metadata(document)
        assert document["attributes"]["spatial:transform"] == list(transform)
    x, y = np.meshgrid(raster[raster.dims[2]], raster[raster.dims[1]])
    lon, lat = pyproj.Transformer.from_crs(epsg, 4326, always_xy=True).transform(x, y)
    np.testing.assert_allclose(raster, at_centres(HARMONICS, lon, lat), atol=2e-6)


def test_cells_off_the_map_are_missing():
    bounds = (-18.1e6, -9.1e6, 18.1e6, 9.1e6)
    job = gb.GridJob(resolution=2e5, crs="ESRI:54009", bounds=bounds, features="wrap")
    raster = job.to_xarray()["wrap"][0]
    on_the_ellipse = (raster.x / 18_040_096) ** 2 + (raster.y / 9_020_048) ** 2 < 1
    assert (raster.notnull() == on_the_ellipse).all()


@given(
    west=st.floats(-180, 179),
    south=st.floats(-90, 80),
    size=st.floats(1, 360),
    resolution=st.floats(0.001, 1),
)
def test_cells_cover_the_bounds_and_stay_on_earth(west, south, size, resolution):
    north = min(south + size, 90)
    east = west + size if west + size <= 180 else west + size - 360
    grid = gb.GridJob(
        features="wrap",
        resolution=resolution,
        bounds=(west, south, east + (east == west) * -1e-9, north),
    ).grid()
    assert np.abs(grid.y.centres()).max() <= 90
    assert np.abs(grid.x.centres()).max() <= 360
    assert np.ptp(grid.x.centres()) < 360
    assert -0.5 - 1e-6 <= grid.x.size - size / resolution < 1 + 1e-6
    assert -0.5 - 1e-6 <= grid.y.size - (north - south) / resolution < 1 + 1e-6


def test_a_plan_lists_no_tasks_and_names_features_finer_than_the_cells():
    plan = gb.GridJob(resolution="1/3600", features=HARMONICS).plan()
    assert plan.shapes["spherical_harmonics"] == (16, 648_000, 1_296_000)
    assert plan.tasks > 10**6
    assert "too coarse" not in str(plan)
    coarse = gb.GridJob(resolution=1, features={"fine": "sphere_m"}).plan(measure=True)
    assert "too coarse for fine" in str(coarse)
    assert "too coarse for fine" in coarse._repr_html_()
    assert 0 < coarse.estimate.stored_bytes < coarse.nbytes


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"resolution": 0}, "greater than 0"),
        ({"resolution": 1e-9}, "a side must have 1 to 16,777,216"),
        ({"resolution": 1000}, "unit of this CRS is the degree"),
        ({"bounds": (0, 10, 10, 0)}, "are empty"),
        ({"bounds": (5e5, 4e6, 6e5, 5e6)}, "give the crs too"),
        ({"crs": "nowhere"}, "not a known CRS"),
        ({"resolutoin": 1}, "Did you mean 'resolution'"),
        ({"features": {}}, "at least 1 item"),
        ({"features": "warp"}, "Did you mean 'wrap'"),
        ({"features": {"../a": "wrap"}}, "cannot name a feature"),
        ({"features": {"lat": "wrap"}}, "'lat' is taken"),
        ({"features": {"a": "wrap", "A": "wrap"}}, "'a' is taken"),
        ({"features": {"a": "wrap", "a_feature": "wrap"}}, "'a_feature' is taken"),
        ({"features": gb.encoder("mpp", region=(0, 0, 1, 1), resolution=1)}, "only lon and lat"),
    ],
)
def test_wrong_settings(settings, message):
    with pytest.raises(SettingsError, match=message):
        gb.GridJob(**{"resolution": 1, "features": "wrap"} | settings)
