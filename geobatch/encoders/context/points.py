"""What the encoders that look at the points around a place have in common."""

from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import EARTH_RADIUS_KM, Floats
from geobatch.encoders.fitting import Block, FitData, place_hashes
from geobatch.encoders.inputs import read_only
from geobatch.encoders.sphere import unit_vectors
from geobatch.encoders.state import Array
from geobatch.kernels.trees import build_tree
from geobatch.settings import Value

RADIUS_M = 1000 * EARTH_RADIUS_KM
OPTIONS_HELP = "How to read the table, as in a table job: `lon`, `lat`, `crs` and so on."


class TablePoints(Value):
    """Every row of a table, in order."""

    lon: Array
    lat: Array
    is_own_table: bool = False
    """Whether these are the leading rows of the table that the encoder was last fitted to."""

    def lead(self, data: FitData) -> bool:
        """Told by the places and their order, so a copy or another format of the table is known."""
        identity = partial(_identity, len(self.lon))
        return data.rows >= len(self.lon) and bool(
            np.sum(list(data.scan("identity", identity)))
            == identity(Block.of(lon=self.lon, lat=self.lat))[0]
        )


def whole_table(data: FitData, columns: tuple[str, ...] = ()) -> Floats:
    """Return `lon`, `lat` and then each column as a row, with NaN where there is no place."""
    table = np.full((2 + len(columns), data.rows), np.nan)
    for part in data.scan("points", partial(_whole_block, columns)):
        table[:, part[0].astype(np.int64)] = part[1:]
    return table


def queries_in_order(lon: Floats, lat: Floats, step: int) -> tuple[Floats, NDArray[Any]]:
    """Return unit vectors, and an order in which each `step` of them lie close together."""
    queries = read_only(unit_vectors(lon=lon, lat=lat))
    if len(queries) <= step:
        return queries, np.arange(len(queries))
    return queries, build_tree(queries, queries, np.array([0, len(queries)]), step).order


@lru_cache(maxsize=64)
def squared_chords(metres: tuple[float, ...]) -> Floats:
    angles = np.array(metres, float) / RADIUS_M
    return np.where(angles < np.pi, (2 * np.sin(angles / 2)) ** 2, np.inf)


def _whole_block(columns: tuple[str, ...], block: Block) -> Floats:
    return np.array([block.rows, block.lon, block.lat, *map(block.column, columns)])


def _identity(leading_rows: int, block: Block) -> NDArray[np.uint64]:
    hashes = place_hashes(block, block.rows)[block.rows < leading_rows]
    return np.asarray(hashes.sum(keepdims=True))
