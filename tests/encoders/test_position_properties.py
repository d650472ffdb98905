"""What every continuous position encoder promises, whatever its settings."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import geobatch as gb
from geobatch.errors import SettingsError

SPHERE_FAMILY = ["sphere_c", "sphere_c_plus", "sphere_m", "sphere_m_plus", "dfs"]
NAMES = ["direct", "cartesian3d", "wrap", "space2vec_grid", "space2vec_theory", *SPHERE_FAMILY]
NAMES += ["spherical_harmonics"]

longitudes = st.sampled_from([-180.0, 180.0, 0.0, 90.0, 359.5]) | st.floats(-360, 360)
latitudes = st.sampled_from([-90.0, 90.0, 0.0]) | st.floats(-90, 90)
points = st.lists(st.tuples(longitudes, latitudes), max_size=50).map(
    lambda pairs: np.reshape(pairs, (-1, 2)).T
)
every_encoder = pytest.mark.parametrize("name", NAMES)


@st.composite
def encoders(draw, name):
    fields = gb.encoders.encoder_class(name).model_fields
    settings = {
        key: draw(st.sampled_from(fields[key].annotation.__args__)) for key in ("variant", "dtype")
    }
    settings |= {
        key: draw(st.integers(1, 35)) for key in fields.keys() & {"frequencies", "degrees"}
    }
    return gb.encoder(name, **settings)


@every_encoder
@given(data=st.data(), lon=st.lists(longitudes, max_size=20), lat=st.lists(latitudes, max_size=20))
def test_a_grid_equals_its_points(name, data, lon, lat):
    encoder = data.draw(encoders(name))
    xs, ys = np.meshgrid(lon, lat)
    expected = encoder.encode(lon=xs.ravel(), lat=ys.ravel())
    grid = encoder.encode_grid(lon=lon, lat=lat)
    assert (grid.shape, grid.dtype) == ((encoder.width, len(lat), len(lon)), encoder.dtype)
    tolerance = encoder.tolerance * float(np.abs(expected).max(initial=0))
    np.testing.assert_allclose(grid.reshape(encoder.width, -1).T, expected, rtol=0, atol=tolerance)


@every_encoder
@given(data=st.data(), lonlat=points, cut=st.integers(0, 50))
def test_chunking_changes_no_bit(name, data, lonlat, cut):
    encoder, (lon, lat) = data.draw(encoders(name)), lonlat
    parts = np.s_[:cut], np.s_[cut:]
    rows = [encoder.encode(lon=lon[part], lat=lat[part]) for part in parts]
    np.testing.assert_array_equal(np.concatenate(rows), encoder.encode(lon=lon, lat=lat))
    lat = lat[:5]
    blocks = [[encoder.encode_grid(lon=lon[x], lat=lat[y]) for x in parts] for y in parts]
    np.testing.assert_array_equal(np.block(blocks), encoder.encode_grid(lon=lon, lat=lat))


@pytest.mark.parametrize(("columns", "rows"), [(20_000, 2), (3, 3000)])
def test_a_grid_of_many_windows_equals_its_points(columns, rows):
    encoder = gb.encoder("spherical_harmonics")
    lon, lat = np.linspace(-180, 180, columns), np.linspace(90, -90, rows)
    xs, ys = np.meshgrid(lon, lat)
    grid = encoder.encode_grid(lon=lon, lat=lat).reshape(encoder.width, -1)
    np.testing.assert_allclose(grid.T, encoder.encode(lon=xs.ravel(), lat=ys.ravel()), atol=1e-6)


@pytest.mark.parametrize("degrees", [1, 2, 17, 40])
def test_harmonics_are_orthonormal(degrees):
    # Gauss-Legendre in latitude and even steps in longitude integrate these products exactly.
    heights, weights = np.polynomial.legendre.leggauss(degrees)
    lon = np.linspace(-180, 180, 2 * degrees, endpoint=False)
    encoder = gb.encoder("spherical_harmonics", degrees=degrees, dtype="float64")
    values = encoder.encode_grid(lon=lon, lat=np.degrees(np.arcsin(heights)))
    values = (values * np.sqrt(weights * np.pi / degrees)[:, None]).reshape(degrees**2, -1)
    np.testing.assert_allclose(values @ values.T, np.eye(degrees**2), rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", [*SPHERE_FAMILY, "wrap", "cartesian3d", "spherical_harmonics"])
@given(lat=latitudes)
def test_the_defaults_have_no_seam(name, lat):
    west, east = gb.encoder(name).encode(lon=[180 - 1e-10, -180 + 1e-10], lat=[lat, lat])
    np.testing.assert_allclose(west, east, rtol=0, atol=1e-6)


@given(frequencies=st.integers(1, 64), min_radius=st.floats(1e-6, 1), max_radius=st.floats(1, 400))
def test_seamless_frequencies_are_whole_and_distinct(frequencies, min_radius, max_radius):
    encoder = gb.encoder(
        "sphere_c", frequencies=frequencies, min_radius=min_radius, max_radius=max_radius
    )
    cycles = np.pi * 6371.0088 / encoder.feature_lengths_km[::3]
    np.testing.assert_allclose(cycles, np.maximum(np.rint(cycles), 1))
    assert (np.diff(np.rint(cycles)) < 0).all()
    np.testing.assert_array_equal(*encoder.encode(lon=[-180, 180], lat=[12.3, 12.3]))


def test_published_frequencies_do_jump():
    west, east = gb.encoder("sphere_m", variant="published").encode(lon=[180, -180], lat=[0, 0])
    assert np.abs(west - east).max() > 1


@pytest.mark.parametrize("name", ["cartesian3d", "spherical_harmonics"])
@given(data=st.data(), lon=longitudes, pole=st.sampled_from([-90, 90]))
def test_a_pole_is_one_place(name, data, lon, pole):
    np.testing.assert_array_equal(*data.draw(encoders(name)).encode(lon=[0, lon], lat=[pole] * 2))


def test_harmonics_near_the_poles_are_finite_and_never_subnormal():
    lat = 90 - np.geomspace(1e-12, 20, 30)
    values = gb.encoder("spherical_harmonics", degrees=300).encode(lon=lat, lat=lat)
    assert np.isfinite(values).all()
    assert np.abs(values[values != 0]).min() >= np.finfo(np.float32).tiny


@every_encoder
def test_empty_input_gives_empty_output(name):
    encoder = gb.encoder(name)
    assert encoder.encode(lon=[], lat=[]).shape == (0, encoder.width)
    assert encoder.encode_grid(lon=[], lat=[1, 2]).shape == (encoder.width, 2, 0)


@every_encoder
def test_inputs_are_left_alone_and_missing_points_keep_their_rows(name):
    lonlat = np.array([[350.0, np.nan, -10.0, 5.0], [40.0, 1.0, 40.0, np.nan]])
    before = lonlat.copy()
    encoder = gb.encoder(name)
    values = encoder.encode(lon=lonlat[0], lat=lonlat[1])
    grid = encoder.encode_grid(lon=lonlat[0], lat=lonlat[1])
    np.testing.assert_array_equal(lonlat, before)
    np.testing.assert_array_equal(values[0], values[2])
    assert np.isnan(values[1::2]).all()
    assert np.isnan(grid).sum() == 7 * encoder.width


@pytest.mark.parametrize("name", ["wrap", "space2vec_theory", "spherical_harmonics"])
def test_float16_is_float32_rounded(name):
    axes = {"lon": np.linspace(-180, 180, 37), "lat": np.linspace(-90, 90, 37)}
    half, single = (gb.encoder(name, dtype=dtype) for dtype in ("float16", "float32"))
    for method in ("encode", "encode_grid"):
        expected = getattr(single, method)(**axes).astype(np.float16)
        np.testing.assert_array_equal(getattr(half, method)(**axes), expected, strict=True)


@every_encoder
@given(data=st.data())
def test_every_feature_has_a_name_and_a_length(name, data):
    encoder = data.draw(encoders(name))
    assert len(set(encoder.feature_names)) == len(encoder.feature_lengths_km) == encoder.width
    assert (encoder.feature_lengths_km > 0).all()


@pytest.mark.parametrize(
    ("name", "settings", "km"),
    [
        ("spherical_harmonics", {"degrees": 41}, 500.4),
        ("sphere_m", {}, 2.0015),
        ("space2vec_grid", {}, 1.7466),
        ("cartesian3d", {}, 20015.1),
    ],
)
def test_the_finest_length_is_half_the_shortest_wavelength(name, settings, km):
    assert gb.encoder(name, **settings).finest_km == pytest.approx(km, rel=1e-4)


@every_encoder
def test_a_used_encoder_travels_and_copies_as_its_settings(name):
    encoder = gb.encoder(name)
    expected = encoder.encode(lon=[1], lat=[2])
    twin = pickle.loads(pickle.dumps(encoder))
    assert twin == encoder == gb.encoder(name)
    np.testing.assert_array_equal(twin.encode(lon=[1], lat=[2]), expected)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("spherical_harmonics", {"degrees": 10**6}, "limit is 1,048,576"),
        ("dfs", {"frequencies": 10**6}, "limit is 1,048,576"),
        ("sphere_m", {"min_radius": 2}, "above max_radius"),
        ("dfs", {"variant": "satclip"}, "variant cannot be"),
        ("spherical_harmonics", {"dtype": "int8"}, "dtype cannot be"),
    ],
)
def test_impossible_settings_are_refused(name, settings, message):
    with pytest.raises(SettingsError, match=message):
        gb.encoder(name, **settings)
