"""The attributes of the polygon that holds each place."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, JsonValue, model_validator

from geobatch.coordinates import Crs, Floats, check_degrees, from_lonlat
from geobatch.encoders.base import DTYPE_HELP, ExactDtype
from geobatch.encoders.context.base import (
    ContextEncoder,
    Distinct,
    fill_one_hot,
)
from geobatch.encoders.context.polygons import Polygons
from geobatch.encoders.state import Array
from geobatch.errors import InputError
from geobatch.io import StorageOptions
from geobatch.kernels.regions import PolygonIndex
from geobatch.readers.crs import OVERRIDE_HELP
from geobatch.readers.inputs import Data
from geobatch.settings import Value


class Attribute(Value):
    name: str
    values: Array
    """For each region and then for none: a number, or a position in `categories`."""
    categories: Array | None = None

    @property
    def feature_names(self) -> list[str]:
        if self.categories is None:
            return [self.name]
        return [f"{self.name}={category}" for category in self.categories]


class Regions(Polygons):
    attributes: tuple[Attribute, ...]


class RegionLookup(ContextEncoder[Regions]):
    """Attributes of the containing polygon: numbers as they are, and categories one-hot."""

    name = "region_lookup"

    path: Data = Field(description="A table or frame of polygons, such as census tracts.")
    columns: Distinct[str] = Field(min_length=1, description="The attributes to look up.")
    categorical: Distinct[str] = Field(
        (), description="Those of the columns whose numbers are codes, to be one-hot like text."
    )
    ids: bool = Field(
        False, description="Give one integer for the column's value, and not a feature for each."
    )
    layer: str | None = Field(None, description="Which layer, if the file has several.")
    crs: Crs | None = Field(None, description="The layer's CRS, if the file lacks one.")
    override_crs: bool = Field(False, description=OVERRIDE_HELP)
    options: dict[str, JsonValue] = Field(
        {}, description="How else to read the table, as in a table job: `geometry` and so on."
    )
    dtype: ExactDtype = Field("float64", description=DTYPE_HELP)

    @model_validator(mode="after")
    def _check_categorical(self) -> Self:
        if unknown := sorted(set(self.categorical) - set(self.columns)):
            raise ValueError(f"categorical names {unknown[0]!r}. Add it to columns too.")
        if self.ids and len(self.columns) > 1:
            raise ValueError("ids are for one column. Make a feature for each.")
        return self

    @property
    def feature_names(self) -> list[str]:
        attributes = self._content.attributes
        if self.ids:
            return [attributes[0].name]
        return [name for column in attributes for name in column.feature_names]

    @property
    def class_names(self) -> dict[int, str]:
        names = self._content.attributes[0].categories if self.ids else None
        return {} if names is None else dict(enumerate(names.tolist()))

    @property
    def output_dtype(self) -> np.dtype[Any]:
        return np.dtype("int32" if self.ids else self.dtype)

    @property
    def discrete(self) -> bool:
        return True

    @cached_property
    def width(self) -> int:
        return len(self.feature_names)

    def _read(self, storage_options: StorageOptions) -> Regions:
        from geobatch.geometry.flat import flatten
        from geobatch.readers.layers import read_layer

        own = {"layer": self.layer, "crs": self.crs, "override_crs": self.override_crs}
        options: dict[str, Any] = {**own, **self.options, "keep": self.columns}
        layer = read_layer(self.path, storage_options=storage_options, **options)
        areas = Polygons.of(flatten(layer.wkb), layer.crs, np.arange(len(layer.wkb)))
        if not areas:
            raise InputError(f"{self.path} has no polygons. To count points, use radial_counts.")
        if not np.isfinite(areas.xy).all():
            raise InputError(f"{self.path} has a polygon with a vertex that is not finite.")
        check_degrees(areas.xy, self.path, turn=areas.turn)
        attributes = tuple(self._attribute(*column) for column in layer.columns.items())
        width = 1 if self.ids else sum(len(a.feature_names) for a in attributes)
        self._check_width(width, "Choose other columns, or set ids.")
        return Regions(**dict(areas), attributes=attributes)

    def _attribute(self, name: str, column: Any) -> Attribute:
        from geobatch.readers.columns.attributes import as_categories, as_numbers

        is_coded = self.ids or name in self.categorical
        if not is_coded and (numbers := as_numbers(column)) is not None:
            return Attribute(name=name, values=np.append(numbers, np.nan))
        categories, codes = as_categories(name, column)
        return Attribute(name=name, values=np.append(codes, -1), categories=categories)

    @cached_property
    def _index(self) -> PolygonIndex:
        index = self._content.index()
        assert index
        return index

    def _fill(self, out: NDArray[Any], /, *, lon: Floats, lat: Floats) -> None:
        regions = self._content
        found = regions.owners_at(self._index, *from_lonlat(regions.crs, lon=lon, lat=lat))
        found = np.minimum(found, len(regions.attributes[0].values) - 1)
        start = 0
        for attribute in regions.attributes:
            values = attribute.values[found]
            if attribute.categories is None or self.ids:
                out[:, start] = values
                start += 1
            else:
                fill_one_hot(out[:, start : start + len(attribute.categories)], values, values < 0)
                start += len(attribute.categories)
