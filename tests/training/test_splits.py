import itertools

import numpy as np
import pyproj
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from geobatch.coordinates import EARTH_RADIUS_KM
from geobatch.encoders.sphere import unit_vectors
from geobatch.errors import InputError, SettingsError
from geobatch.training import Split
from geobatch.training.splits import PARTS, extent_km

SPHERE = pyproj.Geod(a=EARTH_RADIUS_KM, f=0)
RANDOM = np.random.default_rng(0)
LON, LAT = RANDOM.uniform(-180, 180, 20_000), np.degrees(np.arcsin(RANDOM.uniform(-1, 1, 20_000)))


def test_parts_have_the_shares_asked_for():
    parts = Split(block_km=300, validation=0.15, test=0.25).assign(lon=LON, lat=LAT)
    shares = [np.mean(parts == part) for part in ("train", "validation", "test")]
    np.testing.assert_allclose(shares, [0.6, 0.15, 0.25], atol=0.015)


@given(block_km=st.floats(0.001, 20_000), seed=st.integers(0, 2**32 - 1))
def test_a_part_depends_on_nothing_but_the_place(block_km, seed):
    split = Split(block_km=block_km, seed=seed)
    lon, lat = np.r_[LON[:50], 180, -180, 200, -160, 0, 0], np.r_[LAT[:50], 5, 5, 5, 5, 90, -90]
    parts = split.assign(lon=lon, lat=lat)
    np.testing.assert_array_equal(split.assign(lon=lon[::-3], lat=lat[::-3]), parts[::-3])
    assert parts[50] == parts[51]
    assert all(parts)


def test_parts_stay_the_same_from_release_to_release():
    parts = Split(block_km=100).assign(lon=np.arange(12), lat=np.arange(12) * 7)
    assert np.flatnonzero(parts == "test").tolist() == [1, 4, 5, 8]
    assert np.flatnonzero(parts == "validation").tolist() == [11]


def test_neighbours_stay_together():
    split = Split(block_km=500)
    assert np.mean(split.assign(lon=LON, lat=LAT) == split.assign(lon=LON, lat=LAT * 0.999)) > 0.98


def test_blocks_are_a_tenth_of_the_extent_even_across_the_antimeridian():
    lon, lat = 180 + LON / 180, LAT / 90
    assert extent_km(lon=lon, lat=lat) == pytest.approx(300, rel=0.05)
    assert Split().sized_for(lon=lon, lat=lat).block_km == pytest.approx(30, rel=0.05)


def test_blocks_shrink_until_clustered_data_fills_every_part():
    lon, lat = np.where(LON > 0, 100, 0) + LON / 1000, LAT / 500
    assert set(Split().sized_for(lon=lon, lat=lat).assign(lon=lon, lat=lat)) == {
        "train",
        "validation",
        "test",
    }


def test_folds_are_whole_blocks_of_even_size():
    split = Split(block_km=1000)
    folds, blocks = split.folds(5, lon=LON, lat=LAT), split.blocks(lon=LON, lat=LAT)
    assert len(set(zip(blocks, folds, strict=True))) == len(set(blocks))
    assert np.ptp(np.bincount(folds)) < 100


def test_a_missing_place_has_no_part_and_mistakes_are_explained():
    assert Split(block_km=1).assign(lon=[None, 1], lat=[1, np.nan]).tolist() == ["", ""]
    with pytest.raises(SettingsError, match="nothing to train on"):
        Split(validation=0.5, test=0.5)
    with pytest.raises(InputError, match="look swapped"):
        Split().assign(lon=[40], lat=[120])
    with pytest.raises(InputError, match="too few for 5 folds"):
        Split(block_km=100).folds(5, lon=np.zeros(9), lat=np.zeros(9))


def test_a_split_is_never_sized_by_the_rows_that_it_is_asked_about():
    with pytest.raises(SettingsError, match="sized_for"):
        Split().assign(lon=[2.35], lat=[48.86])


def test_folds_hold_whole_blocks_and_test_each_place_once():
    lon, lat = np.random.default_rng(0).uniform(0, 1, (2, 500))
    lon[7] = np.nan
    split = Split(block_km=10)
    folds = split.cross_validation(lon=list(lon), lat=list(lat), folds=4)
    assert sorted(np.concatenate([test for _, test in folds])) == [*range(7), *range(8, 500)]
    for parts in folds:
        train, test = (set(split.blocks(lon=lon[rows], lat=lat[rows])) for rows in parts)
        assert sum(map(len, parts)) == 499
        assert not train & test


def around(lon, lat, km, count=1500):
    random = np.random.default_rng(0)
    bearings, reach = random.uniform(0, 360, count), km * np.sqrt(random.uniform(0, 1, count))
    return SPHERE.fwd(np.full(count, lon), np.full(count, lat), bearings, reach)[:2]


def gaps_km(lon, lat, rows, others):
    """From each of some rows to the nearest of the others."""
    points = unit_vectors(lon=lon, lat=lat)
    chords = cdist(points[rows], points[others]).min(axis=1, initial=2)
    return 2 * EARTH_RADIUS_KM * np.arcsin(chords / 2)


@given(
    lon=st.sampled_from([180, 0]) | st.floats(-180, 180),
    lat=st.sampled_from([90, -90, 89.9]) | st.floats(-90, 90),
    block_km=st.floats(0.1, 3000),
    share=st.floats(0.05, 1),
)
@settings(max_examples=40)
def test_a_buffer_keeps_parts_apart_and_every_test_place(lon, lat, block_km, share):
    lon, lat = around(lon, lat, 3 * block_km, 600)
    plain = Split(block_km=block_km).assign(lon=lon, lat=lat)
    parts = Split(block_km=block_km, buffer_km=share * block_km).assign(lon=lon, lat=lat)
    assert ((parts == plain) | ((parts == "") & (plain != "test"))).all()
    for one, other in itertools.combinations(PARTS, 2):
        assert (gaps_km(lon, lat, parts == one, plain == other) >= share * block_km).all()


def test_a_buffer_takes_little_more_than_it_must():
    lon, lat = around(180, 60, 30, 4000)
    plain, parts = (Split(block_km=10, buffer_km=km).assign(lon=lon, lat=lat) for km in (0, 2))
    dropped = (plain == "train") & (parts == "")
    assert np.median(gaps_km(lon, lat, dropped, plain != "train")) < 2
    assert 0.1 < dropped.mean() < 0.35


def test_a_buffer_starts_at_the_edge_of_an_area():
    lon, lat = around(180, 60, 100)
    outline = {"lon": lon[:, None] + [-0.02, 0.02], "lat": lat[:, None] + [-0.01, 0.01]}
    split = Split(block_km=20, buffer_km=3)
    trained = split.area_codes(**outline) == 0
    assert 100 < trained.sum() < (split.codes(lon=lon, lat=lat) == 0).sum()
    assert (split.codes(**outline)[trained] == 0).all()


@pytest.mark.parametrize("centre", [(180, -17), (0, 90)])
def test_folds_train_on_exactly_the_rows_beyond_the_buffer(centre):
    lon, lat = around(*centre, 50)
    folds = Split(block_km=20, buffer_km=4).cross_validation(lon=lon, lat=lat)
    assert sum(len(test) for _, test in folds) == len(lon)
    for train, test in folds:
        np.testing.assert_array_equal(train, np.flatnonzero(gaps_km(lon, lat, ..., test) > 4))


def test_blocks_are_never_smaller_than_their_buffer():
    lon, lat = around(0, 0, 50)
    assert Split(buffer_km=15).sized_for(lon=lon, lat=lat).block_km == 30
    with pytest.raises(SettingsError, match="wider than a block"):
        Split(block_km=1, buffer_km=2)
    with pytest.raises(InputError, match="no row to train on"):
        Split(block_km=200, buffer_km=200).cross_validation(lon=lon, lat=lat, folds=2)
