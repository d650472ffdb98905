"""Fit encoders over a staged table, in stages that are distributed and resumable."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from numpy.typing import NDArray

from geobatch.encoders import Encoder
from geobatch.encoders.fitting import Block, FitData, Summarise
from geobatch.io import Location
from geobatch.store.documents import read_array, write_array
from geobatch.workspace import Workspace

BLOCK_ROWS = 2**20

ReadInputs = Callable[[Sequence[str], int, int], Mapping[str, Any]]
"""Gives encoder inputs, by name, from one row up to another. It is pickled into each task."""


def fit_features(
    features: Mapping[str, Encoder], workspace: Workspace, *, rows: int, read: ReadInputs
) -> dict[str, Encoder]:
    """Return the encoders fitted to the table. One with nothing to learn reads no row."""
    return {
        name: encoder.fitted(_Staged(name, workspace, rows, read))
        for name, encoder in features.items()
    }


@dataclass(frozen=True)
class _Staged(FitData):
    feature: str
    workspace: Workspace
    count: int
    read: ReadInputs

    @property
    def rows(self) -> int:
        return self.count

    def scan(self, stage: str, summarise: Summarise) -> Iterator[NDArray[Any]]:
        folder = self.workspace.folder / "fitting" / self.feature / stage.replace(" ", "-")
        starts = range(0, max(self.count, 1), BLOCK_ROWS)
        spans = [(start, min(start + BLOCK_ROWS, self.count)) for start in starts]
        task = partial(_summarise_rows, self.read, summarise, folder)
        self.workspace.map(f"Fitting {self.feature}, {stage}", task, spans)
        return (read_array(folder / f"{start}.npy") for start in starts)


def _summarise_rows(
    read: ReadInputs, summarise: Summarise, folder: Location, span: tuple[int, int]
) -> None:
    columns = read(("lon", "lat"), *span)
    block = Block.of(lon=columns["lon"], lat=columns["lat"], first_row=span[0])
    write_array(folder / f"{span[0]}.npy", summarise(block))
