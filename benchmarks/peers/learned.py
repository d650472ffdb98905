"""TorchGeo's SatCLIP and the geoclip package.

Their location encoders need only PyTorch and einops, but importing either package in the usual
way pulls in torchvision, Lightning or transformers. Just the modules in question are loaded here,
unchanged, so `pip install --no-deps torchgeo geoclip einops` is enough. That also spares the peers
several seconds of start-up.

As a script: a SatCLIP raster by Dask. Arguments: checkpoint, output, dtype, resolution, CRS and
the four bounds.
"""

import enum
import importlib
import importlib.util
import operator
import sys
from types import SimpleNamespace

import numpy as np
import torch

BATCH = 1024  # points; within 3% of the fastest size for each peer
GPU_BATCH = 2**18


def _import_alone(name):
    """Import `package.folder.module` without running the two `__init__` files above it."""
    for parent in (name.partition(".")[0], name.rpartition(".")[0]):
        sys.modules[parent] = importlib.util.module_from_spec(importlib.util.find_spec(parent))
    return importlib.import_module(name)


def satclip(degrees):
    """Return a model of the published shape, with seeded random weights."""
    # All it takes from torchvision is the class that lists its downloads.
    sys.modules["torchvision.models._api"] = SimpleNamespace(Weights=dict, WeightsEnum=enum.Enum)
    torch.manual_seed(0)
    return _import_alone("torchgeo.models.satclip").SatCLIP(legendre_polys=degrees).eval()


def save_checkpoint(model, path):
    settings = {
        "le_type": "sphericalharmonics",
        "pe_type": "siren",
        "legendre_polys": model.posenc.L,
        "harmonics_calculation": "analytic",
        "num_hidden_layers": len(model.nnet.layers),
    }
    state = {f"model.location.{name}": value.double() for name, value in model.state_dict().items()}
    torch.save({"hyper_parameters": settings, "state_dict": state}, path)


def geoclip():
    # It marks one small function for TorchScript, which PyTorch no longer has.
    vars(torch.jit).setdefault("script", lambda function: function)
    return _import_alone("geoclip.model.location_encoder").LocationEncoder().eval()


def run(model, first, second):
    points = torch.from_numpy(np.column_stack([first.ravel(), second.ravel()])).float()
    with torch.inference_mode():
        return torch.cat([model(batch) for batch in points.split(BATCH)]).numpy()


def run_on_a_gpu(model, first, second):
    """From NumPy to NumPy, like `run`."""
    points = torch.from_numpy(np.column_stack([first.ravel(), second.ravel()])).float().cuda()
    with torch.inference_mode():
        return torch.cat([model(batch) for batch in points.split(GPU_BATCH)]).cpu().numpy()


def cell_centres(resolution, bounds):
    west, south, east, north = bounds
    half = resolution / 2
    return np.arange(west + half, east, resolution), np.arange(north - half, south, -resolution)


def to_degrees(crs, xs, ys):
    """Return the longitude and the latitude of every cell."""
    cells = np.meshgrid(xs, ys)
    if crs == "EPSG:4326":
        return cells
    import pyproj

    return pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(*cells)


def quantised(vectors):
    """Return int8 levels, and a scale for each row."""
    scales = np.abs(vectors).max(axis=1, keepdims=True) / 127
    return np.rint(vectors / scales).astype(np.int8), scales


def write_raster(checkpoint, output, dtype, resolution, crs, *bounds):
    import dask.array
    import xarray

    torch.set_num_threads(1)
    saved = torch.load(checkpoint)
    model = satclip(saved["hyper_parameters"]["legendre_polys"])
    state = saved["state_dict"].items()
    model.load_state_dict({name.removeprefix("model.location."): value for name, value in state})
    x, y = cell_centres(float(resolution), map(float, bounds))

    def block(ys, xs):
        vectors = run(model, *to_degrees(crs, xs, ys))
        stored = quantised(vectors) if dtype == "int8" else [vectors]
        return [part.T.reshape(-1, len(ys), len(xs)) for part in stored]

    ys, xs = (dask.array.from_array(axis, chunks=180) for axis in (y, x))
    blocks = dask.array.blockwise(block, "yx", ys, "y", xs, "x", meta=np.empty((0, 0), object))

    def variable(index, width, dtype):
        pick, meta = operator.itemgetter(index), np.empty((0, 0, 0), dtype)
        return dask.array.blockwise(pick, "fyx", blocks, "yx", new_axes={"f": width}, meta=meta)

    variables = {"satclip": (("feature", "lat", "lon"), variable(0, 256, dtype))}
    if dtype == "int8":
        variables["satclip_scale"] = (("lat", "lon"), variable(1, 1, np.float32)[0])
    xarray.Dataset(variables, {"lat": y, "lon": x}).to_zarr(output, consolidated=False)


if __name__ == "__main__":
    write_raster(*sys.argv[1:])
