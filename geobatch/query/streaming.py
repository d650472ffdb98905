"""A raster's values for a table of any length, a batch of rows at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import xarray as xr
from numpy.typing import NDArray

from geobatch.coordinates import WGS84
from geobatch.query import sampling
from geobatch.query.points import Points
from geobatch.query.view import Names, View
from geobatch.readers.regrouping import Regrouping
from geobatch.readers.sorted_files import Keys
from geobatch.readers.table.source import StagedPoints
from geobatch.workspace import Workspace

_BATCH_BYTES = 2**26
_MOST_ROWS = 2**19


def sampled(
    view: View, points: StagedPoints, method: sampling.Method, variables: Names
) -> Iterator[tuple[pa.Table, xr.Dataset]]:
    """Yield the table's rows in order, each batch with its samples."""
    sampler = _Sampler(view, points, method, variables)
    example = sampler.sample(np.empty((0, 2)))
    record = _record(example)
    step = max(min(_BATCH_BYTES // record.itemsize, _MOST_ROWS), 1)
    read: Callable[[slice], NDArray[Any]] | None = None
    if points.rows > step and method != "exact":
        # Each batch would otherwise read all of the raster.
        field = view.fields(variables)[0]
        blocks = int(np.prod([len(field.spans(dim)) for dim in field.places]))
        cells = view.raster.shape[0] * view.raster.shape[1] // blocks
        read = (
            Regrouping(
                lookup=sampler,
                folder=points.scratch / "samples",
                rows=points.rows,
                blocks=blocks + 1,
                block_bytes=cells * record.itemsize,
                inputs=np.dtype((np.float64, (2,))),
                values=record,
            )
            .run(Workspace(points.scratch), "sample")
            .read
        )
    for start in range(0, points.rows, step):
        rows = slice(start, min(start + step, points.rows))
        table = points.read(rows)
        found = _as_dataset(read(rows), example) if read else sampler.sample(_places(table))
        yield table, found


@dataclass(frozen=True)
class _Sampler:
    view: View
    points: StagedPoints
    method: sampling.Method
    variables: Names

    def sample(self, places: NDArray[Any]) -> xr.Dataset:
        lon, lat = places.T.copy()
        return sampling.sample(self.view, Points(lon, lat, WGS84), self.method, self.variables)

    def locate(self, rows: slice) -> tuple[Keys, NDArray[Any]]:
        places, grid = _places(self.points.read(rows, ["lon", "lat"])), self.view.raster
        x, y = Points(places[:, 0], places[:, 1], WGS84).to(grid.crs)
        down, across = grid.y.positions(y), grid.x.positions(x)
        numbers, inside = np.zeros(len(x), np.int64), ~np.isnan(down + across)
        cells = grid.y.cells(down[inside]), grid.x.cells(across[inside])
        numbers[inside] = 1 + self.view.fields(self.variables)[0].block_numbers(*cells)
        return numbers, places

    def look_up(self, inputs: NDArray[Any]) -> NDArray[Any]:
        found = self.sample(inputs)
        records = np.empty(len(inputs), _record(found))
        for field, variable in enumerate(_per_point(found).values()):
            records[f"f{field}"] = variable.values
        return records


def _places(table: pa.Table) -> NDArray[Any]:
    return np.column_stack([table["lon"], table["lat"]])


def _per_point(samples: xr.Dataset) -> dict[Any, xr.Variable[Any, Any]]:
    return {name: one for name, one in samples.variables.items() if "point" in one.dims}


def _record(samples: xr.Dataset) -> np.dtype[Any]:
    """Return a type that holds all of one point's values, in the fields f0, f1 and so on."""
    return np.dtype([("", one.dtype, one.shape[1:]) for one in _per_point(samples).values()])


def _as_dataset(records: NDArray[Any], example: xr.Dataset) -> xr.Dataset:
    variables = dict(example.variables) | {
        name: xr.Variable(one.dims, records[f"f{field}"], one.attrs)
        for field, (name, one) in enumerate(_per_point(example).items())
    }
    return xr.Dataset(variables).set_coords(example.coords)
