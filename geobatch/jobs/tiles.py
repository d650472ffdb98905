"""The tile job: for each square tile of a map, a row for each entity, with its class and MPP."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from geobatch.encoders.shapes.planar import MultiPointProximity
from geobatch.io import FileInfo, Location, StorageOptions
from geobatch.jobs.base import Job
from geobatch.places.tiling.settings import TileSource
from geobatch.readers.frames import Frame
from geobatch.store.layout import BlockGroup, Layout, Region, Variable
from geobatch.store.plan import Plan
from geobatch.store.shards import Values
from geobatch.workspace import Workspace

if TYPE_CHECKING:
    from geobatch.places.tiling.partition import Partition

_POINTS_A_SIDE = 20


class TilePlan(Plan):
    class_names: list[str]
    entities: list[int]
    """How many entities each of the staged files has."""
    tiles: list[int]

    def needs(self, feature: str) -> Sequence[str]:
        return ("geometry",)

    def encode(
        self, feature: str, region: Region, inputs: Mapping[str, Values]
    ) -> Mapping[str, Values]:
        return {feature: self.features[feature].encode(geometry=inputs["geometry"])}

    def constant(self, name: str) -> Values:
        encoder = self.features["mpp"]
        assert isinstance(encoder, MultiPointProximity)
        x, y = (axis.ravel() for axis in np.meshgrid(*encoder.axes))
        return {
            "class_name": np.array(self.class_names, object),
            "reference_point": np.array(encoder.feature_names, object),
            "reference_x": x,
            "reference_y": y,
        }[name]

    def read(self, scratch: Location, names: Sequence[str], region: Region) -> Mapping[str, Values]:
        from geobatch.places.tiling.staged import read_entities, read_tiles

        if "entity" in region:
            columns = read_entities(scratch, self.entities, region["entity"])
        else:
            columns = read_tiles(scratch, self.tiles, self.entities, region["tile"])
        return {name: columns[name] for name in names}


class TileJob(Job, TileSource):
    """Cut a map into square tiles, and encode the class and shape of every entity in each."""

    kind: ClassVar[str] = "tiles"
    plan_type: ClassVar[type[Plan]] = TilePlan

    resolution: float | None = Field(
        None,
        gt=0,
        description="Metres between reference points. Default: a twentieth of tile_size.",
    )
    scale: float | None = Field(
        None, gt=0, description="Metres at which a value falls to 1/e. Default: resolution."
    )
    floor: float = Field(0.0, ge=0, lt=1, description="Values up to this become 0.")
    dtype: Literal["float32", "float16"] = Field("float32", description="Type of the values.")

    def __init__(self, path: Any = None, **settings: Any) -> None:
        super().__init__(**settings, **({} if path is None else {"path": path}))

    @model_validator(mode="after")
    def _check_points(self) -> Self:
        if not 1 <= self.tile_size / self._spacing <= 512:
            raise ValueError(
                f"resolution must be from {self.tile_size / 512:g} to {self.tile_size:g} metres "
                f"for this tile_size, but is {self._spacing:g}."
            )
        return self

    @property
    def encoder(self) -> MultiPointProximity:
        """The encoder of shapes that are given in metres from a tile's lower-left corner."""
        return MultiPointProximity(
            region=(0, 0, self.tile_size, self.tile_size),
            resolution=self._spacing,
            scale=self.scale,
            center=True,
            floor=self.floor,
            dtype=self.dtype,
        )

    def input_files(self, storage_options: StorageOptions = None) -> list[FileInfo]:
        return self.source_files(storage_options)

    def loaded(self, storage_options: StorageOptions = None) -> Self:
        return self.model_copy(update={"classes": self.rules(storage_options)})

    def spill(self, workspace: Workspace) -> None:
        for item in self.path:
            if isinstance(item, Frame):
                item.spill(workspace.folder)

    def prepare(self, workspace: Workspace) -> TilePlan:
        found, encoder = self.partition(workspace), self.encoder
        sizes = {
            "entity": sum(found.entities),
            "tile": sum(found.tiles),
            "category": len(found.class_names),
            "reference_point": encoder.width,
        }
        attributes: dict[str, Any] = {
            "geobatch:tile_size": self.tile_size,
            "geobatch:stride": self.stride or self.tile_size,
            "geobatch:entities": sizes["entity"],
            "geobatch:classes": sizes["category"],
            "coordinates": "reference_x reference_y",
        }
        if found.has_osm:
            attributes["source"] = "© OpenStreetMap contributors, ODbL 1.0"
        sweeps = (
            BlockGroup.cut(_CONSTANTS, sizes),
            BlockGroup.cut(_PER_TILE, sizes, along=["tile"]),
            BlockGroup.cut(self._per_entity(found), sizes, along=["entity"]),
        )
        return TilePlan(
            layout=Layout(attributes=attributes, sweeps=sweeps),
            features={"mpp": encoder},
            summary=found.summary,
            class_names=found.class_names,
            entities=found.entities,
            tiles=found.tiles,
        )

    @property
    def _spacing(self) -> float:
        return self.resolution or self.tile_size / _POINTS_A_SIDE

    def _per_entity(self, found: "Partition") -> list[Variable]:
        shape = "the clipped shape, as WKB in metres from the tile's lower-left corner"
        return [
            Variable(
                name="mpp",
                dims=("entity", "reference_point"),
                dtype=self.dtype,
                attributes={"geobatch:encoder": "mpp"},
                origin="encoder",
                feature="mpp",
            ),
            _variable("label", "entity", "int16", "position in class_name"),
            _variable("source_id", "entity", "string", "id in the input", found.id_bytes),
            _variable("geometry", "entity", "variable_length_bytes", shape, found.geometry_bytes),
        ]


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
    _variable("reference_point", "reference_point", "string", "column and row", 8),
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
