"""The position encoders against values recorded from their peers, and against exact ones."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

import geobatch as gb

REFERENCE = Path(__file__).parents[1] / "reference"
MULTISCALE = {
    "grid": "space2vec_grid",
    "theory": "space2vec_theory",
    "spherec": "sphere_c",
    "spherecplus": "sphere_c_plus",
    "spherem": "sphere_m",
    "spheremplus": "sphere_m_plus",
    "dfs": "dfs",
}
# (peer, case): frequencies, min_radius, max_radius
SCALES = {
    ("satclip", "a"): (10, 1, 360),
    ("satclip", "b"): (3, 1e-5, 0.01),
    ("torchspatial", "a"): (6, 0.001, 1),
    ("torchspatial", "b"): (3, 0.5, 360),
}

both_precisions = pytest.mark.parametrize("dtype", ["float32", "float64"])


@cache
def recorded(file):
    return dict(np.load(REFERENCE / f"{file}.npz"))


def encode(encoder, lonlat):
    return encoder.encode(lon=lonlat[:, 0], lat=lonlat[:, 1])


def assert_matches(values, expected, float64_tolerance):
    tolerance = float64_tolerance if values.dtype == np.float64 else 2e-6 * np.abs(expected).max()
    np.testing.assert_allclose(values, expected, rtol=0, atol=tolerance)


def multiscale(key, peer, case, **overrides):
    scales = dict(zip(["frequencies", "min_radius", "max_radius"], SCALES[peer, case], strict=True))
    return gb.encoder(MULTISCALE[key], **{"variant": peer, **scales, **overrides})


@both_precisions
@pytest.mark.parametrize(
    ("name", "variant", "peer", "key"),
    [
        ("direct", "satclip", "satclip", "direct"),
        ("cartesian3d", "published", "satclip", "cartesian3d"),
        ("cartesian3d", "satclip", "satclip", "cartesian3d"),
        ("cartesian3d", "torchspatial", "torchspatial", "xyz"),
        ("wrap", "satclip", "satclip", "wrap"),
        ("wrap", "torchspatial", "torchspatial", "wrap"),
        ("wrap", "published", "torchspatial", "wrap"),
    ],
)
def test_single_scale(name, variant, peer, key, dtype):
    file = recorded(f"{peer}_position")
    values = encode(gb.encoder(name, variant=variant, dtype=dtype), file["lonlat"])
    assert_matches(values, file[key], 1e-12)


def test_published_direct_is_radians():
    lonlat = recorded("satclip_position")["lonlat"]
    assert_matches(encode(gb.encoder("direct", dtype="float64"), lonlat), np.radians(lonlat), 1e-15)


@both_precisions
@pytest.mark.parametrize(
    ("key", "peer", "case"),
    [(key, *case) for key in MULTISCALE for case in SCALES if (key, case[0]) != ("dfs", "satclip")],
)
def test_multiscale(key, peer, case, dtype):
    file = recorded(f"{peer}_position")
    encoder = multiscale(key, peer, case, dtype=dtype)
    tolerance = 1e-7 if encoder.min_radius <= 0.02 else 1e-12
    assert_matches(encode(encoder, file["lonlat"]), file[f"{key}_{case}"], tolerance)
    assert len(set(encoder.feature_names)) == encoder.width


@both_precisions
@pytest.mark.parametrize("key", MULTISCALE)
def test_published_is_torchspatial_with_min_radius_honoured(key, dtype):
    file = recorded("torchspatial_position")
    radius = {"min_radius": 1} if key in ("spheremplus", "dfs") else {}
    encoder = multiscale(key, "torchspatial", "b", variant="published", dtype=dtype, **radius)
    assert_matches(encode(encoder, file["lonlat"]), file[f"{key}_b"], 1e-12)


@both_precisions
@pytest.mark.parametrize(
    ("file", "key", "variant", "degrees", "tolerance"),
    [
        ("harmonics_truth", "L40", "published", 40, 1e-12),
        ("satclip_harmonics", "closed_form_L10", "satclip_closed_form", 10, 1e-9),
        ("satclip_harmonics", "closed_form_L40", "satclip_closed_form", 40, 1e-9),
        ("satclip_harmonics", "analytic_L10", "satclip", 10, 1e-10),
        ("torchspatial_position", "harmonics", "torchspatial", 8, 1e-10),
    ],
)
def test_harmonics(file, key, variant, degrees, tolerance, dtype):
    lonlat = recorded(file)["lonlat_L40" if degrees == 40 else "lonlat"]
    encoder = gb.encoder("spherical_harmonics", degrees=degrees, variant=variant, dtype=dtype)
    assert_matches(encode(encoder, lonlat), recorded(file)[key], tolerance)


@both_precisions
def test_harmonics_are_exact_up_to_degree_1000(dtype):
    file = recorded("harmonics_truth")
    values = encode(gb.encoder("spherical_harmonics", degrees=1001, dtype=dtype), file["lonlat"])
    for degree in (0, 1, 2, 3, 9, 39, 64, 100, 200, 1000):
        assert_matches(values[:, degree**2 : (degree + 1) ** 2], file[f"l{degree}"], 1e-8)


def test_satclip_at_40_degrees_differs_only_by_its_own_drift():
    # SatCLIP's expanded polynomials cancel. These are its largest sampled errors, by latitude.
    drift = {20: 2e-10, 30: 4e-8, 40: 4e-6, 50: 4e-4, 60: 1e-2, 70: 0.11, 80: 0.40, 90: 0.64}
    file = recorded("satclip_harmonics")
    encoder = gb.encoder("spherical_harmonics", degrees=40, variant="satclip", dtype="float64")
    errors = np.abs(encode(encoder, file["lonlat_L40"]) - file["analytic_L40"]).max(axis=1)
    bands = np.searchsorted(list(drift), np.abs(file["lonlat_L40"][:, 1]))
    np.testing.assert_array_less(errors, 5 * np.array(list(drift.values()))[bands])
