"""Batches of what is not one store: anyone's raster, joined stores, or a Dataset in hand."""

import gc
import pickle
import tempfile

import numpy as np
import pandas as pd
import pytest
import shapely

import geobatch as gb
from geobatch.errors import InputError, ResourceError
from geobatch.readers.rasters import geotiff
from geobatch.training import Batches, Split, scratch
from tests import rasters
from tests.maps import frame, in_degrees
from tests.readers.test_open_dataset import chips

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def epoch(batches):
    found = list(batches)
    return {name: np.concatenate([batch[name] for batch in found]) for name in found[0]}


@pytest.fixture
def alphaearth(tmp_path):
    values = rasters.write_alphaearth(tmp_path / "tile.tiff")
    return gb.open(tmp_path / "tile.tiff", decode="alphaearth"), values


@pytest.mark.parametrize(
    "held", [lambda one: one, lambda one: one.compute(), lambda one: one["band_data"] * 1]
)
def test_each_cell_that_has_data_comes_once(alphaearth, held):
    dataset, values = alphaearth
    found = epoch(Batches(held(dataset), variables=["band_data", "lon", "lat"]))
    rows, columns = found["cell"].T
    assert len(set(zip(rows, columns, strict=True))) == len(rows) == 40 * 50 - 3 * 4
    np.testing.assert_allclose(found["band_data"], values[:, rows, columns].T, rtol=1e-7)
    assert not np.isnan(found["band_data"]).any()
    np.testing.assert_allclose(
        found["lat"], rasters.centres(rows, columns, rasters.SOUTH_UP)["lat"]
    )


def test_a_file_is_read_once_however_many_epochs_and_leaves_nothing(
    alphaearth, tmp_path, monkeypatch
):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    batches = Batches(alphaearth[0], patch=8, batch_size=4)
    monkeypatch.setattr(geotiff._TiffFile, "lent", None)
    found = epoch(pickle.loads(pickle.dumps(batches)))
    assert len(found["cell"]) == len(epoch(batches)["cell"]) == 5 * 6 - 1
    for (row, column), patch in zip(found["cell"], found["band_data"], strict=True):
        np.testing.assert_allclose(
            patch, alphaearth[1][:, row : row + 8, column : column + 8], 1e-7
        )
    assert list(folder.iterdir())
    del batches
    gc.collect()
    assert not list(folder.iterdir())


def test_a_copy_that_does_not_fit_is_refused_before_it_starts(alphaearth, monkeypatch):
    full = scratch.shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(scratch.shutil, "disk_usage", lambda folder: full)
    with pytest.raises(ResourceError, match=r"band_data of the Dataset needs 500\.00 kiB"):
        Batches(alphaearth[0])


def test_a_cell_comes_with_all_its_steps_or_not_at_all(tmp_path):
    values = rasters.write_tessera(tmp_path / "v1")
    found = epoch(Batches(tmp_path / "v1" / "utm33"))
    assert found["embeddings"].shape == (20 * 24 - 1 - 15 * 4, 2, 128)
    np.testing.assert_array_equal(
        found["embeddings"], np.moveaxis(values[..., *found["cell"].T], -1, 0)
    )
    year = gb.open(tmp_path / "v1" / "utm33").sel(time=2023)
    assert Batches(year).count == 20 * 24 - 1


def test_a_derived_store_leaves_out_the_gaps_of_its_source(tmp_path):
    rasters.write_tessera(tmp_path / "v1")
    job = gb.DeriveJob(tmp_path / "v1" / "utm33", features={"pc": gb.encoder("pca", components=3)})
    values = job.run(tmp_path / "pc.zarr", progress=False)["pc"].values
    found = epoch(Batches(tmp_path / "pc.zarr"))
    assert found["pc"].shape == (20 * 24 - 1 - 15 * 4, 2, 3)
    np.testing.assert_array_equal(found["pc"], np.moveaxis(values[..., *found["cell"].T], -1, 0))
    patches = epoch(Batches(tmp_path / "pc.zarr", patch=4))
    row, column = patches["cell"][0]
    np.testing.assert_array_equal(patches["pc"][0], values[..., row : row + 4, column : column + 4])


def test_joined_stores_give_the_rows_of_both_and_the_same_parts(build):
    random = np.random.default_rng(0)
    table = pd.DataFrame({name: random.uniform(0, 9, 900) for name in ("lon", "lat", "price")})
    table["name"], table["seen"] = table.index.astype(str), pd.date_range("2020", periods=900)
    table.loc[[3, 700], "lon"] = np.nan
    features = {"w": "wrap", "ids": gb.encoder("buckets", lon_boundaries=[4], lat_boundaries=[4])}
    *parts, whole = (
        build(gb.TableJob(t, features=features)) for t in (table[:500], table[500:], table)
    )
    options = {"part": "train", "split": Split(block_km=100), "one_hot": True, "shuffle": False}
    options["variables"] = ["w", "ids", "price", "name", "seen", "lon"]
    found, expected = epoch(Batches(parts, **options)), epoch(Batches(whole, **options))
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], strict=True)
    assert set(epoch(Batches(parts))) == {"w", "ids", "row"}
    cheap = gb.open(parts).isel(row=(table["price"] < 2).to_numpy())
    assert (epoch(Batches(cheap, variables="price"))["price"] < 2).all()


def test_a_clip_of_a_masked_store_across_the_antimeridian(build):
    land = shapely.union(shapely.box(160, 1, 180, 20), shapely.box(-180, 1, -171, 20))
    path = build(gb.GridJob(resolution=2, features="wrap", mask=land))
    assert Batches(gb.open(path)).count == Batches(path).count
    clipped = gb.open(path).geobatch.clip((170, -10, -160, 10))
    found = epoch(Batches(clipped, patch=2))
    assert len(found["cell"]) == 2 * 5
    for (row, column), patch in zip(found["cell"], found["wrap"], strict=True):
        np.testing.assert_array_equal(patch, clipped["wrap"][:, row : row + 2, column : column + 2])


def test_a_table_of_vectors(tmp_path):
    table, vectors = chips(60)
    table.assign(embedding=[None, *vectors[1:]]).to_parquet(tmp_path / "chips.parquet")
    found = epoch(Batches(tmp_path / "chips.parquet", variables=["embedding", "id"]))
    assert sorted(found["id"]) == list(range(1, 60))
    np.testing.assert_array_equal(found["embedding"], vectors[found["row"]])


def test_joined_and_chosen_tiles_keep_their_own_entities(build):
    def tiled(*counts):
        points = [(1000 * tile + 100 * n + 50, 500) for tile in counts for n in range(tile)]
        layer = frame(in_degrees(shapely.points(points)), kind=["kiosk"] * len(points))
        return build(gb.TileJob(layer, class_column="kind", resolution=250))

    joined = gb.open([tiled(1, 2), tiled(3, 4)])
    [batch] = Batches(joined.isel(tile=[1, 3]), shuffle=False)
    assert batch["mask"].sum(axis=1).tolist() == [2, 4]
    np.testing.assert_array_equal(batch["mpp"][1], joined["mpp"][6:])
    with pytest.raises(InputError, match="sorted or selected along entity"):
        Batches(joined.isel(entity=slice(1, None)))


def test_a_loader_with_workers_reads_a_file(alphaearth):
    pytest.importorskip("torch")
    from geobatch.training import TorchDataset, TorchLoader

    loader = TorchLoader(
        TorchDataset(alphaearth[0]), num_workers=1, multiprocessing_context="spawn"
    )
    assert sum(len(batch["band_data"]) for batch in loader) == 40 * 50 - 3 * 4
