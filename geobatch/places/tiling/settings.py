"""What to cut into tiles, and how."""

import os
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from geobatch.coordinates import Crs, checked_box
from geobatch.errors import SettingsError
from geobatch.io import FileInfo, InputPath, Location, StorageOptions, absolute, locate
from geobatch.readers.frames import Frame
from geobatch.readers.osm.rules import Classes, parse_classes, read_classes
from geobatch.settings import Settings
from geobatch.workspace import Workspace

if TYPE_CHECKING:
    from geobatch.places.tiling.partition import Partition

MOST_TILE_SIZE = 50_000
"""In metres. A larger tile at 84° north could reach out of its zone's window."""
_MOST_OVERLAP = 20


class TileSource(Settings):
    path: Annotated[tuple[InputPath | Frame, ...], Field(min_length=1)] = Field(
        description="OpenStreetMap extracts (.osm.pbf, .osm) or vector layers (GeoParquet, "
        "GeoPackage, shapefile, GeoJSON, FlatGeobuf): files, folders or patterns."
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
    land: InputPath | None = Field(
        None, description="A layer of land polygons, which tells land from sea."
    )

    @model_validator(mode="before")
    @classmethod
    def _list_inputs(cls, given: dict[str, Any]) -> dict[str, Any]:
        if "path" not in given:
            return given
        items = given["path"] if isinstance(given["path"], list | tuple) else [given["path"]]
        columns = [given[key] for key in ("class_column", "id_column") if given.get(key)]
        return given | {"path": tuple(_as_input(item, columns) for item in items)}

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

    def source_files(self, storage_options: StorageOptions) -> list[FileInfo]:
        from geobatch.readers.gdal import with_sidecars

        files = self._files(None, storage_options) + self._land_files(storage_options)
        return [info for file in files for info in with_sidecars(file)]

    def rules(self, storage_options: StorageOptions) -> Classes:
        if isinstance(self.classes, dict):
            return self.classes
        return read_classes(locate(self.classes, storage_options) if self.classes else None)

    def partition(self, workspace: Workspace) -> "Partition":
        from geobatch.places.tiling.lattice import TileLattice
        from geobatch.places.tiling.partition import partition
        from geobatch.places.tiling.reading import MapFile, MapReader
        from geobatch.readers.columns.names import distinct

        options = workspace.storage_options
        files, shore = self._files(workspace.folder, options), self._land_files(options)
        stems = list(map(_stem, files + shore))
        sources = [
            MapFile(number, *named, is_land=number >= len(files))
            for number, named in enumerate(zip(files + shore, stems, distinct(stems), strict=True))
        ]
        if all(one.is_osm for one in sources[: len(files)]):
            self._refuse(
                ("class_column", "id_column", "layer"),
                "vector layers",
                "a rule file in classes decides an extract's classes",
            )
        elif not any(one.is_osm for one in sources) and self.rules(options) != read_classes(None):
            self._refuse(
                ("classes",), "OpenStreetMap extracts", "class_column gives a layer's classes"
            )
        reader = MapReader(
            workspace.folder, self.rules(options), self.class_column, self.id_column, self.layer
        )
        lattice = TileLattice(self.tile_size, self.stride or self.tile_size, self.crs)
        return partition(
            workspace, sources, reader, lattice, bounds=self.bounds, min_entities=self.min_entities
        )

    def _refuse(self, names: tuple[str, ...], kind: str, instead: str) -> None:
        for name in names:
            if getattr(self, name):
                raise SettingsError(f"{name} is only for {kind}. Leave it out: {instead}.")

    def _files(self, scratch: Location | None, storage_options: StorageOptions) -> list[Location]:
        """List each input file once. Frames are files only once there is a scratch folder."""
        from geobatch.readers.layers import LAYER_SUFFIXES, find_layers
        from geobatch.readers.osm.extract import OSM_SUFFIXES

        files = []
        for item in self.path:
            if isinstance(item, str):
                files += find_layers(locate(item, storage_options), OSM_SUFFIXES + LAYER_SUFFIXES)
            elif scratch:
                files.append(item.file(scratch))
        return list({file.url: file for file in files}.values())

    def _land_files(self, storage_options: StorageOptions) -> list[Location]:
        from geobatch.readers.layers import find_layers

        return find_layers(locate(self.land, storage_options)) if self.land else []


def _as_input(item: Any, columns: list[str]) -> Any:
    if isinstance(item, str | os.PathLike):
        return absolute(item)
    if isinstance(item, Frame | dict):
        return item
    if hasattr(item, "crs"):
        return Frame.of(item, columns)
    raise SettingsError(f"The input must be paths or GeoDataFrames, not {type(item).__name__}.")


def _stem(file: Location) -> str:
    return file.name.rpartition(".")[0].removesuffix(".shp")
