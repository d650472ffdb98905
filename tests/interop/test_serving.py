"""A store's transformer gives the store's values, also after a journey to another machine."""

import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import geopandas as gpd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import geobatch as gb
from geobatch.errors import InputError, SettingsError
from geobatch.interop import EncoderTransformer, FeatureTransformer, relocate
from geobatch.io import locate
from geobatch.readers.rasters import sheets
from tests.rasters import NORTH_UP, centres, write_tiff
from tests.servers import ACCESS_KEY, SECRET_KEY
from tests.tables import listings, many_features

HOMES = listings()
SPOTS = pd.DataFrame(centres(np.arange(0, 32, 2), np.arange(0, 64, 4)))


def stored(dataset):
    return np.hstack([dataset[name].values for name in dataset.geobatch.encoders()])


@pytest.fixture(scope="module")
def store(build):
    features = {name: one for name, one in many_features().items() if name != "hexagon"}
    options = {"columns": {"target": "price"}, "track": "kind"}
    return gb.open(build(gb.TableJob(HOMES, features=features, **options)))


def test_the_training_rows_get_the_stores_values(store):
    step = store.geobatch.transformer()
    needed = HOMES[["time", "latitude", "kind", "longitude"]]
    np.testing.assert_array_equal(clone(step).fit_transform(needed), stored(store))
    names = step.get_feature_names_out()
    assert list(names) == list(store.geobatch.to_frame().columns[-len(names) :])


def test_new_rows_get_the_values_of_a_job_with_its_encoders(store, build):
    new, encoders = listings(40, seed=1).drop(columns=["price", "area"]), store.geobatch.encoders()
    expected = stored(gb.open(build(gb.TableJob(new, features=encoders, track="kind"))))
    step = pickle.loads(pickle.dumps(store.geobatch.transformer()))
    for frame in (new, pl.from_pandas(new), new.iloc[:, ::-1]):
        np.testing.assert_array_equal(step.transform(frame), expected)
    assert step.set_output(transform="pandas").transform(new).index.equals(new.index)


def test_a_row_alone_gets_the_same_values(store):
    step = store.drop_vars("moving").geobatch.transformer()
    rows = [step.transform(HOMES.iloc[[row]]) for row in range(8)]
    np.testing.assert_array_equal(np.vstack(rows), step.transform(HOMES[:8]))


def test_the_jobs_options_carry_over_to_its_own_columns(build, tmp_path):
    points = gpd.points_from_xy(HOMES.longitude, HOMES.latitude, crs=4326)[5:].to_crs(32618)
    table = pd.DataFrame({"ms": np.arange(len(points)) * 10**7, "n": points.y, "e": points.x})
    table.to_csv(path := tmp_path / "in.csv", index=False)
    options = {"lon": 3, "lat": 2, "crs": 32618, "time_unit": "ms", "on_invalid": "mask"}
    features = {"w": "wrap", "c": "cyclic"}
    dataset = gb.open(
        build(gb.TableJob(path, features=features, columns={"time": "ms"}, **options))
    )
    step, expected = dataset.geobatch.transformer(), stored(dataset)
    np.testing.assert_array_equal(step.transform(table[["e", "n", "ms"]]), expected)
    assert np.isnan(step.transform(table[:1].assign(e="?"))).all()
    degrees = pd.DataFrame({"lon": dataset.lon, "lat": dataset.lat, "ms": table.ms})
    with pytest.raises(InputError, match="no column 'e'"):
        step.transform(degrees)
    step = dataset.geobatch.transformer(lon="lon", lat="lat")
    np.testing.assert_array_equal(step.transform(degrees), expected)

    dataset = gb.open(build(gb.TableJob(path, features=features, columns={"time": 1}, **options)))
    with pytest.raises(SettingsError, match="from a position"):
        dataset.geobatch.transformer()
    step = dataset.geobatch.transformer(columns={"time": "ms"})
    np.testing.assert_array_equal(step.transform(table), expected)


def test_hemispheres_that_training_had_are_needed(build):
    frame = pd.DataFrame({"lat": [3, 4], "N/S": ["S", "N"], "lon": [7, 8]})
    dataset = gb.open(build(gb.TableJob(frame, features="wrap")))
    for step in (dataset.geobatch.transformer(), FeatureTransformer().fit(frame)):
        np.testing.assert_array_equal(step.transform(frame), dataset.wrap)
        with pytest.raises(InputError, match="hemisphere columns"):
            step.transform(frame[["lon", "lat"]])


def test_a_grid_and_derived_features_serve_too(build):
    waves = {"h": gb.encoder("spherical_harmonics", degrees=3)}
    grid = gb.open(build(gb.GridJob(resolution=30, features=waves)))
    values = grid.geobatch.transformer().transform(pd.DataFrame({"lon": [15], "lat": [45]}))
    np.testing.assert_allclose(values[0], grid.h.sel(lon=15, lat=45), atol=1e-6)

    source = build(gb.TableJob(HOMES, features=waves))
    derived = build(gb.DeriveJob(source, features={"pc": gb.encoder("pca", components=2)}))
    both = gb.open([derived, source])
    np.testing.assert_array_equal(both.geobatch.transformer().transform(HOMES), stored(both))
    with pytest.raises(InputError, match="no column 'h'"):
        gb.open(derived).geobatch.transformer().transform(HOMES)


def test_large_ids_never_become_floats():
    expected = gb.encoder("h3", resolution=15).encode(lon=HOMES.longitude, lat=HOMES.latitude)
    step = FeatureTransformer({"w": "wrap", "h": gb.encoder("h3", resolution=15)})
    for output in ("default", "pandas", "polars"):
        for frame in (HOMES, pl.from_pandas(HOMES)):
            found = step.set_output(transform=output).fit_transform(frame)["h_cell"].to_numpy()
            np.testing.assert_array_equal(found, expected[:, 0], strict=True)
    assert step.set_output(transform="default").transform(HOMES).index.equals(HOMES.index)


def test_it_is_fitted_anew_in_each_fold():
    homes, features = HOMES[5:], {"near": gb.encoder("neighbours", k=5, target=True)}
    step = FeatureTransformer(features)
    with pytest.raises(NotFittedError):
        step.transform(homes)
    with pytest.raises(InputError, match="needs y"):
        step.fit(homes)
    with pytest.raises(InputError, match="cannot be a ndarray"):
        step.fit(homes[["longitude", "latitude"]].to_numpy(), homes.price)
    expected = EncoderTransformer(features["near"]).fit_transform(homes, homes.price)
    np.testing.assert_array_equal(step.fit_transform(homes, homes.price), expected)
    choices = {"featuretransformer__features": [{"c": "cyclic"}, features]}
    search = GridSearchCV(make_pipeline(step, StandardScaler(), Ridge()), choices, cv=2).fit(
        homes, homes.longitude
    )
    assert search.best_index_ == 1


def test_short_ids_may_share_an_array_with_floats():
    step = FeatureTransformer({"w": "wrap", "cell": gb.encoder("bucket_cross", hash_buckets=2**40)})
    values, ids = step.fit_transform(SPOTS), step.encoders_["cell"].encode(**SPOTS)
    np.testing.assert_array_equal(values[:, 4:].astype(np.int64), ids)


@pytest.mark.parametrize("tiled", [False, True])
def test_single_rows_from_threads_equal_the_whole(tmp_path, tiled):
    cells = np.random.default_rng(0).normal(size=(700, 900) if tiled else (40, 70)).astype("f4")
    height = gb.encoder("raster_sample", path=write_tiff(tmp_path / "a.tif", cells))
    rows, columns = np.random.default_rng(1).integers(0, cells.shape, (60, 2)).T
    spots = pd.DataFrame(centres(rows, columns))
    step = FeatureTransformer({"height": height, "w": "wrap", "n": "radial_counts"}).fit(spots)
    with ThreadPoolExecutor(4) as pool:
        values = np.vstack(list(pool.map(step.transform, (spots[n : n + 1] for n in range(60)))))
    np.testing.assert_array_equal(values[:, 0], cells[rows, columns])
    np.testing.assert_array_equal(values, step.transform(spots))
    assert np.isnan(step.transform(spots[:1].assign(lat=np.nan))).all()
    with pytest.raises(InputError, match="look swapped"):
        step.transform(pd.DataFrame({"lon": [40.0], "lat": [-105.0]}))


def write_map(folder, seed=0):
    """Write a lone raster, and the same cells as two sheets."""
    folder.mkdir()
    values = np.random.default_rng(seed).normal(size=(32, 64)).astype(np.float32)
    write_tiff(folder / "whole.tif", values)
    for half in range(2):
        shifted = NORTH_UP @ NORTH_UP.translation(32 * half, 0)
        write_tiff(folder / f"part{half}.tif", values[:, 32 * half :][:, :32], shifted)
    return folder


def test_a_pickle_works_in_another_process_without_the_training_files(tmp_path):
    old = write_map(tmp_path / "old")
    gpd.GeoDataFrame({"n": [1]}, geometry=gpd.points_from_xy([-105], [40]), crs=4326).to_file(
        old / "sights.gpkg"
    )
    shutil.copy("tests/reference/satclip_siren.ckpt", old / "weights.ckpt")
    features = {
        "height": gb.encoder("raster_sample", path=old / "whole.tif"),
        "sheets": gb.encoder("raster_sample", path=old / "part*.tif"),
        "far": gb.encoder("distance", path=old / "sights.gpkg"),
        "learned": gb.encoder("satclip", weights=old / "weights.ckpt"),
        "near": gb.encoder("neighbours", k=3),
    }
    dataset = gb.TableJob(SPOTS, features=features).run(old / "store.zarr", progress=False)
    steps = [dataset.geobatch.transformer(), *map(EncoderTransformer, features.values())]
    joined = make_column_transformer(*((step, ["lon", "lat"]) for step in steps))
    model = make_pipeline(joined, Ridge()).fit(SPOTS, SPOTS.lon)
    (tmp_path / "model").write_bytes(pickle.dumps((model, SPOTS, model.predict(SPOTS))))
    (new := tmp_path / "new").mkdir()
    for raster in old.glob("*.tif"):
        shutil.copyfile(raster, new / raster.name)
    shutil.rmtree(old)
    code = f"""
import pickle, pytest, geobatch as gb
model, spots, expected = pickle.load(open("../model", "rb"))
with pytest.raises(gb.GeobatchError, match="whole.tif"):
    model.predict(spots)
gb.interop.relocate(model, {{{str(old)!r}: "."}})
assert (model.predict(spots) == expected).all()
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    subprocess.run([sys.executable, "-c", code], cwd=new, env=environment, check=True)


@pytest.mark.parametrize(("name", "large"), [("whole.tif", 0), ("whole.tif", 1), ("part*.tif", 0)])
def test_only_the_same_map_is_accepted(tmp_path, monkeypatch, name, large):
    if large:
        monkeypatch.setattr(sheets, "_MAX_HASHED_BYTES", 0)
    old, other = write_map(tmp_path / "old"), write_map(tmp_path / "other", seed=1)
    step = EncoderTransformer(gb.encoder("raster_sample", path=old / name)).fit(SPOTS)
    expected, pickled = step.transform(SPOTS), pickle.dumps(step)
    with pytest.raises(InputError, match="is not the map that was at"):
        relocate(step, {old: other})
    with pytest.raises(SettingsError, match="reads no raster at"):
        relocate(step, {tmp_path / "ol": other})
    with pytest.raises(InputError, match="no file at"):
        relocate(step, {old: tmp_path / "nowhere"})
    np.testing.assert_array_equal(step.transform(SPOTS), expected)

    for file in old.iterdir():  # as in a copy at the same path
        os.utime(file, (0, 0))
    relocate(step := pickle.loads(pickled))
    np.testing.assert_array_equal(step.transform(SPOTS), expected)
    relocate(step, {old / name: old.rename(tmp_path / "new") / name})
    np.testing.assert_array_equal(step.transform(SPOTS), expected)
    np.testing.assert_array_equal(clone(step).fit_transform(SPOTS), expected)
    with pytest.raises(InputError, match="is not the map that was at"):
        relocate(step, {tmp_path / "new": other})


def test_a_small_map_is_told_from_a_large_one(tmp_path, monkeypatch):
    old, other = write_map(tmp_path / "old"), write_map(tmp_path / "other", seed=1)
    step = FeatureTransformer(gb.encoder("raster_sample", path=old / "whole.tif")).fit(SPOTS)
    monkeypatch.setattr(sheets, "_MAX_HASHED_BYTES", 0)
    with pytest.raises(InputError, match="is not the map that was at"):
        relocate(step, {old: other})


@pytest.mark.slow
def test_a_map_may_move_into_a_bucket_whose_keys_are_never_pickled(tmp_path, s3):
    path = write_map(tmp_path / "old") / "whole.tif"
    step = FeatureTransformer(gb.encoder("raster_sample", path=path)).fit(SPOTS)
    expected = step.transform(SPOTS)
    locate(url := f"{s3.url}/height.tif").write(path.read_bytes())
    path.unlink()
    keys = {"access_key_id": ACCESS_KEY, "secret_access_key": SECRET_KEY}
    relocate(step, {path: url}, storage_options=keys)
    assert SECRET_KEY.encode() not in pickle.dumps(step)
    assert step.encoders_["raster_sample"]._storage_options
    np.testing.assert_array_equal(step.transform(SPOTS), expected)


def test_a_pickle_of_another_revision_is_refused(monkeypatch):
    pickled = pickle.dumps(FeatureTransformer("wrap").fit(SPOTS))
    monkeypatch.setattr(type(gb.encoder("wrap")), "revision", 99)
    with pytest.raises(SettingsError, match="revision 1 of wrap"):
        pickle.loads(pickled)
