"""Derive jobs over a raster of 256 float32 features."""

import pickle
import sys
from importlib.metadata import version

import numpy as np
import onnx.parser
import xarray as xr
from sklearn.linear_model import Ridge

import geobatch as gb
from benchmarks.harness import GEOBATCH, Result, benchmark, check_same, race, race_processes, run
from geobatch.encoders import Dense

IMPORTS = "import sklearn.linear_model, distributed, dask.array, numba, xarray"
PREDICT = """
import pickle, sys, geobatch as gb
model = pickle.loads(open(sys.argv[3], "rb").read())
features = {"result": gb.encoder("predict", model=model)}
gb.DeriveJob(sys.argv[1], features=features).run(sys.argv[2], progress=False)
"""


def embedding_raster(context, name, gigabytes):
    """A smooth embedding, as SatCLIP's is."""
    random = np.random.default_rng(0)
    layer = Dense(weight=random.normal(size=(256, 100)), activation="sine")
    encoder = gb.encoder("network", position="spherical_harmonics", layers=[layer])
    rows = round((gigabytes * context.scale * 1e9 / 2048) ** 0.5)
    job = gb.GridJob(resolution=180 / rows, features={"embedding": encoder})
    job.run(path := context.scratch / name, progress=False)
    return path


def _spread(vectors, labels):
    """The squared distance from the mean of its cluster, for the average vector."""
    clusters = (vectors[labels == label] for label in np.unique(labels))
    return sum(np.square(one - one.mean(axis=0)).sum() for one in clusters) / len(vectors)


def _as_onnx(ridge):
    weights, bias = (str(np.ravel(one).tolist())[1:-1] for one in (ridge.coef_, ridge.intercept_))
    return onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        ridge (float[n, 256] x) => (float[n, 1] y)
        <float[256, 1] w = {{{weights}}}, float[1] b = {{{bias}}}> {{ y = Gemm(x, w, b) }}""")


@benchmark
def derive(context):
    source, theirs_source = (
        embedding_raster(context, "source.zarr", 2),
        context.scratch / "dask.zarr",
    )
    # The peer reads the layout that suits it, in which a Dask chunk is one file.
    plain = gb.open(source).embedding.chunk(lat=128, lon=256).drop_encoding().drop_attrs()
    plain.reset_coords(drop=True).to_zarr(theirs_source, consolidated=False)
    some = {"lat": slice(None, None, 9), "lon": slice(None, None, 9)}
    vectors = plain.isel(some).values.reshape(256, -1).T
    model = context.scratch / "ridge.pickle"
    model.write_bytes(pickle.dumps(ridge := Ridge().fit(vectors, vectors[:, 0] * vectors[:, 1])))
    onnx.save(_as_onnx(ridge), exported := context.scratch / "ridge.onnx")
    ours, theirs = context.scratch / "ours.zarr", context.scratch / "theirs.zarr"
    command = [*GEOBATCH, "derive", source, "-o", ours, "-e"]
    works = {
        "PCA to 16": ([*command, "result=pca"], "pca"),
        "k-means of 20": ([*command, "result=kmeans:clusters=20"], "kmeans"),
        "a linear model in ONNX": ([*command, f"result=predict:model={exported}"], model),
        "a linear model in scikit-learn": (
            [sys.executable, "-c", PREDICT, source, ours, model],
            model,
        ),
    }
    for work, (own, argument) in works.items():
        script = [sys.executable, "-m", "benchmarks.peers.derive", theirs_source, theirs, argument]
        seconds = race_processes(context, (own, ours), (script, theirs))
        found = (xr.open_zarr(path, consolidated=False).result for path in (ours, theirs))
        mine, other = (one.isel(some).values.reshape(len(one), -1).T for one in found)
        if argument == model:
            check_same(mine, other, tolerance=1e-4)
        elif argument == "pca":  # the samples differ, and only ours is weighted by area
            exact = gb.open(ours).geobatch.encoder("result")
            check_same(mine, (vectors - exact.mean) @ exact.axes.T, tolerance=1e-4)
        else:
            assert _spread(vectors, mine[:, 0]) < 1.05 * _spread(vectors, other[:, 0])
        peer = f"`apply_ufunc`, scikit-learn {version('scikit-learn')}, `to_zarr`"
        note = ""
        if PREDICT in own:
            [floor] = race(context, lambda: run([sys.executable, "-c", IMPORTS]))
            note = f"importing scikit-learn, Dask, Numba and xarray takes {floor:.2g} s"
        yield Result(f"Whole: {work} over {plain.nbytes / 1e9:.2g} GB", peer, *seconds, note)
