import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import geobatch as gb
from geobatch.errors import InputError, SettingsError

WEIGHT = np.random.default_rng(0).normal(size=(2, 300)) / 100
LON, LAT = np.linspace(-180, 180, 1100), np.linspace(80, -20, 1100)
EXPECTED = np.sin(np.column_stack([LON, LAT]) @ WEIGHT)


def export(path, *, shape=("n", 2), dtype=np.float32, outputs=("waves",), **saving):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = [
        helper.make_node("MatMul", ["points", "weight"], ["angles"]),
        helper.make_node("Sin", ["angles"], ["waves"]),
        helper.make_node("ReduceSum", ["waves"], ["total"], keepdims=0),
    ]
    graph = helper.make_graph(
        nodes,
        "encoder",
        [helper.make_tensor_value_info("points", kind, shape)],
        [helper.make_tensor_value_info(name, kind, None) for name in outputs],
        [numpy_helper.from_array(WEIGHT.astype(dtype), "weight")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, path, **saving)
    return path


@pytest.mark.parametrize(
    "options",
    [{}, {"dtype": np.float64}, {"shape": (1, 2)}, {"shape": (64, 2)}, {"shape": (None, None)}],
    ids=str,
)
def test_exports_as_people_make_them(options, tmp_path):
    encoder = gb.encoder("onnx", weights=export(tmp_path / "m.onnx", **options), order="lonlat")
    np.testing.assert_allclose(encoder.encode(lon=LON, lat=LAT), EXPECTED, atol=2e-6)
    grid = encoder.encode_grid(lon=LON[:9], lat=LAT[:9])
    np.testing.assert_allclose(grid.diagonal(0, 1, 2).T, EXPECTED[:9], atol=2e-6)


def test_the_order_is_stated_and_never_guessed(tmp_path):
    file = export(tmp_path / "m.onnx")
    with pytest.raises(SettingsError, match="needs order"):
        gb.encoder("onnx", weights=file)
    values = gb.encoder("onnx", weights=file, order="latlon", normalize=True).encode(lon=9, lat=2)
    expected = np.sin([[2, 9]] @ WEIGHT)
    np.testing.assert_allclose(values, expected / np.linalg.norm(expected), atol=1e-6)


def test_a_store_keeps_the_model_with_its_external_weights(tmp_path):
    file = export(tmp_path / "m.onnx", save_as_external_data=True, location="m.onnx.data")
    encoder = gb.encoder("onnx", weights=file, order="lonlat")
    gb.GridJob(resolution=30, features=encoder).run(tmp_path / "out.zarr")
    file.unlink()
    (tmp_path / "m.onnx.data").unlink()
    stored = gb.open(tmp_path / "out.zarr").geobatch.encoder("onnx")
    np.testing.assert_allclose(stored.encode(lon=LON, lat=LAT), EXPECTED, atol=2e-6)


def test_one_of_several_outputs(tmp_path):
    file = export(tmp_path / "m.onnx", outputs=("angles", "waves"))
    encoder = gb.encoder("onnx", weights=file, order="lonlat")
    with pytest.raises(InputError, match="set output to one of its outputs, which are angles, wav"):
        encoder.resolved()
    values = encoder.replace(output="waves").encode(lon=LON, lat=LAT)
    np.testing.assert_allclose(values, EXPECTED, atol=2e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"shape": ("n", 5, 2)}, "must take one"), ({"outputs": ["total"]}, "must give")],
)
def test_a_model_of_another_shape_is_refused(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        gb.encoder(
            "onnx", weights=export(tmp_path / "m.onnx", **options), order="lonlat"
        ).resolved()


@pytest.mark.parametrize("size", [0, 100])
def test_a_truncated_model_is_refused(size, tmp_path):
    file = export(tmp_path / "m.onnx")
    file.write_bytes(file.read_bytes()[:size])
    with pytest.raises(InputError, match="cannot be read as an ONNX"):
        gb.encoder("onnx", weights=file, order="lonlat").resolved()


def test_weights_outside_the_models_folder_are_not_read(tmp_path):
    (tmp_path / "private").write_bytes(WEIGHT.astype(np.float32).tobytes())
    (tmp_path / "model").mkdir()
    model = onnx.load(file := export(tmp_path / "model/m.onnx"))
    [weight] = model.graph.initializer
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="../private")
    file.write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="cannot be read as an ONNX"):
        gb.encoder("onnx", weights=file, order="lonlat").resolved()
