"""radial_counts against a brute-force haversine."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics.pairwise import haversine_distances

import geobatch as gb
from geobatch.errors import InputError, SettingsError


def scatter(count, west, south, east, north, seed=0):
    random = np.random.default_rng(seed)
    lon, lat = random.uniform((west, south), (east, north), (count, 2)).T
    tags = random.choice(["cafe", "bar", "zoo"], count, p=[0.8, 0.19, 0.01])
    return pd.DataFrame({"lon": lon, "lat": lat, "tag": tags})


def brute_force(places, points, radii):
    a, b = (np.radians(frame[["lat", "lon"]]) for frame in (places, points))
    metres = 6371008.8 * haversine_distances(a, b)
    tags = sorted(set(points.tag))
    return np.transpose([(metres[:, points.tag == t] <= r).sum(1) for t in tags for r in radii])


@pytest.mark.parametrize(
    ("box", "radii"),
    [
        ((-74.1, 40.6, -73.9, 40.8), [4000, 250, 1000]),
        ((179.9, -0.1, 180.1, 0.1), [500, 8000]),
        ((-180, 89.9, 180, 90), [300, 9000]),
        ((-180, -90, 180, 90), [1, 3e6, 1.99e7, 5e7]),
    ],
)
def test_counts_are_those_of_a_brute_force_search(box, radii):
    points, places = scatter(3000, *box), scatter(300, *box, seed=1)
    encoder = gb.encoder("radial_counts", radii=radii)
    fitted = encoder.fit(lon=points.lon, lat=points.lat, category=points.tag)
    counts = fitted.encode(lon=places.lon, lat=places.lat)
    np.testing.assert_array_equal(counts, brute_force(places, points, radii))


def test_many_points_at_few_places():
    points = scatter(3000, 0, 0, 0.03, 0.03).round(2)
    counts = gb.encoder("radial_counts").fit_encode(lon=points.lon, lat=points.lat)
    expected = brute_force(points, points.assign(tag="any"), [250, 1000, 4000]) - 1
    np.testing.assert_array_equal(counts, expected)


@pytest.fixture
def shops(tmp_path):
    path = tmp_path / "shops.csv"
    path.write_text("name,lon,lat,kind\na,1,1,bar\nb,,,bar\nc,1,1,bar\nd,1,1,\ne,1,1.001,cafe\n")
    return gb.encoder("radial_counts", path=path, category="kind", radii=[10, 200])


def test_only_a_row_of_the_same_table_leaves_itself_out(shops):
    assert shops.feature_names[1:3] == ["bar_within_200m", "cafe_within_10m"]
    own = {"lon": [1, np.nan, 1, 1, 1], "lat": [1, np.nan, 1, 1, 1.001]}
    expected = [[1, 1, 0, 1], [np.nan] * 4, [1, 1, 0, 1], [2, 2, 0, 1], [0, 2, 0, 0]]
    np.testing.assert_array_equal(shops.fit_encode(**own), expected)

    fitted = shops.fit(**own)
    np.testing.assert_array_equal(fitted.encode_rows(4, lon=[1], lat=[1.001]), expected[4:])
    assert fitted.encode(lon=[1, 50], lat=[1, 50]).tolist() == [[2, 2, 0, 1], [0, 0, 0, 0]]
    assert fitted.fit_encode(lon=[1] * 5, lat=[1] * 5).tolist() == [[2, 2, 0, 1]] * 5


def test_categories_can_be_chosen(shops):
    chosen = shops.replace(categories=["cafe", "bar"], radii=200)
    assert chosen.encode(lon=[1], lat=[1]).tolist() == [[1, 2]]
    assert shops.replace(category=None).encode(lon=[1], lat=[1]).tolist() == [[3, 4]]
    with pytest.raises(InputError, match="Did you mean 'cafe'"):
        shops.replace(categories="caffe").loaded()
    with pytest.raises(InputError, match="no column 'knd'"):
        shops.replace(category="knd").loaded()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"radii": [0]}, "radii cannot be"),
        ({"radii": [5, 5.0]}, "repeat"),
        ({"category": "kind"}, "Give its path"),
        ({"dtype": "float16"}, "dtype cannot be"),
    ],
)
def test_bad_parameters_are_explained(parameters, message):
    with pytest.raises(SettingsError, match=message):
        gb.encoder("radial_counts", **parameters)
