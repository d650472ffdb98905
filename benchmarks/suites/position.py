"""The continuous position encoders, on one core. Every time includes allocating the output."""

from importlib.metadata import version

import numpy as np
from threadpoolctl import threadpool_limits

import geobatch as gb
from benchmarks.harness import Result, benchmark, check_same, race, random_points
from benchmarks.peers import position as peers

VALUES = 40_000_000  # in each output: far more than the caches hold
SPHERICART_DTYPES = {10: np.float32, 40: np.float64}  # at 40 degrees its float32 gives NaN


def _filled(points, width):
    """The machine's limit: an output of this size, with nothing computed."""
    return np.full((points, width), 1, np.float32)


def _against_sphericart(context, work, degrees, ours, lon, lat):
    """`ours` returns `(points, features)`. The peer is given degrees too, as a user has them."""
    import sphericart

    dtype = SPHERICART_DTYPES[degrees]
    calculator = sphericart.SphericalHarmonics(degrees - 1)

    def theirs():
        return calculator.compute(peers.unit_vectors(lon, lat, dtype).reshape(-1, 3))

    def fill():
        return _filled(lon.size, degrees**2)

    with threadpool_limits(1):
        check_same(ours()[::97], theirs()[::97], tolerance=2e-5)
        ours_s, theirs_s, fill_s = race(context, ours, theirs, fill)
    peer = f"sphericart {version('sphericart')}, {dtype.__name__}"
    note = f"{lon.size / ours_s / 1e6:.3g} M points/s, {fill_s / ours_s:.0%} of the fill rate"
    return Result(f"{work}, {degrees} degrees", peer, ours_s, theirs_s, note)


@benchmark
def harmonics_at_points(context):
    for degrees in SPHERICART_DTYPES:
        encoder = gb.encoder("spherical_harmonics", degrees=degrees)
        lon, lat = random_points(int(VALUES * context.scale) // encoder.width)

        def ours(encoder=encoder, lon=lon, lat=lat):
            return encoder.encode(lon=lon, lat=lat)

        yield _against_sphericart(context, "Harmonics at points", degrees, ours, lon, lat)


@benchmark
def harmonics_on_a_grid(context):
    for degrees in SPHERICART_DTYPES:
        encoder = gb.encoder("spherical_harmonics", degrees=degrees)
        rows = int((VALUES * context.scale / encoder.width / 2) ** 0.5)
        xs, ys = np.linspace(-179.9, 179.9, 2 * rows), np.linspace(89.9, -89.9, rows)

        def ours(encoder=encoder, xs=xs, ys=ys):
            return encoder.encode_grid(lon=xs, lat=ys).reshape(encoder.width, -1).T

        cells = np.meshgrid(xs, ys)
        yield _against_sphericart(context, "Harmonics on a grid", degrees, ours, *cells)


@benchmark
def multiscale_at_points(context):
    for name in peers.FORMULAS:
        yield _against_numpy(context, name, gb.encoder(name, variant="published"))
    yield _against_numpy(context, "dfs", gb.encoder("dfs", variant="published", frequencies=32))


def _against_numpy(context, name, encoder):
    lon, lat = random_points(int(VALUES * context.scale) // encoder.width)
    radii = np.geomspace(encoder.min_radius, encoder.max_radius, encoder.frequencies)
    frequencies = 1 / (np.radians(radii) if name.startswith("space2vec") else radii)

    def ours():
        return encoder.encode(lon=lon, lat=lat)

    def theirs():
        return peers.multiscale(name, lon, lat, frequencies)

    check_same(ours()[::97], theirs()[::97], tolerance=2e-6)
    ours_s, theirs_s, fill_s = race(context, ours, theirs, lambda: _filled(len(lon), encoder.width))
    work = f"`{name}` at points, {encoder.frequencies} frequencies"
    note = f"{len(lon) / ours_s / 1e6:.3g} M points/s; a bare fill gives {theirs_s / fill_s:.1f}×"
    return Result(work, f"NumPy {np.__version__}, blocked float64", ours_s, theirs_s, note)
