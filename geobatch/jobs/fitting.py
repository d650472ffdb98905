"""Fit encoders over a list of places, in stages that are distributed and resumable."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from numpy.typing import NDArray

from geobatch.encoders import Encoder
from geobatch.encoders.fitting import Block, FitData, Summarise
from geobatch.io import Location
from geobatch.places import Places
from geobatch.store.documents import read_array, write_array
from geobatch.workspace import Workspace

BLOCK_ROWS = 2**20


def fit_features(
    features: Mapping[str, Encoder], places: Places, workspace: Workspace
) -> Mapping[str, Encoder]:
    """Return the encoders fitted to a list of places. One with nothing to learn reads no row."""
    if places.grid:
        return features
    return {
        name: one.fitted(FitData(places.shape[0], partial(_scan, name, places, workspace)))
        for name, one in features.items()
    }


def _scan(
    feature: str, places: Places, workspace: Workspace, stage: str, summarise: Summarise
) -> Iterator[NDArray[Any]]:
    rows, scratch = places.shape[0], workspace.folder
    folder = scratch / "fitting" / feature / stage.replace(" ", "-")
    starts = range(0, max(rows, 1), BLOCK_ROWS)
    spans = [slice(start, min(start + BLOCK_ROWS, rows)) for start in starts]
    task = partial(_summarise_rows, places, scratch, summarise, folder)
    workspace.map(f"Fitting {feature}, {stage}", task, spans)
    return (read_array(folder / f"{start}.npy") for start in starts)


def _summarise_rows(
    places: Places, scratch: Location, summarise: Summarise, folder: Location, rows: slice
) -> None:
    lon, lat = places.centres(partial(places.read, scratch), {places.item_dims[0]: rows})
    block = Block.of(lon=lon, lat=lat, first_row=rows.start)
    write_array(folder / f"{rows.start}.npy", summarise(block))
