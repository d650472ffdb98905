"""The entities of map tiles as places."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from geobatch.coordinates import Floats, to_lonlat
from geobatch.encoders import Encoder, MultiPointProximity
from geobatch.geometry.grid import OUTLINE
from geobatch.io import Location
from geobatch.places.base import Places, Read
from geobatch.store.layout import Region, Variable
from geobatch.store.shards import Values


class TileEntities(Places):
    """Features lie along `entity`. The items are the tiles, each with a run of entities."""

    kind: ClassVar[str] = "tiles"
    noun: ClassVar[str] = "tiles"
    lonlat: ClassVar[tuple[str, str]] = ("tile_lon", "tile_lat")
    members: ClassVar[tuple[str, str] | None] = ("tile_start", "tile_count")

    entities: int
    tiles: int
    class_names: tuple[str, ...]
    tile_size: float
    stride: float
    resolution: float
    """The metres between reference points."""

    @property
    def sizes(self) -> dict[str, int]:
        return {"entity": self.entities, "tile": self.tiles, "category": len(self.class_names)}

    @property
    def dims(self) -> tuple[str, ...]:
        return ("entity",)

    @property
    def item_dims(self) -> tuple[str, ...]:
        return ("tile",)

    @property
    def size_km(self) -> float:
        return self.tile_size / 1000

    def feature_dim(self, feature: str) -> str:
        return "reference_point"

    def feature_attributes(self) -> dict[str, Any]:
        return {}

    def root_attributes(
        self, features: Sequence[Variable], sizes: Mapping[str, int]
    ) -> dict[str, Any]:
        credit = {"source": "© OpenStreetMap contributors, ODbL 1.0"}
        return {
            "geobatch:tile_size": self.tile_size,
            "geobatch:stride": self.stride,
            "geobatch:entities": self.entities,
            "geobatch:classes": len(self.class_names),
            "coordinates": "reference_x reference_y",
        } | (credit if self.staged["has_osm"] else {})

    def variables(self) -> list[Variable]:
        shape = "the clipped shape, as WKB in metres from the tile's lower-left corner"
        id_bytes, shape_bytes = self.staged["id_bytes"], self.staged["geometry_bytes"]
        return [
            *_CONSTANTS,
            *_PER_TILE,
            _variable("label", "entity", "int16", "position in class_name"),
            _variable("source_id", "entity", "string", "id in the input", id_bytes),
            _variable("geometry", "entity", "variable_length_bytes", shape, shape_bytes),
        ]

    def summary(self, features: Mapping[str, Encoder]) -> dict[str, Any]:
        return dict(self.staged["summary"])

    def read(self, scratch: Location, names: Sequence[str], region: Region) -> Mapping[str, Values]:
        from geobatch.places.tiling.staged import read_rows

        if "entity" in region:
            return read_rows(scratch, self.staged, "entities", region["entity"])
        if "tile" in region:
            return read_rows(scratch, self.staged, "tiles", region["tile"])
        square: Any = {"region": (0, 0, self.tile_size, self.tile_size), "center": True}
        points = MultiPointProximity(resolution=self.resolution, **square)
        x, y = (axis.ravel() for axis in np.meshgrid(*points.axes))
        return {
            "class_name": np.array(self.class_names, object),
            "reference_x": x,
            "reference_y": y,
        }

    def outlines(self, read: Read, region: Region) -> tuple[Floats, Floats]:
        corners = read(("tile_crs", "tile_x0", "tile_y0"), region)
        return tile_outlines(self.tile_size, *corners.values())


def tile_outlines(size: float, systems: Values, x0: Values, y0: Values) -> tuple[Floats, Floats]:
    """Return the corners of tiles and the middles of their sides, in degrees."""
    x, y = np.array([x0, y0])[:, :, None] + size * OUTLINE[:, None]
    for crs in set(systems):
        own = systems == crs
        x[own], y[own] = to_lonlat(str(crs), x=x[own], y=y[own])
    return x, y


def _variable(name: str, dim: str, dtype: str, meaning: str, size: int | None = None) -> Variable:
    return Variable(
        name=name,
        dims=(dim,),
        dtype=dtype,
        attributes={"long_name": meaning},
        origin="input" if dim in ("entity", "tile") else "constant",
        value_bytes=size,
    )


_CONSTANTS = [
    _variable("class_name", "category", "string", "name of the class", 16),
    _variable("reference_x", "reference_point", "float64", "metres from the tile's left edge"),
    _variable("reference_y", "reference_point", "float64", "metres from the tile's lower edge"),
]
_PER_TILE = [
    _variable("tile_id", "tile", "string", "CRS code, tile_x0 and tile_y0", 24),
    _variable("tile_start", "tile", "int64", "position of the tile's first entity"),
    _variable("tile_count", "tile", "int32", "number of entities"),
    _variable("tile_crs", "tile", "string", "CRS of tile_x0 and tile_y0", 12),
    _variable("tile_x0", "tile", "float64", "x of the lower-left corner"),
    _variable("tile_y0", "tile", "float64", "y of the lower-left corner"),
    _variable("tile_lon", "tile", "float64", "longitude of the centre"),
    _variable("tile_lat", "tile", "float64", "latitude of the centre"),
]
