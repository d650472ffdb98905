"""Encoders whose output is integer ids: the positions of the ones in a one-hot vector."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from geobatch.encoders.base import Encoder

IndexDtype = Literal["int32", "int64"]
INDEX_DTYPE_HELP = "Type of the ids."


class IndexEncoder(Encoder):
    """Gives ids from 0, and -1 for none. `geobatch.interop.one_hot` expands them."""

    dtype: IndexDtype = Field("int32", description=INDEX_DTYPE_HELP)

    @property
    @abstractmethod
    def vocabularies(self) -> dict[str, int]:
        """How many ids there are, by name: an entry for each column, or one that all share."""

    @property
    def one_hot_width(self) -> int:
        return sum(self.vocabularies.values())

    @property
    def one_hot_names(self) -> Sequence[str]:
        return [f"{name}_{id}" for name, size in self.vocabularies.items() for id in range(size)]
