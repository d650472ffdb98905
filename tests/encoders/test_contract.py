"""What every encoder promises. A new one is tested here as soon as it has a name.

If it cannot be made without parameters, give it an entry in `parameters`.
"""

import copy
import json
import pickle
from functools import cache
from pathlib import Path

import numpy as np
import onnx.parser
import pandas as pd
import pytest
import rasterio
import shapely
from pydantic import TypeAdapter
from safetensors.numpy import save_file
from sklearn.linear_model import Ridge

import geobatch as gb
from geobatch.encoders import AnyEncoder, Dense, IndexEncoder, Predict
from geobatch.encoders.base import registry
from geobatch.encoders.learned.base import LearnedEncoder
from geobatch.errors import InputError, SettingsError
from geobatch.io import locate
from geobatch.store.documents import publish, read_json, with_state
from tests.maps import frame

COUNT = 70
NAMES = sorted(name for name, kind in registry.items() if kind.__module__.startswith("geobatch."))
ONNX_MODEL = """<ir_version: 8, opset_import: ["": 17]>
    encoder (float[n, 2] points) => (float[n, 2] waves) { waves = Sin(points) }"""


@cache
def all_inputs():
    random = np.random.default_rng(0)
    lon, lat = random.uniform((-180, -90), (180, 90), (COUNT, 2)).T.copy()
    lon[:4], lat[:4] = [-180, 180, 0, 0], [0, 0, 90, -90]
    return {
        "lon": lon,
        "lat": lat,
        "speed": random.uniform(0, 9, COUNT),
        "time": random.uniform(0, 2e9, COUNT),
        "value": random.uniform(-1e3, 1e3, COUNT),
        "coordinates": random.integers(-99, 99, (COUNT, 3)).astype(float),
        "radius": random.integers(0, 4, COUNT).astype(float),
        "vectors": random.normal(size=(COUNT, 20)),
        "geometry": shapely.buffer(shapely.points(random.uniform(0, 9, (COUNT, 2))), 1),
    }


def inputs_of(encoder):
    return {name: all_inputs()[name].copy() for name in encoder.inputs}


def assert_same(encoder, values, expected):
    # BLAS and ONNX Runtime round a row differently in batches of different sizes.
    tolerance = encoder.tolerance if isinstance(encoder, LearnedEncoder | Predict) else 0
    np.testing.assert_allclose(values, expected, tolerance, tolerance, strict=True)


@pytest.fixture(scope="module")
def parameters(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("auxiliary"), np.random.default_rng(1)
    halves = [shapely.box(-180, -90, 0, 90), shapely.box(0, -60, 170, 60)]
    frame(halves, people=[5, 7], side=["west", "east"]).to_parquet(folder / "regions.parquet")
    transform = rasterio.Affine(10, 0, -180, 0, -10, 90)
    with rasterio.open(
        folder / "map.tif", "w", "GTiff", 36, 18, 1, 4326, transform, "uint8"
    ) as map:
        map.write(random.integers(0, 3, (1, 18, 36), np.uint8))
    onnx.save(onnx.parser.parse_model(ONNX_MODEL), folder / "model.onnx")
    shapes = {"capsule.0.b": (2, 2)}
    for layer in ("capsule.1", "capsule.3", "capsule.5", "head.0"):
        shapes |= {f"{layer}.weight": (4, 4), f"{layer}.bias": (4,)}
    weights = {f"LocEnc0.{key}": random.random(shape, np.float32) for key, shape in shapes.items()}
    save_file(weights, folder / "geoclip.safetensors")
    tile = {"region": (0, 0, 9, 9), "resolution": 3}
    return {
        "bucket_cross": {"strategy": "quantile", "bins": 5},
        "distance": {"path": folder / "regions.parquet", "category": "side", "to": "boundary"},
        "div": tile,
        "geoclip": {"weights": folder / "geoclip.safetensors"},
        "mpp": tile,
        "network": {"position": "wrap", "layers": [Dense(weight=random.normal(size=(3, 4)))]},
        "onnx": {"weights": folder / "model.onnx", "order": "lonlat"},
        "predict": {"model": Ridge().fit(random.normal(size=(9, 20)), np.arange(9))},
        "radial_counts": {"radii": [1e6, 5e6]},
        "raster_sample": {"path": folder / "map.tif", "categorical": True, "patch": 3},
        "region_lookup": {"path": folder / "regions.parquet", "columns": ["people", "side"]},
        "satclip": {"weights": Path(__file__).parents[1] / "reference" / "satclip_siren.ckpt"},
    }


@pytest.fixture(scope="module", params=NAMES)
def encoder(request, parameters):
    made = gb.encoder(request.param, **parameters.get(request.param, {}))
    return made.fit(**inputs_of(made))


@pytest.fixture(scope="module")
def expected(encoder):
    return encoder.encode(**inputs_of(encoder))


def test_it_is_exported_and_described(encoder):
    kind = type(encoder)
    assert getattr(gb.encoders, kind.__name__) is kind
    assert kind.__doc__
    assert all(field.description for field in kind.model_fields.values())


def test_names_match_the_width(encoder, expected):
    names = encoder.feature_names
    assert expected.shape == (COUNT, encoder.width) == (COUNT, len(set(names)))
    assert len(names) == encoder.width
    assert all(type(name) is str for name in names)
    assert expected.dtype == encoder.output_dtype
    assert len(np.unique(np.nan_to_num(expected), axis=0)) > 1
    if isinstance(encoder, IndexEncoder):
        assert gb.interop.one_hot(encoder, expected).shape[1] == len(encoder.one_hot_names)


def test_a_stored_recipe_gives_the_same_encoder(encoder, expected, tmp_path):
    adapter, state, folder = TypeAdapter(AnyEncoder), {}, locate(tmp_path)
    loaded = encoder.resolved()
    publish(folder, "recipe", adapter.dump_python(loaded, mode="json", context=state), state)
    restored = adapter.validate_python(with_state(read_json(folder / "recipe"), folder))
    assert restored == loaded == restored.resolved()
    assert json.loads(adapter.dump_json(restored)) == read_json(folder / "recipe")
    assert list(restored.feature_names) == list(encoder.feature_names)
    np.testing.assert_array_equal(restored.encode(**inputs_of(encoder)), expected, strict=True)


def test_a_used_encoder_copies_and_pickles(encoder, expected):
    for twin in (pickle.loads(pickle.dumps(encoder)), copy.deepcopy(encoder), encoder.replace()):
        assert (twin, hash(twin)) == (encoder, hash(encoder))
        np.testing.assert_array_equal(twin.encode(**inputs_of(encoder)), expected)


@pytest.mark.parametrize("gaps", [[0, -1], slice(3, None, 2), slice(None)])
def test_a_missing_input_gives_a_missing_row(encoder, expected, gaps):
    for name in encoder.inputs:
        inputs, wanted = inputs_of(encoder), expected.copy()
        inputs[name][gaps], wanted[gaps] = None, encoder.missing_value
        assert_same(encoder, encoder.encode(**inputs), wanted)


def test_chunking_and_order_change_nothing(encoder, expected):
    order = np.random.default_rng(0).permutation(COUNT)
    for rows in np.split(order, [0, 1, 18, 20]):
        part = encoder.encode(**{name: all_inputs()[name][rows] for name in encoder.inputs})
        assert_same(encoder, part, expected[rows])


def test_inputs_are_left_as_they_were(encoder):
    inputs = inputs_of(encoder)
    encoder.encode(**inputs)
    for name, values in inputs.items():
        np.testing.assert_array_equal(values, all_inputs()[name])


def test_scikit_learn_can_use_it(encoder, expected):
    columns = inputs_of(encoder)
    for name in {"coordinates", "vectors"} & set(columns):
        columns |= {f"c{number}": column for number, column in enumerate(columns.pop(name).T)}
    table = pd.DataFrame(columns)
    transformer = gb.interop.EncoderTransformer(encoder).set_output(transform="pandas")
    result = transformer.fit(table).transform(table)
    assert list(result.columns) == list(encoder.feature_names)
    np.testing.assert_array_equal(result, expected)


def test_mistakes_are_refused(encoder):
    with pytest.raises(SettingsError, match="no parameter 'nonsense'"):
        encoder.replace(nonsense=1)
    with pytest.raises(InputError, match="was given"):
        encoder.encode(**inputs_of(encoder), nonsense=[1])
    if "lat" in encoder.inputs:
        with pytest.raises(InputError, match="beyond ±90"):
            encoder.encode(**inputs_of(encoder) | {"lat": np.full(COUNT, 91)})


def test_a_grid_agrees_with_its_points(encoder):
    axes = {"lon": [-180, -33.3, np.nan, 77, 350], "lat": [90, 12.5, np.nan, -41]}
    if set(encoder.inputs) != set(axes):
        with pytest.raises(InputError, match="takes"):
            encoder.encode_grid(**axes)
        return
    lon, lat = (axis.ravel() for axis in np.meshgrid([-180, -33.3, np.nan, 77, -10], axes["lat"]))
    points = encoder.encode(lon=lon, lat=lat).T.reshape(-1, 4, 5)
    tolerance = encoder.tolerance * np.nanmax(np.abs(points))
    np.testing.assert_allclose(encoder.encode_grid(**axes), points, 0, tolerance, strict=True)
