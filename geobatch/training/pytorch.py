"""PyTorch, or an error that says how to install it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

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
