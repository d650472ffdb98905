"""The settings that say how to read a table."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    field_validator,
    model_validator,
)

from geobatch.coordinates import Crs
from geobatch.readers.crs import OVERRIDE_HELP
from geobatch.settings import Settings

Quoting = Literal["double", "backslash", "none"]
ENCODER_OPTIONS = ("columns", "time", "time_unit", "track")
"""The options that find encoders' other inputs. They mean nothing where only places are read."""


def _position_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


# A column's name, or its position counted from 1.
ColumnName = Annotated[str, BeforeValidator(_position_as_text)]


class TableOptions(Settings):
    """How to read a table. An ordinary file needs none of these."""

    lon: ColumnName | None = Field(
        None, description="The longitude (or x) column: its name, or its position counted from 1."
    )
    lat: ColumnName | None = Field(None, description="The latitude (or y) column, likewise.")
    geometry: ColumnName | None = Field(
        None, description="The geometry column, as WKB, hex WKB, WKT, GeoJSON or GeoArrow."
    )
    crs: Crs | None = Field(
        None, description="The CRS of coordinates that declare none. By default, WGS84."
    )
    override_crs: bool = Field(False, description=OVERRIDE_HELP)
    centroids: bool = Field(False, description="Place lines and polygons at their centroids.")
    keep: tuple[ColumnName, ...] | None = Field(
        None, description="The columns to copy to the output. By default, all of them."
    )
    text: tuple[ColumnName, ...] = Field(
        (), description="Columns to keep as text, as written, such as codes that look like numbers."
    )
    columns: dict[str, ColumnName | tuple[ColumnName, ...]] = Field(
        {}, description="The column or columns behind each further encoder input, such as speed."
    )
    time: ColumnName | None = Field(
        None, description="The column of times: the one that speed is derived from, if needed."
    )
    time_unit: Literal["s", "ms", "us", "ns"] | None = Field(
        None, description="The unit of that column, if it holds plain numbers."
    )
    track: tuple[ColumnName, ...] | None = Field(
        None, description="The columns that tell tracks apart when speed is derived."
    )
    on_invalid: Literal["raise", "mask"] = Field(
        "raise", description="Stop at a row that cannot be a place, or treat it as missing."
    )
    layer: str | None = Field(
        None, description="The sheet, layer or zip member to read, where there are several."
    )
    header: bool | None = Field(
        None, description="Whether a row names the columns, when they are given by position."
    )
    delimiter: str | None = Field(None, description="The character between fields, or 'tab'.")
    quoting: Quoting | None = Field(
        None, description="How a quoted field holds a quote, or 'none' if no field is quoted."
    )
    short_rows: bool = Field(
        False, description="Take a row with too few fields as one whose last cells are empty."
    )
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark.")
    encoding: str | None = Field(
        None, description="The text encoding, such as cp1250. By default it is detected."
    )

    @field_validator("keep", "text", "track", mode="before")
    @classmethod
    def _one_name_is_a_list(cls, names: Any) -> Any:
        return (names,) if isinstance(names, str | int) else names

    @field_validator("delimiter")
    @classmethod
    def _check_delimiter(cls, delimiter: str | None) -> str | None:
        if delimiter in ("tab", r"\t"):
            return "\t"
        if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n\0'):
            raise ValueError(f"delimiter cannot be {delimiter!r}. Give one ASCII character.")
        return delimiter

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str | None) -> str | None:
        if encoding is None:
            return None
        try:
            "".encode(encoding)
        except LookupError:
            raise ValueError(f"{encoding!r} is no text encoding. Give one like 'cp1251'.") from None
        return codecs.lookup(encoding).name

    @model_validator(mode="after")
    def _check_coordinates(self) -> Self:
        if (self.lon is None) != (self.lat is None) or (self.lon and self.lon == self.lat):
            raise ValueError("lon and lat go together. Name two different columns, or neither.")
        if own := sorted({"lon", "lat", "geometry"} & set(self.columns)):
            raise ValueError(f"columns cannot map {own[0]}. Use the setting {own[0]} instead.")
        return self


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    if idle := sorted(options.keys() & {"keep", "centroids", *ENCODER_OPTIONS}):
        raise ValueError(f"{idle[0]} has no effect on a layer of shapes. Leave it out.")
    return TableOptions(**options).model_dump(mode="json", exclude_defaults=True)


# A field that says how to read a layer, with the options of a table job.
LayerOptions = Annotated[dict[str, JsonValue], AfterValidator(_checked)]
