"""How many tagged points lie within several distances of each place."""

from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from geobatch.coordinates import WGS84, Floats, wrap_longitudes
from geobatch.encoders.base import Encoder
from geobatch.encoders.context.base import Distinct
from geobatch.encoders.context.points import (
    TablePoints,
    queries_in_order,
    squared_chords,
    whole_table,
)
from geobatch.encoders.context.tagged import TaggedEncoder, Tags
from geobatch.encoders.fitting import FitData, no_places
from geobatch.encoders.sphere import unit_vectors
from geobatch.encoders.state import Array
from geobatch.errors import InputError, SettingsError
from geobatch.io import StorageOptions
from geobatch.kernels.trees import Forest, build_tree, count_within
from geobatch.readers.inputs import Data

_LEAF_SIZE = 64
_ANY = "points"  # stands for the category where there are none


class CountedPoints(TablePoints):
    codes: Array
    """Each row's position in `categories`, or -1 if it is not counted."""
    categories: Array


class RadialCounts(TaggedEncoder[CountedPoints]):
    """The number of points of each category within each of several great-circle radii."""

    name = "radial_counts"
    always_fits = True
    instead_of_fitting = "give it the path of the points to count"

    radii: Distinct[Annotated[float, Field(gt=0)]] = Field(
        (250.0, 1000.0, 4000.0), min_length=1, description="The distances, in metres."
    )
    path: Data | None = Field(
        None,
        description="A table of points or an OpenStreetMap extract. Default: the fitted table.",
    )

    @property
    def needs_fit(self) -> bool:
        return self.path is None and self.content is None

    @property
    def feature_names(self) -> list[str]:
        categories = self._content.categories
        return [f"{tag}_within_{radius:.15g}m" for tag in categories for radius in self.radii]

    @property
    def width(self) -> int:
        return len(self._content.categories) * len(self.radii)

    def fit(self, **inputs: ArrayLike) -> Encoder:
        """Without a path, count these points. An input `category` may tag them."""
        tags = inputs.pop("category", None)
        if tags is None:
            return super().fit(**inputs)
        if not self.needs_fit:
            raise InputError("radial_counts has its points already, so fit takes no category.")
        columns = self._columns(inputs)[1]
        points = self._points(
            columns["lon"], columns["lat"], self._tags(tags, len(columns["lon"]), _ANY)
        )
        return self.replace(content=points).fit(**inputs)

    def fitted(self, data: FitData) -> Self:
        if self.needs_fit:
            lon, lat = whole_table(data)
            points, is_own = self._points(lon, lat, self._tags(None, len(lon), _ANY)), True
        else:
            points, is_own = self._content, self._content.lead(data)
        return self.replace(content=points.model_copy(update={"is_own_table": is_own}))

    def encode_rows(self, first_row: int, /, **inputs: ArrayLike) -> NDArray[Any]:
        counts = self.encode(**inputs)
        if self._content.is_own_table:
            codes = self._content.codes[first_row : first_row + len(counts)]
            rows = np.flatnonzero(codes >= 0)
            first_columns = codes[rows, None] * len(self.radii)
            counts[rows[:, None], first_columns + np.arange(len(self.radii))] -= 1
        return counts

    def _read(self, storage_options: StorageOptions) -> CountedPoints:
        if self._is_extract:
            import shapely

            from geobatch.geometry.antimeridian import centroids
            from geobatch.geometry.flat import to_shapely

            wkb, tags = self._read_extract(storage_options)
            lon, lat = shapely.bounds(centroids(to_shapely(wkb), WGS84, "short"))[:, :2].T.copy()
            return self._points(wrap_longitudes(lon), lat, tags)
        from geobatch.readers.table.source import kept_column, read_points

        options: dict[str, Any] = {**self.options, "keep": [self.category] if self.category else []}
        table = read_points(self.path, storage_options=storage_options, **options)
        if self.category and set(table.column_names) == {"lon", "lat", "valid"}:
            raise InputError(f"{self.category!r} holds the places themselves, and tags nothing.")
        column = kept_column(table, self.category) if self.category else None
        tags = self._tags(column, len(table), _ANY)
        return self._points(np.asarray(table["lon"]), np.asarray(table["lat"]), tags)

    def _points(self, lon: Floats, lat: Floats, tags: Tags) -> CountedPoints:
        names, codes = self._chosen(*tags)
        placed = ~np.isnan(lon + lat)
        if not placed.any():
            raise no_places(self.label())
        self._check_width(len(names) * len(self.radii), "Check the column, or choose categories.")
        return CountedPoints(lon=lon, lat=lat, codes=np.where(placed, codes, -1), categories=names)

    @cached_property
    def _index(self) -> tuple[Floats, Forest]:
        points = self._content
        rows = np.argsort(points.codes, kind="stable")
        groups = points.codes[rows].searchsorted(np.arange(len(points.categories) + 1))
        if np.diff(groups).max() > 2 ** (np.finfo(self.dtype).nmant + 1):
            raise SettingsError('So many points need dtype="float64", or counts would be rounded.')
        rows = rows[groups[0] :]
        vectors = unit_vectors(lon=points.lon[rows], lat=points.lat[rows])
        forest = build_tree(vectors, vectors, groups - groups[0], _LEAF_SIZE)
        return vectors[forest.order].T.copy(), forest

    def _fill(self, out: NDArray[Any], /, *, lon: Floats, lat: Floats) -> None:
        vectors, (_, boxes, links, roots) = self._index
        queries, order = queries_in_order(lon, lat, _LEAF_SIZE)
        count_within(out, queries, order, vectors, boxes, links, roots, squared_chords(self.radii))
