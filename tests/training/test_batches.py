import pickle
import shutil
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import geobatch as gb
from geobatch.errors import DamagedStoreError, InputError, SettingsError
from geobatch.training import Batches, Split
from geobatch.training.splits import PARTS
from tests.processes import wait_until


def joined(batches):
    batches = list(batches)
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


@pytest.mark.parametrize("window_mib", [0.05, 1, 64])
def test_each_valid_row_comes_once_with_its_own_values(rows_path, window_mib):
    stored, names = gb.open(rows_path).load(), ["h", "cell", "name", "price", "lon"]
    epoch = joined(Batches(rows_path, variables=names, window_mib=window_mib))
    np.testing.assert_array_equal(np.sort(epoch["row"]), np.flatnonzero(stored.valid))
    for name in names:
        np.testing.assert_array_equal(epoch[name], stored[name].values[epoch["row"]])


@settings(max_examples=20)
@given(
    batch_size=st.integers(100, 9000),
    world_size=st.integers(1, 5),
    workers=st.integers(1, 4),
    shuffle=st.booleans(),
)
def test_ranks_and_workers_share_an_epoch(rows_path, batch_size, world_size, workers, shuffle):
    options = {"batch_size": batch_size, "world_size": world_size, "shuffle": shuffle}
    rows, lengths = [], set()
    for rank in range(world_size):
        batches = Batches(rows_path, variables="price", rank=rank, window_mib=0.3, **options)
        shares = (batches.epoch(3, worker=worker, workers=workers) for worker in range(workers))
        own = [batch["row"] for share in shares for batch in share]
        assert all(0 < len(batch) <= batch_size for batch in own)
        lengths |= {len(own), len(batches)}
        rows += own
    assert len(lengths) == 1, "ranks with unequal numbers of batches would hang in all-reduce"
    valid = np.flatnonzero(gb.open(rows_path).valid)
    np.testing.assert_array_equal(np.sort(np.concatenate(rows)), valid)


def test_the_seed_and_the_epoch_decide_the_order(rows_path):
    batches = Batches(rows_path, variables="price")
    first, second = joined(batches)["row"], joined(batches)["row"]
    again = pickle.loads(pickle.dumps(Batches(rows_path, variables="price")))
    np.testing.assert_array_equal(joined(again.epoch(1))["row"], second)
    assert (first != second).mean() > 0.99
    assert (first != joined(Batches(rows_path, variables="price", seed=1))["row"]).mean() > 0.99
    assert (np.diff(joined(Batches(rows_path, shuffle=False))["row"]) > 0).all()


def test_sorted_input_gives_mixed_batches_even_through_a_small_window(rows_path):
    for batch in Batches(rows_path, variables=["h", "lon"], window_mib=0.25):
        assert (
            np.histogram(batch["lon"], bins=4, range=(-180, 180))[0].min() > len(batch["lon"]) / 12
        )


def test_ids_expand_on_demand(rows_path):
    ids, expanded = (next(iter(Batches(rows_path, one_hot=flag))) for flag in (False, True))
    np.testing.assert_array_equal(expanded["cell"], np.eye(9)[ids["cell"][:, 0]])
    np.testing.assert_array_equal(expanded["h"], ids["h"])


def test_parts_share_out_the_rows_as_the_split_does(rows_path):
    parts = {part: Batches(rows_path, variables=["lon", "lat"], part=part) for part in PARTS}
    assert sum(batches.count for batches in parts.values()) == gb.open(rows_path).valid.sum()
    for part, batches in parts.items():
        epoch = joined(batches)
        assert set(batches.split.assign(lon=epoch["lon"], lat=epoch["lat"])) == {part}
        assert f"{part} blocks of 2000 km" in repr(batches)


@pytest.mark.parametrize("window_mib", [0.05, 64])
def test_each_unmasked_cell_comes_once_decoded(raster_path, window_mib):
    stored = gb.open(raster_path).load()
    names = ["h", "narrow", "lon", "lat"]
    epoch = joined(Batches(raster_path, variables=names, window_mib=window_mib))
    rows, columns = epoch["cell"].T
    assert sorted(epoch["cell"].tolist()) == np.argwhere(stored.h[0].notnull().values).tolist()
    for name in ("h", "narrow"):
        np.testing.assert_array_equal(epoch[name], stored[name].values[:, rows, columns].T)
    np.testing.assert_allclose(epoch["lon"], stored.lon.values[columns])
    np.testing.assert_allclose(epoch["lat"], stored.lat.values[rows])


@pytest.mark.parametrize(("patch", "stride", "min_valid"), [(8, 8, 1), (7, 3, 1), (5, 11, 0.5)])
def test_patches_are_the_windows_with_enough_valid_cells(raster_path, patch, stride, min_valid):
    stored = gb.open(raster_path).narrow.values
    windows = np.lib.stride_tricks.sliding_window_view(stored, (patch, patch), axis=(1, 2))
    enough = np.isfinite(windows[0, ::stride, ::stride]).mean(axis=(2, 3)) >= min_valid
    epoch = joined(Batches(raster_path, patch=patch, stride=stride, min_valid=min_valid))
    assert sorted(epoch["cell"].tolist()) == (stride * np.argwhere(enough)).tolist()
    np.testing.assert_array_equal(epoch["narrow"], windows[:, *epoch["cell"].T].swapaxes(0, 1))


def test_overlapping_patches_of_different_parts_share_no_cell(raster_path):
    covered = np.zeros((len(PARTS), *gb.open(raster_path).h.shape[1:]), bool)
    for cells, part in zip(covered, PARTS, strict=True):
        for row, column in joined(Batches(raster_path, patch=4, stride=1, part=part))["cell"]:
            cells[row : row + 4, column : column + 4] = True
    assert covered.any(axis=(1, 2)).all()
    assert covered.sum(axis=0).max() == 1


def test_tiles_are_padded_matrices_batched_by_length(tiles_path):
    stored, seen = gb.open(tiles_path).load(), []
    batches = list(Batches(tiles_path, batch_size=16, variables=["mpp", "label", "tile_id"]))
    for batch in batches:
        assert (batch["label"][~batch["mask"]] == -1).all()
        assert not batch["mpp"][~batch["mask"]].any()
        np.testing.assert_array_equal(batch["tile_id"], stored.tile_id.values[batch["tile"]])
        for tile, mpp, mask in zip(batch["tile"], batch["mpp"], batch["mask"], strict=True):
            start, count = stored.tile_start.values[tile], stored.tile_count.values[tile]
            np.testing.assert_array_equal(mpp[mask], stored.mpp.values[start : start + count])
            seen.append(tile)
    assert sorted(seen) == list(range(stored.sizes["tile"]))
    assert np.mean([batch["mask"].mean() for batch in batches]) > 0.95


def test_a_large_tile_gives_another_subset_each_epoch(tiles_path):
    batches = Batches(tiles_path, variables="source_id", max_entities=3, shuffle=False)
    first, second = (joined(batches)["source_id"] for _ in range(2))
    assert first.shape == (24 * 24, 3)
    assert len(set(first.ravel())) == first.size
    assert (first != second).any(axis=1).mean() > 0.5


def test_overlapping_tiles_never_lie_on_both_sides(build, villages):
    path = build(gb.TileJob(villages, resolution=500, stride=500))
    split, corners = Split(block_km=5), {}
    for part in PARTS:
        epoch = joined(Batches(path, variables=["tile_x0", "tile_y0"], part=part, split=split))
        corners[part] = np.column_stack([epoch["tile_x0"], epoch["tile_y0"]])
    for one, other in (PARTS[:2], PARTS[1:], PARTS[::2]):
        assert np.abs(corners[one][:, None] - corners[other]).max(axis=2).min() >= 1000


def test_a_lost_shard_is_an_error_and_no_thread_is_left(rows_path, tmp_path):
    path = shutil.copytree(rows_path, tmp_path / "damaged.zarr")
    (path / "h/c/3/0").unlink()
    with pytest.raises(DamagedStoreError, match="h/c/3/0"):
        list(Batches(path))
    next(iter(Batches(rows_path, window_mib=0.1)))
    wait_until(lambda: not any("prefetch" in thread.name for thread in threading.enumerate()))


@pytest.mark.parametrize(
    ("store", "options", "error", "message"),
    [
        ("rows", {"variables": "prize"}, SettingsError, "Did you mean 'price'"),
        ("rows", {"patch": 4}, SettingsError, "patch is for the store of a grid job"),
        ("rows", {"rank": 2, "world_size": 2}, SettingsError, "below world_size"),
        ("rows", {"split": Split(block_km=5)}, SettingsError, "needs a part"),
        ("rows", {"part": "test", "split": Split(test=0)}, InputError, "Nothing lies in the test"),
        ("raster", {"stride": 2}, SettingsError, "Give patch too"),
        ("raster", {"patch": 500}, SettingsError, "does not fit"),
        ("raster", {"patch": 110}, InputError, "no valid patches"),
        ("tiles", {"part": "test", "split": Split(block_km=1)}, SettingsError, "at least 2"),
    ],
)
def test_mistakes_are_explained(request, store, options, error, message):
    with pytest.raises(error, match=message):
        Batches(request.getfixturevalue(f"{store}_path"), **options)


@pytest.mark.parametrize(("store", "item"), [("rows_path", "row"), ("raster_path", "cell")])
def test_a_bucket_gives_the_same_items_as_a_disk(store, item, request, s3, monkeypatch):
    monkeypatch.setattr("geobatch.training.batches._FEWEST_UNITS_A_RANK", 1)
    path, epochs = request.getfixturevalue(store), []
    for place in (path, s3.upload(path)):
        batches = list(Batches(place, variables="h", part="train"))
        rows = np.vstack([np.column_stack([batch[item], batch["h"]]) for batch in batches])
        epochs.append(rows[np.lexsort(rows.T[::-1])])
    np.testing.assert_array_equal(*epochs)
