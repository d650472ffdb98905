"""The learned encoders, on one core. See peers/learned.py for set-up.

Random weights of the published shape stand in for SatCLIP's. GeoCLIP's are the real ones.
"""

from functools import partial
from importlib.metadata import version

import numpy as np

import geobatch as gb
from benchmarks.harness import (
    Result,
    benchmark,
    check_same,
    race,
    random_points,
)

# TorchGeo's harmonics are exact. Those that the models were trained on, which geobatch follows,
# depart from them towards the poles.
AGREED_LATITUDE = 45


def load_peers():
    from benchmarks.peers import learned

    learned.torch.set_num_threads(1)
    return learned


def peer_name(package):
    return f"{package} {version(package)}, PyTorch {version('torch')}"


def random_satclip(context, degrees):
    model, path = load_peers().satclip(degrees), context.scratch / "satclip.ckpt"
    load_peers().save_checkpoint(model, path)
    return model, gb.encoder("satclip", weights=path)


def _result(context, work, package, count, ours, theirs):
    ours_s, theirs_s = race(context, ours, theirs)
    note = f"{count / ours_s / 1e3:.3g} against {count / theirs_s / 1e3:.3g} k points/s"
    return Result(work, peer_name(package), ours_s, theirs_s, note)


def _against_torchgeo(context, work, model, ours, lon, lat):
    def theirs():
        return load_peers().run(model, lon, lat)

    agreed = np.abs(lat.ravel()) < AGREED_LATITUDE
    check_same(ours()[agreed], theirs()[agreed], tolerance=1e-4)
    return _result(context, work, "torchgeo", lon.size, ours, theirs)


@benchmark
def satclip_on_a_grid(context):
    model, encoder = random_satclip(context, 40)
    xs, ys = np.linspace(-179, 179, 256), np.linspace(89, -89, int(128 * context.scale))

    def ours():
        return encoder.encode_grid(lon=xs, lat=ys).reshape(encoder.width, -1).T

    yield _against_torchgeo(context, "SatCLIP on a grid, L=40", model, ours, *np.meshgrid(xs, ys))


@benchmark
def satclip_at_points(context):
    lon, lat = random_points(int(30_000 * context.scale))
    for degrees in (10, 40):
        model, encoder = random_satclip(context, degrees)

        def ours(encoder=encoder):
            return encoder.encode(lon=lon, lat=lat)

        yield _against_torchgeo(context, f"SatCLIP at points, L={degrees}", model, ours, lon, lat)


def _against_geoclip(context, work, ours, lon, lat):
    model = load_peers().geoclip()

    def theirs():
        return load_peers().run(model, lat, lon)

    np.testing.assert_allclose(ours(), theirs(), rtol=0, atol=1e-4)
    return _result(context, work, "geoclip", lon.size, ours, theirs)


@benchmark
def geoclip(context):
    encoder = gb.encoder("geoclip")
    lon, lat = random_points(int(4096 * context.scale))
    xs, ys = np.arange(128) / 10, 50 - np.arange(int(32 * context.scale)) / 10

    def at_points():
        return encoder.encode(lon=lon, lat=lat)

    def on_a_grid():
        return encoder.encode_grid(lon=xs, lat=ys).reshape(encoder.width, -1).T

    yield _against_geoclip(context, "GeoCLIP at points", at_points, lon, lat)
    yield _against_geoclip(context, "GeoCLIP on a 0.1° grid", on_a_grid, *np.meshgrid(xs, ys))


def _on_a_gpu(context, name, package, encoder, theirs, lon, lat):
    encoder, agreed = encoder.replace(device="cuda"), np.abs(lat) < AGREED_LATITUDE

    def ours():
        return encoder.encode(lon=lon, lat=lat)

    np.testing.assert_allclose(ours()[agreed], theirs()[agreed], rtol=0, atol=1e-4)
    work = f"{name} at points, on {load_peers().torch.cuda.get_device_name()}"
    return _result(context, work, package, len(lon), ours, theirs)


@benchmark
def learned_on_a_gpu(context):
    """From NumPy to NumPy, with one core of the host. Without a GPU it gives no rows."""
    if not (peers := load_peers()).torch.cuda.is_available():
        return
    lon, lat = random_points(int(1_000_000 * context.scale))
    for degrees in (10, 40):
        model, encoder = random_satclip(context, degrees)
        theirs = partial(peers.run_on_a_gpu, model.cuda(), lon, lat)
        yield _on_a_gpu(context, f"SatCLIP, L={degrees}", "torchgeo", encoder, theirs, lon, lat)
    theirs = partial(peers.run_on_a_gpu, peers.geoclip().cuda(), lat, lon)
    yield _on_a_gpu(context, "GeoCLIP", "geoclip", gb.encoder("geoclip"), theirs, lon, lat)
