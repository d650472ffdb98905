"""TorchGeo's SatCLIP and the geoclip package.

Their location encoders need only PyTorch and einops, but importing either package in the usual
way pulls in torchvision, Lightning or transformers. Just the modules in question are loaded here,
unchanged, so `pip install --no-deps torchgeo geoclip einops` is enough (before Python 3.12, with
`--ignore-requires-python`). That also spares the peers several seconds of start-up.

As a script: the Dask raster of `satclip_raster`. Arguments: checkpoint, resolution, output.
"""

import enum
import importlib
import importlib.util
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


def write_raster(checkpoint, resolution, output):
    import dask.array
    import xarray

    torch.set_num_threads(1)
    saved = torch.load(checkpoint)
    model = satclip(saved["hyper_parameters"]["legendre_polys"])
    state = saved["state_dict"].items()
    model.load_state_dict({name.removeprefix("model.location."): value for name, value in state})
    step = float(resolution)
    lon, lat = np.arange(-180 + step / 2, 180, step), np.arange(90 - step / 2, -90, -step)

    def block(ys, xs):
        return run(model, *np.meshgrid(xs, ys)).T.reshape(-1, len(ys), len(xs))

    ys, xs = (dask.array.from_array(axis, chunks=180) for axis in (lat, lon))
    meta = np.empty((0, 0, 0), np.float32)
    values = dask.array.blockwise(block, "fyx", ys, "y", xs, "x", new_axes={"f": 256}, meta=meta)
    variables = {"satclip": (("feature", "lat", "lon"), values)}
    xarray.Dataset(variables, {"lat": lat, "lon": lon}).to_zarr(output, consolidated=False)


if __name__ == "__main__":
    write_raster(*sys.argv[1:])
