"""Encoders over vectors, against scikit-learn and the models themselves."""

import io
import json
import pickle
import subprocess
import sys
import tracemalloc

import joblib
import lightgbm
import numpy as np
import onnx.parser
import pandas as pd
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from sklearn import cluster, ensemble, kernel_ridge, linear_model, neighbors, neural_network
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_info, threadpool_limits

import geobatch as gb
from geobatch.encoders import Dense, residual
from geobatch.encoders.vectors.fitting import VectorBlock, VectorData
from geobatch.errors import InputError, SettingsError
from geobatch.kernels.vectors import copy_planes
from tests.devices import TORCH_DEVICES

RANDOM = np.random.default_rng(0)
X = (RANDOM.normal(size=(600, 12)) * np.arange(1, 13)).astype(np.float32)
NUMBERS = X @ RANDOM.normal(size=12)
CODES = np.digitize(NUMBERS, [-10, 10])
WORDS = np.array(["forest", "open water", "crops"])[CODES]


@pytest.mark.parametrize("sample", [30_000, "all"])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_pca_is_scikit_learns(sample, offset):
    vectors = X.astype(float) + offset
    ours = gb.encoder("pca", components=5, sample=sample).fit(vectors=vectors)
    theirs = PCA(5, svd_solver="full").fit(vectors)
    np.testing.assert_allclose(ours.encode(vectors=vectors), theirs.transform(vectors), atol=1e-4)
    np.testing.assert_allclose(ours.explained_variance_ratio, theirs.explained_variance_ratio_)


def test_whitening_leaves_an_axis_without_variance_at_zero():
    flat = np.column_stack([X[:, :2], X[:, 0] + X[:, 1].astype(float)])
    values = gb.encoder("pca", components=3, whiten=True).fit_encode(vectors=flat)
    np.testing.assert_allclose(values.std(axis=0), [1, 1, 0], atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_kmeans_is_as_tight_as_scikit_learns(seed):
    random = np.random.default_rng(seed)
    vectors = (random.normal(size=(9000, 3)) @ random.normal(size=(3, 40)) + 50).astype("f4")
    ours = gb.encoder("kmeans", clusters=12, seed=seed).fit(vectors=vectors)
    squares = np.square(vectors[:, None] - ours.centres).sum(axis=2)
    found = ours.encode(vectors=vectors)[:, 0]
    np.testing.assert_allclose(squares[range(9000), found], squares.min(axis=1), rtol=1e-3)
    theirs = cluster.KMeans(12, n_init=3, random_state=0).fit(vectors).inertia_
    assert squares.min(axis=1).sum() < 1.03 * theirs
    assert np.bincount(found)[0] > np.bincount(found)[-1]


def test_kmeans_finds_a_rare_vector_and_refuses_too_few():
    vectors = np.zeros((5000, 2))
    vectors[77], vectors[4000] = 1, 2
    found = gb.encoder("kmeans", clusters=3).fit_encode(vectors=vectors)
    assert np.bincount(found[:, 0]).tolist() == [4998, 1, 1]
    with pytest.raises(InputError, match="only 3 different vectors"):
        gb.encoder("kmeans", clusters=4).fit(vectors=vectors)


def cut(vectors, weights, step):
    blocks = [
        VectorBlock(items, weights[items], vectors[items].__getitem__)
        for items in np.split(np.arange(len(vectors)), range(step, len(vectors), step))
    ]
    return VectorData(len(vectors), lambda _, summarise: [summarise([one]) for one in blocks])


@given(st.integers(1, 900), st.integers(1, 700), st.sampled_from([1, 0.3, 0.01]), st.integers(0, 9))
def test_a_sample_has_its_size_however_the_source_is_cut(size, step, share, seed):
    random = np.random.default_rng(seed)
    vectors = np.where(random.random((600, 1)) < share, X, np.nan)
    vectors[0], weights = 0, random.uniform(0.01, 2, 600)
    drawn, stands_for = cut(vectors, weights, max(step, 40)).sample(size, seed)
    assert len(np.unique(drawn, axis=0)) == min(size, np.isfinite(vectors[:, 0]).sum())
    np.testing.assert_equal((drawn, stands_for), cut(vectors, weights, 600).sample(size, seed))


@pytest.mark.parametrize("size", [2000, 15_000, 30_000])
def test_a_sample_stands_for_the_weights(size):
    weights = np.linspace(0.01, 2, 20_000)
    drawn, stands_for = cut(weights[:, None], weights, 5000).sample(size, 0)
    expected = np.average(weights, weights=weights)
    assert np.average(drawn[:, 0], weights=stands_for) == pytest.approx(expected, rel=0.02)


MODELS = {
    "ridge": (linear_model.Ridge(), NUMBERS),
    "two targets": (linear_model.Ridge(), np.c_[NUMBERS, -NUMBERS]),
    "pipeline": (make_pipeline(StandardScaler(), linear_model.LogisticRegression()), WORDS),
    "forest": (ensemble.RandomForestClassifier(5, random_state=0), CODES * 10 + 5),
    "negative classes": (linear_model.RidgeClassifier(), CODES - 1),
    "boosting": (ensemble.HistGradientBoostingRegressor(max_iter=3), NUMBERS),
    "neighbours": (neighbors.KNeighborsClassifier(algorithm="kd_tree"), CODES > 0),
    "perceptron": (neural_network.MLPRegressor(hidden_layer_sizes=[4], tol=1e9), NUMBERS),
    "clusters": (cluster.KMeans(3, random_state=0), None),
    "outliers": (ensemble.IsolationForest(n_estimators=5), None),
    "lightgbm": (lightgbm.LGBMClassifier(n_estimators=3, verbose=-1), WORDS),
    "xgboost": (xgboost.XGBClassifier(n_estimators=3), CODES),
}


@pytest.fixture(scope="module", params=[*MODELS, "lightgbm booster", "xgboost booster"])
def model(request):
    if request.param == "lightgbm booster":
        return lightgbm.train({"verbose": -1}, lightgbm.Dataset(X, NUMBERS), 3)
    if request.param == "xgboost booster":
        return xgboost.train({}, xgboost.DMatrix(X, NUMBERS), 3)
    unfitted, target = MODELS[request.param]
    return unfitted.fit(X, target)


def test_predict_gives_what_the_model_does_and_keeps_gaps(model):
    expected = model.predict(xgboost.DMatrix(X) if isinstance(model, xgboost.Booster) else X)
    encoder, vectors = gb.encoder("predict", model=model), X.copy()
    vectors[0, 3] = np.nan
    values = encoder.encode(vectors=vectors)
    np.testing.assert_array_equal(values[0], encoder.missing_value)
    if names := encoder.class_names:
        assert [names[code] for code in values[1:, 0]] == [*map(str, expected[1:])]
    else:
        np.testing.assert_allclose(values[1:].squeeze(), expected[1:], rtol=1e-5, atol=1e-4)
    assert bool(names) == (hasattr(model, "classes_") or hasattr(model, "labels_"))


def test_the_same_model_reloaded_is_the_same_encoder(model):
    encoder = gb.encoder("predict", model=model)
    joblib.dump(model, file := io.BytesIO())
    for again in (pickle.loads(pickle.dumps(model)), joblib.load(io.BytesIO(file.getvalue()))):
        assert gb.encoder("predict", model=again) == encoder
        gb.encoder("predict", model=again).encode(vectors=X)
        assert gb.encoder("predict", model=pickle.loads(pickle.dumps(again))) == encoder


def test_a_model_has_the_same_digest_in_another_process():
    models = [unfitted.fit(X, target) for unfitted, target in MODELS.values()]
    script = "import pickle, sys, geobatch as gb\nfor one in pickle.load(sys.stdin.buffer):\n"
    script += "    print(gb.encoder('predict', model=one).model.digest)"
    other = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(models), stdout=-1)
    digests = [gb.encoder("predict", model=one).model.digest for one in models]
    assert other.stdout.decode().split() == digests


@pytest.mark.parametrize("name", ["ridge", "boosting", "perceptron"])
def test_fitting_a_model_again_makes_another_encoder_and_leaves_the_first(name):
    model = MODELS[name][0].fit(X, NUMBERS)
    first, expected = gb.encoder("predict", model=model), model.predict(X)
    assert gb.encoder("predict", model=model.fit(X, -NUMBERS)) != first
    np.testing.assert_allclose(first.encode(vectors=X)[:, 0], expected, rtol=1e-5, atol=1e-4)


NOTEBOOK = """
class Mine:
    model_shift = 0
    def predict(self, vectors):
        return scale * inner.predict(vectors) + self.model_shift + sum(terms.values())
scale, terms = 1, {"a": 0, "b": 0}
"""


@pytest.mark.parametrize(
    "edit",
    [
        "scale = 2",
        "Mine.model_shift = 1",
        "inner.coef_[3] += 1",
        "terms = dict(reversed(terms.items()))",
        NOTEBOOK.replace("scale *", "scale /"),
    ],
)
@pytest.mark.parametrize("as_step", [False, True])
def test_an_edit_in_a_notebook_makes_another_encoder_and_leaves_the_first(edit, as_step):
    exec(NOTEBOOK, cells := {"__name__": "__main__", "inner": linear_model.Ridge().fit(X, NUMBERS)})

    def encoder():
        if not as_step:
            return gb.encoder("predict", model=cells["Mine"]())
        step = FunctionTransformer(cells["Mine"]().predict)
        return gb.encoder("predict", model=step, method="transform")

    method, before = cells["Mine"].predict, cells["Mine"]().predict(X)
    first = encoder()
    assert encoder() == first
    assert cells["Mine"].predict is method
    exec(edit, cells)
    second = encoder()
    assert second != first
    for one, expected in ((second, cells["Mine"]().predict(X)), (first, before)):
        np.testing.assert_allclose(one.fit_encode(vectors=X)[:, 0], expected, rtol=1e-5)


def test_a_step_from_a_lone_file_travels_with_its_pipeline(tmp_path, monkeypatch):
    (tmp_path / "lone_steps.py").write_text("def doubled(values):\n    return 2 * values\n")
    monkeypatch.syspath_prepend(tmp_path)
    model = make_pipeline(
        FunctionTransformer(__import__("lone_steps").doubled), linear_model.Ridge()
    )
    sent = gb.encoder("predict", model=model.fit(X, NUMBERS)).model.pickled
    script = "import pickle, sys; pickle.load(sys.stdin.buffer)"
    subprocess.run([sys.executable, "-c", script], input=sent, check=True)


def test_a_torch_module_is_known_by_its_weights():
    torch = pytest.importorskip("torch")

    class Wrapper:
        module = torch.nn.Linear(12, 2)
        for _ in range(20):
            module = torch.nn.Sequential(module)

        def predict(self, vectors):
            return self.module(torch.tensor(vectors)).detach().numpy()

    first = gb.encoder("predict", model=Wrapper())
    assert gb.encoder("predict", model=Wrapper()) == first
    next(Wrapper.module.parameters()).data[1, 5] += 1e-6
    assert gb.encoder("predict", model=Wrapper()) != first


@pytest.mark.parametrize("fitted", ["float32", "float64"])
@pytest.mark.parametrize("given", ["float32", "float64"])
def test_clusters_take_either_type_of_float(fitted, given):
    model = make_pipeline(StandardScaler(), cluster.KMeans(3, random_state=0)).fit(X.astype(fitted))
    found = gb.encoder("predict", model=model).encode(vectors=X.astype(given))
    np.testing.assert_array_equal(found[:, 0], model[-1].labels_)


def test_a_model_that_refuses_made_up_values_is_tried_on_real_ones():
    vectors = np.c_[10 * CODES + 10, X]
    steps = make_column_transformer((OneHotEncoder(), [0]), remainder="passthrough")
    model = make_pipeline(steps, linear_model.Ridge()).fit(vectors, NUMBERS)
    found = gb.encoder("predict", model=model).fit_encode(vectors=vectors)
    np.testing.assert_allclose(found[:, 0], model.predict(vectors), atol=1e-4)


def test_boosters_that_number_categories_themselves_are_refused():
    frame = pd.DataFrame({"cover": pd.Categorical(10 * CODES + 10), "a": X[:, 0]})
    for model in (
        lightgbm.train({"verbose": -1}, lightgbm.Dataset(frame, NUMBERS), 2),
        xgboost.train({}, xgboost.DMatrix(frame, NUMBERS, enable_categorical=True), 2),
    ):
        with pytest.raises(SettingsError, match="pandas categories"):
            gb.encoder("predict", model=model).encode(vectors=frame.to_numpy(float))


def test_another_model_brings_its_own_classes():
    first, other = (linear_model.RidgeClassifier().fit(X, one) for one in (WORDS, CODES))
    fitted = gb.encoder("predict", model=first).fit(vectors=X)
    assert fitted.replace(model=other).class_names == {0: "0", 1: "1", 2: "2"}


def test_a_model_that_keeps_its_examples_gets_few_places_at_once():
    encoder = gb.encoder("predict", model=kernel_ridge.KernelRidge().fit(X, NUMBERS)).fit(vectors=X)
    vectors = np.tile(X, (60, 1))
    encoder.encode(vectors=X)
    tracemalloc.start()
    encoder.encode(vectors=vectors)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**25


def test_whole_classes_keep_their_numbers_and_probabilities_their_names():
    model = linear_model.LogisticRegression(C=0.01).fit(X, CODES * 10 + 5)
    named = gb.encoder("predict", model=model, classes=["low", "middle", "high"])
    assert named.class_names == {5: "low", 15: "middle", 25: "high"}
    np.testing.assert_array_equal(named.encode(vectors=X)[:, 0], model.predict(X))
    shares = named.fit(vectors=X).replace(method="predict_proba")
    assert (shares.feature_names, shares.class_names) == (["low", "middle", "high"], {})
    np.testing.assert_allclose(shares.encode(vectors=X), model.predict_proba(X), atol=1e-6)


def exported(model, *, by_class):
    """Spell a classifier in ONNX, in both of the forms that exporters give it."""
    is_text, labels = model.classes_.dtype.kind == "U", json.dumps(model.classes_.tolist())
    linear = f"classlabels_{'strings' if is_text else 'ints'} = {labels}"
    linear += f", coefficients = {model.coef_.ravel().tolist()}"
    linear += f', intercepts = {model.intercept_.tolist()}, post_transform = "SOFTMAX"'
    last, kind = "Identity", "float[n, 3]"
    if by_class:
        last = f"ai.onnx.ml.ZipMap <classlabels_{'strings' if is_text else 'int64s'} = {labels}>"
        kind = f"seq(map({'string' if is_text else 'int64'}, float))"
    return onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 1]>
        classifier (float[n, 12] x) => ({"string" if is_text else "int64"}[n] label, {kind} out) {{
            label, shares = ai.onnx.ml.LinearClassifier <{linear}> (x)
            out = {last} (shares)
        }}""")


@pytest.mark.parametrize("by_class", [True, False])
@pytest.mark.parametrize("target", [WORDS, CODES + 7])
def test_an_onnx_classifier(by_class, target, tmp_path):
    model = linear_model.LogisticRegression(C=0.01).fit(X, target)
    onnx.save(exported(model, by_class=by_class), file := tmp_path / "model.onnx")
    labels = gb.encoder("predict", model=file)
    names = [labels.class_names[code] for code in labels.encode(vectors=X)[:, 0]]
    assert names == [*map(str, model.predict(X))]
    shares = labels.replace(method="predict_proba")
    assert shares.feature_names == [*map(str, model.classes_)]
    np.testing.assert_allclose(shares.encode(vectors=X), model.predict_proba(X), atol=1e-5)


def test_a_model_that_knows_its_columns_refuses_another_order():
    frame = pd.DataFrame(X[:, :3], columns=["height", "e_0", "e_1"])
    model = linear_model.Ridge().fit(frame, NUMBERS)
    inputs = {"height": X[:, 0], "e": X[:, 1:3]}
    values = gb.encoder("predict", model=model, input=["height", "e"]).encode(**inputs)
    np.testing.assert_allclose(values[:, 0], model.predict(frame), atol=1e-4)
    with pytest.raises(SettingsError, match=r"another order. Give input=\['height', 'e'\]"):
        gb.encoder("predict", model=model, input=["e", "height"]).encode(**inputs)


def test_mistakes_with_a_model_are_named():
    ridge = linear_model.Ridge().fit(X, NUMBERS)
    with pytest.raises(SettingsError, match="Ridge has no method 'predict_proba'"):
        gb.encoder("predict", model=ridge, method="predict_proba")
    with pytest.raises(SettingsError, match="takes 12 values for each place, but vectors has 5"):
        gb.encoder("predict", model=ridge).encode(vectors=X[:, :5])
    with pytest.raises(InputError, match="not fitted yet"):
        gb.encoder("predict", model=linear_model.Ridge()).fit(vectors=X)
    with pytest.raises(SettingsError, match="Ridge is a class"):
        gb.encoder("predict", model=linear_model.Ridge)
    several = neighbors.KNeighborsClassifier().fit(X, np.c_[WORDS, WORDS])
    with pytest.raises(SettingsError, match="a model for each target"):
        gb.encoder("predict", model=several).encode(vectors=X)
    with pytest.raises(SettingsError, match="cannot be pickled"):
        gb.encoder("predict", model=(x for x in X))


@pytest.mark.parametrize("device", ["cpu", *TORCH_DEVICES])
def test_a_network_over_vectors(device, tmp_path):
    first, last = RANDOM.normal(size=(12, 12)) / 9, RANDOM.normal(size=(3, 12))
    layers = [residual(Dense(weight=first, activation="relu")), Dense(weight=last)]
    network = gb.encoder("network", layers=layers, device=device)
    expected = (X + np.maximum(X @ first.T, 0)) @ last.T
    np.testing.assert_allclose(network.encode(vectors=X), expected, atol=1e-4)
    network.save(file := tmp_path / "head.safetensors")
    saved = gb.encoder("network", weights=file, input="e", device=device)
    np.testing.assert_allclose(saved.encode(e=X), expected, atol=1e-4)
    with pytest.raises(SettingsError, match="Give it `input`"):
        gb.encoder("network", weights=file).encode(lon=[0], lat=[0])


def test_a_model_runs_on_one_thread_and_the_limits_come_back():
    class Counting:
        def predict(self, vectors):
            return np.full(len(vectors), max(one["num_threads"] for one in threadpool_info()))

    with threadpool_limits(2):
        encoder = gb.encoder("predict", model=Counting()).fit(vectors=X)
        before = threadpool_info()
        assert (encoder.encode(vectors=X) == 1).all()
        assert threadpool_info() == before


@given(st.tuples(*[st.integers(1, 40)] * 3), st.sampled_from(["i1", "f2", "f4", "f8"]))
def test_planes_are_copied_into_rows(shape, dtype):
    features, height, width = shape
    planes = np.random.default_rng(0).integers(-99, 99, (features, 44, 44)).astype(dtype)
    rows = np.full((height + 1, width + 3, features), 100, dtype)
    expected, window = rows.copy(), np.s_[3 : 3 + height, 4 : 4 + width]
    expected[1:, 2:-1] = planes.transpose(1, 2, 0)[window]
    copy_planes(rows, planes[None], [(0, 3, 4, height, width, 1, 2)])
    np.testing.assert_array_equal(rows, expected)
