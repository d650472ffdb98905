"""`Dataset.geobatch`."""

from typing import Any

import xarray as xr

from geobatch.encoders import Encoder
from geobatch.errors import StoreError
from geobatch.query import sampling, tiles
from geobatch.query.opening import Origin
from geobatch.query.points import Points
from geobatch.query.view import Names, View


@xr.register_dataset_accessor("geobatch")  # type: ignore[no-untyped-call]
class Accessor:
    """Questions to a store. The answer is always for the Dataset in hand, as it is now."""

    def __init__(self, dataset: xr.Dataset) -> None:
        self._dataset = dataset
        self._last_view: View | None = None

    @property
    def _view(self) -> View:
        view = self._last_view
        if view is None or not view.shows(self._dataset):
            view = self._last_view = View(self._dataset)
        return view

    def encoder(self, name: str) -> Encoder:
        """Return the very encoder that wrote a variable, with its fitted state and weights."""
        if (origin := Origin.of(self._dataset)) is None:
            raise StoreError("This Dataset is not tied to a store. Open one with geobatch.open.")
        return origin.store.encoder(name)

    def sample(
        self,
        points: Any = None,
        /,
        *,
        lon: Any = None,
        lat: Any = None,
        crs: Any = None,
        method: sampling.Method = "nearest",
        variables: Names = None,
    ) -> xr.Dataset:
        """Return a raster's values at points, in their order, with a `status` for each.

        The status is "ok", "masked" (the cell has no data), "outside" (the raster) or "missing"
        (a coordinate). Unless it is "ok", the values are NaN, or -1 for integers.

        Parameters
        ----------
        points
            A DataFrame, GeoDataFrame or GeoSeries. Its index labels the result.
        lon, lat
            Numbers or arrays; with a DataFrame, column names, if they are not the usual ones.
        crs
            The CRS of the coordinates, if they are not degrees: `lon` is then x, and `lat` y.
        method
            "nearest" reads the point's cell. "bilinear" blends the four nearest centres that have
            data, and takes ids from the nearest. "exact" runs the stored encoder at the point.
        variables
            The ones to read. By default, all.
        """
        found = Points.of(points, lon=lon, lat=lat, crs=crs)
        return sampling.sample(self._view, found, method, variables)

    def tile(self, index: int | str) -> xr.DataArray:
        """Return the `(entity, feature)` matrix of the tile with this position or `tile_id`."""
        return tiles.tile(self._dataset, index)

    def tile_at(self, *, lon: float, lat: float) -> xr.DataArray:
        """Return the matrix of the tile that holds a point."""
        return tiles.tile_at(self._dataset, lon=lon, lat=lat)

    def find_tile(self, *, lon: float, lat: float) -> int:
        """Return the position of the tile that holds a point."""
        return tiles.find_tile(self._dataset, lon=lon, lat=lat)

    def plot_tile(self, index: int | str, *, entity: int | None = None) -> Any:
        """Draw a tile's entities by class, and one entity's encoding. Return the figure."""
        return tiles.plot_tile(self._dataset, index, entity=entity)
