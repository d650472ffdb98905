"""SatCLIP and GeoCLIP against values recorded from the originals."""

from itertools import product

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import geobatch as gb
from geobatch.encoders.learned.satclip_rounding import with_rounded_constants
from tests.devices import TORCH_DEVICES

LATITUDES = [20, 30, 40, 50, 60, 70, 80, 90]
# What is left of SatCLIP's error at 40 degrees once its constants are allowed for: the largest
# sampled difference in a harmonic, and in an embedding relative to its length.
HARMONIC_NOISE = np.array([1e-11, 5e-9, 6e-7, 3e-5, 5e-4, 5e-3, 2e-2, 4e-2])
EMBEDDING_NOISE = np.array([2e-12, 4e-10, 4e-8, 2e-6, 3e-5, 3e-4, 1e-3, 2e-3])

every_path = pytest.mark.parametrize(
    ("dtype", "device"), list(product(["float32", "float64"], ["cpu", *TORCH_DEVICES]))
)


def at_points_and_on_a_grid(encoder, lonlat, size):
    """The grid has the first `size` points on its diagonal."""
    yield encoder.encode(lon=lonlat[:, 0], lat=lonlat[:, 1])
    yield encoder.encode_grid(lon=lonlat[:size, 0], lat=lonlat[:size, 1]).diagonal(0, 1, 2).T


@every_path
@pytest.mark.parametrize("case", ["siren", "fcnet", "mlp", "linear"])
def test_satclip(case, dtype, device, reference):
    recorded = np.load(reference / "satclip_location.npz")
    weights = reference / f"satclip_{case}.ckpt"
    encoder = gb.encoder("satclip", weights=weights, dtype=dtype, device=device)
    tolerance = 1e-10 if dtype == "float64" else 1e-4 * np.abs(recorded[case]).max()
    for values in at_points_and_on_a_grid(encoder, recorded["lonlat"], 200):
        np.testing.assert_allclose(values, recorded[case], rtol=0, atol=tolerance)


@every_path
def test_satclip_at_40_degrees_is_within_its_own_noise(dtype, device, reference):
    recorded = np.load(reference / "satclip_location.npz")
    lonlat, expected = recorded["lonlat"], recorded["siren_l40"]
    weights = reference / "satclip_siren_l40.ckpt"
    encoder = gb.encoder("satclip", weights=weights, dtype=dtype, device=device)
    tolerance = 5 * EMBEDDING_NOISE[np.searchsorted(LATITUDES, np.abs(lonlat[:, 1]))]
    for values in at_points_and_on_a_grid(encoder, lonlat, 200):
        errors = np.linalg.norm(values - expected, axis=1) / np.linalg.norm(expected, axis=1)
        np.testing.assert_array_less(errors, tolerance + (2e-6 if dtype == "float32" else 0))


def test_the_rounded_constants_explain_satclips_harmonics(reference):
    recorded = np.load(reference / "satclip_harmonics.npz")
    lon, lat = recorded["lonlat_L40"].T
    exact = gb.encoder("spherical_harmonics", degrees=40, variant="satclip", dtype="float64")
    values = exact.encode(lon=lon, lat=lat) @ with_rounded_constants(np.eye(1600), 40).T
    errors = np.abs(values - recorded["analytic_L40"]).max(axis=1)
    np.testing.assert_array_less(errors, 5 * HARMONIC_NOISE[np.searchsorted(LATITUDES, abs(lat))])


@pytest.mark.parametrize(
    "kind",
    "direct cartesian3d wrap grid theory spherec spherecplus spherem spheremplus".split(),  # noqa: SIM905
)
def test_every_position_encoder_of_a_checkpoint(kind, reference, tmp_path):
    recorded = np.load(reference / "satclip_position.npz")
    expected = recorded[kind if kind in recorded else f"{kind}_a"]
    width = expected.shape[1]
    state = {"weight": torch.eye(width).double(), "bias": torch.zeros(width).double()}
    scales = {"frequency_num": 10, "min_radius": 1, "max_radius": 360}
    checkpoint = {
        "hyper_parameters": {"le_type": kind, "pe_type": "linear", **scales},
        "state_dict": {f"model.location.nnet.{name}": value for name, value in state.items()},
    }
    torch.save(checkpoint, tmp_path / "model.ckpt")
    encoder = gb.encoder("satclip", weights=tmp_path / "model.ckpt", dtype="float64")
    for values in at_points_and_on_a_grid(encoder, recorded["lonlat"], 20):
        np.testing.assert_allclose(values, expected[: len(values)], rtol=0, atol=1e-10)


@every_path
def test_geoclip(dtype, device, reference, geoclip_weights):
    recorded = np.load(reference / "geoclip.npz")
    encoder = gb.encoder("geoclip", dtype=dtype, device=device)
    for values in at_points_and_on_a_grid(encoder, recorded["lonlat"], 16):
        exact, shipped = (recorded[f"embedding_{kind}"][: len(values)] for kind in ("f64", "f32"))
        np.testing.assert_allclose(
            values, exact, rtol=0, atol=1e-10 if dtype == "float64" else 1e-6
        )
        np.testing.assert_allclose(values, shipped, rtol=0, atol=1e-4)
    assert encoder.finest_km == pytest.approx(9.8, abs=0.1)


def test_equal_earth(reference):
    recorded = np.load(reference / "geoclip.npz")
    lon, lat = recorded["lonlat"].T
    values = gb.encoder("equal_earth", dtype="float64").encode(lon=lon, lat=lat)
    np.testing.assert_allclose(values, recorded["projected"], rtol=0, atol=1e-12)


def test_geoclip_reads_both_formats_and_normalises(small_geoclip, tmp_path):
    save_file(small_geoclip, tmp_path / "model.safetensors")
    # Views with an offset and swapped strides, as a checkpoint may hold.
    padded = {
        name: np.insert(array.T, 0, 9, axis=0).copy() for name, array in small_geoclip.items()
    }
    torch.save(
        {name: torch.tensor(array)[1:].t() for name, array in padded.items()}, tmp_path / "w"
    )
    plain = gb.encoder("geoclip", weights=tmp_path / "model.safetensors")
    assert plain.resolved() == gb.encoder("geoclip", weights=tmp_path / "w").resolved()
    values, unit = (e.encode(lon=[5], lat=[6]) for e in (plain, plain.replace(normalize=True)))
    np.testing.assert_allclose(unit, values / np.linalg.norm(values), rtol=1e-6)
