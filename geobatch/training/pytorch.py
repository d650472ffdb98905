"""PyTorch, or an error that says how to install it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from geobatch.encoders.learned.precision import full_precision
from geobatch.errors import import_extra

if TYPE_CHECKING:
    import torch as torch
    from torch import nn as nn
else:
    torch = import_extra("torch", extra="torch")
    nn = torch.nn


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw initial weights from `seed`, and leave the caller's random numbers as they were."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def training_on(device: str) -> Iterator[None]:
    """Train at full precision and with gradients, whatever the caller has turned on or off."""
    with full_precision(device.partition(":")[0]), torch.inference_mode(False), torch.enable_grad():
        yield
