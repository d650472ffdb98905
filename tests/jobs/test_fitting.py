"""Encoders that learn from a table, or look things up elsewhere, inside jobs."""

import pickle
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely

import geobatch as gb
from geobatch.errors import SettingsError, StoreError
from geobatch.jobs import fitting
from tests.maps import frame

ROOT = Path(__file__).parents[2]
FITTED = {
    "cell": gb.encoder("bucket_cross", strategy="quantile", bins=7),
    "even": gb.encoder("buckets"),
    "anchors": gb.encoder("rbf", count=9),
    "crowd": gb.encoder("radial_counts"),
}


@pytest.fixture
def listings():
    random = np.random.default_rng(0)
    lon, lat = random.normal((-73.95, 40.73), 0.02, (3000, 2)).round(3).T
    lon[:700], lat[1000:1400] = -73.95, np.nan  # ties, and whole blocks without a place
    kinds = random.choice(["Entire home/apt", "Private room"], 3000)
    return pd.DataFrame({"longitude": lon, "latitude": lat, "room_type": kinds, "price": 99})


def places(table):
    return {"lon": table.longitude, "lat": table.latitude}


@pytest.fixture
def pipeline(tmp_path, monkeypatch):
    """Copy an example pipeline into an empty working folder."""
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    return lambda name: shutil.copy(ROOT / "pipelines" / f"{name}.toml", tmp_path)


def write_map(path, values, transform, crs):
    with rasterio.open(
        path, "w", "GTiff", *values.shape[::-1], 1, crs, transform, "uint8", 255
    ) as map:
        map.write(values, 1)
    return path


@pytest.mark.parametrize("block_rows", [199, 2**20])
def test_a_job_fits_as_memory_does_and_keeps_the_result(
    listings, block_rows, tmp_path, monkeypatch, small_blocks
):
    monkeypatch.setattr(fitting, "BLOCK_ROWS", block_rows)
    store = gb.TableJob(listings, features=FITTED, **small_blocks).run(tmp_path / "out.zarr")
    for name, encoder in FITTED.items():
        assert store.geobatch.encoder(name) == encoder.fit(**places(listings))
        np.testing.assert_array_equal(store[name], encoder.fit_encode(**places(listings)))


def test_a_grid_takes_only_an_encoder_that_is_fitted(listings, tmp_path):
    with pytest.raises(SettingsError, match="learn from data"):
        gb.GridJob(resolution=30, features=FITTED)
    fitted = {name: encoder.fit(**places(listings)) for name, encoder in FITTED.items()}
    job = gb.GridJob(resolution=0.02, bounds=(-74, 40.7, -73.9, 40.8), features=fitted)
    store = job.run(tmp_path / "out.zarr")
    for name, encoder in fitted.items():
        np.testing.assert_array_equal(
            store[name], encoder.encode_grid(lon=store.lon, lat=store.lat)
        )


def test_the_listings_pipeline(pipeline, listings, tmp_path):
    file, tracts = pipeline("listings_context"), tmp_path / "data" / "tracts.gpkg"
    listings.to_csv(tmp_path / "data" / "listings.csv", index=False)
    frame([shapely.box(-75, 40.73, -73, 41)], pop_2010=[4321]).to_file(tracts)
    store = gb.load_pipeline(file).run()

    people = np.where(listings.latitude >= 40.73, 4321, np.nan)
    np.testing.assert_array_equal(store["tract"][:, 0], people)
    counts = gb.encoder("radial_counts").fit_encode(**places(listings), category=listings.room_type)
    np.testing.assert_array_equal(store["nearby"], counts)
    assert store["nearby_feature"][-1] == "Private room_within_4000m"

    frame([shapely.box(-75, 40.73, -73, 41)], pop_2010=[1]).to_file(tracts)
    with pytest.raises(StoreError, match="features"):
        gb.load_pipeline(file).run()
    shutil.rmtree(tmp_path / "data")
    for name in ("cell", "tract"):
        np.testing.assert_array_equal(
            store.geobatch.encoder(name).encode(**places(listings)), store[name]
        )


def test_the_habitat_pipeline(pipeline, tmp_path):
    file, classes = pipeline("habitat"), np.full((50, 50), 2, np.uint8)
    classes[:, 25:] = 5
    write_map(
        tmp_path / "data/land_use.tif", classes, rasterio.Affine(100, 0, -2500, 0, -100, 2500), 3857
    )
    (tmp_path / "data/sightings.csv").write_text("lon,lat\n-0.01,0\n0.0001,0\n9,9\n")
    store = gb.load_pipeline(file).run()
    np.testing.assert_array_equal(store["land_use"], [[1, 0], [0, 1], [np.nan] * 2])
    np.testing.assert_allclose(
        store["surroundings"], [[1, 0], [5 / 11, 6 / 11], [np.nan] * 2], 1e-6
    )


def test_the_gps_pipeline_and_example(pipeline, tmp_path, capsys):
    example = runpy.run_path(str(ROOT / "examples" / "unusual_route.py"))
    file, trips = pipeline("gps_codes"), example["simulated_commutes"]()
    trips.to_csv(tmp_path / "data" / "tracks.csv", index=False)
    store = gb.load_pipeline(file).run()
    code = store.geobatch.encoder("code").encode(lon=trips.lon, lat=trips.lat, speed=store["speed"])
    np.testing.assert_array_equal(store["code"], code)

    unusual = example["novelty"](code, trips.track.to_numpy()) > example["THRESHOLD"]
    assert not unusual[trips.metres_off_route == 0].any()
    assert unusual[trips.metres_off_route > 400].all()
    example["main"]([])
    assert capsys.readouterr().out.count("are unusual") == 1


def test_a_remote_map_is_read_in_place_and_its_credentials_are_not_stored(
    s3, tmp_path, monkeypatch
):
    values = np.arange(8, dtype=np.uint8).reshape(2, 4)
    url = s3.upload(
        write_map(tmp_path / "map.tif", values, rasterio.Affine(90, 0, -180, 0, -90, 90), 4326)
    )
    job = gb.GridJob(resolution=90, features={"map": gb.encoder("raster_sample", path=url)})
    # Only the options lead to a server that answers.
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{s3.proxy.url}/elsewhere")
    monkeypatch.setenv("AWS_ENDPOINT", f"{s3.proxy.url}/elsewhere")
    np.testing.assert_array_equal(job.to_xarray(storage_options=s3.options)["map"][0], values)
    store = job.run(tmp_path / "out.zarr", storage_options=s3.options)
    np.testing.assert_array_equal(store["map"][0], values)
    files = filter(Path.is_file, (tmp_path / "out.zarr").rglob("*"))
    assert not any(s3.options["secret_access_key"].encode() in file.read_bytes() for file in files)


def test_resolving_keeps_no_credentials_and_binding_reaches_inside_a_network(
    s3, tmp_path, monkeypatch
):
    values, affine = np.full((2, 4), 7, np.uint8), rasterio.Affine(90, 0, -180, 0, -90, 90)
    url = s3.upload(write_map(tmp_path / "map.tif", values, affine, 4326))
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{s3.proxy.url}/elsewhere")
    monkeypatch.setenv("AWS_ENDPOINT", f"{s3.proxy.url}/elsewhere")
    position = gb.encoder("raster_sample", path=url).resolved(s3.options)
    assert s3.options["secret_access_key"].encode() not in pickle.dumps(position)
    layers = [gb.encoders.Dense(weight=[[2.0]])]
    network = gb.encoder("network", position=position, layers=layers, dtype="float64")
    assert network.bound(s3.options).encode(lon=[0], lat=[0]).tolist() == [[14]]
    assert network.bound(s3.options) == network


def test_counted_rows_leave_themselves_out_when_new_rows_follow_them(listings, monkeypatch):
    monkeypatch.setattr(fitting, "BLOCK_ROWS", 900)
    old, new = listings[:2500], listings[2500:]
    encoder = gb.encoder("radial_counts").fit(**places(old))
    counts = gb.TableJob(listings, features={"n": encoder}).to_xarray()["n"]
    np.testing.assert_array_equal(counts[:2500], encoder.fit_encode(**places(old)))
    np.testing.assert_array_equal(counts[2500:], encoder.encode(**places(new)))

    others = listings[::-1]
    counts = gb.TableJob(others, features={"n": encoder}).to_xarray()["n"]
    np.testing.assert_array_equal(counts, encoder.encode(**places(others)))
