"""The cells, rows or tiles whose vectors are most like a given one."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self, get_args

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from geobatch.coordinates import Floats, as_floats
from geobatch.errors import InputError, SettingsError, suggest
from geobatch.geometry.grid import Grid, Indices
from geobatch.kernels.similarity import compare
from geobatch.query import tiles
from geobatch.query.fields import Field, StoredField
from geobatch.query.nearby import Place, best_of, distances_km, lowest, nearest_rows, select_rows
from geobatch.query.points import Points, one_point
from geobatch.query.sampling import sample
from geobatch.query.view import View
from geobatch.store.layout import Region

Metric = Literal["cosine", "euclidean"]

_NEIGHBOURS = 9


class NoVectorError(InputError):
    """The place, row or tile that was asked about has no vector."""


@dataclass(frozen=True)
class Query:
    vector: Floats
    cosine: bool
    place: Place | None
    label: str
    """Finishes the phrase "similarity to"."""

    @classmethod
    def of(cls, view: View, field: Field, like: Any, lon: Any, lat: Any, metric: Metric) -> Self:
        if metric not in (known := get_args(Metric)):
            raise SettingsError(f"There is no metric {metric!r}. {suggest(metric, known)}")
        if field.discrete and view.members:
            raise InputError("A tile store has no vector for each tile. Embed its tiles first.")
        if field.discrete:
            raise InputError(f"{field.name} holds ids or codes, which cannot be compared by size.")
        if (like is None) == (lon is None and lat is None):
            raise SettingsError("Give either lon and lat, or a vector, a row or a tile.")
        place = None
        if like is None:
            place = one_point(lon=lon, lat=lat)
            vector, label = _vector_at(view, field, place), describe_place(place)
        elif np.ndim(like) == 0 and not view.is_raster:
            like = np.asarray(like).item()
            position = np.array([_position(view, like)])
            vector, label = field.take(position), f"{view.places[0]} {like}"
            place = _place_of(view, position)
        else:
            vector, label = like, "the given vector"
        vector = as_floats("The vector", vector).squeeze()
        if vector.shape == np.empty(field.other_shape).squeeze().shape:
            vector = vector.ravel()
        if vector.size != field.width or vector.ndim > 1:
            raise InputError(
                f"{field.name} has {field.width} features, but the vector has {vector.shape}."
            )
        if not np.isfinite(vector).all():
            raise NoVectorError(f"{field.name} has missing values for {label}. Choose another.")
        if metric == "cosine" and not vector.any():
            raise InputError('A vector of zeros has no direction. Use metric="euclidean".')
        return cls(np.array(vector, ndmin=1), metric == "cosine", place, label)

    @property
    def score_name(self) -> str:
        return "similarity" if self.cosine else "distance"

    @property
    def title(self) -> str:
        return f"{'cosine similarity' if self.cosine else 'Euclidean distance'} to {self.label}"

    def scores(self, vectors: NDArray[Any]) -> Floats:
        """Take vectors along the last axis."""
        table = vectors.reshape(-1, self.vector.size)
        table = np.require(table, np.result_type(table, np.float32), "W")
        return compare(table, self.vector, self.cosine).reshape(vectors.shape[:-1])


def describe_place(place: Place) -> str:
    lon, lat = (place[0] + 180) % 360 - 180, place[1]
    return f"{abs(lat):.6g}°{'SN'[lat >= 0]} {abs(lon):.6g}°{'WE'[lon >= 0]}"


def similarity_map(view: View, field: Field, query: Query) -> xr.DataArray:
    array = xr.DataArray(field.variable, view.dataset[field.name].coords)
    array = array if field.others else array.expand_dims("feature")
    dims = list(field.others or ["feature"])
    scores: xr.DataArray = xr.apply_ufunc(
        partial(_scores, query, len(dims)),
        array.chunk(dict.fromkeys(dims, -1)) if array.chunks else array,
        input_core_dims=[dims],
        dask="parallelized",
        output_dtypes=[np.float64],
        keep_attrs=False,
    )
    return scores.rename(query.score_name).assign_attrs(long_name=query.title)


def _scores(query: Query, dims: int, vectors: NDArray[Any]) -> Floats:
    return query.scores(vectors.reshape(*vectors.shape[:-dims], query.vector.size))


def similar(view: View, field: Field, query: Query, k: int, beyond_km: float) -> xr.Dataset:
    if beyond_km and (query.place is None or np.isnan(query.place).any()):
        raise SettingsError(
            "beyond_km needs a place to measure from: lon and lat, a row or a tile."
        )
    raster = view.raster if view.is_raster else None
    companions = map(view.field, view.kind.lonlat) if beyond_km and not raster else ()
    shape = tuple(field.variable.sizes[dim] for dim in view.places)
    search = partial(_search, query, k, beyond_km, raster, shape)
    calls = ((region, partial(search, region)) for region in field.blocks())
    positions, costs = best_of(field.map(calls, *companions), k)
    scores = -costs if query.cosine else costs
    if raster is None:
        return select_rows(view, positions, **{query.score_name: scores})
    cells = np.unravel_index(positions, shape)
    lon, lat = raster.lonlat(*cells)
    vectors = xr.Variable(("point", *field.others), field.take(*cells), field.plain_attributes)
    about = {"lon": lon, "lat": lat, query.score_name: scores}
    coordinates = {name: ("point", values) for name, values in about.items()}
    return xr.Dataset({field.name: vectors}, {**view.feature_coordinates([field]), **coordinates})


def _search(
    query: Query,
    k: int,
    beyond_km: float,
    raster: Grid | None,
    shape: tuple[int, ...],
    region: Region,
    vectors: NDArray[Any],
    *lonlat: Floats,
) -> tuple[Indices, Floats]:
    """Return one block's best, as positions in the whole and costs: the lower, the better."""
    scores = query.scores(vectors.reshape(-1, query.vector.size))
    costs = -scores if query.cosine else scores
    starts, block = [span.start for span in region.values()], vectors.shape[: len(shape)]
    if beyond_km and query.place:
        if raster:
            rows, columns = np.indices(block).reshape(2, -1)
            lonlat = raster.lonlat(rows + starts[0], columns + starts[1])
        costs[~(distances_km(query.place, *lonlat) > beyond_km)] = np.nan
    chosen, costs = lowest(costs, k)
    indices = zip(np.unravel_index(chosen, block), starts, strict=True)
    return np.asarray(np.ravel_multi_index([at + start for at, start in indices], shape)), costs


def _position(view: View, like: Any) -> int:
    [dim] = view.places
    dataset = view.dataset
    if isinstance(like, str) and "tile_id" in dataset:
        found = np.flatnonzero(dataset["tile_id"].values == like).tolist()
    elif dim in dataset.indexes:
        found = np.flatnonzero(dataset.indexes[dim] == like).tolist()
    else:
        found = [like] if isinstance(like, int) and 0 <= like < dataset.sizes[dim] else []
    if not found:
        raise InputError(f"There is no {dim} {like!r} among the {dataset.sizes[dim]:,} here.")
    return int(found[0])


def _place_of(view: View, position: Indices) -> Place:
    lon, lat = (view.field(name).take(position).item() for name in view.kind.lonlat)
    return lon, lat


def _vector_at(view: View, field: Field, place: Place) -> NDArray[Any]:
    lon, lat = place
    if view.is_raster:
        found = sample(view, Points.of(None, lon=lon, lat=lat, crs=None), "nearest", field.name)
        if (status := found["status"].item()) != "ok":
            raise NoVectorError(
                f"The raster has no vector at {describe_place(place)}: it is {status}."
            )
        return np.asarray(found[field.name])
    if view.members:
        return field.take(np.array([tiles.find_tile(view.dataset, lon=lon, lat=lat)]))
    if isinstance(field, StoredField) and (encoder := field.place_encoder):
        return field.selected(encoder.encode(lon=[lon], lat=[lat]))
    rows, distances = nearest_rows(view, place, None, 1)
    if not len(rows):
        raise InputError("No row has a place.")
    # A row speaks for the gap between it and its neighbours, not for all that lies beyond.
    _, around = nearest_rows(view, _place_of(view, rows), None, _NEIGHBOURS)
    if distances[0] > around[-1]:
        raise InputError(
            f"No row lies at {describe_place(place)}: the nearest is {distances[0]:.3g} km away. "
            "Find one with geobatch.near, and give its number."
        )
    return field.take(rows)
