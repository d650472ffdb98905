"""Encoders that read a large file block by block, so that the order of the rows matters."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from geobatch.encoders.credentials import ReadingEncoder


class Blocks(NamedTuple):
    numbers: int
    """More than the greatest of `block_numbers`."""
    nbytes: int
    """Of one block."""


class BlockwiseEncoder(ReadingEncoder):
    """A job hands it a table's rows grouped by block. The values must not depend on that."""

    @property
    @abstractmethod
    def blocks(self) -> Blocks | None:
        """How the file is cut, or None if it stays in memory, so that any order will do."""

    @abstractmethod
    def block_numbers(self, **inputs: NDArray[Any]) -> NDArray[np.int64]:
        """Number each point so that those which need the same block sort together."""
