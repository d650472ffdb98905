import geopandas as gpd
import numpy as np
import pyproj
import pytest
import rioxarray  # noqa: F401
import shapely
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import geobatch as gb
from geobatch.coordinates import EARTH_RADIUS_KM
from geobatch.errors import InputError, SettingsError
from geobatch.query.areas import coverage, cut

TRIANGLE = shapely.Polygon([(-33, -21), (71, 3), (-5, 47)], [shapely.box(0, 0, 21, 11).exterior])
FIJI = shapely.MultiPolygon([shapely.box(175, -19, 180, -15), shapely.box(-180, -17, -177, -15)])
SPHERE = pyproj.Geod(a=EARTH_RADIUS_KM * 1000, f=0)


def cells_of(dataset, side):
    x, y = np.meshgrid(dataset.lon, dataset.lat)
    return shapely.box(x - side / 2, y - side / 2, x + side / 2, y + side / 2)


@given(st.lists(st.tuples(*[st.floats(-3, 12) | st.integers(0, 9)] * 2), min_size=3, max_size=9))
def test_coverage_is_each_cells_exact_share(vertices):
    polygon = shapely.make_valid(shapely.Polygon(np.round(vertices, 6)), method="structure")
    rows, columns = slice(1, 7), slice(2, 9)
    x, y = np.meshgrid(np.r_[columns], np.r_[rows])
    expected = shapely.area(shapely.intersection(polygon, shapely.box(x, y, x + 1, y + 1)))
    shares = coverage(cut([polygon], rows, columns)[0], rows, columns)
    np.testing.assert_allclose(shares, expected, atol=2e-9)


@pytest.mark.parametrize(
    ("box", "first", "last"),
    [
        ((10, -4, 20, 6), 11, 19),
        ((9.9, -4, 20.1, 6), 9, 21),
        ((170, -4, -170, 6), 171, 189),
        ((170, -4, 190, 6), 171, 189),
        ((-190, -4, -170, 6), 171, 189),
        ((200, -4, 220, 6), -159, -141),
        ((350, -4, 10, 6), -9, 9),
        ((0, -4, 360, 6), 1, 359),
        ((-180, -4, 180, 6), -179, 179),
        ((100, -4, 60, 6), -259, 59),
    ],
)
def test_a_box_keeps_the_cells_that_it_overlaps(world, box, first, last, chunks_read):
    part = world.geobatch.clip(box)
    assert not chunks_read
    np.testing.assert_array_equal(part.lon, np.arange(first, last + 1, 2))
    np.testing.assert_array_equal(part.lat, [5, 3, 1, -1, -3])
    expected = world.geobatch.encoder("h").encode_grid(lon=part.lon, lat=part.lat)
    np.testing.assert_allclose(part.h, expected, atol=2e-6)
    assert part.h.rio.transform()[:6] == (2, 0, first - 1, 0, -2, 6)
    assert part.h.attrs["spatial:transform"] == [2, 0, first - 1, 0, -2, 6]
    assert world.h.attrs["spatial:transform"] == [2, 0, -180, 0, -2, 90]
    for method in ("nearest", "exact"):  # which only the store's own values allow
        found = part.geobatch.sample(lon=[first, last], lat=[5, -3], method=method)
        np.testing.assert_allclose(found.h, expected[:, [0, -1], [0, -1]].T, atol=2e-6)


def test_a_zone_of_a_selection_reads_only_its_own_chunks(world, chunks_read):
    zone, part = shapely.box(0, 0, 2, 2), world.sel(lat=slice(80, -80))
    expected = world.geobatch.zonal_mean(zone)
    count = len(chunks_read)
    xr.testing.assert_identical(part.geobatch.zonal_mean(zone), expected)
    assert len(chunks_read) == 2 * count


def test_a_box_on_a_raster_that_crosses_the_antimeridian(pacific):
    np.testing.assert_array_equal(pacific.geobatch.clip((-175, 0, -174, 1)).lon, [185.25, 185.75])
    xr.testing.assert_equal(pacific.geobatch.clip((-180, -90, 180, 90)), pacific)


@pytest.mark.parametrize("loaded", [False, True])
def test_a_polygon_masks_the_cells_that_it_does_not_overlap(world, loaded):
    world = world.assign(ids=xr.ones_like(world.h[0], "int16").drop_vars("h_feature"))
    part = (world.compute() if loaded else world).geobatch.clip(TRIANGLE)
    kept = shapely.area(shapely.intersection(TRIANGLE, cells_of(part, 2))) > 0
    assert part.h.shape == (16, 35, 53)
    np.testing.assert_array_equal(part.ids, np.where(kept, 1, -1))
    whole = world.h.sel(lon=part.lon, lat=part.lat)
    np.testing.assert_array_equal(part.h, np.where(kept, whole, np.nan))
    assert (part.h.dtype, part.ids.dtype) == (np.float32, np.int16)
    assert part.geobatch.sample(lon=10, lat=5).status.item() == "masked"


def test_a_polygon_split_at_the_antimeridian_stays_together(world):
    part = world.geobatch.clip(gpd.GeoSeries([FIJI], crs=4326))
    np.testing.assert_array_equal(part.lon, [175, 177, 179, 181, 183])
    np.testing.assert_array_equal(part.h[0].notnull(), [[1] * 5, [1] * 5, [1, 1, 1, 0, 0]])


def test_boxes_on_a_projected_grid(europe):
    own = europe.geobatch.clip((4e6, 3e6, 4.1e6, 3.05e6), crs=3035)
    xr.testing.assert_equal(own, europe.sel(x=slice(4e6, 4.1e6), y=slice(3.05e6, 3e6)))
    part = europe.geobatch.clip((0, 45, 10, 50))
    found = part.geobatch.sample(lon=[0.01, 9.99, -0.6], lat=[45.01, 49.99, 45.2])
    assert list(found.status.values == "ok") == [True, True, False]


def test_means_are_weighted_by_each_cells_area_inside(land, chunks_read):
    zones = gpd.GeoSeries([TRIANGLE, shapely.Point(0.2, 30.2).buffer(1e-5)], ["big", "tiny"], 4326)
    found = land.geobatch.zonal_mean(zones)
    assert len(chunks_read) == len(set(chunks_read))
    shares = shapely.area(shapely.intersection(TRIANGLE, cells_of(land, 2)))
    weights = xr.DataArray(shares, dims=("lat", "lon")) * np.cos(np.radians(land.lat))
    expected = land.h.weighted(weights).mean(["lat", "lon"])
    np.testing.assert_allclose(found.h.sel(polygon="big"), expected, atol=1e-6)
    np.testing.assert_allclose(found.h.sel(polygon="tiny"), land.h.sel(lon=1, lat=31), atol=1e-7)
    xr.testing.assert_allclose((land * 2).geobatch.zonal_mean(zones).h, found.h * 2)


def test_the_whole_globe_averages_to_the_constant_harmonic(world):
    found = world.geobatch.zonal_mean((0, -90, 360, 90))
    np.testing.assert_allclose(found.h[0], [0.5 / np.sqrt(np.pi)] + [0] * 15, atol=1e-4)
    assert found.area_km2.item() == pytest.approx(4 * np.pi * EARTH_RADIUS_KM**2)


def test_means_across_the_antimeridian_agree_however_the_polygon_is_written(world):
    unsplit = shapely.union(shapely.box(175, -19, 180, -15), shapely.box(180, -17, 183, -15))
    found = world.geobatch.zonal_mean([FIJI, unsplit])
    np.testing.assert_allclose(found.h[0], found.h[1], atol=1e-7)
    assert found.area_km2[0].item() == pytest.approx(found.area_km2[1].item())


def test_means_undo_a_projections_distortion(build, world):
    features = {"h": world.geobatch.encoder("h")}
    job = gb.GridJob(resolution=1e5, crs=3857, bounds=(0, 0, 4e6, 1.4e7), features=features)
    zone = shapely.box(4, 2, 30, 76)
    found, expected = (ds.geobatch.zonal_mean(zone) for ds in (gb.open(build(job)), world))
    np.testing.assert_allclose(found.h, expected.h, atol=1e-3)
    np.testing.assert_allclose(found.area_km2, expected.area_km2, rtol=0.01)


def test_each_polygon_has_a_status(mixed):
    part = mixed.sel(lat=slice(70, None))
    bow_tie = shapely.Polygon([(0, 20), (4, 24), (4, 20), (0, 24)])
    zones = [bow_tie, shapely.box(90, 0, 99, 9), shapely.box(0, 80, 9, 89), None, shapely.Polygon()]
    found = part.geobatch.zonal_mean(zones)
    assert list(found.status.values) == ["ok", "masked", "outside", "missing", "missing"]
    assert list(found.narrow.notnull().all("narrow_feature").values) == [True] + [False] * 4
    assert "ids" not in found
    with pytest.raises(InputError, match="have no mean"):
        part.geobatch.zonal_mean(zones, variables="ids")


@pytest.mark.parametrize(
    ("area", "inside"),
    [
        ((10, -20, 60, 40), "10 <= longitude <= 60 and -20 <= latitude <= 40"),
        ((150, 0, -160, 50), "(longitude >= 150 or longitude <= -160) and 0 <= latitude <= 50"),
        ((200, 0, 250, 50), "-160 <= longitude <= -110 and 0 <= latitude <= 50"),
        (
            [shapely.box(0, 0, 30, 30), shapely.box(20, 0, 50, 30)],
            "0 <= longitude <= 50 and 0 <= latitude <= 30",
        ),
        ((0, 0, 1e-6, 1e-6), "latitude > 90"),
    ],
)
def test_rows_within_an_area(table, places, area, inside):
    expected, found = places.query(inside), table.geobatch.clip(area)
    np.testing.assert_array_equal(found.row, expected.index)
    np.testing.assert_array_equal(found["name"], expected["name"])


def test_rows_near_a_place_come_nearest_first(table, places):
    start = np.full(len(places), 179.0), np.full(len(places), 60.0)
    km = places.assign(km=SPHERE.inv(*start, places.longitude, places.latitude)[2] / 1000).km
    expected = km[km <= 1500].sort_values()
    found = table.geobatch.near(lon=179, lat=60, km=1500)
    np.testing.assert_array_equal(found.row, expected.index)
    np.testing.assert_allclose(found.distance_km, expected)
    assert (found.lon < 0).any()
    few = table.geobatch.near(lon=179, lat=60, k=5)
    xr.testing.assert_identical(few, found.isel(row=slice(5)))
    xr.testing.assert_identical(found.geobatch.near(lon=179, lat=60, k=5), few)


def test_tiles_by_place_still_find_their_entities(tiled):
    lon, lat = float(tiled.tile_lon[4]), float(tiled.tile_lat[4])
    around = tiled.geobatch.near(lon=lon, lat=lat, km=1.1)
    assert sorted(around.tile.values) == [1, 3, 4, 5]
    one = tiled.geobatch.clip((lon - 0.001, lat - 0.001, lon + 0.001, lat + 0.001))
    for found in (around, one):
        np.testing.assert_array_equal(found.geobatch.tile(0), tiled.geobatch.tile(4))


@pytest.mark.parametrize(
    ("area", "message"),
    [
        ((0, 0, 9, 9), "outside the raster"),
        (shapely.box(0, 0, 9, 9), "outside the raster"),
        ((0, 9, 9, 0), "are empty"),
        ((0, 170, 9, 179), "not degrees"),
        ((1, 2, 3), "Give a box"),
        (shapely.box(4e5, 4e6, 5e5, 5e6), "look projected"),
        (shapely.Point(175, 0), "has no area"),
        (gpd.GeoSeries([FIJI]), "no CRS"),
    ],
)
def test_a_wrong_area_is_explained(pacific, area, message):
    with pytest.raises(InputError, match=message):
        pacific.geobatch.clip(area)


def test_a_query_for_another_kind_of_store_names_the_right_one(world, table):
    with pytest.raises(InputError, match=r"geobatch\.sample"):
        world.geobatch.near(lon=0, lat=0, k=1)
    with pytest.raises(InputError, match=r"geobatch\.near"):
        table.geobatch.sample(lon=0, lat=0)
    with pytest.raises(SettingsError, match="how near"):
        table.geobatch.near(lon=0, lat=0)


def test_an_empty_crs_is_not_taken_for_degrees(world):
    with pytest.raises(SettingsError, match="not a known CRS"):
        world.geobatch.sample(lon=1, lat=2, crs="")
    with pytest.raises(SettingsError, match="not a known CRS"):
        world.geobatch.clip((0, 0, 9, 9), crs="")
