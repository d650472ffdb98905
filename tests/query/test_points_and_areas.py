import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import geobatch as gb
from geobatch.coordinates import EARTH_RADIUS_KM
from geobatch.errors import InputError, SettingsError
from geobatch.geometry.polygons import true_areas

SPHERE = pyproj.Geod(a=EARTH_RADIUS_KM, f=0)


def raster(values, lon, lat):
    return xr.Dataset({"v": (("lat", "lon"), values)}, {"lon": lon, "lat": lat})


def sine(degrees):
    return np.sin(np.radians(degrees))


@given(lon=st.floats(-180, 180), lat=st.floats(-90, 90), km=st.floats(1, 3000))
@settings(max_examples=25)
def test_a_projected_ring_has_its_area_on_the_sphere(lon, lat, km):
    crs = f"+proj=laea +lon_0={lon:f} +lat_0={lat:f} +ellps=WGS84"
    ring = shapely.Point(0, 0).buffer(1000 * km) - shapely.Point(0, 0).buffer(400 * km)
    assert true_areas([ring], crs).item() == pytest.approx(ring.area / 1e6, rel=0.01)


def test_an_area_in_degrees_is_that_of_its_straight_edges():
    triangle = shapely.Polygon([(170, -21), (250, 3), (195, 87)])
    expected = abs(SPHERE.geometry_area_perimeter(triangle.segmentize(0.01))[0])
    found = true_areas([triangle, None, shapely.box(-180, -90, 180, 90)], "EPSG:4326")
    np.testing.assert_allclose(found, [expected, 0, 4 * np.pi * EARTH_RADIUS_KM**2], rtol=1e-6)


def test_coverage_counts_masked_cells_and_what_lies_off_the_map():
    values = np.ones((10, 20))
    values[:, :5] = np.nan
    zones = {
        shapely.box(176, 61, 186, 69): 1,
        shapely.Point(178.2, 69.9).buffer(1e-4): 1,
        shapely.box(174, 61, 178, 69): 0.75,
        shapely.box(170, 61, 174, 69): 0,
        shapely.box(0, 0, 1, 1): 0,
        shapely.box(-175, 61, -155, 69): 0.25,
        shapely.box(170, 0, 190, 90): 0.75 * (sine(70) - sine(60)),
        None: 0,
    }
    dataset = raster(values, 170.5 + np.arange(20), 69.5 - np.arange(10))
    found = dataset.geobatch.zonal_mean(list(zones)).coverage
    np.testing.assert_allclose(found, list(zones.values()), rtol=1e-8)
    assert (found[:2] == 1).all()


def test_coverage_on_a_projected_raster_includes_far_parts(europe):
    near, far = shapely.box(5, 46, 10, 50), shapely.box(-120, 46, -105, 50)
    zones = gpd.GeoSeries([near, near | far], crs=4326)
    np.testing.assert_allclose(europe.geobatch.zonal_mean(zones).coverage, [1, 0.25], rtol=1e-4)
    half = europe.geobatch.zonal_mean((4.9e6, 3e6, 5.1e6, 3.1e6), crs=3035)
    assert half.coverage.item() == pytest.approx(0.5, rel=1e-3)


def test_a_variable_called_coverage_keeps_its_name():
    dataset = raster(np.full((2, 2), 7.0), [0.5, 1.5], [1.5, 0.5]).rename(v="coverage")
    found = dataset.geobatch.zonal_mean((0, 0, 1, 1))
    assert (found.coverage.item(), found["coverage (2)"].item()) == (7, 1)


@pytest.mark.parametrize("chunked", [False, True])
def test_the_mean_of_rows_is_that_of_a_spatial_join(table, places, chunked):
    shapes = {
        "wide": shapely.box(-100, -50, 60, 40) - shapely.box(0, 0, 20, 20),
        "overlapping": shapely.Point(50, 30).buffer(25),
        "seam": shapely.box(160, -90, 180, 0) | shapely.box(-180, -90, -150, 0),
    }
    zones = gpd.GeoDataFrame(geometry=gpd.GeoSeries(shapes, crs=4326))
    rows = places.assign(h=table.h[:, 5].values).dropna(subset="longitude")
    points = gpd.points_from_xy(rows.longitude, rows.latitude, crs=4326)
    groups = gpd.GeoDataFrame(rows, geometry=points).sjoin(zones).groupby("index_right")
    expected = groups[["distance", "visits", "h"]].mean().loc[list(shapes)]
    found = (table.chunk(row=700) if chunked else table).geobatch.zonal_mean(zones)
    assert set(found) == {"longitude", "latitude", "h", "distance", "visits", "status", "rows"}
    np.testing.assert_array_equal(found.rows, groups.size()[list(shapes)])
    np.testing.assert_allclose(found.h[:, 5], expected.h, atol=1e-6)
    frame = found.geobatch.to_frame()[["distance", "visits"]]
    np.testing.assert_allclose(frame, expected[["distance", "visits"]].astype(float))
    assert list(frame.index) == list(shapes)


def test_whole_numbers_of_a_table_have_a_mean_but_ids_do_not():
    rows = {"lon": [180, 179, -179, 10], "lat": [0, 0, 0, 0], "beds": [-1, 2, 3, 9]}
    rows |= {"sold": [True, False, False, True], "size": [1, np.nan, 2, np.nan]}
    table = gb.TableJob(pd.DataFrame(rows), features={"ids": "buckets"}).to_xarray()
    seam = shapely.box(178, -1, 180, 1) | shapely.box(-180, -1, -178, 1)
    zones = [seam, shapely.box(0, 0, 10, 9), shapely.box(50, 0, 60, 9), None]
    found = table.geobatch.zonal_mean(zones).geobatch.to_frame()
    assert list(found) == ["beds", "sold", "size", "status", "rows"]
    np.testing.assert_allclose(found.iloc[0, :3].astype(float), [4 / 3, 1 / 3, 1.5])
    assert list(found.rows) == [3, 1, 0, 0]
    statuses = table.geobatch.zonal_mean(zones, variables="size").status
    assert list(statuses.values) == ["ok", "masked", "outside", "missing"]
    assert table.geobatch.zonal_mean([None]).rows.item() == 0
    with pytest.raises(InputError, match="have no mean"):
        table.geobatch.zonal_mean(zones, variables="ids")


def test_rows_in_a_projected_polygon_are_those_that_clip_keeps(table):
    zone = gpd.GeoSeries([shapely.Point(0, 0).buffer(2e6)], crs=3413)
    kept, found = table.geobatch.clip(zone), table.geobatch.zonal_mean(zone)
    assert found.rows.item() == kept.sizes["row"] > 100
    assert found.distance.item() == pytest.approx(kept.distance.values.mean())


@pytest.mark.parametrize("lat", [[60, 0, -60], [-90, 0, 90]])
def test_random_points_are_even_on_the_sphere_however_coarse_the_cells(lat):
    points = raster(np.ones((3, 4)), [45, 135, 225, 315], lat).geobatch.random_points(20_000)
    assert stats.kstest(sine(points.lat), stats.uniform(-1, 2).cdf).pvalue > 0.01
    assert stats.kstest(points.lon, stats.uniform(-180, 360).cdf).pvalue > 0.01


def test_random_points_undo_a_projections_distortion():
    job = gb.GridJob(resolution=1e5, crs=3857, bounds=(0, 0, 1e6, 1.4e7), features="wrap")
    heights = sine(job.to_xarray().geobatch.random_points(5000).lat)
    assert stats.kstest(heights, stats.uniform(0, np.tanh(1.4e7 / 6378137)).cdf).pvalue > 0.01


def test_random_points_stay_on_a_world_map():
    bounds = (-1.9e7, -1e7, 1.9e7, 1e7)
    job = gb.GridJob(resolution=1e6, crs="ESRI:54009", bounds=bounds, features="wrap")
    world = job.to_xarray().fillna(0)
    assert (world.geobatch.sample(world.geobatch.random_points(3000)).status == "ok").all()


@pytest.mark.parametrize("name", ["land", "mixed", "pacific", "europe"])
def test_random_points_have_data_and_depend_only_on_the_seed(name, request):
    dataset = request.getfixturevalue(name)
    points = dataset.geobatch.random_points(500, seed=3)
    assert (dataset.geobatch.sample(points).status == "ok").all()
    recut = dataset.compute().chunk(dict.fromkeys(dataset.geobatch._view.places, 37))
    pd.testing.assert_frame_equal(recut.geobatch.random_points(200, seed=3), points[:200])
    assert not dataset.geobatch.random_points(500).lon.isin(points.lon).any()


def test_random_points_need_every_variable():
    dataset = raster([[1, np.nan], [1, 1]], [0.5, 1.5], [1.5, 0.5])
    dataset["ids"] = ("lat", "lon"), [[-1, 4], [-1, 0]]
    cells = [
        set(map(tuple, dataset.geobatch.random_points(99, variables=names).to_numpy(int)))
        for names in (None, "ids")
    ]
    assert cells == [{(1, 0)}, {(1, 0), (1, 1)}]
    assert dataset.geobatch.random_points(0).shape == (0, 2)


def test_random_points_explain_what_they_cannot_do(world, table):
    with pytest.raises(InputError, match="has rows"):
        table.geobatch.random_points(5)
    with pytest.raises(InputError, match="No cell has a value of h"):
        (world * np.nan).geobatch.random_points(5)
    with pytest.raises(SettingsError, match="count must be a whole number"):
        world.geobatch.random_points(1e4)
