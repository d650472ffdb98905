"""Fit encoders over a job's places, in stages that are distributed and resumable."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.encoders import Encoder
from geobatch.encoders.fitting import Block, FitData, Summarise
from geobatch.encoders.inputs import as_numbers
from geobatch.encoders.vectors import fitting as vectors
from geobatch.encoders.vectors.base import VectorEncoder, joined
from geobatch.io import Location
from geobatch.places import Places
from geobatch.store.documents import read_array, write_array
from geobatch.store.layout import BlockGroup, Region
from geobatch.workspace import Workspace

BLOCK_ROWS = 2**20
_BLOCKS_A_TASK = 8


def fit_features(
    features: Mapping[str, Encoder], places: Places, workspace: Workspace, block_size: int
) -> Mapping[str, Encoder]:
    """Return the encoders fitted to the places. One with nothing to learn reads nothing."""
    fitted, samples = dict(features), dict[tuple[str, ...], Any]()
    for name, one in features.items():
        if isinstance(one, VectorEncoder) and one.takes_vectors:
            one = one.reading({own: places.width_of(own) for own in one.inputs})
            data = _vector_data(name, one, places, workspace, block_size)
            drawn = samples.setdefault(one.inputs, {})  # one sample serves several encoders
            fitted[name] = one.fitted_to(replace(data, samples=drawn))
        elif not places.grid:
            fitted[name] = one.fitted(_row_data(name, places, workspace))
    return fitted


def _scan(
    feature: str,
    workspace: Workspace,
    count: int,
    work: Callable[[Any, int], NDArray[Any]],
    stage: str,
    summarise: Any,
) -> Iterator[NDArray[Any]]:
    folder = workspace.folder / "fitting" / feature / stage.replace(" ", "-")
    task = partial(_keep, folder, partial(work, summarise))
    workspace.map(f"Fitting {feature}, {stage}", task, range(count))
    return (read_array(folder / f"part-{number}.npy") for number in range(count))


def _keep(folder: Location, work: Callable[[int], NDArray[Any]], number: int) -> None:
    write_array(folder / f"part-{number}.npy", work(number))


def _row_data(feature: str, places: Places, workspace: Workspace) -> FitData:
    count = -(-max(rows := places.shape[0], 1) // BLOCK_ROWS)
    work = partial(_summarise_rows, places, workspace.folder, BLOCK_ROWS)
    return FitData(rows, partial(_scan, feature, workspace, count, work))


def _summarise_rows(
    places: Places, scratch: Location, step: int, summarise: Summarise, number: int
) -> NDArray[Any]:
    rows = slice(number * step, min((number + 1) * step, places.shape[0]))
    lon, lat = places.centres(partial(places.read, scratch), region := {places.item_dims[0]: rows})

    def read(name: str) -> Any:
        return _inputs(places, scratch, [name], region, np.arange(len(lon)))[name]

    return summarise(Block.of(lon=lon, lat=lat, first_row=rows.start, read=read))


def _vector_data(
    feature: str, encoder: VectorEncoder, places: Places, workspace: Workspace, block_size: int
) -> vectors.VectorData:
    dims, grain = places.dims_of(encoder), places.grain([encoder])
    group = BlockGroup.cut([], places.sizes, dims, block_size=block_size, grain=grain)
    work = partial(_summarise_vectors, places, workspace.folder, encoder.inputs, group)
    scan = partial(_scan, feature, workspace, -(-group.tasks // _BLOCKS_A_TASK), work)
    return vectors.VectorData(math.prod(group.sizes.values()), scan)


def _summarise_vectors(
    places: Places,
    scratch: Location,
    names: Sequence[str],
    group: BlockGroup,
    summarise: vectors.Summarise,
    number: int,
) -> NDArray[Any]:
    def block(region: Region) -> vectors.VectorBlock:
        shape = [span.stop - span.start for span in region.values()]
        weights = np.broadcast_to(places.weights(region), shape).ravel()
        kept = np.flatnonzero(weights > 0)
        items = np.ravel_multi_index(np.ogrid[tuple(region.values())], tuple(group.sizes.values()))

        def read(chosen: NDArray[np.intp]) -> NDArray[Any]:
            found = _inputs(places, scratch, names, region, kept[chosen])
            return joined([found[name] for name in names])

        return vectors.VectorBlock(np.ravel(items)[kept], weights[kept], read)

    numbers = range(group.tasks)[number * _BLOCKS_A_TASK :][:_BLOCKS_A_TASK]
    blocks = map(block, map(group.region, numbers))
    return summarise(one for one in blocks if len(one.items))


def _inputs(
    places: Places, scratch: Location, names: Sequence[str], region: Region, chosen: Any
) -> dict[str, Any]:
    borrowed = places.borrow(names, region, chosen)
    if not (own := [name for name in names if name not in borrowed]):
        return borrowed
    columns = places.inputs(own, places.read(scratch, places.needs(own), region))
    return borrowed | {name: as_numbers(name, one)[chosen] for name, one in columns.items()}
