import json
from pathlib import Path

import geopandas
import numpy as np
import pyarrow as pa
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

import geobatch as gb
from geobatch.errors import InputError, SettingsError

# Values from geo-encodings 1.0.4, in the cases where it does not round its reference points.
REFERENCE = np.load(Path(__file__).parents[1] / "reference" / "geo_encodings.npz")
CASES = json.loads(str(REFERENCE["cases"]))
GRID = {"region": (0, 0, 100, 100), "resolution": 10}


def mpp_by_shapely(encoder, shapes):
    points = shapely.points(*(axis.ravel() for axis in np.meshgrid(*encoder.axes)))
    rows = []
    for shape in shapes:
        distances = shapely.distance(shapely.get_parts(shape)[:, None], points)
        rows.append(np.exp(-distances.min(axis=0) / (encoder.scale or encoder.resolution)))
    return np.array(rows)


def div_by_shapely(encoder, shapes):
    x, y = (axis.ravel() for axis in np.meshgrid(*encoder.axes))
    cells = shapely.box(x, y, x + encoder.resolution, y + encoder.resolution)
    return np.array(
        [shapely.intersects(shapely.get_parts(s)[:, None], cells).any(0) for s in shapes]
    )


def random_shapes(seed, *, snap):
    """Shapes of every type in and around 0..100. Snapped ones touch the grid exactly."""
    random = np.random.default_rng(seed)

    def vertices(count):
        xy = random.uniform(-20, 120, (count, 2))
        return np.round(xy / 5) * 5 if snap else xy

    def polygon():
        hull = shapely.convex_hull(shapely.multipoints(vertices(7)))
        return hull.difference(shapely.box(*vertices(2).ravel()).buffer(0) & hull.buffer(-5))

    walk = shapely.linestrings(50 + random.normal(0, 2, (500, 2)).cumsum(axis=0))
    line = shapely.linestrings(vertices(4))
    parts = shapely.get_parts([polygon(), polygon()])
    return [
        shapely.points(vertices(1)[0]),
        shapely.multipoints(vertices(3)),
        line,
        walk,
        shapely.linearrings(vertices(4)),
        shapely.multilinestrings([line, shapely.linestrings(vertices(2))]),
        polygon(),
        shapely.multipolygons(parts),  # they overlap
        shapely.geometrycollections([*parts, line, shapely.points(vertices(1)[0])]),
    ]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("case", CASES)
def test_matches_the_published_code(case, dtype):
    settings = dict(CASES[case])
    shapes = shapely.from_wkt(REFERENCE[settings.pop("shapes")])
    values = gb.encoder(case[:3], dtype=dtype, **settings).encode(geometry=shapes)
    tolerance = 0 if case.startswith("div") else 1e-5 if dtype == "float32" else 1e-10
    np.testing.assert_allclose(values, REFERENCE[case], rtol=0, atol=tolerance)


@given(
    seed=st.integers(0, 10**6),
    snap=st.booleans(),
    origin=st.sampled_from([(0, 0), (583_000, 9_507_000), (-0.3, 0.7)]),
    resolution=st.sampled_from([5, 10, 7.3]),
    scale=st.sampled_from([None, 0.4, 2.3, 300]),
    center=st.booleans(),
)
def test_both_agree_with_shapely(seed, snap, origin, resolution, scale, center):
    shapes = shapely.transform(random_shapes(seed, snap=snap), lambda xy: xy + origin)
    grid = {"region": (*origin, origin[0] + 100, origin[1] + 90), "resolution": resolution}
    mpp, div = gb.encoder("mpp", scale=scale, center=center, **grid), gb.encoder("div", **grid)
    np.testing.assert_allclose(
        mpp.encode(geometry=shapes), mpp_by_shapely(mpp, shapes), rtol=0, atol=1e-5
    )
    np.testing.assert_array_equal(div.encode(geometry=shapes), div_by_shapely(div, shapes))


def test_float16_is_float32_rounded():
    shapes = random_shapes(2, snap=False)
    single, half = (gb.encoder("mpp", dtype=dtype, **GRID) for dtype in ("float32", "float16"))
    expected = single.encode(geometry=shapes).astype(np.float16)
    np.testing.assert_array_equal(half.encode(geometry=shapes), expected, strict=True)


def test_a_segment_whose_ends_are_far_away_stays_exact():
    line = [shapely.linestrings([(-3e6, -4e6 + 17), (3e6, 4e6 + 17)])]
    mpp = gb.encoder("mpp", **GRID)
    np.testing.assert_allclose(mpp.encode(geometry=line), mpp_by_shapely(mpp, line), atol=1e-6)


def test_a_long_coastline():
    angles = np.linspace(0, 2 * np.pi, 100_000)
    radii = 35 + 10 * np.sin(9 * angles) + 2 * np.sin(700 * angles)
    island = [shapely.polygons(50 + radii[:, None] * np.c_[np.cos(angles), np.sin(angles)])]
    mpp, div = gb.encoder("mpp", **GRID), gb.encoder("div", **GRID)
    np.testing.assert_allclose(mpp.encode(geometry=island), mpp_by_shapely(mpp, island), atol=1e-5)
    np.testing.assert_array_equal(div.encode(geometry=island), div_by_shapely(div, island))


def test_reference_points_are_not_rounded():
    mpp = gb.encoder("mpp", region=(-74.13, 40.62, -73.83, 40.92), resolution=0.03)
    values = mpp.encode(geometry=shapely.Point(-74.10, 40.62))
    np.testing.assert_allclose(values[0, :3], np.exp([-1, 0, -1]), atol=1e-6)


@pytest.mark.parametrize(
    "convert",
    [
        geopandas.GeoSeries,
        shapely.to_wkb,
        lambda shapes: shapely.force_3d(shapes, 7),
        lambda shapes: shapely.to_wkb(shapes, byte_order=0),
        lambda shapes: shapely.to_wkb(shapely.force_3d(shapes, 7), flavor="iso"),
        lambda shapes: shapely.to_wkb(shapely.set_srid(shapes, 32618), include_srid=True),
        lambda shapes: pa.array(shapely.to_wkb([shapes[0], *shapes]))[1:],
        lambda shapes: pa.chunked_array([shapely.to_wkb(shapes[:4]), shapely.to_wkb(shapes[4:])]),
        lambda shapes: [*shapes[:4], *shapely.to_wkb(shapes[4:])],
    ],
)
def test_every_form_of_input_gives_the_same(convert):
    nested = "GEOMETRYCOLLECTION (POINT EMPTY, GEOMETRYCOLLECTION (MULTIPOINT (1 2, 30 40)))"
    shapes = np.array([*random_shapes(1, snap=False), shapely.from_wkt(nested), None])
    mpp = gb.encoder("mpp", **GRID)
    np.testing.assert_array_equal(mpp.encode(geometry=convert(shapes)), mpp.encode(geometry=shapes))


@pytest.mark.parametrize("name", ["mpp", "div"])
@pytest.mark.parametrize("convert", [np.asarray, shapely.to_wkb])
def test_empty_shapes_are_zero_and_missing_ones_nan(name, convert):
    encoder = gb.encoder(name, **GRID)
    empty = [shapely.Point(), shapely.LineString(), shapely.Polygon(), shapely.MultiPolygon()]
    shapes = [*empty, None, shapely.LineString([(0, 0), (np.inf, 1)]), shapely.Point(5, 5)]
    values = encoder.encode(geometry=convert(shapes))
    assert not values[:4].any()
    assert np.isnan(values[4:6]).all()
    assert values[6].max() > 0
    assert encoder.encode(geometry=[]).shape == (0, encoder.width)


@pytest.mark.parametrize(
    "geometry", [["POINT (1 2)"], [1.5], [b"no shape"], [shapely.box(0, 0, 1, 1).wkb[:-9]]]
)
def test_what_is_no_shape_is_refused(geometry):
    with pytest.raises(InputError, match="WKB"):
        gb.encoder("mpp", **GRID).encode(geometry=geometry)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"region": (0, 0, 0, 5), "resolution": 1}, "no area"),
        ({"region": (0, 0, 1e7, 1e7), "resolution": 1e-3}, "coarser"),
        ({"region": (0, 0, 1, 1), "resolution": 50}, "too coarse"),
    ],
)
def test_a_useless_grid_is_refused(settings, message):
    with pytest.raises(SettingsError, match=message):
        gb.encoder("div", **settings)
