"""How many tagged points lie within several distances of each place."""

from functools import cached_property, partial
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BeforeValidator, Field, JsonValue, model_validator

from geobatch.coordinates import EARTH_RADIUS_KM, Floats
from geobatch.encoders.base import Encoder
from geobatch.encoders.context.base import ContextEncoder, Distinct
from geobatch.encoders.fitting import Block, FitData, no_places, place_hashes
from geobatch.encoders.inputs import read_only
from geobatch.encoders.sphere import unit_vectors
from geobatch.encoders.state import Array
from geobatch.errors import InputError, SettingsError, suggest
from geobatch.io import StorageOptions
from geobatch.kernels.trees import Forest, build_tree, count_within
from geobatch.readers.inputs import Data
from geobatch.settings import Value

_LEAF_SIZE = 64
_ANY = "points"  # stands for the category where there are none


class CountedPoints(Value):
    """Every row of a table, in order."""

    lon: Array
    lat: Array
    codes: Array
    """Each row's position in `categories`, or -1 if it is not counted."""
    categories: Array
    is_own_table: bool = False
    """Whether these are the leading rows of the table that the encoder was last fitted to."""


class RadialCounts(ContextEncoder[CountedPoints]):
    """The number of points of each category within each of several great-circle radii."""

    name = "radial_counts"
    always_fits = True
    instead_of_fitting = "give it the path of the points to count"

    radii: Distinct[Annotated[float, Field(gt=0)]] = Field(
        (250.0, 1000.0, 4000.0), min_length=1, description="The distances, in metres."
    )
    path: Data | None = Field(
        None, description="A table of the points to count. Default: those that it is fitted to."
    )
    category: str | None = Field(None, description="The column that tags each point.")
    categories: Distinct[Annotated[str, BeforeValidator(str)]] | None = Field(
        None, min_length=1, description="The tags to count, in order. Default: all, sorted."
    )
    options: dict[str, JsonValue] = Field(
        {}, description="How to read the table, as in a table job: `lon`, `lat`, `crs` and so on."
    )

    @model_validator(mode="after")
    def _check_table(self) -> Self:
        if self.path is None and (self.category or self.options):
            raise ValueError("category and options describe a file. Give its path too.")
        if self.path and self.categories and not self.category:
            raise ValueError("categories are the values of a column. Name it in category.")
        return self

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
        points = self._points(columns["lon"], columns["lat"], tags)
        return self.replace(content=points).fit(**inputs)

    def fitted(self, data: FitData) -> Self:
        if self.needs_fit:
            lon, lat = places = np.full((2, data.rows), np.nan)
            for rows, *block in data.scan("points", _whole_block):
                places[:, rows.astype(np.int64)] = block
            points, is_own = self._points(lon, lat, None), True
        else:
            # Told by the places and their order, so a copy or another format of the table is known.
            points = self._content
            identity = partial(_identity, len(points.lon))
            is_own = data.rows >= len(points.lon) and bool(
                np.sum(list(data.scan("identity", identity)))
                == identity(Block.of(lon=points.lon, lat=points.lat))[0]
            )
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
        from geobatch.readers.table.source import read_points

        options: dict[str, Any] = {**self.options, "keep": [self.category] if self.category else []}
        table = read_points(self.path, storage_options=storage_options, **options)
        kept = [f.name for f in table.schema if f.name not in ("lon", "lat", "valid")]
        if self.category and not kept:
            raise InputError(f"{self.category!r} holds the places themselves, and tags nothing.")
        tags = table[kept[0]] if self.category else None
        return self._points(np.asarray(table["lon"]), np.asarray(table["lat"]), tags)

    def _points(self, lon: Floats, lat: Floats, tags: Any) -> CountedPoints:
        if tags is None:
            names, codes = np.array([_ANY]), np.zeros(len(lon), np.int32)
        else:
            from geobatch.readers.columns.attributes import as_categories

            names, codes = as_categories(self.category or "category", tags)
            if len(codes) != len(lon):
                raise InputError(f"category has {len(codes)} values for {len(lon)} points.")
        if self.categories:
            names, codes = _select(self.categories, names, codes)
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
        angles = np.array(self.radii) / (1000 * EARTH_RADIUS_KM)
        squared_chords = np.where(angles < np.pi, (2 * np.sin(angles / 2)) ** 2, np.inf)
        vectors, (_, boxes, links, roots) = self._index
        queries = read_only(unit_vectors(lon=lon, lat=lat))
        order = build_tree(queries, queries, np.array([0, len(out)]), _LEAF_SIZE).order
        count_within(out, queries, order, vectors, boxes, links, roots, squared_chords)


def _select(
    wanted: tuple[str, ...], names: NDArray[np.str_], codes: NDArray[np.int32]
) -> tuple[NDArray[np.str_], NDArray[np.int32]]:
    positions = {name: position for position, name in enumerate(wanted)}
    if absent := sorted(set(wanted) - set(names)):
        hint = suggest(absent[0], names[:50].tolist())
        raise InputError(f"radial_counts: no point has the category {absent[0]!r}. {hint}")
    renumbered = np.array([*(positions.get(name, -1) for name in names), -1], np.int32)
    return np.array(wanted), renumbered[codes]


def _whole_block(block: Block) -> Floats:
    return np.array([block.rows, block.lon, block.lat])


def _identity(leading_rows: int, block: Block) -> NDArray[np.uint64]:
    hashes = place_hashes(block, block.rows)[block.rows < leading_rows]
    return np.asarray(hashes.sum(keepdims=True))
