"""Statistics of the points that are nearest to each place."""

from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, JsonValue, model_validator

from geobatch.coordinates import EARTH_RADIUS_KM, Floats
from geobatch.encoders.context.base import ContextEncoder, Distinct
from geobatch.encoders.context.points import (
    OPTIONS_HELP,
    RADIUS_M,
    TablePoints,
    queries_in_order,
    squared_chords,
    whole_table,
)
from geobatch.encoders.fitting import FitData, no_places, scramble
from geobatch.encoders.sphere import unit_vectors
from geobatch.encoders.state import Array
from geobatch.errors import InputError
from geobatch.io import StorageOptions
from geobatch.kernels.nearest import LEAF_POINTS, least_rows, summarise_neighbours
from geobatch.kernels.trees import build_tree
from geobatch.readers.inputs import Data

Statistic = Literal["mean", "median", "std", "min", "max", "weighted_mean"]
"""In the order in which the kernel numbers them."""

TARGET = "target"
_USUAL_K = (5, 20)
_FOLDS, _FEWEST_BLOCKS = 5, 20
_QUERIES_TOGETHER = 16


class ValuedPoints(TablePoints):
    values: Array
    """Shaped (rows, columns), with NaN where a value is missing."""


class Neighbours(ContextEncoder[ValuedPoints]):
    """Statistics of columns over the nearest points or those within a radius, and a distance."""

    name = "neighbours"
    instead_of_fitting = "give it the path of the points"
    settled_by_fitting: ClassVar = {"content": ("values", "target")}

    k: Distinct[Annotated[int, Field(ge=1, le=10_000)]] = Field(
        (), description="How many of the nearest points. Default: 5 and 20, unless there are radii."
    )
    radii: Distinct[Annotated[float, Field(gt=0)]] = Field(
        (), description="Also take all points within each of these distances, in metres."
    )
    values: Distinct[str] = Field((), description="The columns of numbers to summarise.")
    stats: Distinct[Statistic] = Field(
        ("mean",),
        min_length=1,
        description=f"Any of {', '.join(get_args(Statistic))}. The last weighs by 1 / distance.",
    )
    target: bool = Field(
        False, description="Also summarise the target, such as scikit-learn's y, by cross-fitting."
    )
    block_km: float | None = Field(
        None,
        gt=0,
        description="The side of the blocks for cross-fitting. Default: a tenth of the extent.",
    )
    path: Data | None = Field(
        None, description="A table of the points. Default: those that it is fitted to."
    )
    options: dict[str, JsonValue] = Field({}, description=OPTIONS_HELP)

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        if self.path is None and self.options:
            raise ValueError("options describe a file. Give its path too.")
        if self.target and (self.path or TARGET in self.values):
            raise ValueError(
                "target is that of the table which it is fitted to. Give it only once."
            )
        if self.radii and not self._columns_read:
            raise ValueError("radii need values. To count points, use radial_counts.")
        return self

    @property
    def _columns_read(self) -> tuple[str, ...]:
        return (*self.values, TARGET) if self.target else self.values

    @property
    def _ks(self) -> tuple[int, ...]:
        return self.k or (() if self.radii else _USUAL_K)

    @property
    def needs_fit(self) -> bool:
        return self.path is None and self.content is None

    @property
    def inputs(self) -> tuple[str, ...]:
        """It reads the values only while it is fitted."""
        return tuple(dict.fromkeys(["lon", "lat", *self._columns_read * self.needs_fit]))

    @property
    def feature_names(self) -> list[str]:
        stats = [f"{column}_{stat}" for column in self._columns_read for stat in self.stats]
        nearest = [f"{name}_k{k}" for k in self._ks for name in (*stats, "distance")]
        return nearest + [f"{name}_within_{r:.15g}m" for r in self.radii for name in stats]

    @property
    def tolerance(self) -> float:
        return 1e-6

    def fitted(self, data: FitData) -> Self:
        if self.needs_fit:
            lon, lat, *_ = table = whole_table(data, self._columns_read)
            points, is_own = self._points(lon, lat, table[2:].T), True
        else:
            points, is_own = self._content, self._content.lead(data)
        return self.replace(content=points.model_copy(update={"is_own_table": is_own}))

    def encode_rows(self, first_row: int, /, **inputs: ArrayLike) -> NDArray[Any]:
        self.require_fitted()
        count, columns, missing = self._columns(inputs)
        own = {"row": first_row + np.arange(count)} if self._content.is_own_table else {}
        return self._encode_columns(count, columns | own, missing)

    def _read(self, storage_options: StorageOptions) -> ValuedPoints:
        from geobatch.readers.columns.attributes import as_numbers
        from geobatch.readers.table.source import kept_column, read_points

        options: dict[str, Any] = {**self.options, "keep": self.values}
        table = read_points(self.path, storage_options=storage_options, **options)
        values = np.empty((len(table), len(self.values)))
        for position, name in enumerate(self.values):
            if (numbers := as_numbers(column := kept_column(table, name))) is None:
                raise InputError(f"neighbours needs numbers, but {name!r} holds {column.type}.")
            values[:, position] = numbers
        return self._points(np.asarray(table["lon"]), np.asarray(table["lat"]), values)

    def _points(self, lon: Floats, lat: Floats, values: Floats) -> ValuedPoints:
        if np.isnan(lon + lat).all():
            raise no_places(self.label())
        if self.target and np.isnan(lon + lat + values[:, -1]).all():
            raise InputError("neighbours summarises the target, but no row with a place has one.")
        return ValuedPoints(lon=lon, lat=lat, values=values)

    @cached_property
    def _placed(self) -> NDArray[np.bool_]:
        """Rows without a target are there to be predicted, so they are taken for new places."""
        points = self._content
        needed: Floats = points.lon + points.lat + (points.values[:, -1] if self.target else 0)
        return ~np.isnan(needed)

    @cached_property
    def _index(self) -> "_Index":
        return _Index(self._content, self._placed)

    @cached_property
    def _folds(self) -> tuple[NDArray[Any], list["_Index"]]:
        """Each row's fold, and for each fold the points of the others."""
        points, folds = self._content, np.full(len(self._placed), -1)
        vectors = unit_vectors(lon=points.lon[self._placed], lat=points.lat[self._placed])
        folds[self._placed] = _deal_blocks(vectors, self.block_km)
        if len(np.unique(folds[self._placed])) < 2:
            raise InputError(
                "neighbours cannot cross-fit the target, because every point lies in one block. "
                "Give a smaller block_km."
            )
        return folds, [_Index(points, self._placed & (folds != fold)) for fold in range(_FOLDS)]

    def _fill(
        self, out: NDArray[Any], /, *, lon: Floats, lat: Floats, row: NDArray[Any] | None = None
    ) -> None:
        own = np.full(len(out), -1) if row is None else row.copy()
        queries, order = queries_in_order(lon, lat, _QUERIES_TOGETHER)
        searches = [(self._index, order)]
        if self.target and row is not None:
            # Like the rows that a model is tested on, these see no target from their own block.
            folds, others = self._folds
            dealt = np.append(folds, -1)[np.minimum(own, len(folds))][order]
            indices = [*others, self._index]
            searches = [(indices[fold], order[dealt == fold]) for fold in np.unique(dealt)]
        ks, limits = np.array(self._ks, np.int64), squared_chords(self.radii)
        stats = np.array([get_args(Statistic).index(stat) for stat in self.stats])
        for index, some in searches:
            search = index.tree, index.values, ks, limits, stats, RADIUS_M
            summarise_neighbours(out, queries, own, some, *search)


class _Index:
    def __init__(self, points: ValuedPoints, chosen: NDArray[np.bool_]) -> None:
        rows = np.flatnonzero(chosen)
        vectors = unit_vectors(lon=points.lon[rows], lat=points.lat[rows])
        order, boxes, links, _ = build_tree(vectors, vectors, np.array([0, len(rows)]), LEAF_POINTS)
        rows = rows[order]
        self.tree = vectors[order].T.copy(), rows, boxes, links, least_rows(rows, links)
        self.values = points.values[rows]


def _deal_blocks(vectors: Floats, block_km: float | None) -> NDArray[Any]:
    """Cut space into cubes, and deal them into folds in turn, in an order that looks random."""
    reach = np.quantile(np.linalg.norm(vectors - np.median(vectors, axis=0), axis=1), 0.99)
    side = block_km / EARTH_RADIUS_KM if block_km else max(reach / 5, 1 / RADIUS_M)
    while True:
        keys = np.zeros(len(vectors), np.uint64)
        for axis in np.floor(vectors / side + 0.5).astype(np.int64).T:
            keys = scramble(keys ^ axis.view(np.uint64))
        blocks, numbers = np.unique(keys, return_inverse=True)
        if block_km or len(blocks) >= _FEWEST_BLOCKS or side <= 1 / RADIUS_M:
            return numbers % _FOLDS
        side /= 2
