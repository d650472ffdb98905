"""No cell of an interpolated raster is further from `encode` than the bound."""

from dataclasses import replace

import numpy as np
import pytest

import geobatch as gb
from geobatch.io import locate
from geobatch.places.lattice.blocks import Lattice
from geobatch.workspace import Workspace
from tests.lattice.networks import GRIDS, network

ROUNDING = {"int8": 0.5 / 127, "float16": 2**-11}
BOUND = {"int8": 0.25 / 127, "float16": 1e-3, "float32": 1e-4, "float64": 1e-10}


def planned(encoder, grid, **settings):
    job = gb.GridJob(features={"e": encoder}, **GRIDS[grid][1], **settings)
    return job.prepare_here(Workspace(locate("unused"), None))


def worst_share_of_bound(plan):
    """Compare every cell. Return the largest error, less rounding, as a share of the bound."""
    encoder, group, worst = plan.features["e"], plan.layout.groups[-1], 0
    exact_encoder = encoder.replace(dtype="float32") if encoder.dtype == "float16" else encoder
    for region in map(group.region, range(group.tasks)):
        block = {a.name: np.asarray(v) for a, v in plan.block(group.arrays, region, None)}
        values = (block["e"] * block.get("e_scale", np.float64(1))).reshape(encoder.width, -1).T
        lon, lat = plan.places.grid.window_lonlat(*region.values())
        valid = plan.places.valid(None, region).ravel()
        np.testing.assert_array_equal(np.isnan(values), ~valid[:, None].repeat(encoder.width, 1))
        exact = exact_encoder.encode(lon=lon[valid], lat=lat[valid])
        largest = np.maximum(np.abs(exact).max(axis=1), 1e-3 if encoder.dtype == "float16" else 0)
        errors = np.abs(values[valid] - exact).max(axis=1) / largest
        worst = max(worst, errors.max(initial=0) - ROUNDING.get(encoder.dtype, 0))
    return worst / BOUND[encoder.dtype]


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("smooth", "float32"), ("rough", "float16"), ("relu", "int8"), ("kinks", "int8")],
)
def test_every_cell_is_within_the_bound(kind, dtype, grid):
    seed = list(GRIDS).index(grid)
    encoder = network(kind, seed, near=GRIDS[grid][0], dtype=dtype, normalize=seed % 3 == 0)
    plan = planned(encoder, grid, block_size="1MiB", chunk_size="8KiB")
    if kind == "kinks":  # whether the plan finds them is a matter of luck
        plan = replace(plan, lattices={"e": Lattice(strides=(16,), taps=(4,))})
    assert plan.lattices or grid == "thin"
    assert worst_share_of_bound(plan) <= 1


@pytest.mark.parametrize("grid", ["plain", "seam", "polar", "masked"])
@pytest.mark.parametrize("kind", ["rough", "hopeless", "relu", "kinks"])
def test_a_plan_that_is_far_too_bold_costs_only_time(kind, grid):
    encoder = network(kind, 1, near=GRIDS[grid][0], dtype="int8")
    plan, count = planned(encoder, grid), len(encoder.parts)
    bold = Lattice(strides=(64,) * count, taps=(4,) * count)
    assert worst_share_of_bound(replace(plan, lattices={"e": bold})) <= 1


@pytest.mark.parametrize("seed", range(12))
def test_a_kink_cannot_hide_between_the_checks(seed):
    encoder = network("kinks", seed, width=2, near=GRIDS["plain"][0])
    lattice = Lattice(strides=(5 + seed,), taps=(4,))
    assert worst_share_of_bound(replace(planned(encoder, "plain"), lattices={"e": lattice})) <= 1


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("seed", range(3))
def test_a_single_value_keeps_its_precision_where_it_crosses_zero(seed, dtype):
    encoder = network("rough" if dtype == "float32" else "smooth", seed, width=1, dtype=dtype)
    *hidden, last = encoder.layers
    middle = encoder.encode(lon=[10], lat=[45])[0]
    last = last.model_copy(update={"bias": last.bias - middle})
    plan = planned(encoder.replace(layers=[*hidden, last]), "plain")
    assert plan.lattices
    assert worst_share_of_bound(plan) <= 1


def test_a_network_that_is_too_rough_gets_no_lattice():
    assert not planned(network("hopeless", 0), "plain").lattices


def test_each_branch_gets_a_stride_of_its_own():
    slow, middling, fast = planned(network("relu", 0, dtype="int8"), "plain").lattices["e"].strides
    assert slow > middling > fast
