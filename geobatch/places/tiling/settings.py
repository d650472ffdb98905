"""What to cut into tiles, and how."""

from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from geobatch.coordinates import Crs, checked_box
from geobatch.io import InputPath
from geobatch.readers.inputs import Data, items, narrowed
from geobatch.readers.options import LayerOptions
from geobatch.readers.osm.rules import Classes, parse_classes
from geobatch.settings import Settings

MOST_TILE_SIZE = 50_000
"""In metres. A larger tile at 84° north could reach out of its zone's window."""
_MOST_OVERLAP = 20


class TileSettings(Settings):
    path: Data = Field(
        description="OpenStreetMap extracts (.osm.pbf, .osm), or layers in any format that a table "
        "job reads: files, folders or patterns."
    )
    tile_size: float = Field(1000, ge=1, le=MOST_TILE_SIZE, description="A tile's side in metres.")
    stride: float | None = Field(
        None,
        ge=1,
        description="Metres from one tile to the next; less than tile_size makes them overlap. "
        "Default: tile_size.",
    )
    bounds: tuple[float, float, float, float] | None = Field(
        None, description="Keep the tiles that meet this box: west, south, east, north in degrees."
    )
    min_entities: int = Field(
        1, ge=1, description="Drop tiles with fewer entities than this, not counting land."
    )
    crs: Crs | None = Field(
        None, description="A projected CRS in metres for all tiles. Default: UTM and UPS zones."
    )
    classes: InputPath | Classes | None = Field(
        None, description="A rule file that classes OpenStreetMap objects. Default: 22 classes."
    )
    class_column: str | None = Field(
        None, description="The column that holds a layer's classes. Default: one class a file."
    )
    id_column: str | None = Field(
        None, description="The column that holds a layer's ids. Default: file name and row number."
    )
    layer: str | None = Field(None, description="The layer to read from files that have several.")
    options: LayerOptions = Field(
        {}, description="How else to read the layers, as in a table job: crs, geometry and so on."
    )
    land: Data | None = Field(
        None, description="A layer of land polygons, which tells land from sea."
    )
    land_options: LayerOptions = Field({}, description="How to read the land, as in a table job.")

    @model_validator(mode="before")
    @classmethod
    def _drop_unused_columns(cls, given: dict[str, Any]) -> dict[str, Any]:
        if "path" not in given or given.get("options"):
            return given
        used = [given[key] for key in ("class_column", "id_column") if given.get(key)]
        return given | {"path": narrowed(given["path"], used)}

    @field_validator("path")
    @classmethod
    def _list_inputs(cls, given: Data) -> Data:
        return items(given)

    @field_validator("classes", mode="before")
    @classmethod
    def _parse_classes(cls, given: Any) -> Any:
        return parse_classes(given) if isinstance(given, dict) else given

    @model_validator(mode="after")
    def _check_tiles(self) -> Self:
        if self.stride and not self.tile_size / _MOST_OVERLAP <= self.stride <= self.tile_size:
            raise ValueError(
                f"stride must be from {self.tile_size / _MOST_OVERLAP:g} to {self.tile_size:g} "
                f"metres for this tile_size, but is {self.stride:g}."
            )
        if self.bounds:
            checked_box(self.bounds, turn=360, takes_crs=False)
        if self.crs:
            import pyproj

            system = pyproj.CRS(self.crs)
            if (unit := system.axis_info[0].unit_name) != "metre":
                raise ValueError(
                    f"tiles are laid out in metres, but the unit of {system.name} is the {unit}. "
                    "Leave crs out to use UTM zones; each input's own CRS is read from its file."
                )
        return self
