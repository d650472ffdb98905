import pickle

import geopandas as gpd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import shapely
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import geobatch as gb
from geobatch.errors import InputError, SettingsError
from geobatch.interop import EncoderTransformer, one_hot


@pytest.fixture
def homes():
    random = np.random.default_rng(0)
    lon, lat = random.uniform(-60, 60, (2, 400))
    columns = {"kind": random.choice(["flat", "house"], 400), "Latitude": lat, "Longitude": lon}
    return pd.DataFrame(columns, index=range(100, 500))


def test_a_frame_goes_by_name_and_an_array_by_position(homes):
    expected = gb.encoder("wrap").encode(lon=homes.Longitude, lat=homes.Latitude)
    renamed = homes.set_axis(["kind", "a", "b"], axis=1)
    for table, columns in [
        (homes, None),
        (homes[["Longitude", "Latitude"]].to_numpy(), None),
        (homes[["Longitude", "Latitude"]].to_numpy().tolist(), None),
        (homes.to_numpy(), {"lon": 2, "lat": 1}),
        (renamed, {"lon": "b", "lat": "a"}),
    ]:
        transformer = EncoderTransformer("wrap", columns=columns).fit(table)
        np.testing.assert_array_equal(transformer.transform(table), expected)
    for unclear in (renamed[["a", "b"]], homes.to_numpy()):
        with pytest.raises(InputError, match="holds lon"):
            EncoderTransformer().fit(unclear)


def test_a_frame_needs_only_the_columns_that_are_used(homes):
    homes = homes.assign(area=np.arange(400.0), time=pd.date_range("2024", periods=400, freq="h"))
    for encoder, used in [
        (gb.encoder("neighbours", values="area"), ["Longitude", "Latitude"]),
        (gb.encoder("cyclic", solar=True), ["time", "Longitude", "Latitude"]),
    ]:
        step = EncoderTransformer(encoder).fit(homes)
        expected = step.transform(homes)
        others = homes[used].assign(dropoff_lon=0, dropoff_lat=0)
        for table in (homes[used], others, pl.from_pandas(others), pa.table(others)):
            np.testing.assert_array_equal(step.transform(table), expected)
        with pytest.raises(InputError, match=f"no column '{used[0]}'"):
            step.transform(homes[used[1:]])


def test_places_may_be_projected_or_shapes(homes):
    expected = EncoderTransformer().fit_transform(homes)
    points = gpd.points_from_xy(homes.Longitude, homes.Latitude, crs=4326)
    layer = gpd.GeoDataFrame(homes[["kind"]], geometry=points).to_crs(3857)
    plain = pd.DataFrame({"x": layer.geometry.x, "y": layer.geometry.y})
    for table, options in [
        (layer, {}),
        (layer.rename_geometry("spot"), {}),
        (layer.set_geometry(layer.buffer(1)), {"centroids": True}),
        (plain, {"crs": 3857}),
        (plain.to_numpy(), {"crs": "EPSG:3857"}),
        (pd.DataFrame({"spot": layer.geometry.to_wkb()}), {"geometry": "spot", "crs": 3857}),
        (np.array(points)[:, None], {"geometry": 0}),
    ]:
        step = clone(EncoderTransformer(**options)).fit(table)
        np.testing.assert_allclose(step.transform(table), expected, atol=1e-6)
    step = make_column_transformer((EncoderTransformer(), ["geometry"])).fit(layer)
    np.testing.assert_allclose(step.transform(layer.to_crs(4326)), expected, atol=1e-6)
    with pytest.raises(InputError, match="declares the CRS EPSG:3857"):
        EncoderTransformer(crs=27700).fit(layer)
    with pytest.raises(InputError, match="look projected"):
        EncoderTransformer().fit(plain)


def test_columns_of_coordinates_come_before_a_frames_shapes(homes):
    layer = gpd.GeoDataFrame(homes, geometry=[shapely.box(0, 0, 1, 1)] * 400, crs=4326)
    expected = EncoderTransformer().fit_transform(homes)
    np.testing.assert_array_equal(EncoderTransformer().fit_transform(layer), expected)


def test_invalid_rows_stop_it_or_are_masked():
    good = pd.DataFrame({"lon": [1.0], "lat": [2.0], "time": ["2024-01-01"]})
    rows = {"lon": ["1", "1", "x", "1"], "lat": [2, 95, 2, 2], "time": ["2024-01-01"] * 4}
    rows["time"][3] = "2024-02-30"
    encoder = gb.encoder("cyclic", solar=True)
    with pytest.raises(InputError, match=r"iloc\[1\]: latitude 95 is beyond"):
        EncoderTransformer(encoder).fit(good).transform(pd.DataFrame(rows))
    step = EncoderTransformer(encoder, on_invalid="mask").fit(good)
    values = step.transform(pd.DataFrame(rows))
    np.testing.assert_array_equal(values[:1], step.transform(good))
    assert np.isnan(values[1:]).all()


def test_other_inputs_take_the_columns_that_are_left():
    cells = pd.DataFrame({"a": [1, 2], "radius": [3, 4], "b": [5, 6]})
    expected = gb.encoder("coordinate_sdr").encode(coordinates=[[1, 5], [2, 6]], radius=[3, 4])
    assert (EncoderTransformer("coordinate_sdr").fit_transform(cells) == expected).all()
    expected = gb.encoder("sinusoidal").encode(value=[1, 2])
    assert (EncoderTransformer("sinusoidal").fit_transform(cells[["a"]]) == expected).all()


def test_pandas_output_in_a_column_transformer(homes):
    homes = homes.astype({"Latitude": "Float64"})
    homes.loc[100, "Latitude"] = pd.NA
    cells = EncoderTransformer(gb.encoder("buckets", bins=2), one_hot="dense")
    steps = [
        (name, step, ["Latitude", "Longitude"])
        for name, step in (("w", EncoderTransformer()), ("b", cells))
    ]
    frame = ColumnTransformer(steps).set_output(transform="pandas").fit_transform(homes)
    assert list(frame.columns[3:6]) == ["w__cos_2lat", "b__lon_bucket_0", "b__lon_bucket_1"]
    assert frame.index.equals(homes.index)
    np.testing.assert_array_equal(frame.loc[100], [np.nan] * 4 + [0] * 4)


def test_grid_search_reaches_the_encoders_parameters(homes):
    target = (homes.Longitude > 30) ^ (homes.Latitude > 0)
    model = make_pipeline(EncoderTransformer("bucket_cross", one_hot="sparse"), Ridge(0.1))
    search = GridSearchCV(model, {"encodertransformer__encoder__bins": [1, 4, 50]}, cv=3)
    best = search.fit(homes, target).best_estimator_[0]
    assert best.get_params()["encoder__bins"] == 4
    assert search.best_score_ > 0.8


def test_clones_are_unfitted_and_pickles_are_fitted(homes):
    fitted = EncoderTransformer(gb.encoder("rbf", count=5)).fit(homes)
    restored = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_array_equal(restored.transform(homes), fitted.transform(homes))
    assert clone(fitted).get_params() == fitted.get_params()
    with pytest.raises(NotFittedError):
        clone(fitted).transform(homes)


def test_a_training_row_does_not_count_itself(homes):
    encoder = gb.encoder("radial_counts", radii=1)
    transformer = EncoderTransformer(encoder, columns={"category": "kind"})
    assert not transformer.fit_transform(homes).any()
    assert list(transformer.get_feature_names_out()) == ["flat_within_1m", "house_within_1m"]
    np.testing.assert_array_equal(transformer.transform(homes)[:, 1], homes.kind == "house")


@pytest.mark.parametrize("sparse", [True, False])
def test_one_hot_gives_each_vocabulary_its_own_columns(sparse):
    def expand(encoder, ids):
        matrix = one_hot(encoder, ids, sparse=sparse)
        return (matrix.toarray() if sparse else matrix).tolist()

    buckets = gb.encoder("buckets", lon_boundaries=[0, 1], lat_boundaries=[0])
    assert expand(buckets, [[2, 0], [-1, -1]]) == [[0, 0, 1, 1, 0], [0] * 5]
    [bits] = expand(gb.encoder("coordinate_sdr", w=3, n=19), [[0, 18, -1]])
    assert bits == [1] + [0] * 17 + [1]
    with pytest.raises(InputError, match="never gives the id 2"):
        expand(buckets, [[0, 2]])
    with pytest.raises(SettingsError, match="not ids"):
        expand(gb.encoder("wrap"), [[0] * 4])


def test_a_huge_vocabulary_expands_only_sparsely():
    cross = gb.encoder("bucket_cross", bounds=(0, 0, 1, 1), hash_buckets=10**12)
    ids = cross.encode(lon=[0.5], lat=[0.5])
    assert one_hot(cross, ids).indices.tolist() == ids[0].tolist()
    with pytest.raises(InputError, match="Keep them sparse"):
        one_hot(cross, ids, sparse=False)


@pytest.mark.parametrize(("name", "parameter"), [("bucket_cross", "bins"), ("rbf", "count")])
def test_a_search_over_what_fitting_has_settled_is_refused(name, parameter):
    fitted = gb.encoder(name, **{parameter: 2}).fit(lon=[0, 1, 2], lat=[0, 1, 2])
    EncoderTransformer(fitted).set_params(**{f"encoder__{parameter}": 2})
    with pytest.raises(gb.errors.SettingsError, match=f"{parameter} would change nothing"):
        EncoderTransformer(fitted).set_params(**{f"encoder__{parameter}": 8})


@pytest.mark.filterwarnings("ignore:X .* feature names")
def test_a_frame_and_an_array_never_swap_each_other(homes):
    lat_lon, lon_lat = homes[["Latitude", "Longitude"]], homes[["Longitude", "Latitude"]]
    array, expected = lon_lat.to_numpy(), EncoderTransformer().fit_transform(homes)
    for first, second in ((lat_lon, array), (array, lat_lon)):
        with pytest.raises(InputError, match="are lon, lat, in that order"):
            EncoderTransformer().fit(first).transform(second)
    for first, second, columns in [
        (lon_lat, array, None),
        (array, lon_lat, None),
        (homes, homes.to_numpy(), None),
        (lat_lon, lat_lon.to_numpy(), {"lon": 1, "lat": 0}),
    ]:
        transformer = EncoderTransformer(columns=columns).fit(first)
        np.testing.assert_array_equal(transformer.transform(second), expected)


def test_hemisphere_columns_count_as_in_a_job():
    frame = pd.DataFrame({"lat": [3, 4], "N/S": ["S", None], "lon": [7, 8], "E/W": ["W", "E"]})
    expected = gb.encoder("wrap").encode(lon=[-7, 8], lat=[-3, 4])
    np.testing.assert_array_equal(EncoderTransformer().fit_transform(frame), expected)
    with pytest.raises(InputError, match="hemisphere columns"):
        EncoderTransformer().fit(frame).transform(frame.drop(columns="E/W"))
