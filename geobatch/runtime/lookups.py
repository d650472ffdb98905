"""The stages that compute, ahead of the writing, the features that are read from a large map."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from geobatch.encoders.blockwise import BlockwiseEncoder
from geobatch.encoders.inputs import as_numbers
from geobatch.io import Location
from geobatch.places import Places
from geobatch.places.plan import Plan
from geobatch.readers.regrouping import Regrouping
from geobatch.readers.sorted_files import Keys
from geobatch.workspace import Workspace


class PlanSource(Protocol):
    """What a task gets instead of a whole plan."""

    @property
    def scratch(self) -> Location: ...

    def load(self) -> Plan: ...


def look_up(
    workspace: Workspace, plan: Plan, stored: PlanSource
) -> dict[str, Callable[[slice], NDArray[Any]]]:
    """Return the features that gain from it. A grid's blocks lie together on a map already."""
    places = plan.places
    if places.grid or type(places).encode is not Places.encode or not all(places.shape):
        return {}
    return {
        name: Regrouping(
            lookup=_FeatureLookup(stored, name),
            folder=workspace.folder / "lookups" / name,
            rows=places.shape[0],
            blocks=blocks.numbers,
            block_bytes=blocks.nbytes,
            inputs=np.dtype((np.float64, (len(encoder.inputs),))),
            values=np.dtype((encoder.output_dtype, (encoder.width,))),
        )
        .run(workspace, name)
        .read
        for name, encoder in plan.features.items()
        if isinstance(encoder, BlockwiseEncoder) and (blocks := encoder.blocks)
    }


@dataclass(frozen=True)
class _FeatureLookup:
    stored: PlanSource
    feature: str

    def locate(self, rows: slice) -> tuple[Keys, NDArray[Any]]:
        places, encoder = self.stored.load().places, self._encoder
        region = {places.dims[0]: rows}
        arrays = places.read(self.stored.scratch, places.needs(encoder.inputs), region)
        given = places.inputs(encoder.inputs, arrays)
        inputs = {name: as_numbers(name, given[name]) for name in encoder.inputs}
        return encoder.block_numbers(**inputs), np.column_stack(list(inputs.values()))

    def look_up(self, inputs: NDArray[Any]) -> NDArray[Any]:
        encoder = self._encoder
        return encoder.encode(**dict(zip(encoder.inputs, inputs.T.copy(), strict=True)))

    @property
    def _encoder(self) -> BlockwiseEncoder:
        encoder = self.stored.load().features[self.feature]
        assert isinstance(encoder, BlockwiseEncoder)
        return encoder
