"""The attributes of the polygon that holds each place."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, JsonValue, model_validator

from geobatch.coordinates import Crs, Floats, check_degrees, from_lonlat, whole_turn
from geobatch.encoders.base import DTYPE_HELP, ExactDtype
from geobatch.encoders.context.base import (
    ContextEncoder,
    Distinct,
    fill_one_hot,
)
from geobatch.encoders.inputs import read_only
from geobatch.encoders.state import Array
from geobatch.errors import InputError
from geobatch.io import StorageOptions
from geobatch.kernels.regions import PolygonIndex, find_owners, index_polygons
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


class Regions(Value):
    """A layer's polygons, in its own CRS, where their edges are straight."""

    crs: str
    turn: float
    """A whole turn of longitude in the layer's unit, or 0 if it is projected."""
    xy: Array
    rings: Array
    polygons: Array
    """The first vertex of each ring and of each polygon, then the number of vertices."""
    owners: Array
    """The region, a row of the layer, that each polygon belongs to."""
    attributes: tuple[Attribute, ...]


class RegionLookup(ContextEncoder[Regions]):
    """Attributes of the containing polygon: numbers as they are, and categories one-hot."""

    name = "region_lookup"

    path: Data = Field(description="A table or frame of polygons, such as census tracts.")
    columns: Distinct[str] = Field(min_length=1, description="The attributes to look up.")
    categorical: Distinct[str] = Field(
        (), description="Those of the columns whose numbers are codes, to be one-hot like text."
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
        return self

    @property
    def feature_names(self) -> list[str]:
        return [name for column in self._content.attributes for name in column.feature_names]

    @property
    def discrete(self) -> bool:
        return True

    @cached_property
    def width(self) -> int:
        return len(self.feature_names)

    def _read(self, storage_options: StorageOptions) -> Regions:
        from geobatch.geometry.flat import flatten, offsets_of
        from geobatch.kernels.shapes_wkb import OPEN, SHELL
        from geobatch.readers.layers import read_layer

        own = {"layer": self.layer, "crs": self.crs, "override_crs": self.override_crs}
        options: dict[str, Any] = {**own, **self.options, "keep": self.columns}
        layer = read_layer(self.path, storage_options=storage_options, **options)
        flat = flatten(layer.wkb)
        lengths = np.diff(flat.first_vertex)
        kept = (flat.kinds != OPEN) & (lengths > 0)
        if not kept.any():
            raise InputError(f"{self.path} has no polygons. To count points, use radial_counts.")
        xy, rings = flat.xy[np.repeat(kept, lengths)], offsets_of(lengths[kept])
        if not np.isfinite(xy).all():
            raise InputError(f"{self.path} has a polygon with a vertex that is not finite.")
        check_degrees(xy, self.path, turn=whole_turn(layer.crs))
        shells = flat.kinds[kept] == SHELL
        xy, rings = _closed(xy, rings)
        attributes = tuple(self._attribute(*column) for column in layer.columns.items())
        self._check_width(sum(len(a.feature_names) for a in attributes), "Choose other columns.")
        return Regions(
            crs=layer.crs,
            turn=whole_turn(layer.crs),
            xy=xy,
            rings=rings,
            polygons=np.append(rings[:-1][shells], len(xy)),
            owners=np.repeat(np.arange(len(flat)), np.diff(flat.first_path))[kept][shells],
            attributes=attributes,
        )

    def _attribute(self, name: str, column: Any) -> Attribute:
        from geobatch.readers.columns.attributes import as_categories, as_numbers

        if name not in self.categorical and (numbers := as_numbers(column)) is not None:
            return Attribute(name=name, values=np.append(numbers, np.nan))
        categories, codes = as_categories(name, column)
        return Attribute(name=name, values=np.append(codes, -1), categories=categories)

    @cached_property
    def _index(self) -> PolygonIndex:
        regions = self._content
        return index_polygons(regions.xy, regions.rings, regions.polygons, regions.owners)

    def _fill(self, out: NDArray[Any], /, *, lon: Floats, lat: Floats) -> None:
        regions, index = self._content, self._index
        x, y = from_lonlat(regions.crs, lon=lon, lat=lat)
        found = np.full(len(out), len(regions.attributes[0].values) - 1)
        find_owners(found, read_only(x), read_only(y), *index)
        west, _, east, _ = index.boxes[0]
        # A layer may run from 0 to 360 or across the antimeridian, and -180 is also 180.
        for turn in (-regions.turn, regions.turn) if regions.turn else ():
            if len(rows := np.flatnonzero((x >= west - turn) & (x <= east - turn))):
                owners = found[rows]
                find_owners(owners, read_only(x[rows] + turn), read_only(y[rows]), *index)
                found[rows] = owners
        start = 0
        for attribute in regions.attributes:
            values = attribute.values[found]
            if attribute.categories is None:
                out[:, start] = values
                start += 1
            else:
                fill_one_hot(out[:, start : start + len(attribute.categories)], values, values < 0)
                start += len(attribute.categories)


def _closed(xy: Floats, rings: NDArray[Any]) -> tuple[Floats, NDArray[Any]]:
    """End each ring where it began, which some writers leave to the reader."""
    unclosed = (xy[rings[:-1]] != xy[rings[1:] - 1]).any(axis=1)
    closed = np.insert(xy, rings[1:][unclosed], xy[rings[:-1][unclosed]], axis=0)
    return closed, rings + np.append(0, unclosed.cumsum())
