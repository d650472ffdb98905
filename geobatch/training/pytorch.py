"""PyTorch, or an error that says how to install it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from geobatch.errors import ResourceError, import_extra

if TYPE_CHECKING:
    import torch as torch
    from torch import nn as nn
else:
    torch = import_extra("torch", extra="torch")
    nn = torch.nn


def find_device(name: str) -> torch.device:
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ResourceError(f"PyTorch finds no device {name} here. Use cpu.")
    return device


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw initial weights from `seed`, and leave the caller's random numbers as they were."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
