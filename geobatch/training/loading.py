"""Batches for PyTorch: a dataset that splits them over workers and ranks, and its loader."""

from collections.abc import Iterator
from typing import Any

from geobatch.errors import SettingsError
from geobatch.training.batches import Batches, Data
from geobatch.training.pytorch import torch

TensorBatch = dict[str, Any]


class TorchDataset(torch.utils.data.IterableDataset[TensorBatch]):
    """Whole batches of tensors, for a `DataLoader` with `batch_size=None`.

    It takes the options of `Batches`. The rank defaults to that of `torch.distributed`.
    """

    def __init__(self, store: Data, **options: Any) -> None:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
            if not {"rank", "world_size"} & set(options):
                options["rank"], options["world_size"] = ranks
        self.batches = Batches(store, **options)
        self._epoch = torch.zeros((), dtype=torch.int64)
        self._epoch.share_memory_()  # type: ignore[no-untyped-call]  # for persistent workers

    def set_epoch(self, number: int) -> None:
        self._epoch.fill_(number)

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[TensorBatch]:
        info = torch.utils.data.get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        for batch in self.batches.epoch(int(self._epoch), worker=worker, workers=workers):
            yield {name: _as_tensor(values) for name, values in batch.items()}


def _as_tensor(values: Any) -> Any:
    if values.dtype.kind not in "biuf":  # text and times have no tensor type
        return values
    # Embeddings and losses take ids only as int64.
    return torch.from_numpy(
        values.astype("int64", copy=False) if values.dtype.kind == "i" else values
    )


class TorchLoader(torch.utils.data.DataLoader[TensorBatch]):
    """A `DataLoader` for which each `for` loop is a new epoch, and whose workers can read URLs."""

    dataset: TorchDataset

    def __init__(self, dataset: TorchDataset, **options: Any) -> None:
        for name in ("batch_size", "shuffle"):
            if options.get(name):
                raise SettingsError(f"Give {name} to TorchDataset, which makes whole batches.")
        if options.get("num_workers") and not dataset.batches.source.is_local:
            options.setdefault("multiprocessing_context", "spawn")
        options = {"batch_size": None, "collate_fn": dict} | options
        super().__init__(dataset, **options)
        self.epoch = 0
        """The number of the next epoch. Set it to resume."""

    def __iter__(self) -> Any:
        self.dataset.set_epoch(self.epoch)
        self.epoch += 1
        return super().__iter__()
