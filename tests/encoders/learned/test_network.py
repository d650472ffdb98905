"""The forward pass, on every path, against the same layers in plain float64 NumPy."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import geobatch as gb
from geobatch.encoders import Dense, Fourier, Network, Sum, residual
from geobatch.encoders.learned import pytorch
from geobatch.errors import InputError, ResourceError, SettingsError
from tests.devices import TORCH_DEVICES

POSITIONS = [
    gb.encoder("direct"),
    gb.encoder("space2vec_theory", frequencies=3),
    gb.encoder("dfs", frequencies=2),
    gb.encoder("spherical_harmonics", degrees=4),
    gb.encoder("spherical_harmonics", degrees=19, variant="satclip"),
]
EDGES = [(180, 90), (-180, -90), (180, 0), (-180, 0), (0, 0), (33, 90), (179.99999, -89.99999)]


def places(count, seed=0):
    scattered = np.random.default_rng(seed).uniform((-180, -90), (180, 90), (count, 2))
    lon, lat = np.concatenate([EDGES, scattered])[:count].T
    return {"lon": lon, "lat": lat}


def dense(inputs, outputs, activation="identity", gain=1):
    random = np.random.default_rng([inputs, outputs])
    weight, bias = random.normal(size=(outputs, inputs)), random.normal(size=outputs)
    return Dense(weight=weight / inputs**0.5, bias=bias, activation=activation, gain=gain)


def architectures(inputs, hidden, outputs):
    first, last = dense(inputs, hidden, "relu"), dense(hidden, outputs)
    relu = dense(hidden, hidden, "relu")
    waves = Fourier(cycles=np.random.default_rng(1).normal(size=(hidden, inputs)) / inputs)
    return {
        "linear": [dense(inputs, outputs)],
        "siren": [dense(inputs, hidden, "sine", 3), dense(hidden, hidden, "sine"), last],
        "mlp": [first, relu, relu, last],
        "residual": [first, residual(relu, relu), residual(residual(relu), relu), last],
        "branches": [Sum(branches=[[waves, dense(2 * hidden, outputs)], [first, relu, last]])],
        "skip": [residual(dense(inputs, inputs, "sine"))],
    }


every_architecture = pytest.mark.parametrize("kind", architectures(1, 1, 1))


def build(kind, position=POSITIONS[3], hidden=130, outputs=5, **options):
    layers = architectures(position.width, hidden, outputs)[kind]
    return Network(position=position, layers=layers, **options)


def forward(layers, x):
    for layer in layers:
        if isinstance(layer, Sum):
            x = sum(forward(branch, x) for branch in layer.branches)
        elif isinstance(layer, Fourier):
            angles = 2 * np.pi * x @ layer.cycles.T
            x = np.hstack([np.cos(angles), np.sin(angles)])
        else:
            x = layer.gain * (x @ layer.weight.T + layer.bias)
            x = {"identity": x, "relu": np.maximum(x, 0), "sine": np.sin(x)}[layer.activation]
    return x


def assert_exact(network, values, **points):
    expected = forward(network.layers, network.position.replace(dtype="float64").encode(**points))
    if network.normalize:
        expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    assert values.dtype == network.output_dtype
    tolerance = {"float16": 1e-3, "float64": 1e-12}.get(network.dtype, 2e-5)
    np.testing.assert_allclose(
        values, expected, rtol=0, atol=tolerance * max(abs(expected).max(), 1)
    )


def assert_exact_on_grid(network, columns, rows):
    lon, lat = places(columns)["lon"], places(rows)["lat"]
    values = network.encode_grid(lon=lon, lat=lat).reshape(network.width, -1).T
    assert_exact(network, values, lon=np.tile(lon, rows), lat=lat.repeat(columns))


@every_architecture
@settings(max_examples=25)
@given(
    position=st.sampled_from(POSITIONS),
    hidden=st.sampled_from([1, 17, 64, 128, 200]),
    outputs=st.sampled_from([2, 16, 129]),
    dtype=st.sampled_from(["float32", "float64", "float16", "int8"]),
    device=st.sampled_from(["cpu", "cpu", *TORCH_DEVICES]),
    normalize=st.booleans(),
    count=st.integers(1, 40),
)
def test_points_and_grids_match_numpy(kind, count, **options):
    network = build(kind, **options)
    assert_exact(network, network.encode(**places(count)), **places(count))
    assert_exact_on_grid(network, count, 3)


@pytest.mark.parametrize("kind", ["linear", "siren", "branches"])
@pytest.mark.parametrize(("columns", "rows"), [(1, 2100), (2100, 2), (70, 70)])
def test_grids_of_many_batches(kind, columns, rows):
    assert_exact_on_grid(build(kind, POSITIONS[4], hidden=20), columns, rows)


@pytest.mark.parametrize("device", TORCH_DEVICES)
@pytest.mark.parametrize("kind", ["siren", "branches"])
def test_threads_share_a_device_over_many_batches(kind, device, monkeypatch):
    monkeypatch.setattr(pytorch, "_BATCH_VALUES", 2**17)
    network = build(kind, device=device)

    def check(seed):
        assert_exact(network, network.encode(**places(1000, seed)), **places(1000, seed))
        assert_exact_on_grid(network, 100 + seed, 7)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(check, range(8)))


@pytest.mark.parametrize("device", ["cpu", *TORCH_DEVICES])
@pytest.mark.parametrize("degrees", [1, 2, 18, 40, 75, 128])
def test_shortcuts_to_harmonics_cost_no_precision(degrees, device):
    # The highest degree alone is the hardest case for the window.
    weight = np.eye(2 * degrees - 1, degrees**2, (degrees - 1) ** 2)[::3]
    position = gb.encoder("spherical_harmonics", degrees=degrees)
    network = Network(position=position, layers=[Dense(weight=weight)], device=device)
    values = network.encode(**places(1000))
    expected = position.replace(dtype="float64").encode(**places(1000)) @ weight.T
    np.testing.assert_allclose(values, expected, rtol=0, atol=2e-6 * np.abs(expected).max())


@every_architecture
@pytest.mark.parametrize("position", POSITIONS[3:], ids=["computed", "interpolated"])
def test_neither_chunking_nor_threads_change_a_bit(kind, position):
    network, points = build(kind, position, normalize=True), places(2500)
    parts = [slice(0, 1), slice(1, 8), slice(8, 1300), slice(1300, None)]

    def encode(part):
        return network.encode(lon=points["lon"][part], lat=points["lat"][part])

    with ThreadPoolExecutor(4) as threads:
        pieces = np.concatenate(list(threads.map(encode, parts)))
    np.testing.assert_array_equal(pieces, network.encode(**points))
    lon, lat = points["lon"][:30], points["lat"][:9]
    np.testing.assert_array_equal(
        network.encode_grid(lon=lon[7:], lat=lat[2:]),
        network.encode_grid(lon=lon, lat=lat)[:, 2:, 7:],
    )


def test_missing_and_empty_input():
    network = build("mlp")
    assert network.encode(lon=[], lat=[]).shape == (0, 5)
    assert np.isnan(network.encode(lon=[1, np.nan], lat=[2, 3])).all(axis=1).tolist() == [
        False,
        True,
    ]


def test_a_nan_from_the_position_encoder_survives_relu():
    class Unknown(gb.Encoder):
        @property
        def feature_names(self):
            return ["a"]

        def _fill(self, out, /, *, lon, lat):
            out[:, 0] = np.where(lon > 0, np.nan, 1)

    values = build("mlp", Unknown(), outputs=130).encode(lon=[-1, 1], lat=[0, 0])
    assert np.isnan(values).sum(axis=1).tolist() == [0, 130]


def test_subnormal_weights_are_flushed():
    layer = Dense(weight=np.float32([[1e-40, 0], [1, 0]]), bias=np.float32([1e-41, 0]))
    values = Network(position="direct", layers=[layer]).encode(lon=[180], lat=[0])
    np.testing.assert_array_equal(values, np.float32([[0, np.pi]]))


def test_a_network_can_feed_another():
    inner = build("siren")
    outer = Network(position=inner, layers=[dense(5, 2)])
    assert_exact(outer, outer.encode(**places(9)), **places(9))


@every_architecture
def test_a_saved_network_is_the_same_network(kind, tmp_path):
    network = build(kind, normalize=True)
    network.save(tmp_path / "model.safetensors")
    named = gb.encoder("network", weights=tmp_path / "model.safetensors")
    assert named.resolved() == network == pickle.loads(pickle.dumps(network))
    np.testing.assert_array_equal(named.encode(**places(9)), network.encode(**places(9)))
    changed = named.replace(normalize=False, dtype="int8").resolved()
    assert changed == network.replace(normalize=False, dtype="int8")


def test_names_and_finest_length():
    assert build("linear", outputs=2).feature_names == ["e0", "e1"]
    assert build("linear", outputs=2, names=["a", "b"]).feature_names == ["a", "b"]
    assert build("linear").finest_km == POSITIONS[3].finest_km


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-9], "cannot be read as a saved network"),
        (lambda data: data[:-1] + b"\x01", "have been altered"),
        (lambda data: data.replace(b"geobatch.network", b"somebody.network"), "does not describe"),
        (lambda data: data.replace(b'degrees\\":4', b'degrees\\":5'), "cannot take 25 inputs"),
    ],
)
def test_a_damaged_file_is_refused(damage, message, tmp_path):
    build("siren").save(file := tmp_path / "model.safetensors")
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(InputError, match=message):
        Network(weights=file).resolved()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "either weights"),
        ({"weights": "a.safetensors", "position": "wrap"}, "either weights"),
        ({"position": "wrap", "layers": [dense(3, 2)]}, r"\(2, 3\) cannot take 4 inputs"),
        ({"position": "wrap", "layers": [residual(dense(4, 2))]}, r"\[4, 2\] values cannot be"),
        ({"position": "wrap", "layers": [dense(4, 2)], "names": ["a", "a"]}, "2 different names"),
        ({"position": "wrap", "layers": [dense(4, 2)], "device": "gpu"}, "device cannot be"),
        ({"position": "wrap", "layers": [{"kind": "dense", "weight": [[np.nan] * 4]}]}, "NaN"),
        ({"position": "wrap", "layers": [{"kind": "dense", "weight": [1]}]}, "outputs, inputs"),
        ({"position": "geospatial_sdr", "layers": [dense(4, 2)]}, "cannot feed layers"),
    ],
)
def test_a_wrong_definition_is_refused(parameters, message):
    with pytest.raises(SettingsError, match=message):
        Network(**parameters)


def test_a_missing_gpu_is_explained():
    with pytest.raises(ResourceError, match="no device cuda:99"):
        build("linear", device="cuda:99").encode(lon=[0], lat=[0])
