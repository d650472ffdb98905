"""Searches of a variable that has a vector for each time step. Each step is searched by itself."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from geobatch.query.fields import Field
from geobatch.query.similarity import NoVectorError, Query, similar, similarity_map
from geobatch.query.view import View

Ask = Callable[[View, Field], Query]


def similar_at_any_step(view: View, field: Field, ask: Ask, k: int, beyond_km: float) -> xr.Dataset:
    if not (time := view.steps_of(field)):
        return similar(view, field, ask(view, field), k, beyond_km)
    found, dim = [], "point" if view.is_raster else view.places[0]
    for step, own, query in _queries(view, field, time, ask).values():
        best = similar(step, own, query, k, beyond_km)
        label = step.dataset.variables[time].values
        found.append(best.assign_coords({time: (dim, np.full(best.sizes[dim], label))}))
    options: Any = {"data_vars": "minimal", "coords": "minimal", "compat": "override"}
    together = xr.concat(found, dim, **options)
    costs = together[query.score_name].values * (-1 if query.cosine else 1)
    return together.isel({dim: np.argsort(costs, kind="stable")[:k]})


def similarity_at_each_step(view: View, field: Field, ask: Ask) -> xr.DataArray:
    if not (time := view.steps_of(field)):
        return similarity_map(view, field, ask(view, field))
    maps = {n: similarity_map(*asked) for n, asked in _queries(view, field, time, ask).items()}
    blank = xr.full_like(next(iter(maps.values())), np.nan)
    steps = (maps.get(number, blank) for number in range(view.dataset.sizes[time]))
    scores = xr.Variable.concat([step.variable for step in steps], time)  # type: ignore[no-untyped-call]
    coordinates = view.dataset.coords.items()
    kept = {name: one.variable for name, one in coordinates if {*one.dims} <= {*scores.dims}}
    return xr.DataArray(scores, kept, name=blank.name, attrs=blank.attrs)


def _queries(view: View, field: Field, time: str, ask: Ask) -> dict[int, tuple[View, Field, Query]]:
    """Leave out the steps at which the place asked about has no vector, unless that is all."""
    asked, error = {}, NoVectorError(f"This Dataset has no steps along {time}.")
    for number in range(view.dataset.sizes[time]):
        step = view.at_step(time, number)
        try:
            asked[number] = step, (own := step.field(field.name)), ask(step, own)
        except NoVectorError as missing:
            error = missing
    if not asked:
        raise error
    return asked
