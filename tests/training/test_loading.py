"""PyTorch's loader workers, started after this process has written and read the store."""

import numpy as np
import pytest
import torch

import geobatch as gb
from geobatch.errors import ResourceError, SettingsError
from geobatch.training import TorchDataset, TorchLoader

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*use of fork")]


def rows_of(loader):
    return torch.cat([batch["row"] for batch in loader]).numpy()


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_give_each_row_once_in_a_new_order_each_epoch(rows_path, start):
    valid = np.flatnonzero(gb.open(rows_path).load().valid)
    dataset = TorchDataset(rows_path, batch_size=4096, variables=["h", "name"])
    options = {"multiprocessing_context": start, "persistent_workers": True, "timeout": 120}
    loader = TorchLoader(dataset, num_workers=2, **options)
    first, second = rows_of(loader), rows_of(loader)
    np.testing.assert_array_equal(np.sort([first, second]), [valid, valid])
    assert (first != second).mean() > 0.99
    batch = next(iter(loader))
    assert (batch["h"].dtype, batch["name"][0]) == (torch.float32, f"place {batch['row'][0]}")


def test_a_remote_store_is_read_by_spawned_workers_and_refused_by_forked_ones(s3):
    url = f"{s3.url}/out.zarr"
    gb.GridJob(resolution=30, features="wrap").run(url, progress=False)
    dataset = TorchDataset(url, batch_size=10)
    batches = TorchLoader(dataset, num_workers=1, timeout=120)
    assert sum(len(batch["wrap"]) for batch in batches) == 6 * 12
    with pytest.raises(ResourceError, match="spawn"):
        list(TorchLoader(dataset, num_workers=1, multiprocessing_context="fork", timeout=120))


def test_the_rank_is_that_of_the_process_group(rows_path, monkeypatch):
    for name, value in {"is_initialized": True, "get_rank": 1, "get_world_size": 2}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    rows = rows_of(TorchLoader(TorchDataset(rows_path, shuffle=False)))
    valid = np.flatnonzero(gb.open(rows_path).valid)
    np.testing.assert_array_equal(rows, valid[len(valid) // 2 :])


def test_labels_suit_pytorch_and_its_usual_options_are_redirected(tiles_path):
    dataset = TorchDataset(tiles_path)
    assert next(iter(TorchLoader(dataset)))["label"].dtype == torch.int64
    with pytest.raises(SettingsError, match="Give batch_size to TorchDataset"):
        TorchLoader(dataset, batch_size=8)
