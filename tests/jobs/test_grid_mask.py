import geopandas as gpd
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

import geobatch as gb
from geobatch.errors import InputError, StoreError
from geobatch.places.mask import MaskCells, mask_rings
from geobatch.store.shards import index_bytes


def kept_cells(job):
    grid = job.grid()
    everything = slice(0, grid.y.size), slice(0, grid.x.size)
    rings = mask_rings(job.mask, job.mask_buffer, grid, None)
    return MaskCells(rings, job.mask_buffer, grid).touched(*everything)


def cell_boxes(job, grow=0):
    grid = job.grid()
    x, y = np.meshgrid(grid.x.centres(), grid.y.centres())
    half = grid.resolution / 2 + grow
    return shapely.box(x - half, y - half, x + half, y + half)


@given(seed=st.integers(0, 2**32), buffer=st.sampled_from([0, 0.3, 2.5]))
def test_a_mask_keeps_exactly_the_cells_that_it_touches(seed, buffer):
    random = np.random.default_rng(seed)
    blobs = [shapely.Polygon(random.uniform(-12, 12, (7, 2))) for _ in range(3)]
    ring = shapely.Point(random.uniform(-9, 9, 2)).buffer(6).exterior.buffer(0.01)
    islet = shapely.Point(random.uniform(-9, 9, 2)).buffer(1e-4)
    mask = shapely.GeometryCollection([*blobs[: seed % 4], ring, islet])
    bounds = (-10, -10, 10, 10)
    job = gb.GridJob(resolution=0.7, bounds=bounds, features="wrap", mask=mask, mask_buffer=buffer)
    area = shapely.union_all(shapely.make_valid(mask.geoms, method="structure"))
    np.testing.assert_array_equal(
        kept_cells(job), shapely.intersects(area, cell_boxes(job, buffer))
    )


def test_a_masked_store_holds_the_same_values_and_no_empty_chunk(tmp_path, small_blocks):
    island = shapely.Point(10, 50).buffer(30)
    gpd.GeoSeries([island], crs=4326).to_file(mask := tmp_path / "island.gpkg")
    job = gb.GridJob(resolution=0.5, features="wrap", mask=mask, **small_blocks)
    masked = job.run(store := tmp_path / "out.zarr")["wrap"].load()
    whole = gb.GridJob(resolution=0.5, features="wrap").to_xarray()["wrap"]
    kept = shapely.intersects(island, cell_boxes(job))
    np.testing.assert_allclose(masked, np.where(kept, whole, np.nan), atol=2e-6)
    assert (store / "wrap/c/0/4/0").stat().st_size == index_bytes(job.plan().layout.arrays["wrap"])

    gpd.GeoSeries([island.buffer(1)], crs=4326).to_file(mask)
    with pytest.raises(StoreError, match=r"island\.gpkg has changed"):
        job.run(store)
    mask.unlink()
    (store / "wrap/c/0/1/5").unlink()
    assert gb.verify(store, repair=True).repaired
    np.testing.assert_array_equal(gb.open(store)["wrap"], masked)


def test_a_mask_wraps_at_the_antimeridian():
    mask = shapely.MultiPolygon(
        [shapely.box(178.5, 0.2, 179.5, 0.8), shapely.box(-177.8, 0.2, -177.2, 0.8)]
    )
    job = gb.GridJob(resolution=1, bounds=(175, 0, -175, 1), features="wrap", mask=mask)
    assert job.grid().x.centres()[kept_cells(job)[0]].tolist() == [178.5, 179.5, 182.5]


@pytest.mark.parametrize(
    ("settings", "place"),
    [
        ({"resolution": 1e4, "crs": 32618, "bounds": (2e5, 4e6, 8e5, 5e6)}, (-75, 40, 2)),
        ({"resolution": 1e5, "crs": 3031, "bounds": (-3e6, -3e6, 3e6, 3e6)}, (100, -75, 9)),
        ({"resolution": 3e5, "crs": 3857}, (140, -20, 25)),
        ({"resolution": 3e5, "crs": "ESRI:54009", "bounds": (-2e7, -1e7, 2e7, 1e7)}, (140, 20, 25)),
        ({"resolution": 3e5, "crs": 8857}, (-150, 60, 25)),
    ],
)
def test_a_world_mask_on_a_projected_grid(settings, place):
    near = gpd.GeoSeries([shapely.Point(place[:2]).buffer(place[2])], crs=4326)
    arctic = shapely.box(-180, 89.5, 180, 90)  # has no place on most of these maps
    shapes = [*near, arctic] if settings["crs"] in (32618, 3031, 3857) else near
    job = gb.GridJob(features="wrap", mask=gpd.GeoSeries(shapes, crs=4326), **settings)
    [area] = near.segmentize(0.01).to_crs(settings["crs"])
    np.testing.assert_array_equal(kept_cells(job), shapely.intersects(area, cell_boxes(job)))


def test_a_projected_mask_on_a_grid_in_degrees():
    mask = gpd.GeoSeries([shapely.box(4e5, 4.4e6, 7e5, 4.7e6)], crs=32618)
    job = gb.GridJob(resolution=0.1, bounds=(-80, 35, -70, 45), features="wrap", mask=mask)
    [area] = mask.segmentize(100).to_crs(4326)
    np.testing.assert_array_equal(kept_cells(job), shapely.intersects(area, cell_boxes(job)))


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (shapely.Point(0, 0), "no polygons"),
        (shapely.box(100, 50, 110, 60), "wholly outside"),
        (shapely.box(-170, -80, 170, 80) - shapely.box(-160, -70, 160, 70), "wholly outside"),
        (shapely.box(4e5, 4e6, 5e5, 5e6), "look projected"),
    ],
)
def test_masks_that_cannot_be_meant(tmp_path, mask, message):
    job = gb.GridJob(resolution=1, bounds=(0, 0, 9, 9), features="wrap", mask=mask)
    with pytest.raises(InputError, match=message):
        job.run(tmp_path / "out.zarr")
    assert not list(tmp_path.iterdir())
