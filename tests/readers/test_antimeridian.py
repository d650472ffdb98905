"""One rule for shapes across the antimeridian, held by everything that reads a shape."""

import geopandas
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from shapely import LineString, MultiPolygon, Polygon, box

import geobatch as gb
from geobatch.errors import InputError
from geobatch.geometry.antimeridian import centroids, shifted, unwrapped
from geobatch.places.mask import MaskCells, mask_rings
from geobatch.readers.osm.extract import _assemble
from tests.maps import frame, tiled, transformed

WGS84, GRADS = "EPSG:4326", "EPSG:4807"
CROSSING, WIDE = box(174, 0, -176, 10), box(-170, -60, 170, 60)
SPLIT = MultiPolygon([box(174, 0, 180, 10), box(-180, 0, -176, 10)])
ARCTIC = Polygon([(lon, 80) for lon in range(-175, 180, 10)])
ISLAND = [(170, 5), (174, -4), (178, 0), (-176, 0), (-176, 10), (178, 10), (174, 14)]
CIRCLE = shapely.transform(
    shapely.Point(180, 0).buffer(6), lambda x, y: ((x + 180) % 360 - 180, y), interleaved=False
)


def from_0_to_360(shape):
    return shapely.transform(shape, lambda x, y: (x % 360, y), interleaved=False)


def with_hole(shell, hole):
    return Polygon(shell.exterior, [hole.exterior.reverse()])


SHAPES = {
    "crossing": (CROSSING, SPLIT),
    "split": (SPLIT, SPLIT),
    "beyond 180": (box(174, 0, 184, 10), SPLIT),
    "0 to 360": (box(356, 0, 6, 10), box(-4, 0, 6, 10)),
    "wide": (WIDE, WIDE),
    "wide, with a vertex in one edge": (
        Polygon([(-170, -60), (0, -60), (170, -60), (170, 60), (-170, 60)]),
        WIDE,
    ),
    "wide and clockwise, with a hole": (WIDE - box(0, 0, 10, 10),) * 2,
    "a full turn": (box(-180, -90, 180, -60, ccw=False),) * 2,
    "a hole on one side": (
        with_hole(CROSSING, box(-180, 2, -178, 4)),
        SPLIT - box(-180, 2, -178, 4),
    ),
    "a hole that crosses": (
        with_hole(CROSSING, box(178, 2, -178, 4)),
        SPLIT - box(178, 2, 180, 4) - box(-180, 2, -178, 4),
    ),
    "a band with a hole that crosses": (
        with_hole(box(-180, -20, 180, 20), CROSSING),
        box(-180, -20, 180, 20) - SPLIT,
    ),
    "around a pole": (ARCTIC, box(-180, 80, 180, 90)),
    "around a pole, westward": (ARCTIC.reverse(), box(-180, 80, 180, 90)),
    "around a pole, from -180 to 180": (
        Polygon([(lon, -70) for lon in range(-180, 181, 10)]),
        box(-180, -90, 180, -70),
    ),
    "a belt around a pole": (
        with_hole(ARCTIC, Polygon([(lon, 86) for lon in range(0, 360, 10)])),
        box(-180, 80, 180, 86),
    ),
}
"""Each shape, and the same on a plane from -180 to 180."""
every_shape = pytest.mark.parametrize(("shape", "plain"), SHAPES.values(), ids=SHAPES)
LON, LAT = (a.ravel() for a in np.meshgrid(np.arange(-179.0, 180, 2), np.arange(89.0, -90, -2)))


def kept_cells(mask, **settings):
    job = gb.GridJob(features="wrap", mask=mask, **settings)
    grid = job.grid()
    everything = slice(0, grid.y.size), slice(0, grid.x.size)
    kept = MaskCells(mask_rings(job.mask, 0, grid, None), 0, grid).touched(*everything)
    return kept.ravel(), *grid.window_lonlat(*everything)


def saved(folder, shape, name="layer.gpkg", crs=4326):
    frame([shape], crs, v=[7]).to_file(folder / name)
    return str(folder / name)


def looked_up(path, lon=LON, lat=LAT):
    return gb.encoder("region_lookup", path=path, columns="v").encode(lon=lon, lat=lat)[:, 0] == 7


@pytest.fixture(scope="module")
def world():
    return gb.GridJob(resolution=2, features="wrap").to_xarray().compute()


@pytest.fixture(scope="module")
def table():
    places = frame(shapely.points(LON, LAT))
    return gb.TableJob(places, features="wrap").to_xarray().compute()


@every_shape
def test_lookups_and_queries_agree(tmp_path, world, table, shape, plain):
    inside = shapely.intersects_xy(plain, LON, LAT)
    np.testing.assert_array_equal(looked_up(saved(tmp_path, shape)), inside)
    np.testing.assert_array_equal(table.geobatch.clip(shape).row, np.flatnonzero(inside))
    assert world.geobatch.clip(shape).wrap[0].count() == inside.sum()
    area = np.cos(np.radians(LAT[inside])).sum() * (2 * 111.195) ** 2
    assert world.geobatch.zonal_mean(shape).area_km2.item() == pytest.approx(area, rel=1e-3)


@every_shape
@pytest.mark.parametrize(
    "grid",
    [
        {"resolution": 1},
        {"resolution": 1, "bounds": (0, -90, 360, 90)},
        {"resolution": 2e5, "crs": 3857, "bounds": (-2e7, -2e7, 2e7, 2e7)},
    ],
)
def test_masks_agree(shape, plain, grid):
    kept, lon, lat = kept_cells(shape, **grid)
    lon = (lon + 180) % 360 - 180
    assert kept[shapely.intersects_xy(plain, lon, lat)].all()
    near = shapely.union_all([shifted(plain, east) for east in (-360, 0, 360)]).buffer(1.5)
    assert shapely.intersects_xy(near, lon[kept], lat[kept]).all()


@pytest.mark.parametrize("shape", [CROSSING, SPLIT])
@pytest.mark.parametrize("crs", [4326, 4269, 3832])
@pytest.mark.parametrize(
    "grid",
    [
        {"resolution": 0.7, "bounds": (170, -5, -170, 15)},
        {"resolution": 5e4, "crs": 32660, "bounds": (0, -3e5, 1.6e6, 1.4e6)},
    ],
)
def test_a_mask_may_cross_in_any_crs(shape, crs, grid):
    mask = geopandas.GeoSeries([shape], crs=4326).to_crs(crs)
    kept, lon, lat = kept_cells(mask, **grid)
    assert kept[shapely.intersects_xy(box(174, 0, 184, 10), lon % 360, lat)].all()
    assert shapely.intersects_xy(box(173, -1, 185, 11), lon[kept] % 360, lat[kept]).all()


def test_a_projected_mask_may_hold_a_pole():
    mask = geopandas.GeoSeries([shapely.Point(0, 0).buffer(1e6)], crs=3031)  # to 80.8° S
    kept, _, lat = kept_cells(mask, resolution=1)
    np.testing.assert_array_equal(kept, lat < -80)


def test_a_polygon_that_the_edge_of_a_map_tears_is_refused():
    with pytest.raises(InputError, match="crosses an edge or a pole"):
        kept_cells(box(-40, 0, -20, 10), resolution=5e5, crs=8859, bounds=(-2e7, -8e6, 2e7, 8e6))


def test_tiles_take_a_shape_as_one_however_it_is_written():
    whole = box(179.99, 10, 180.02, 10.01)
    split = MultiPolygon([box(179.99, 10, 180, 10.01), box(-180, 10, -179.98, 10.01)])
    expected = tiled(frame([whole]))
    for shape in (split, box(179.99, 10, -179.98, 10.01)):
        found = tiled(frame([shape]))
        assert list(found.tile_id) == list(expected.tile_id)
        assert (shapely.get_num_geometries(found.geometry) == 1).all()
        apart = shapely.symmetric_difference(found.geometry, expected.geometry)
        assert shapely.area(apart).max() < 20  # m²: long edges are divided at other places


def test_a_wide_box_fills_tiles_in_its_middle():
    found = tiled(frame([WIDE]), bounds=(5, 5, 5.01, 5.01))
    assert shapely.area(found.geometry).tolist() == pytest.approx([1e6] * len(found), abs=1)


@pytest.mark.parametrize("shape", [CROSSING, WIDE])
@pytest.mark.parametrize(
    "use", [looked_up, lambda path: kept_cells(path, resolution=2), lambda path: tiled(path)]
)
def test_a_shapefile_cannot_tell_which_way_a_box_goes(tmp_path, shape, use):
    with pytest.raises(InputError, match=r"shapefile.*split the polygon.*add a vertex"):
        use(saved(tmp_path, shape, "layer.shp"))


@pytest.mark.parametrize("shape", [Polygon(ISLAND), Polygon(ISLAND[::-1]), CIRCLE])
def test_a_ring_that_makes_sense_one_way_needs_no_orientation(tmp_path, shape):
    inside = shapely.intersects_xy(from_0_to_360(shape), LON % 360, LAT)
    for name in ("layer.shp", "layer.geojson"):
        np.testing.assert_array_equal(looked_up(saved(tmp_path, shape, name)), inside)


def test_a_ring_whose_orientation_fits_both_ways_is_refused():
    with pytest.raises(InputError, match="may cross the antimeridian or go the long way"):
        unwrapped(np.array([Polygon([(-170, 70), (0, 50), (170, 70)])]), WGS84)


def test_shapes_that_do_not_cross_are_left_alone():
    cap = Polygon([(-179.99, -90), (179.99, -90), (179.99, -80), (0, -70), (-179.99, -80)])
    equator, metres = LineString([(-180, 0), (180, 0)]), box(5e5, 0, 0, 1e5)
    shapes = np.array([SPLIT, box(-180, -90, 180, 90), cap, equator, metres, Polygon(), None])
    for before, after in zip(shapes, unwrapped(shapes, WGS84, "unoriented"), strict=True):
        assert before is after


def test_a_turn_in_grads_is_400(tmp_path):
    crossing, plain = box(195, 0, -195, 10), box(140, 0, -140, 10)  # 280 grads are 252 degrees
    assert unwrapped(np.array([crossing, plain]), GRADS).tolist() == [box(195, 0, 205, 10), plain]
    lon = np.array([177, 179, -174, -172, 0])  # grads count from Paris
    found = looked_up(saved(tmp_path, crossing, crs=GRADS), lon, np.full(5, 5))
    assert found.tolist() == [False, True, True, False, False]
    mask = geopandas.GeoSeries([crossing], crs=GRADS)
    kept, lon, _ = kept_cells(mask, resolution=1, bounds=(-180, 4, 180, 5))
    assert lon[kept].tolist() == [*np.arange(-179.5, -173), 177.5, 178.5, 179.5]
    job = gb.GridJob(resolution=1, crs=GRADS, bounds=(190, 0, -190, 10), features="wrap")
    area = job.to_xarray().geobatch.zonal_mean(mask).area_km2.item()
    assert area == pytest.approx((9 * 111.195) ** 2, rel=0.01)


def test_a_track_may_circle_the_earth_many_times():
    lon = np.arange(0, 2000, 7)
    [track] = unwrapped(np.array([LineString(np.c_[(lon + 180) % 360 - 180, 0 * lon])]), WGS84)
    assert track.length == lon[-1]
    assert np.abs(track.bounds).max() <= 360


def test_openstreetmap_rings_are_joined_across_the_antimeridian():
    outer, inner = MultiPolygon([CROSSING]), MultiPolygon([box(-179, 2, -178, 3)])
    assert _assemble(outer.wkb, inner.wkb, False).equals(box(174, 0, 184, 10) - box(181, 2, 182, 3))


@pytest.mark.parametrize(
    ("shape", "lon"),
    [
        (SPLIT, 179),
        (CROSSING, 179),
        (WIDE, 0),
        (LineString([(178, 0), (-176, 0)]), -179),
        (LineString([(178, 0), (180, 0), (-180, 0), (-176, 0)]), -179),
        (shapely.MultiPoint([(170, 0), (-160, 0)]), -175),
        (MultiPolygon([box(0, 0, 6, 1), box(356, 0, 360, 1)]), 1),
        (MultiPolygon([box(-180, -90, 180, -80), box(-10, -70, 10, -60)]), 0),
    ],
)
def test_a_centroid_lies_among_the_parts(shape, lon):
    assert centroids(np.array([shape, None]), None)[0].x == pytest.approx(lon)


def test_a_centroid_on_a_world_map_lies_among_the_parts():
    [point] = centroids(np.array([transformed(SPLIT, 4326, 3857)]), "EPSG:3857")
    assert transformed(point, 3857, 4326).coords[0] == pytest.approx((179, 5))
    polar = np.array([transformed(shapely.MultiPoint([(100, -50), (-100, -50)]), 4326, 3031)])
    assert centroids(polar, "EPSG:3031") == shapely.centroid(polar)


@given(seed=st.integers(0, 2**32), start=st.sampled_from([-180, 0]))
def test_moving_a_polygon_across_the_seam_keeps_its_area_and_centroid(seed, start):
    random = np.random.default_rng(seed)
    angles = (np.arange(9) + random.random(9)) * 2 * np.pi / 9
    star = random.uniform(3, 30, (9, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    plain = shifted(with_hole(Polygon(star), box(-1, -1, 1, 1)), start + random.uniform(-9, 9))
    wrapped = np.array([shapely.transform(plain, lambda xy: xy + (xy < (start, -90)) * (360, 0))])
    assert unwrapped(wrapped, WGS84)[0].area == pytest.approx(plain.area)
    assert centroids(wrapped, WGS84)[0].x % 360 == pytest.approx(plain.centroid.x % 360)
