"""`neighbours` and `distance`, against judges that look at everything."""

import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

import geobatch as gb
from geobatch.coordinates import EARTH_RADIUS_KM
from geobatch.errors import InputError, SettingsError
from tests.maps import frame, transformed

RADIUS = EARTH_RADIUS_KM * 1000
STATS = ["mean", "median", "std", "min", "max", "weighted_mean"]
AREAS = {
    "globe": (-180, -90, 180, 90),
    "city": (4.8, 52.3, 4.9, 52.4),
    "pole": (-180, 89.9, 180, 90),
    "seam": (179.9, -0.1, 180.1, 0.1),
}


def places(area, count, random):
    lon, lat = random.uniform(AREAS[area][:2], AREAS[area][2:], (count, 2)).T
    return (lon + 180) % 360 - 180, lat.copy()


def metres(lon, lat, lons, lats):
    lon, lat, lons, lats = map(np.radians, (lon, lat, lons, lats))
    half = (
        np.sin((lats - lat) / 2) ** 2 + np.cos(lat) * np.cos(lats) * np.sin((lons - lon) / 2) ** 2
    )
    return 2 * RADIUS * np.arcsin(np.sqrt(half))


def summary(values, distances):
    found = []
    for column in values.T:
        known = ~np.isnan(column)
        some, weights = column[known], 1 / np.maximum(distances[known], 1)
        stats = [np.mean, np.median, np.std, np.min, np.max, lambda x, w=weights: x @ w / w.sum()]
        found += [stat(some) if len(some) else np.nan for stat in stats]
    return found


def judge(lon, lat, table, ks, radius, own=None):
    distances = metres(lon, lat, table.lon.values, table.lat.values)
    order = [
        row for row in np.argsort(distances, kind="stable") if row != own and distances[row] >= 0
    ]
    values, distances, found = table[["a", "b"]].values[order], distances[order], []
    for k in ks:
        found += [
            *summary(values[:k], distances[:k]),
            distances[k - 1] if k <= len(order) else np.nan,
        ]
    return found + summary(values[distances <= radius], distances[distances <= radius])


def points(area, count, distinct, seed):
    random = np.random.default_rng(seed)
    lon, lat = np.array(places(area, distinct, random))[:, random.integers(distinct, size=count)]
    a, b = random.normal(size=(2, count))
    b[random.random(count) < 0.4], lon[1::17] = np.nan, np.nan
    return pd.DataFrame({"lon": lon, "lat": lat, "a": a, "b": b})


@given(
    st.sampled_from([*AREAS]),
    st.integers(1, 700),
    st.sampled_from([1, 5, 10_000]),
    st.lists(st.sampled_from([1, 3, 20, 300]), min_size=1, max_size=2, unique=True),
    st.integers(0, 99),
)
def test_neighbours_agree_with_a_look_at_every_point(area, count, distinct, ks, seed):
    table, radius = points(area, count, distinct, seed), 3e6 if area == "globe" else 2500
    settings = {"k": ks, "radii": radius, "values": ["a", "b"], "stats": STATS, "dtype": "float64"}
    encoder = gb.encoder("neighbours", **settings)
    own = encoder.fit_encode(**table)
    for row in range(0, count, 29):
        expected = judge(table.lon[row], table.lat[row], table, ks, radius, row)
        expected = np.nan if np.isnan(table.lon[row]) else expected
        np.testing.assert_allclose(own[row], expected, rtol=1e-6, atol=1e-6)
    lon, lat = np.hstack([places(one, 6, np.random.default_rng(seed)) for one in (area, "globe")])
    expected = [judge(*place, table, ks, radius) for place in zip(lon + 1e-3, lat, strict=True)]
    values = encoder.fit(**table).encode(lon=lon + 1e-3, lat=lat)
    np.testing.assert_allclose(values, expected, rtol=1e-6, atol=1e-6)


def test_neighbours_are_the_same_in_a_job_from_a_file_and_on_a_grid(tmp_path):
    table = points("city", 3000, 2000, 0)
    table.to_csv(file := tmp_path / "points.csv", index=False)
    encoder = gb.encoder("neighbours", k=[2, 9], values=["b", "lat"], stats="median")
    expected, features = encoder.fit_encode(**table[["lon", "lat", "b"]]), {"own": encoder}
    features["file"] = encoder.replace(path=file)
    stored = gb.TableJob(file, features=features, keep=[], block_size=2**13).run(
        tmp_path / "out.zarr"
    )
    np.testing.assert_allclose(stored.own, expected, rtol=1e-5)
    np.testing.assert_array_equal(stored.file, stored.own)
    assert gb.verify(tmp_path / "out.zarr")
    fitted = stored.geobatch.encoder("own")
    grid = gb.GridJob(resolution=0.05, bounds=AREAS["city"], features={"n": fitted}).to_xarray()
    np.testing.assert_array_equal(
        grid.n[:, 0, 1], fitted.encode(lon=grid.lon[1:], lat=grid.lat[:1])[0]
    )


def test_the_target_is_cross_fitted_by_blocks():
    """Each station has a level of its own, which only a leak could tell."""
    random = np.random.default_rng(0)
    lon, lat = np.repeat(places("city", 200, random), 10, axis=1)
    table, y = pd.DataFrame({"lon": lon, "lat": lat}), random.normal(size=200).repeat(10)
    step = gb.interop.EncoderTransformer(gb.encoder("neighbours", k=5, target=True))
    assert abs(np.corrcoef(step.fit_transform(table, y)[:, 0], y)[0, 1]) < 0.25
    np.testing.assert_allclose(step.transform(table)[:, 0], y, atol=1e-6)
    assert np.corrcoef(step.fit_transform(table, lon)[:, 0], lon)[0, 1] > 0.9
    assert step.get_feature_names_out().tolist() == ["target_mean_k5", "distance_k5"]
    with pytest.raises(InputError, match="needs y"):
        step.fit(table)


def test_rows_without_a_target_are_new_places():
    random = np.random.default_rng(0)
    lon, lat = places("city", 400, random)
    y = np.where(known := random.random(400) < 0.2, random.normal(size=400), np.nan)
    encoder = gb.encoder("neighbours", k=5, target=True)
    together = encoder.fit_encode(lon=lon, lat=lat, target=y)
    train = {"lon": lon[known], "lat": lat[known], "target": y[known]}
    np.testing.assert_array_equal(together[known], encoder.fit_encode(**train))
    new = encoder.fit(**train).encode(lon=lon[~known], lat=lat[~known])
    np.testing.assert_array_equal(together[~known], new)
    with pytest.raises(InputError, match="no row with a place has one"):
        encoder.fit(lon=lon, lat=lat, target=y * np.nan)


def test_neighbours_name_mistakes():
    table = points("city", 9, 9, 0).assign(name="x")
    with pytest.raises(InputError, match="needs numbers, but 'name' holds"):
        gb.encoder("neighbours", path=table, values="name").resolved()
    with pytest.raises(SettingsError, match="use radial_counts"):
        gb.encoder("neighbours", radii=100)
    with pytest.raises(SettingsError, match="values would change nothing"):
        gb.encoder("neighbours").fit(lon=[0], lat=[0]).replace(values="a")


def shapes_in(area, random):
    west, south, east, north = AREAS[area]
    corners = random.uniform((west, south), (west + (east - west) * 0.7, north), (4, 3, 2))
    ring = shapely.buffer(shapely.convex_hull(shapely.multipoints(corners[0])), 0)
    hole = shapely.buffer(ring.centroid, (north - south) / 50)
    return [ring - hole, shapely.linestrings(corners[1]), shapely.multipoints(corners[2])]


def nearest_metres(lon, lat, shape, crs):
    """Walk along every edge in small steps, and then in smaller ones around the best."""
    best = np.inf
    for part in shapely.get_parts(shape.boundary if shape.area else shape):
        xy = shapely.get_coordinates(part)
        for start, end in zip(xy, xy[1:] if len(xy) > 1 else xy, strict=False):
            low, high = 0, 1
            for _ in range(3):
                shares = np.linspace(low, high, 400)
                walk = start + shares[:, None] * (end - start)
                if crs != 4326:
                    walk = shapely.get_coordinates(
                        transformed(shapely.multipoints(walk), crs, 4326)
                    )
                at = (found := metres(lon, lat, *walk.T)).argmin()
                low, high = shares[max(at - 1, 0)], shares[min(at + 1, 399)]
            best = min(best, found[at])
    return best


@given(
    st.sampled_from([*AREAS, "projected"]),
    st.sampled_from(["shape", "boundary"]),
    st.integers(0, 99),
)
def test_distance_agrees_with_a_walk_along_every_edge(area, to, seed):
    crs, area = (32631, "city") if area == "projected" else (4326, area)
    random = np.random.default_rng(seed)
    shapes, (lon, lat) = shapes_in(area, random), places(area, 4, random)
    at = shapely.points(np.where((area == "seam") & (lon < 0), lon + 360, lon), lat)
    if crs != 4326:
        shapes, at = transformed(shapes, 4326, crs), transformed(at, 4326, crs)
    layer = frame(shapes, crs, kind=["a", "b", "c"])
    encoder = gb.encoder("distance", path=layer, category="kind", to=to, dtype="float64")
    expected = np.array(
        [
            [nearest_metres(*one, shape, crs) for shape in shapes]
            for one in zip(lon, lat, strict=True)
        ]
    )
    expected[:, 0] *= ~(shapely.contains(shapes[0], at) & (to == "shape"))
    np.testing.assert_allclose(encoder.encode(lon=lon, lat=lat), expected, rtol=0, atol=1)
    assert encoder.feature_names == ["to_a", "to_b", "to_c"]


def test_a_cut_at_the_antimeridian_or_a_pole_is_no_boundary():
    fiji = shapely.multipolygons([shapely.box(178, -1, 180, 1), shapely.box(-180, -1, -178, 1)])
    layer = frame([fiji, shapely.box(-180, -90, 180, -80), shapely.box(170, 40, 180, 50)])
    found = gb.encoder("distance", path=layer, to="boundary").encode(
        lon=[179.9, 180, 179.9], lat=[0, -89, 45]
    )
    expected = [metres(0, 0, 0, 1), metres(0, 0, 0, 9), metres(179.9, 45, 180, 45)]
    np.testing.assert_allclose(found[:, 0], expected, rtol=1e-4)


EXTRACT = """<osm version="0.6">
<node id="1" lon="0" lat="0"><tag k="amenity" v="cafe"/></node>
<node id="2" lon="0.01" lat="-1"/><node id="3" lon="0.01" lat="1"/>
<way id="1"><nd ref="2"/><nd ref="3"/><tag k="highway" v="motorway"/></way>
</osm>"""


def test_an_extract_is_read_by_its_classes(tmp_path):
    (file := tmp_path / "town.osm").write_text(EXTRACT)
    place, classes = {"lon": [0.002], "lat": [0]}, ["food_and_drink", "motorway", "lake"]
    distances = gb.encoder("distance", path=file, categories=classes).encode(**place)
    np.testing.assert_allclose(distances[0], [*metres(0.002, 0, [0, 0.01], 0), np.nan], rtol=1e-5)
    counts = gb.encoder("radial_counts", path=file, categories=classes, radii=[500, 1000])
    assert counts.encode(**place).tolist() == [[1, 1, 0, 1, 0, 0]]
    own = {"cafe": {"rules": [{"tags": {"amenity": "cafe"}, "shapes": "point"}]}}
    job = gb.GridJob(resolution=45, features=gb.encoder("distance", path=file, classes=own))
    assert job.run(tmp_path / "out.zarr").distance_feature.values.tolist() == ["to_cafe"]
