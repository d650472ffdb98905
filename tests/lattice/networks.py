"""Seeded networks of each temper, and grids of each awkward kind."""

import numpy as np
import shapely

import geobatch as gb
from geobatch.encoders import Dense, Fourier, Network, Sum


def _dense(random, inputs, outputs, activation="identity", gain=1.0):
    weight = random.normal(size=(outputs, inputs)) / inputs**0.5
    return Dense(
        weight=weight, bias=random.normal(size=outputs) / 4, activation=activation, gain=gain
    )


def siren(random, width, gain):
    layers = [_dense(random, 100, 48, "sine", gain), _dense(random, 48, 48, "sine")]
    position = gb.encoder("spherical_harmonics", degrees=10)
    return {"position": position, "layers": [*layers, _dense(random, 48, width)]}


def relu_branch(random, width, cycles):
    waves = Fourier(cycles=random.normal(size=(16, 2)) * cycles)
    hidden = [_dense(random, 32, 48, "relu"), _dense(random, 48, 48, "relu")]
    return (waves, *hidden, _dense(random, 48, width))


def like_geoclip(random, width):
    """It jumps at the antimeridian, and varies with longitude at the poles."""
    branches = [relu_branch(random, width, cycles) for cycles in (0.5, 4, 32)]
    position = gb.encoder("equal_earth", dtype="float64")
    return {"position": position, "layers": [Sum(branches=branches)], "resolves_km": 100}


def straight_kinks(random, width, lon, lat):
    """A few sharp kinks near a place, which run exactly along rows, columns or diagonals."""
    bearings = np.radians(random.choice([0, 45, 90], 3))
    weight = np.column_stack([np.cos(bearings), np.sin(bearings)]) * 10 ** random.uniform(1, 2.5)
    through = np.radians(random.uniform(-0.3, 0.3, (3, 2)) + np.array([lon, lat]))
    kinks = Dense(weight=weight, bias=-(weight * through).sum(axis=1), activation="relu")
    position = gb.encoder("direct", dtype="float64")
    return {"position": position, "layers": [kinks, _dense(random, 3, width)]}


def network(kind, seed, *, width=20, near=(0, 0), **settings):
    random = np.random.default_rng(seed)
    made = {
        "smooth": lambda: siren(random, width, gain=3),
        "rough": lambda: siren(random, width, gain=60),
        "hopeless": lambda: siren(random, width, gain=30_000),
        "relu": lambda: like_geoclip(random, width),
        "kinks": lambda: straight_kinks(random, width, *near),
    }
    return Network(**made[kind](), **settings)


_RING = shapely.Point(10, 45).buffer(0.9).difference(shapely.Point(10.2, 45).buffer(0.5))
_ISLAND = shapely.box(9.02, 45.93, 9.03, 45.94)

GRIDS = {
    "plain": ((10, 45), {"resolution": 0.01, "bounds": (9, 44, 11.03, 46.01)}),
    "pole": ((0, 89), {"resolution": 0.01, "bounds": (-1, 88, 1, 90)}),
    "corner": ((-179, -89), {"resolution": 0.01, "bounds": (-180, -90, -178, -88)}),
    "seam": ((179.5, -17), {"resolution": 0.01, "bounds": (178.77, -18, -179, -16)}),
    "thin": ((0, 0), {"resolution": 0.002, "bounds": (-7, 0, 7, 0.01)}),
    "masked": (
        (10, 45),
        {"resolution": 0.008, "bounds": (9, 44, 11, 46), "mask": _RING | _ISLAND},
    ),
    "utm": (
        (9, 46),
        {"resolution": 200, "crs": "EPSG:32632", "bounds": (48e4, 507e4, 52e4, 511e4)},
    ),
    "utm_seam": (
        (179.8, -17),
        {"resolution": 500, "crs": "EPSG:32760", "bounds": (76e4, 806e4, 86e4, 816e4)},
    ),
    "polar": (
        (0, -89),
        {"resolution": 1000, "crs": "EPSG:3031", "bounds": (-9e4, -8e4, 11e4, 12e4)},
    ),
    "map_edge": (
        (179, 30),
        {"resolution": 1000, "crs": "ESRI:54009", "bounds": (1636e4, 357e4, 1660e4, 375e4)},
    ),
    "interrupted": (
        (-40, 1),
        {"resolution": 2000, "crs": "ESRI:54052", "bounds": (-465e4, 0, -425e4, 100e4)},
    ),
}
"""A place on each, and its settings."""
