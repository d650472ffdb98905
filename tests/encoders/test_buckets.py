"""Buckets against TensorFlow's recorded ids, and the promises of fitted boundaries."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from geobatch.encoders.discrete.buckets import BucketCross, Buckets
from geobatch.errors import InputError, SettingsError

REFERENCE = Path(__file__).parents[1] / "reference"


@pytest.mark.parametrize(
    ("case", "size", "key"),
    [
        ("global", 1000, None),
        ("city", 5000, 0),
        ("quantile", 2147483647, None),
        ("keyed", 1000000000039, 12345),
    ],
)
def test_ids_are_tensorflows(case, size, key):
    recorded = np.load(REFERENCE / "tensorflow_buckets.npz")
    lon, lat = recorded[f"{case}_lonlat"].T
    valid = (np.abs(lon) <= 180) & (np.abs(lat) <= 90)
    assert valid.sum() >= len(valid) - 2
    points = {"lon": lon[valid], "lat": lat[valid]}
    given = {name: recorded[f"{case}_{name}"] for name in ("lon_boundaries", "lat_boundaries")}
    ids = Buckets(**given).encode(**points)
    np.testing.assert_array_equal(ids[:, 0], recorded[f"{case}_lon_bucket"][valid])
    np.testing.assert_array_equal(ids[:, 1], recorded[f"{case}_lat_bucket"][valid])
    cross = BucketCross(**given, hash_buckets=size, hash_key=key).encode(**points)[:, 0]
    np.testing.assert_array_equal(cross, recorded[f"{case}_cross_lat_lon"][valid])
    if not key:
        np.testing.assert_array_equal(cross, recorded[f"{case}_keras_cross_lat_lon"][valid])


@pytest.mark.parametrize(
    ("case", "bins", "bounds"),
    [("tile", (36, 18), (-180, -90, 180, 90)), ("tile_region", (9, 4), (-125, 24, -62, 52))],
)
def test_cells_are_torchspatials_tiles(case, bins, bounds):
    recorded = np.load(REFERENCE / "torchspatial_others.npz")
    lon, lat = recorded["lonlat"].T
    cells = BucketCross(bins=bins, bounds=bounds).encode(lon=lon, lat=lat)
    np.testing.assert_array_equal(cells[:, 0], recorded[f"{case}_id"].ravel())


def test_uniform_buckets_span_the_data():
    encoder = Buckets(bins=(4, 2))
    fitted = encoder.fit(lon=[350, 30, np.nan], lat=[0, 10, 80])
    assert fitted.boundaries == ((0, 10, 20), (5,))
    assert encoder.needs_fit
    assert fitted.encode(lon=[-50, 10, 99], lat=[5, 4, 9]).tolist() == [[0, 1], [2, 0], [3, 1]]
    assert fitted.fit(lon=[1, 2], lat=[1, 2]) == fitted


def test_quantiles_of_distinct_values_are_exact():
    random = np.random.default_rng(0)
    lon, lat = random.normal(0, 30, (2, 1000)).clip(-90, 90).astype(np.float32)
    fitted = Buckets(bins=(10, 8), strategy="quantile").fit(lon=lon, lat=lat)
    assert fitted.boundaries == (tuple(np.sort(lon)[100::100]), tuple(np.sort(lat)[125::125]))


@pytest.mark.parametrize(
    ("values", "bins", "counts"),
    [
        ([1] * 90 + [2] * 10, 2, [90, 10]),
        ([1] * 10 + [2] * 90, 2, [10, 90]),
        ([*range(-10, 0)] + [0.0, -0.0] * 40 + [*range(1, 11)], 10, [10, 80, 10]),
        ([7] * 5, 4, [5]),
    ],
)
def test_heavy_ties_get_a_bucket_of_their_own(values, bins, counts):
    ids = Buckets(bins=bins, strategy="quantile").fit_encode(lon=values, lat=values)
    assert np.bincount(ids[:, 0]).tolist() == np.bincount(ids[:, 1]).tolist() == counts


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    values=st.lists(st.sampled_from([-90, 0, 1e-46, 90]) | st.floats(-90, 90), min_size=1),
    bins=st.integers(1, 12),
)
def test_no_quantile_bucket_is_empty_and_order_is_kept(values, bins):
    lat = np.sort(values)
    fitted = Buckets(bins=bins, strategy="quantile").fit(lon=2 * lat, lat=lat)
    ids = fitted.encode(lon=2 * lat, lat=lat)
    for column, size in zip(ids.T, fitted.vocabularies.values(), strict=True):
        assert size <= bins
        assert np.unique(column).tolist() == list(range(size))
        assert (np.diff(column) >= 0).all()


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_fitting_needs_a_place(strategy):
    with pytest.raises(SettingsError, match="learn from data"):
        Buckets(strategy=strategy).encode(lon=[0], lat=[0])
    with pytest.raises(InputError, match="no row has coordinates"):
        Buckets(strategy=strategy).fit(lon=[np.nan], lat=[0])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"lon_boundaries": [0]}, "go together"),
        ({"lon_boundaries": [1, 1], "lat_boundaries": []}, "must increase"),
        ({"lon_boundaries": [170, 190], "lat_boundaries": []}, "Subtract 360"),
        ({"bounds": (170, 0, -170, 9)}, "antimeridian"),
        ({"bounds": (0, 0, 9, 9), "strategy": "quantile"}, "only for uniform"),
        ({"bins": 0}, "bins cannot be 0"),
        ({"bins": 65536, "dtype": "int32"}, "Use int64"),
        ({"hash_key": 1}, "without hash_buckets"),
        ({"dtype": "int8"}, "dtype cannot be"),
    ],
)
def test_bad_parameters_are_explained(parameters, message):
    with pytest.raises(SettingsError, match=message):
        BucketCross(**parameters)
