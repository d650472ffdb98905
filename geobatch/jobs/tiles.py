"""The tile job: for each square tile of a map, a row for each entity, with its class and MPP."""

from dataclasses import asdict
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from geobatch.encoders import Encoder
from geobatch.encoders.shapes.planar import MultiPointProximity
from geobatch.io import FileInfo, StorageOptions
from geobatch.jobs.base import Job
from geobatch.places import Places, TileEntities
from geobatch.places.tiling.settings import TileSettings
from geobatch.readers import inputs
from geobatch.readers.osm.rules import classes_of
from geobatch.workspace import Workspace

_POINTS_A_SIDE = 20


class TileJob(Job, TileSettings):
    """Cut a map into square tiles, and encode the class and shape of every entity in each."""

    kind: ClassVar[str] = "tiles"
    places_type: ClassVar[type[Places]] = TileEntities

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
        from geobatch.places.tiling.reading import files_in

        data = inputs.items(self.path) + inputs.items(self.land)
        return inputs.input_files(data, storage_options, files_in)

    def loaded(self, storage_options: StorageOptions = None) -> Self:
        return self.model_copy(update={"classes": classes_of(self.classes, storage_options)})

    def spill(self, workspace: Workspace) -> None:
        inputs.spill(self.path, workspace.folder)
        inputs.spill(self.land, workspace.folder / "land")

    def encoders(self) -> dict[str, Encoder]:
        return {"mpp": self.encoder}

    def places(self, workspace: Workspace) -> TileEntities:
        from geobatch.places.tiling.partition import partition

        found = partition(self, classes_of(self.classes, workspace.storage_options), workspace)
        return TileEntities(
            entities=sum(found.entities),
            tiles=sum(found.tiles),
            class_names=tuple(found.class_names),
            tile_size=self.tile_size,
            stride=self.stride or self.tile_size,
            resolution=self._spacing,
            staged=asdict(found),
        )

    @property
    def _spacing(self) -> float:
        return self.resolution or self.tile_size / _POINTS_A_SIDE
