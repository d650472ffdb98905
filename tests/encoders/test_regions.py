"""region_lookup against geopandas."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

import geobatch as gb
from geobatch.errors import InputError, SettingsError
from geobatch.kernels.regions import find_owners, index_polygons
from tests.maps import frame


def lookup(folder, shapes, crs="EPSG:4326", **attributes):
    attributes = attributes or {"number": np.arange(len(shapes))}
    gpd.GeoDataFrame(attributes, geometry=shapes, crs=crs).to_parquet(folder / "layer.parquet")
    return gb.encoder("region_lookup", path=folder / "layer.parquet", columns=list(attributes))


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:2263", "EPSG:4269"])
def test_it_agrees_with_a_spatial_join(tmp_path, crs):
    random = np.random.default_rng(0)
    centres = shapely.points(random.uniform((-74.2, 40.5), (-73.7, 40.9), (300, 2)))
    discs = shapely.buffer(centres, random.uniform(0.002, 0.03, 300))
    holed = shapely.difference(discs, shapely.buffer(centres, 0.004))
    shapes = gpd.GeoSeries(shapely.union(holed[:150], holed[150:]), crs=4326).to_crs(crs)
    shapes[3], shapes[4] = None, shapely.Polygon()
    lon, lat = random.uniform((-74.3, 40.4), (-73.6, 41), (20_000, 2)).T

    points = gpd.GeoDataFrame(geometry=gpd.points_from_xy(lon, lat), crs=4326).to_crs(crs)
    first = gpd.sjoin(points, shapes.to_frame("geometry"), how="left").groupby(level=0)
    found = lookup(tmp_path, shapes, crs).encode(lon=lon, lat=lat)[:, 0]
    np.testing.assert_array_equal(found, first["index_right"].min())
    assert 0.3 < np.isnan(found).mean() < 0.7


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=3, max_size=9))
def test_a_point_on_an_edge_or_a_corner_is_inside(corners):
    polygon = shapely.Polygon(corners)
    xy = np.array([*corners, corners[0]], float)
    xs, ys = (axis.ravel() / 2 for axis in np.mgrid[-1:14, -1:14])
    ends, found = np.array([0, len(xy)]), np.ones(len(xs), np.int64)
    xs.flags.writeable = ys.flags.writeable = False
    find_owners(found, xs, ys, *index_polygons(xy, ends, ends, np.array([0])))
    np.testing.assert_array_equal(found == 0, shapely.intersects_xy(polygon, xs, ys))


def test_no_point_slips_between_neighbours(tmp_path):
    a, b = (0.1, 0.3), (0.73, 0.91)
    halves = [shapely.Polygon([a, b, (0, 1)]), shapely.Polygon([b, a, (1, 0)])]
    lon, lat = np.linspace(a, b, 5000).T
    assert not np.isnan(lookup(tmp_path, halves).encode(lon=lon, lat=lat)).any()


def test_numbers_stay_as_they_are_and_categories_are_one_hot(tmp_path):
    encoder = lookup(
        tmp_path,
        [shapely.box(x, 0, x + 1, 1) for x in (0, 2, 4)],
        people=pd.array([1_397_715_001, None, 0], "Int64"),
        kind=["town", "city", None],
        zone=[10, 9, 10],
    ).replace(categorical="zone")
    assert encoder.feature_names == ["people", "kind=city", "kind=town", "zone=9", "zone=10"]
    nan = np.nan
    np.testing.assert_array_equal(
        encoder.encode(lon=[0.5, 2.5, 4.5, 9], lat=[0.5] * 4),
        [[1_397_715_001, 0, 1, 0, 1], [nan, 1, 0, 1, 0], [0, nan, nan, 0, 1], [nan] * 5],
    )


def test_a_layer_may_cross_the_antimeridian(tmp_path):
    encoder = lookup(tmp_path, [shapely.box(170, 0, 190, 1), shapely.box(-180, 2, -170, 3)])
    found = encoder.encode(lon=[175, -175, 185, -169, 180], lat=[0.5, 0.5, 0.5, 0.5, 2.5])
    np.testing.assert_array_equal(found[:, 0], [0, 0, 0, np.nan, 1])


def test_once_loaded_it_needs_no_file_and_notices_a_new_one(tmp_path):
    before = lookup(tmp_path, [shapely.box(0, 0, 1, 1)], value=[7], other=[8]).loaded()
    assert before.replace(columns="other").encode(lon=[0.5], lat=[0.5]).tolist() == [[8]]
    assert before != lookup(tmp_path, [shapely.box(0, 0, 1, 1)], value=[6], other=[8]).loaded()
    (tmp_path / "layer.parquet").unlink()
    assert before.encode(lon=[0.5], lat=[0.5]).tolist() == [[7, 8]]


def test_mistakes_are_explained(tmp_path):
    with pytest.raises(InputError, match="no polygons"):
        lookup(tmp_path, [shapely.Point(0, 0)]).loaded()
    encoder = lookup(tmp_path, [shapely.box(0, 0, 1, 1)], people=[1], rooms=[[1, 2]])
    with pytest.raises(InputError, match="rooms cannot be categories"):
        encoder.loaded()
    with pytest.raises(InputError, match="Did you mean 'people'"):
        encoder.replace(columns="peple").loaded()
    with pytest.raises(SettingsError, match="repeat"):
        encoder.replace(columns=["people", "people"])
    with pytest.raises(SettingsError, match="Add it to columns"):
        encoder.replace(categorical="zone")


def test_metres_are_never_taken_for_degrees(tmp_path):
    frame([shapely.box(9e5, 2e5, 1e6, 3e5)], people=[1]).to_file(path := tmp_path / "a.geojson")
    with pytest.raises(InputError, match="look projected"):
        gb.encoder("region_lookup", path=path, columns="people").loaded()
