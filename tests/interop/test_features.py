"""`gb.features` gives back the kind of frame that it got, with the values of a table job."""

import subprocess
import sys

import dask.dataframe as dd
import duckdb
import geopandas as gpd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

import geobatch as gb
from geobatch.errors import InputError, SettingsError
from geobatch.interop import frame_features
from geobatch.readers import base
from tests.tables import listings, many_features

WRAP = [f"w_{name}" for name in gb.encoder("wrap").feature_names]


def assert_like_a_job(frame, features, **options):
    found = gb.features(frame, features, **options)
    stored = gb.TableJob(frame, features=features, **options).to_xarray()
    expected = stored.geobatch.to_frame(list(features))
    added = found.columns[len(frame.columns) :]
    pd.testing.assert_frame_equal(
        found[added],
        expected[added],
        check_exact=True,
        check_index_type=False,
        check_column_type=False,
    )
    assert list(added) == list(expected.columns[-len(added) :])


@pytest.mark.parametrize("in_pieces", [False, True])
def test_the_values_are_a_table_jobs(in_pieces, monkeypatch):
    if in_pieces:
        monkeypatch.setattr(base, "BATCH_ROWS", 64)
        monkeypatch.setattr(frame_features, "_BLOCK_ROWS", 50)
    assert_like_a_job(listings(), many_features(), columns={"target": "price"}, track="kind")


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([-360, -180, 0.5, 180, 181, 400, None]),
            st.sampled_from(["-90", "90", " 12.5", "90.1", "NA", "north"]),
        ),
        max_size=12,
    )
)
def test_awkward_rows_count_as_in_a_job(rows):
    frame = pd.DataFrame([(1.0, "2"), *rows], columns=["Longitude", "Latitude"])
    features = {"w": "wrap", "near": gb.encoder("radial_counts", radii=1e6)}
    assert_like_a_job(frame, features, on_invalid="mask")


def test_places_are_found_as_in_a_job():
    homes = listings(20).dropna(subset="latitude")
    points = gpd.points_from_xy(homes.longitude, homes.latitude, crs=4326).to_crs(32618)
    layer = gpd.GeoDataFrame(homes[["price"]], geometry=points)
    sides = pd.DataFrame({"lat": [3, 4], "N/S": ["S", None], "lon": [7, 8], "E/W": ["W", "E"]})
    for frame, options in [
        (layer, {}),
        (layer.set_geometry(layer.buffer(5)), {"centroids": True}),
        (layer.set_crs(3857, allow_override=True), {"crs": 32618, "override_crs": True}),
        (pd.DataFrame({"x": points.x, "y": points.y}), {"crs": 32618}),
        (
            pd.DataFrame({"spot": shapely.to_wkt(np.array(points))}),
            {"geometry": "spot", "crs": 32618},
        ),
        (homes.set_index(["latitude", "longitude"]), {}),
        (pd.DataFrame([[1.0, 2.0, 3.0]]), {"lon": 2, "lat": 1}),
        (sides, {}),
    ]:
        assert_like_a_job(frame, {"w": "wrap"}, **options)
    shapes = gpd.GeoDataFrame(geometry=[shapely.box(0, 0, 5, 5), None])
    assert_like_a_job(shapes, {"m": gb.encoder("mpp", region=(0, 0, 10, 10), resolution=5)})


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"lon": [0, 10], "lat": [0, 120]}),
        pd.DataFrame({"lon": ["1", "east"], "lat": [0, 1]}),
        pd.DataFrame({"a_lon": [0], "a_lat": [0], "b_lon": [0], "b_lat": [0]}),
        pd.DataFrame({"price": [1]}),
        gpd.GeoDataFrame(geometry=[shapely.box(0, 0, 1, 1)], crs=4326),
        gpd.GeoDataFrame(geometry=[shapely.Point(0, 0)]),
    ],
)
def test_mistakes_get_a_jobs_errors(frame):
    with pytest.raises(InputError) as expected:
        gb.TableJob(frame, features="wrap").plan()
    with pytest.raises(InputError) as found:
        gb.features(frame, "wrap")
    assert str(found.value) == str(expected.value)


def test_a_pandas_frame_keeps_all_that_it_had():
    index = pd.MultiIndex.from_tuples([("a", 1), ("a", 1), ("b", 0)], names=["key", None])
    rows = [[1.0, 2.0, object(), 1, 1]] * 3
    frame = pd.DataFrame(rows, index, ["lon", "lat", 7, "twice", "twice"])
    frame.attrs["source"] = "survey"
    found = gb.features(frame, {"w": "wrap"})
    pd.testing.assert_frame_equal(found.iloc[:, :5], frame)
    assert list(found.columns[5:]) == WRAP
    assert (found.attrs, frame.shape) == ({"source": "survey"}, (3, 5))
    assert gb.features(frame[:0], {"w": "wrap"}).shape == (0, 9)


def test_each_kind_comes_back():
    frame = listings(30).reset_index(drop=True)
    features = {"w": "wrap", "h": "h3", "r": many_features()["region"]}
    expected = gb.features(frame, features)
    assert expected.h_cell.dtype == np.int64
    points = gpd.points_from_xy(frame.longitude, frame.latitude, crs=4326)
    layer = gpd.GeoDataFrame(frame[["price"]], geometry=points).rename_geometry("spot")
    found = gb.features(layer, features)
    assert (type(found), found.crs, found.geometry.name) == (gpd.GeoDataFrame, 4326, "spot")
    pd.testing.assert_frame_equal(pd.DataFrame(found.iloc[:, 2:]), expected.iloc[:, -6:])
    assert gb.features(layer.geometry, {"w": "wrap"})[WRAP].equals(found[WRAP])
    assert gb.features(pl.from_pandas(frame)[:0], ["wrap", "cyclic"]).shape == (0, 16)

    table = pa.table(frame)
    odd = pl.from_pandas(frame).with_columns(pl.Series("any", [object()] * 30, pl.Object))
    for given_frame, kind in [
        (odd, pl.DataFrame),
        (table, pa.Table),
        (pa.concat_tables([table[:7], table[7:]]), pa.Table),
        (table.to_reader(), pa.Table),
        (duckdb.from_arrow(table), pa.Table),
    ]:
        found = gb.features(given_frame, features)
        assert type(found) is kind
        assert found["w_sin_lon"].to_numpy().dtype == np.float32
        for name in expected.columns[-6:]:
            values = [None if pd.isna(value) else value for value in expected[name]]
            assert pa.chunked_array(found[name]).to_pylist() == values


def test_an_arrow_table_keeps_its_crs():
    layer = gpd.GeoDataFrame(geometry=[shapely.Point(1e6, 2e6)], crs=3857)
    found = gpd.GeoDataFrame.from_arrow(gb.features(pa.table(layer.to_arrow()), {"w": "wrap"}))
    assert found.crs == 3857
    np.testing.assert_array_equal(found[WRAP], gb.features(layer, {"w": "wrap"})[WRAP])


def test_what_cannot_be_done_is_refused():
    frame = listings(5)
    with pytest.raises(InputError, match="has a column 'w_cos_2lat' already"):
        gb.features(gb.features(frame, {"w": "wrap"}), {"w": "wrap"})
    with pytest.raises(SettingsError, match="Two features have a column 'a_day_cos'"):
        gb.features(frame, {"a": "cyclic", "a_day": _Named()})
    with pytest.raises(SettingsError, match="no option 'keep'"):
        gb.features(frame, "wrap", keep=["price"])
    with pytest.raises(SettingsError, match="no features"):
        gb.features(frame, {})
    for data in ("listings.csv", dd.from_pandas(frame), pl.from_pandas(frame).lazy()):
        with pytest.raises(InputError, match="table job"):
            gb.features(data, "wrap")


class _Named(gb.Encoder):
    @property
    def feature_names(self):
        return ["cos"]

    def _fill(self, out, *, lon, lat):
        out[:] = 0


def test_a_feature_without_any_value_is_pointed_out():
    with pytest.warns(UserWarning, match="Every value of r is missing") as caught:
        gb.features(pd.DataFrame({"lon": [40.7], "lat": [-74]}), {"r": many_features()["region"]})
    assert caught[0].filename == __file__


def test_it_needs_no_cluster_and_no_scikit_learn():
    code = """
import sys, pandas, geobatch
geobatch.features(pandas.DataFrame({"lon": [1], "lat": [2]}), "wrap")
assert not {"distributed", "sklearn", "xarray"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
