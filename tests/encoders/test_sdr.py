"""Sparse codes against values recorded from NuPIC, and against the definition step by step."""

import hashlib
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from geobatch.encoders.discrete.sdr import (
    MAX_CELLS,
    CoordinateSDR,
    GeospatialSDR,
    max_radius,
    overlap,
)
from geobatch.errors import InputError, SettingsError

REFERENCE = Path(__file__).parents[1] / "reference"


def slow_code(centre, radius, w, n):
    draws = []
    for cell in product(*(range(value - radius, value + radius + 1) for value in centre)):
        digest = hashlib.md5(",".join(map(str, cell)).encode()).digest()
        words = [int.from_bytes(digest[8:], "big") % (2**32 - 1)]
        for _ in range(30):
            words.append(words[-1] * 16807 % (2**31 - 1))
        for step in range(312):
            words[(step + 3) % 31] = (words[(step + 3) % 31] + words[step % 31]) % (2**32 - 1)
        draws.append(((words[314 % 31] >> 1) % 2**16, words[313 % 31] >> 1))
    bits = sorted({low % n for _, low in sorted(draws)[-w:]})
    return bits + [-1] * (w - len(bits))


@pytest.mark.parametrize(
    ("case", "w", "n"),
    [
        ("d1", 21, 1000),
        ("d2", 21, 1000),
        ("d3", 21, 1000),
        ("d2_small", 5, 33),
        ("d2_wide", 41, 2048),
    ],
)
def test_coordinate_codes_are_nupics(case, w, n):
    recorded = np.load(REFERENCE / "nupic_coordinate.npz")
    codes = CoordinateSDR(w=w, n=n).encode(
        coordinates=recorded[f"{case}_coord"], radius=recorded[f"{case}_radius"]
    )
    np.testing.assert_array_equal(codes, recorded[f"{case}_bits"], strict=True)


@pytest.mark.parametrize(
    ("case", "parameters"),
    [
        ("flat", {}),
        ("alt", {"altitude": True}),
        ("alt_coarse", {"altitude": True, "timestep": 300, "scale": 1000, "w": 11, "n": 400}),
        ("flat_fine", {"timestep": 1, "scale": 5, "w": 25, "n": 2048}),
    ],
)
def test_geospatial_codes_are_nupics(case, parameters):
    recorded = np.load(REFERENCE / "nupic_geospatial.npz")
    encoder = GeospatialSDR(**parameters)
    lon, lat = recorded[f"{case}_lonlat"].T
    others = {name: recorded[f"{case}_{name}"] for name in encoder.inputs[2:]}
    codes = encoder.encode(lon=lon, lat=lat, **others)
    np.testing.assert_array_equal(codes, recorded[f"{case}_bits"])


# Where the text changes its length or sign, and where it needs a second or third MD5 block.
awkward = st.sampled_from([0, -1, 1, 9, -10, -11, 100, -999, 10**15, -(10**15), 2**53 - 9])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(data=st.data(), dimensions=st.integers(1, 9), w=st.sampled_from([1, 3, 21]))
def test_codes_follow_the_definition(data, dimensions, w):
    centre = st.lists(
        awkward | st.integers(-(10**15), 10**15), min_size=dimensions, max_size=dimensions
    )
    radius = st.integers(0, {1: 8, 2: 3, 3: 1, 4: 1}.get(dimensions, 0))
    boxes = data.draw(st.lists(st.tuples(centre, radius), min_size=1, max_size=4))
    centres, radii = zip(*boxes, strict=True)
    codes = CoordinateSDR(w=w, n=200).encode(coordinates=centres, radius=radii)
    assert codes.tolist() == [slow_code(*box, w, 200) for box in boxes]


def test_scale_and_constants_give_the_same_codes():
    expected = CoordinateSDR().encode(coordinates=[[3, -2], [0, 0]], radius=[4, 4])
    encoder = CoordinateSDR(radius=4, scale=10)
    np.testing.assert_array_equal(encoder.encode(coordinates=[[39.9, -29.9], [-9, 9]]), expected)
    np.testing.assert_array_equal(
        GeospatialSDR(speed=9).encode(lon=[4], lat=[52]),
        GeospatialSDR().encode(lon=[4], lat=[52], speed=[9]),
    )


def test_overlap_falls_with_distance_and_rises_with_speed():
    lon, lat = np.array([0, 0.001, 0.003, 1]), np.zeros(4)
    slow, fast = (GeospatialSDR(speed=speed).encode(lon=lon, lat=lat) for speed in (5, 30))
    shared = overlap(slow[0], slow)
    assert shared[0] == (slow[0] >= 0).sum() > shared[1] > shared[2] > shared[3]
    assert overlap(fast[0], fast[2]) > shared[2]


def test_overlap_broadcasts_and_ignores_padding():
    a, b = np.array([[1, 5, -1], [-1, -1, -1]]), np.array([[1, 5, 7], [5, -1, -1], [2, 3, 4]])
    assert overlap(a[:, None], b).tolist() == [[2, 1, 0], [0, 0, 0]]
    with pytest.raises(InputError, match="every pair"):
        overlap(a, b)


@pytest.mark.parametrize("speed", [1e4, 1e308, np.inf])
def test_an_absurd_speed_is_refused_or_masked(speed):
    inputs = {"lon": [1, 2], "lat": [1, 2], "speed": [3, speed]}
    with pytest.raises(InputError, match=r"limit is 1023 \(682 m/s\)"):
        GeospatialSDR().encode(**inputs)
    codes = GeospatialSDR(on_invalid="mask").encode(**inputs)
    assert (codes[1] == -1).all()
    assert (codes[0] == GeospatialSDR(speed=3).encode(lon=[1], lat=[1])).all()


@pytest.mark.parametrize("dimensions", range(1, 20))
def test_the_largest_radius_just_fits(dimensions):
    side = 2 * max_radius(dimensions) + 1
    assert side**dimensions <= MAX_CELLS < (side + 2) ** dimensions


def test_a_pole_has_a_code_only_in_three_dimensions():
    poles = {"lon": [0, 0], "lat": [90, -90]}
    assert (GeospatialSDR(speed=1).encode(**poles) == -1).all()
    assert (GeospatialSDR(speed=1, altitude=True).encode(**poles, altitude=[0, 0])[:, 0] >= 0).all()


@pytest.mark.parametrize(
    ("coordinates", "radius", "message"),
    [
        ([[0.5]], [1], "Give scale"),
        ([[1]], [-1], "whole number from 0"),
        ([[2**53 + 1]], [1], r"beyond ±2\*\*53"),
        ([[np.inf]], [1], "beyond"),
        ([[[1]]], [1], "a row for each point"),
        ([[1, 2, 3]], [81], "over 80"),
    ],
)
def test_bad_coordinates_are_explained(coordinates, radius, message):
    with pytest.raises(InputError, match=message):
        CoordinateSDR().encode(coordinates=coordinates, radius=radius)


def test_bad_parameters_are_explained():
    with pytest.raises(SettingsError, match="w must be odd"):
        GeospatialSDR(w=20)
    with pytest.raises(InputError, match="altitude=True"):
        GeospatialSDR().encode(lon=[0], lat=[0], speed=[0], altitude=[0])
