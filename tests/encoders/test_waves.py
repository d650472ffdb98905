"""nerf, rff, sinusoidal and rbf against TorchSpatial's recorded values and their formulas."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics.pairwise import haversine_distances

from geobatch.coordinates import EARTH_RADIUS_KM
from geobatch.encoders.position.rbf import RadialBasis
from geobatch.encoders.position.waves import NeRF, RandomFourier, Sinusoidal
from geobatch.errors import InputError, SettingsError

RECORDED = dict(np.load(Path(__file__).parents[1] / "reference" / "torchspatial_others.npz"))
POINTS = dict(zip(["lon", "lat"], RECORDED["lonlat"].T, strict=True))


def kilometres(a, b):
    return EARTH_RADIUS_KM * haversine_distances(np.radians(a[:, ::-1]), np.radians(b[:, ::-1]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("kind", "parameters", "tolerance"),
    [
        (NeRF, {}, 1e-9),
        (RadialBasis, {"anchors": RECORDED["rbf_anchors"], "sigma": 25}, 1e-12),
        (RandomFourier, {"weights": RECORDED["rff_dirvec"], "phases": RECORDED["rff_shift"]}, 1e-5),
    ],
)
def test_values_are_torchspatials(kind, parameters, tolerance, dtype):
    values = kind(variant="torchspatial", dtype=dtype, **parameters).encode(**POINTS)
    tolerance = tolerance if dtype == "float64" else max(tolerance, 2e-6)
    np.testing.assert_allclose(values, RECORDED[kind.name], rtol=0, atol=tolerance)


def test_published_nerf_alternates_sine_and_cosine():
    published, theirs = NeRF(), NeRF(variant="torchspatial")
    assert published.feature_names[:3] == ["sin_x_0", "cos_x_0", "sin_x_1"]
    order = [theirs.feature_names.index(name) for name in published.feature_names]
    np.testing.assert_array_equal(published.encode(**POINTS), theirs.encode(**POINTS)[:, order])


def test_sinusoidal_follows_the_formula():
    values = np.array([0, 1, -7.5, 400, 123456.0])
    angles = values[:, None] / 10000 ** (np.arange(0, 10, 2) / 10)
    expected = np.stack([np.sin(angles), np.cos(angles)], axis=2).reshape(5, 10)
    encoder = Sinusoidal(frequencies=5, dtype="float64")
    np.testing.assert_allclose(encoder.encode(value=values), expected, rtol=0, atol=1e-10)
    scaled = encoder.replace(column="lon", scale=60)
    np.testing.assert_allclose(scaled.encode(lon=60 * values), expected, rtol=0, atol=1e-10)
    with pytest.raises(InputError, match="infinity"):
        encoder.encode(value=[np.inf])
    with pytest.raises(InputError, match="holds times"):
        NeRF().encode(lon=np.array([1], "datetime64[s]"), lat=[0])


def test_rff_approximates_a_gaussian_across_the_antimeridian():
    places = np.array([[179.5, 10], [-179.5, 10], [178, 11], [-175, 5], [0, 0]])
    values = RandomFourier(frequencies=20000, sigma=200).encode(lon=places[:, 0], lat=places[:, 1])
    gaussian = np.exp(-(kilometres(places, places) ** 2) / (2 * 200**2))
    np.testing.assert_allclose(values @ values.T, gaussian, atol=0.03)


def test_rff_is_seeded_and_a_store_keeps_its_waves():
    first, again, other = (RandomFourier(seed=seed).encode(**POINTS) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)
    reseeded = RandomFourier(seed=1).resolved().replace(seed=2)
    np.testing.assert_array_equal(reseeded.encode(**POINTS), first)


@pytest.mark.parametrize("sigma", [300, 5000])
def test_rbf_measures_great_circles(sigma):
    anchors = np.array([[180, 0], [0, 90], [350, -40.0], [-179, 60]])
    values = RadialBasis(anchors=anchors, sigma=sigma).encode(**POINTS)
    expected = np.exp(-(kilometres(RECORDED["lonlat"], anchors) ** 2) / (2 * sigma**2))
    np.testing.assert_allclose(values, expected, rtol=0, atol=1e-7)
    assert not ((values > 0) & (values < np.finfo(np.float32).tiny)).any()


def test_rbf_draws_distinct_places_whatever_their_order():
    places = np.repeat(np.random.default_rng(0).uniform(0, 1, (50, 2)), 3, axis=0)
    fitted = RadialBasis(count=20).fit(lon=places[:, 0], lat=places[:, 1])
    assert len({*map(tuple, fitted.anchors)} & {*map(tuple, places)}) == fitted.width == 20
    assert fitted == RadialBasis(count=20).fit(lon=places[::-1, 0], lat=places[::-1, 1])
    other = RadialBasis(count=20, seed=1).fit(lon=places[:, 0], lat=places[:, 1])
    assert not np.array_equal(fitted.anchors, other.anchors)
    nearest = np.sort(kilometres(fitted.anchors, fitted.anchors))[:, 1]
    assert fitted.sigma == pytest.approx(2 * nearest.mean())
    assert RadialBasis().fit(lon=places[:, 0], lat=places[:, 1]).width == 50


def test_rbf_anchors_can_cover_the_globe():
    assert RadialBasis(placement="globe").encode(**POINTS).max(axis=1).min() > 0.85


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RadialBasis().encode(**POINTS), "give it anchors"),
        (lambda: RadialBasis().fit(lon=[1, 1], lat=[2, 2]), "Give sigma"),
        (lambda: RadialBasis(anchors=[1, 2]), "rows of longitude"),
        (lambda: RadialBasis(anchors=[[40, 120]]), "swapped"),
        (lambda: RandomFourier(weights=np.ones((2, 4)), phases=np.ones(4)), "torchspatial"),
        (lambda: RandomFourier(weights=np.ones((3, 4))), "go together"),
    ],
)
def test_mistakes_are_explained(make, message):
    with pytest.raises(SettingsError, match=message):
        make()
