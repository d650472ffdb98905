"""A layer's polygons as a store keeps them, and which of them holds a place."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import Floats, whole_turn
from geobatch.encoders.inputs import read_only
from geobatch.encoders.state import Array
from geobatch.kernels.regions import PolygonIndex, find_owners, index_polygons
from geobatch.settings import Value

if TYPE_CHECKING:
    from geobatch.geometry.flat import Flat

NO_OWNER = np.iinfo(np.int64).max


class Polygons(Value):
    """They are in the layer's own CRS, where their edges are straight."""

    crs: str
    turn: float
    """A whole turn of longitude in the layer's unit, or 0 if it is projected."""
    xy: Array
    rings: Array
    polygons: Array
    """The first vertex of each ring and of each polygon, then the number of vertices."""
    owners: Array
    """What each polygon belongs to, such as a row of the layer."""

    @classmethod
    def of(cls, flat: "Flat", crs: str, owners: NDArray[Any]) -> Self | None:
        """Take the polygons of the shapes whose owner is not negative, if there are any."""
        from geobatch.geometry.flat import offsets_of
        from geobatch.kernels.shapes_wkb import OPEN, SHELL

        lengths, owners = np.diff(flat.first_vertex), np.repeat(owners, np.diff(flat.first_path))
        if not (kept := (flat.kinds != OPEN) & (lengths > 0) & (owners >= 0)).any():
            return None
        xy, rings = _closed(flat.xy[np.repeat(kept, lengths)], offsets_of(lengths[kept]))
        shells = flat.kinds[kept] == SHELL
        starts, owners = np.append(rings[:-1][shells], len(xy)), owners[kept][shells]
        return cls(
            crs=crs, turn=whole_turn(crs), xy=xy, rings=rings, polygons=starts, owners=owners
        )

    def index(self, owner: int | None = None) -> PolygonIndex | None:
        """Index them all, or those of one owner if it has any."""
        if owner is None:
            return index_polygons(self.xy, self.rings, self.polygons, self.owners)
        if not (own := self.owners == owner).any():
            return None
        kept = np.repeat(own, np.diff(self.polygons))
        before = np.append(0, kept.cumsum())
        rings, polygons = (np.unique(before[starts]) for starts in (self.rings, self.polygons))
        return index_polygons(self.xy[kept], rings, polygons, self.owners[own].astype(np.int64))

    def owners_at(self, index: PolygonIndex, x: Floats, y: Floats) -> NDArray[np.int64]:
        """Return the least owner of a polygon that holds or touches each point, or `NO_OWNER`."""
        found = np.full(len(x), NO_OWNER)
        find_owners(found, read_only(x), read_only(y), *index)
        west, _, east, _ = index.boxes[0]
        # A layer may run from 0 to 360 or across the antimeridian, and -180 is also 180.
        for turn in (-self.turn, self.turn) if self.turn else ():
            if len(rows := np.flatnonzero((x >= west - turn) & (x <= east - turn))):
                owners = found[rows]
                find_owners(owners, read_only(x[rows] + turn), read_only(y[rows]), *index)
                found[rows] = owners
        return found


def _closed(xy: Floats, rings: NDArray[Any]) -> tuple[Floats, NDArray[Any]]:
    """End each ring where it began, which some writers leave to the reader."""
    unclosed = (xy[rings[:-1]] != xy[rings[1:] - 1]).any(axis=1)
    closed = np.insert(xy, rings[1:][unclosed], xy[rings[:-1][unclosed]], axis=0)
    return closed, rings + np.append(0, unclosed.cumsum())
