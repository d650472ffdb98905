import numpy as np
import pyproj
import pytest
import shapely
from hypothesis import example, given, settings
from hypothesis import strategies as st

from geobatch.errors import InputError, SettingsError
from geobatch.geometry.flat import Wkb, to_wkb
from geobatch.geometry.repair import simple_parts
from geobatch.jobs.tiles import TileJob
from geobatch.kernels.shapes_checks import surely_valid
from geobatch.places.tiling import projecting
from geobatch.places.tiling.clipping import clip_to_squares
from tests.maps import UTM, X0, Y0, frame, in_degrees, tiled, transformed


def tangles(random, count, *, grid):
    """Lines and rings between random points. On a coarse grid they touch in every way."""
    owners = np.repeat(np.arange(count), random.integers(3, 8, count))
    xy = random.uniform(-4, 12, (len(owners), 2))
    xy = np.round(xy / grid) * grid
    rings = shapely.polygons(shapely.linearrings(xy, indices=owners))
    return np.concatenate([shapely.linestrings(xy, indices=owners), rings])


def same_shapes(ours, theirs, tolerance):
    close = shapely.hausdorff_distance(ours, theirs) <= tolerance
    slack = tolerance * (1 + shapely.length(theirs))
    return close & (np.abs(shapely.area(ours) - shapely.area(theirs)) <= slack)


@given(seed=st.integers(0, 10**6), grid=st.sampled_from([4, 1, 1e-6]))
def test_the_quick_check_never_passes_an_invalid_shape(seed, grid):
    shapes = tangles(np.random.default_rng(seed), 200, grid=grid)
    wkb, sure = Wkb(to_wkb(shapes)), np.empty(len(shapes), bool)
    surely_valid(wkb.flat.paths, wkb.headers()[0], sure)
    assert shapely.is_valid(shapes[sure]).all()
    if grid < 1:
        np.testing.assert_array_equal(sure, shapely.is_valid(shapes))


@given(seed=st.integers(0, 10**6), grid=st.sampled_from([2, 3, 1, 1e-6]))
@example(seed=43, grid=3)  # an edge through a corner
def test_clipping_agrees_with_an_intersection(seed, grid):
    shapes = tangles(np.random.default_rng(seed), 60, grid=grid)
    shapes = shapely.make_valid(shapes, method="structure", keep_collapsed=False)
    shapes = shapes[~shapely.is_empty(shapes)]
    expected = shapely.intersection(shapes, shapely.box(0, 0, 8, 8))
    measure = np.where(shapely.area(shapes) > 0, shapely.area(expected), shapely.length(expected))
    kept, wkb = clip_to_squares(to_wkb(shapes), np.zeros((len(shapes), 2)), 8)
    pieces = shapely.from_wkb(wkb.to_numpy(zero_copy_only=False))
    assert set(np.flatnonzero(measure > 1e-9)) <= set(kept)
    assert shapely.is_valid(pieces).all()
    for piece, shape, whole in zip(pieces, shapes[kept], expected[kept], strict=True):
        parts = shapely.get_parts(whole)
        parts = parts[shapely.get_dimensions(parts) == shapely.get_dimensions(shape)]
        assert shapely.get_dimensions(piece) == shapely.get_dimensions(shape)
        if piece.length > 1e-6:
            assert same_shapes(piece, shapely.union_all(parts), 1e-9)


def own_box(code):
    if code % 100 == 61:
        return (-180, 84, 180, 90) if code < 32700 else (-180, -90, 180, -80)
    west = code % 100 * 6 - 186
    return (west, 0, west + 6, 84) if code < 32700 else (west, -80, west + 6, 0)


@pytest.mark.parametrize(
    ("lon", "lat", "codes"),
    [
        (12, 47, {32632, 32633}),
        (6, 0, {32631, 32632, 32731, 32732}),
        (180, -17, {32760, 32701}),
        (180, 84, {32660, 32601, 32661}),
        (33, -80, {32736, 32761}),
        (0, 90, {32661}),
        (0, -90, {32761}),
    ],
)
@pytest.mark.parametrize("in_lonlat", [False, True])
def test_nothing_is_lost_at_a_seam(lon, lat, codes, in_lonlat):
    local = f"+proj=aeqd +lon_0={lon} +lat_0={lat} +datum=WGS84"
    random = np.random.default_rng(0)
    disc = shapely.Point(130, 70).buffer(2100, quad_segs=200)
    lake = disc - shapely.Point(-900, 800).buffer(300, quad_segs=50)
    road = shapely.segmentize(shapely.LineString([(-2400, -1510), (2300, 400), (-70, 2200)]), 5)
    shapes = np.array([lake, road, *shapely.points(random.uniform(-2500, 2500, (150, 2)))])
    table = tiled(frame(transformed(shapes, local, 4326)) if in_lonlat else frame(shapes, local))
    assert set(table.tile_crs) == {f"EPSG:{code}" for code in codes}
    assert table.tile_lon.between(-180, 180).all()
    for code in codes:
        moved = transformed(shapes, local, code)
        west, south, east, north = shapely.total_bounds(moved) // 1000 * 1000
        x0, y0 = np.mgrid[west : east + 1 : 1000, south : north + 1 : 1000].reshape(2, -1)
        squares = shapely.box(x0, y0, x0 + 1000, y0 + 1000)
        edges = shapely.segmentize(shapely.buffer(squares, -0.01), 10)
        xy, owners = shapely.get_coordinates(transformed(edges, code, 4326), return_index=True)
        own = np.unique(owners[shapely.intersects_xy(shapely.box(*own_box(code)), xy)])
        tiles, rows = shapely.STRtree(moved).query(squares[own], predicate="intersects")
        tiles = own[tiles]
        found = table[table.tile_crs == f"EPSG:{code}"]
        found = found.set_index(["tile_x0", "tile_y0", "source_id"]).geometry
        names = [(x0[t], y0[t], f"frame/{row}") for t, row in zip(tiles, rows, strict=True)]
        assert sorted(found.index) == sorted(names)
        for name, piece in zip(names, moved[rows] & squares[tiles], strict=True):
            piece = shapely.transform(piece, lambda xy, name=name: xy - name[:2])
            assert found[name].area == pytest.approx(piece.area, abs=50), name
            assert found[name].buffer(0.1).covers(piece), name


@settings(max_examples=8)
@given(lon=st.floats(-180, 180), lat=st.floats(-89.9, 89.9))
def test_tiles_are_true_metres_anywhere(lon, lat):
    end = pyproj.Geod(ellps="WGS84").fwd(lon, lat, 60, 1)[:2]
    step = frame([shapely.LineString([(lon, lat), end])])
    table = tiled(step).assign(length=lambda table: shapely.length(table.geometry))
    assert table.groupby("tile_crs")["length"].sum().max() == pytest.approx(1, rel=0.007)


def test_longitudes_may_run_from_0_to_360():
    shapes = np.array([shapely.box(-74.01, 40.7, -73.995, 40.71), shapely.Point(-70, 40)])
    east = shapely.transform(shapes, lambda xy: np.add(xy, (360, 0)))
    table, expected = tiled(frame(east)), tiled(frame(shapes))
    assert list(table.tile_id) == list(expected.tile_id)
    assert same_shapes(table.geometry, expected.geometry, 1e-5).all()


@pytest.mark.parametrize(
    ("shape", "crs", "bounds"),
    [
        (shapely.box(-180, -90, 180, 90), 4326, (179.99, -0.01, -179.99, 0.01)),
        (shapely.box(-180, -90, 180, -60), 4326, (-180, -90, 180, -89.98)),
        (shapely.box(-100, 10, 100, 70), 4326, (5.99, 50, 6.01, 50.01)),
        (shapely.Point(0, 0).buffer(3e6), 3031, (-180, -90, 180, -89.98)),
        (shapely.Point(0, 0).buffer(3e6), 3031, (179.98, -70, -179.98, -69.99)),
    ],
)
def test_a_continent_fills_the_tiles_within_bounds(shape, crs, bounds):
    table = tiled(frame([shape], crs), bounds=bounds)
    assert 4 <= len(table) == table.attrs["tiles"] < 40
    assert shapely.area(table.geometry).tolist() == pytest.approx([1e6] * len(table), abs=1)
    assert np.min(list(table.mpp)) == 1


def test_a_continent_without_bounds_is_refused():
    with pytest.raises(InputError, match="about 37 million tiles"):
        TileJob(frame([shapely.box(0, 0, 60, 60)])).plan()


def test_a_large_shape_is_cut_in_steps_without_loss():
    angles = np.linspace(0, 2 * np.pi, 3000)
    radii = 14e3 + 4e3 * np.sin(7 * angles) + 900 * np.sin(131 * angles)
    xy = (X0, Y0) + radii[:, None] * np.c_[np.cos(angles), np.sin(angles)]
    lake = shapely.Polygon(xy[:-1]) - shapely.box(X0, Y0, X0 + 2000, Y0 + 3000)
    table = tiled(frame([lake, lake.exterior], UTM), tile_size=500, resolution=250)
    areas, lines = (table.geometry[table.source_id == f"frame/{row}"] for row in range(2))
    assert shapely.area(areas).sum() == pytest.approx(lake.area)
    assert shapely.length(lines).sum() == pytest.approx(lake.exterior.length)
    assert shapely.is_valid(table.geometry).all()


def test_long_edges_bend_and_are_taken_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(projecting, "_MOST_GAINED", 30)
    parallels = [shapely.LineString([(8.5, lat), (9.5, lat)]) for lat in (60, 61, 62)]
    table = tiled(frame(parallels), tile_size=20_000)
    for row in table.itertuples():
        middle = shapely.get_coordinates(row.geometry.centroid) + np.array(
            [row.tile_x0, row.tile_y0]
        )
        lat = transformed(shapely.points(middle[0]), UTM, 4326).y
        assert lat == pytest.approx(60 + int(row.source_id[-1]), abs=1e-4)  # a chord is 1e-3 off
    assert table.source_id.nunique() == 3


def test_shapes_on_the_edges_of_tiles_count_once():
    corner, edge = shapely.Point(X0, Y0), shapely.LineString([(X0, Y0), (X0, Y0 + 1000)])
    shapes = frame([corner, edge, shapely.box(X0, Y0, X0 + 1000, Y0 + 1000)], UTM)
    for given_as in (shapes, shapes.to_crs(4326)):
        assert list(tiled(given_as).tile_id) == ["32632_540000_5220000"] * 3


def test_odd_shapes_are_repaired_or_counted():
    shapes = in_degrees(
        shapely.from_wkt(
            [
                "POLYGON ((900 100, 1100 300, 1100 100, 900 300, 900 100))",
                "MULTIPOLYGON (((1 1, 9 1, 9 9, 1 9, 1 1)), ((5 1, 13 1, 13 9, 5 9, 5 1)))",
                "GEOMETRYCOLLECTION (POINT (5 5), LINESTRING (900 5, 1100 5))",
                "MULTIPOINT (5 5, 5005 5)",
                "POLYGON ((5 5, 6 6, 5 5, 5 5))",
                "LINESTRING (5 5, 5 5)",
                "POLYGON EMPTY",
            ]
        )
    )
    table = tiled(frame([*shapes, shapely.LineString([(9, 47), (np.inf, 47)])]))
    assert [name[-1] for name in table.source_id] == list("0123023")
    assert shapely.area(table.geometry[:2]).tolist() == pytest.approx([10_000, 96], abs=0.1)
    assert table.geometry[2].geom_type == "GeometryCollection"
    assert {key: value for key, value in table.attrs.items() if ": " in key} == {
        "dropped: missing or empty shapes": 1,
        "dropped: shapes with coordinates that are not on Earth": 1,
        "dropped: shapes with no length or area": 2,
        "repaired: invalid shapes": 2,
    }


@pytest.mark.parametrize("east", [9.014, 9.1])
@pytest.mark.parametrize(
    "text",
    [
        "GEOMETRYCOLLECTION (GEOMETRYCOLLECTION (POINT EMPTY), LINESTRING (9 47, {} 47))",
        "GEOMETRYCOLLECTION (POLYGON EMPTY, MULTIPOINT (EMPTY, (9 46)), POINT ({} 47))",
        "MULTILINESTRING (EMPTY, (9 47, {} 47))",
        "MULTIPOLYGON (EMPTY, ((9 47, {} 47, 9 47.001, 9 47)))",
        "MULTIPOINT (EMPTY, (9 47), ({} 47))",
    ],
)
def test_empty_members_change_nothing(text, east):
    shape = shapely.from_wkt(text.format(east))
    table, expected = (
        tiled(frame([one])) for one in (shape, shapely.union_all(simple_parts(shape)))
    )
    np.testing.assert_allclose(list(table.mpp), list(expected.mpp), rtol=0, atol=1e-6)


def test_a_crs_lays_out_one_grid():
    points = frame(shapely.points([(11.9999, 50), (12.0001, 50), (-70, -50)]))
    table = tiled(points, crs=3035)
    x, y = pyproj.Transformer.from_crs(4326, 3035, always_xy=True).transform(12, 50)
    assert list(table.tile_id) == [f"3035_{x // 1000:.0f}000_{y // 1000:.0f}000"] * 2
    assert table.attrs["dropped: shapes outside the bounds or the CRS"] == 1
    with pytest.raises(SettingsError, match=r"1,000 m would be 64[0-9] m on the ground"):
        tiled(points[:2], crs=3857)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"crs": 2263}, "US survey foot"),
        ({"crs": 4326}, "degree"),
        ({"stride": 2000}, "stride must be from 50 to 1000"),
        ({"resolution": 0.01}, "resolution must be from"),
        ({"bounds": (540e3, 5220e3, 541e3, 5221e3)}, "not degrees"),
        ({"tile_size": 0.01}, "in metres"),
        ({"tilesize": 500}, "Did you mean 'tile_size'"),
    ],
)
def test_bad_settings_are_refused(given, message):
    with pytest.raises(SettingsError, match=message):
        TileJob("town.osm.pbf", **given)
