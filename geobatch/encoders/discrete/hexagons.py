"""The H3 cell of each place."""

from itertools import repeat
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from geobatch.coordinates import Floats
from geobatch.encoders.base import Encoder
from geobatch.errors import import_extra


class H3(Encoder):
    """The id of the H3 hexagon that holds the place, to join or to group by."""

    name = "h3"

    resolution: int = Field(8, ge=0, le=15, description="At 8 a cell has about 0.7 km².")
    dtype: Literal["int64"] = Field("int64", description="No other type holds the ids.")

    @property
    def feature_names(self) -> list[str]:
        return ["cell"]

    def _fill(self, out: NDArray[Any], /, *, lon: Floats, lat: Floats) -> None:
        cell_of = import_extra("h3.api.basic_int", extra="h3").latlng_to_cell
        cells = map(cell_of, lat.tolist(), lon.tolist(), repeat(self.resolution), strict=False)
        out[:, 0] = np.fromiter(cells, np.int64, len(out))
