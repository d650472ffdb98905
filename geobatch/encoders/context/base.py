"""What the encoders that look a place up in other data have in common."""

from abc import abstractmethod
from functools import cached_property
from typing import Annotated, Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BeforeValidator, Field

from geobatch.encoders.base import DTYPE_HELP, MAX_WIDTH, Encoder, ExactDtype
from geobatch.errors import SettingsError
from geobatch.io import StorageOptions
from geobatch.settings import Value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def _without_repeats[Item](items: tuple[Item, ...]) -> tuple[Item, ...]:
    if len(set(items)) < len(items):
        raise ValueError(f"{items!r:.80} has a repeat. Give each once.")
    return items


Item = TypeVar("Item")
# A field for a list without repeats. A lone value stands for a list of one.
Distinct = Annotated[tuple[Item, ...], BeforeValidator(_as_list), AfterValidator(_without_repeats)]


class ContextEncoder[Content: Value](Encoder):
    """Reads its file on first use. `resolved` keeps what it found, for a store to hold."""

    dtype: ExactDtype = Field("float32", description=DTYPE_HELP)
    content: Content | None = Field(
        None, repr=False, description="What was found in the file. Loading sets it."
    )

    @abstractmethod
    def _read(self, storage_options: StorageOptions) -> Content: ...

    @property
    def tolerance(self) -> float:
        return 0.0

    def resolved(self, storage_options: StorageOptions = None) -> Self:
        if self.content is not None or self.needs_fit:
            return self
        return self.replace(content=self._read(storage_options))

    def replace(self, **changes: Any) -> Self:
        # What was read with other settings would be stale.
        stale = getattr(self, "path", None) and set(changes) - {"dtype"}
        return super().replace(**{"content": None} | changes if stale else changes)

    @cached_property
    def _content(self) -> Content:
        self.require_fitted()
        return self.content or self._read(None)

    def _check_width(self, width: int, remedy: str) -> None:
        if not 0 < width <= MAX_WIDTH:
            raise SettingsError(
                f"{self.label()} would give {width:,} features, and must give 1 to "
                f"{MAX_WIDTH:,}. {remedy}"
            )


def fill_one_hot(out: NDArray[Any], codes: NDArray[Any], missing: NDArray[np.bool_]) -> None:
    """Set the column that each code names. A code of -1 sets none, and a missing row is NaN."""
    out[:] = 0
    rows = np.flatnonzero(codes >= 0)
    out[rows, codes[rows]] = 1
    out[missing] = np.nan
