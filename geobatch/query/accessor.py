"""`Dataset.geobatch`."""

from functools import partial
from typing import TYPE_CHECKING, Any

import xarray as xr

from geobatch.encoders import Encoder
from geobatch.errors import SettingsError, StoreError, import_extra, suggest
from geobatch.io import PathLike, StorageOptions, locate
from geobatch.query import nearby, pictures, sampling, tiles
from geobatch.query.origin import Origin
from geobatch.query.points import Points, one_point
from geobatch.query.similarity import Metric, Query
from geobatch.query.steps import similar_at_any_step, similarity_at_each_step
from geobatch.query.view import Names, View

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from geobatch.interop import FeatureTransformer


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
        origin = self._origin
        if origin.is_foreign(self._dataset, name):
            raise StoreError(f"{name} comes from another store. Ask that store's own Dataset.")
        if name not in origin.features:
            hint = suggest(name, origin.features)
            raise SettingsError(f"The store has no feature {name!r}. {hint}")
        return origin.encoder(name)

    def encoders(self) -> dict[str, Encoder]:
        """Return the fitted encoder of each feature that this Dataset has, by the feature's name.

        As the `features` of another job, they encode new rows exactly as these were encoded.
        """
        features, variables = self._origin.features, self._dataset.data_vars.variables
        marked = (name for name in variables if self._origin.is_foreign(self._dataset, str(name)))
        names = dict.fromkeys([*(name for name in features if name in variables), *marked])
        return {str(name): self.encoder(str(name)) for name in names}

    def transformer(
        self, *, storage_options: StorageOptions = None, **options: Any
    ) -> "FeatureTransformer":
        """Return the encoders as one fitted scikit-learn step, which gives the store's values.

        It reads a frame with the options of the table job. `options` replace those: `lon`, `lat`,
        `geometry`, `crs`, `on_invalid` and the others that `geobatch.features` takes.
        `storage_options` are for the rasters that encoders read, and are never pickled.
        """
        from geobatch.query.serving import transformer

        encoders = {name: one.bound(storage_options) for name, one in self.encoders().items()}
        return transformer(encoders, self._origin.features, options)

    @property
    def _origin(self) -> Origin:
        if not ((origin := Origin.of(self._dataset)) and origin.features):
            raise StoreError("This Dataset is not tied to a store. Open one with geobatch.open.")
        return origin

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

    def clip(self, area: Any, /, *, crs: Any = None) -> xr.Dataset:
        """Return, lazily, the cells that an area overlaps, or the rows or tile centres within it.

        Parameters
        ----------
        area
            A box as `(west, south, east, north)`, a polygon, or a GeoDataFrame of them. A box may
            cross the antimeridian, or use longitudes up to 360. Around a polygon, cells are masked.
        crs
            The CRS of a box or a bare polygon, if it is not in degrees.
        """
        from geobatch.query.areas import Areas
        from geobatch.query.clipping import clip_raster

        view, areas = self._view, Areas.of(area, crs)
        return (
            clip_raster(view, areas) if view.is_raster else nearby.rows_where(view, areas.holding)
        )

    def zonal_mean(self, areas: Any, /, *, crs: Any = None, variables: Names = None) -> xr.Dataset:
        """Return the mean of the cells, by area, or of the rows in each polygon, along `polygon`.

        `areas` and `crs` are as for `clip`. Each polygon has a `status`, as in `sample`. On a
        raster, `area_km2` of it has data, which is the share `coverage` of all of it. On a table,
        it holds so many `rows`. Variables of ids are left out.
        """
        from geobatch.query.areas import Areas
        from geobatch.query.zonal import zonal_mean

        return zonal_mean(self._view, Areas.of(areas, crs), variables)

    def random_points(
        self, count: int, /, *, seed: int = 0, variables: Names = None
    ) -> "pd.DataFrame":
        """Return the `lon` and `lat` of random points, spread evenly over a raster's valid area.

        A cell is valid where each of `variables`, by default all, has a value.
        """
        from geobatch.query.scattering import random_points

        return random_points(self._view, count, seed, variables)

    def near(
        self, *, lon: float, lat: float, km: float | None = None, k: int | None = None
    ) -> xr.Dataset:
        """Return the rows or tile centres within `km` of a place, or the `k` nearest, or both.

        They come nearest first, with `distance_km` along the great circle.
        """
        return nearby.near(self._view, one_point(lon=lon, lat=lat), km, k)

    def similar(
        self,
        like: Any = None,
        /,
        *,
        lon: float | None = None,
        lat: float | None = None,
        k: int = 10,
        beyond_km: float = 0,
        variable: str | None = None,
        metric: Metric = "cosine",
    ) -> xr.Dataset:
        """Return the `k` cells, rows or tiles most like one, the best first.

        Every vector is compared, a block at a time, on the current Dask cluster if there is one.
        With a time axis every step is searched, and a place stands for its vector at that step.

        Parameters
        ----------
        like
            A vector, the number of a row or tile, or a `tile_id`.
        lon, lat
            A place instead, which stands for its cell or tile. In a table it is encoded or, if the
            encoder needs more than a place, stands for the row next to it.
        beyond_km
            Leave out all that is this near to the place, row or tile.
        variable
            The embedding, if there are several.
        metric
            "cosine" gives a `similarity` for each result, and "euclidean" a `distance`.
        """
        field = (view := self._view).embedding(variable)
        ask = partial(Query.of, like=like, lon=lon, lat=lat, metric=metric)
        return similar_at_any_step(view, field, ask, k, beyond_km)

    def similarity(
        self,
        like: Any = None,
        /,
        *,
        lon: float | None = None,
        lat: float | None = None,
        variable: str | None = None,
        metric: Metric = "cosine",
    ) -> xr.DataArray:
        """Return, lazily, the score that `similar` gives to every cell, row or tile."""
        field = (view := self._view).embedding(variable)
        ask = partial(Query.of, like=like, lon=lon, lat=lat, metric=metric)
        return similarity_at_each_step(view, field, ask)

    def plot(
        self,
        variable: str | None = None,
        *,
        feature: str | int | None = None,
        like: Any = None,
        lon: float | None = None,
        lat: float | None = None,
        reads: int | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw a map from an even sample: a raster as an image, rows as dots, tiles as squares.

        An embedding's first three principal components are its red, green and blue. Classes have
        a legend. Of a time axis, the first step is drawn.

        Parameters
        ----------
        variable
            By default the first embedding, or else a tile store's entities per tile.
        feature
            Draw one feature instead, given by name or position.
        like, lon, lat
            Draw the cosine similarity to a vector, row, tile or place instead, as in `similar`.
        reads
            The most chunks to read: 32,768 by default, or 4,096 from a remote store.
        """
        import_extra("matplotlib", extra="plot")
        from geobatch.query import plotting

        field, query = plotting.default_field(view := self._view, variable), None
        view, field = view.first_step(field)
        if not (like is None and lon is None and lat is None):
            if feature is not None:
                raise SettingsError("Draw either one feature or a similarity, not both.")
            query = Query.of(view, field, like, lon, lat, "cosine")
        return plotting.plot(view, field, feature, query, reads, ax)

    def colours(self, variable: str | None = None, *, reads: int | None = None) -> xr.DataArray:
        """Return the colour map that `plot` draws for a raster, as georeferenced RGBA bytes."""
        field = pictures.coloured_field(view := self._view, variable)
        return pictures.colour_map(*view.first_step(field), reads)

    def to_frame(self, variables: Names = None) -> "pd.DataFrame":
        """Return samples, zones, rows or tiles as a DataFrame with a column for each feature.

        Classes come as their names, in a categorical column.
        """
        from geobatch.query.tabulating import to_frame

        return to_frame(self._view.table, variables)

    def export(
        self,
        path: PathLike,
        *,
        variables: Names = None,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
    ) -> None:
        """Stream a raster into a Cloud-Optimised GeoTIFF, or anything with rows into a table.

        The path ends in .tif, .parquet or .csv. A GeoTIFF holds one variable, a band a feature.
        """
        from geobatch.query import geotiff, output, tabulating

        target, view = locate(path, storage_options), self._view
        suffixes = (*output.RASTER_SUFFIXES, *output.TABLE_SUFFIXES)
        if output.check_output(target, suffixes, overwrite=overwrite) in output.TABLE_SUFFIXES:
            output.write_tables(
                tabulating.tables(view.table, variables), target, overwrite=overwrite
            )
        else:
            with output.new_file(target, overwrite=overwrite) as file:
                geotiff.write_cog(view, variables, file)

    def tile(self, index: int | str) -> xr.DataArray:
        """Return the `(entity, feature)` matrix of the tile with this position or `tile_id`.

        The features are the one-hot class, and then the MPP values.
        """
        return tiles.entity_matrix(tiles.load_tile(self._dataset, index))

    def tile_at(self, *, lon: float, lat: float) -> xr.DataArray:
        """Return the matrix of the tile that holds a point."""
        return self.tile(self.find_tile(lon=lon, lat=lat))

    def find_tile(self, *, lon: float, lat: float) -> int:
        """Return the position of the tile that holds a point."""
        return tiles.find_tile(self._dataset, lon=lon, lat=lat)

    def plot_tile(self, index: int | str, *, entity: int | None = None) -> "Figure":
        """Draw a tile's entities by class, and one entity's encoding. Return the figure."""
        import_extra("matplotlib", extra="plot")
        from geobatch.query.tile_plot import draw_tile

        return draw_tile(tiles.load_tile(self._dataset, index), entity)
