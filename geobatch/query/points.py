"""The points that a user asks about: arrays, a DataFrame or point geometries, in any CRS."""

import os
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from geobatch.coordinates import (
    WGS84,
    Floats,
    as_floats,
    check_lonlat,
    crs_text,
    to_lonlat,
    transformer,
    whole_turn,
)
from geobatch.errors import InputError
from geobatch.readers.crs import settled_crs

INDEX_NAMES = "index_names"


def crs_or_wgs84(crs: Any) -> str:
    return WGS84 if crs is None else crs_text(crs)


def is_layer(frame: Any) -> bool:
    """Recognise a GeoSeries, or a GeoDataFrame with geometries, without importing geopandas."""
    return type(frame).__name__ == "GeoSeries" or bool(getattr(frame, "active_geometry_name", None))


def needs_reading(data: Any) -> bool:
    """Recognise a path, or a table that is not of pandas."""
    is_stream = hasattr(data, "__arrow_c_stream__") and not hasattr(data, "iloc")
    return is_stream or isinstance(data, str | os.PathLike)


def crs_of_shapes(shapes: Any, crs: Any) -> str:
    """Return the CRS of a GeoDataFrame or GeoSeries, which `crs` may supply but not contradict."""
    if own := settled_crs(shapes.crs, crs, None, "The layer"):
        return own
    raise InputError("The geometries have no CRS. Give them one with set_crs, or pass crs.")


@dataclass(frozen=True)
class Points:
    x: Floats
    y: Floats
    crs: str
    labels: Any = None
    """The index of the frame that they came from."""

    @classmethod
    def of(cls, frame: Any, *, lon: Any, lat: Any, crs: Any) -> Self:
        if (lon is None) != (lat is None) or (frame is None and lon is None):
            raise InputError("Give both lon and lat, or a DataFrame that holds them.")
        labels = None
        if frame is not None:
            lon, lat, crs = _from_frame(frame, lon, lat, crs)
            labels = None if needs_reading(frame) else frame.index
        x, y = as_floats("lon", lon), as_floats("lat", lat)
        if x.ndim != 1 or x.shape != y.shape:
            raise InputError(
                "lon and lat must have one value for each point, "
                f"but their shapes are {x.shape} and {y.shape}."
            )
        if (crs := crs_or_wgs84(crs)) == WGS84:
            check_lonlat(lon=x, lat=y)
        return cls(x, y, crs, labels)

    def to(self, crs: str) -> tuple[Floats, Floats]:
        """A point with no place in the other CRS becomes NaN or infinite."""
        if crs == self.crs:
            return self.x, self.y
        if crs == WGS84:
            return to_lonlat(self.crs, x=self.x, y=self.y)
        return transformer(self.crs, crs).transform(self.x, self.y)


def labelled(dim: str, index: Any) -> dict[Hashable, xr.Variable[Any, Any]]:
    """Return a frame's index as a coordinate. It is flat: its levels may be called lon or lat."""
    if index is None:
        return {}
    names = {INDEX_NAMES: list(index.names)} if index.names != [None] else {}
    return {dim: xr.Variable((dim,), index.to_flat_index(), names)}


def one_point(*, lon: Any, lat: Any, crs: Any = None) -> tuple[float, float]:
    """Return a single place in degrees."""
    xs, ys = Points.of(None, lon=lon, lat=lat, crs=crs).to(WGS84)
    if len(xs) != 1 or np.isnan(xs + ys).any():
        raise InputError("Give one place: a single number each for lon and lat.")
    return float(xs[0]), float(ys[0])


def _from_frame(frame: Any, lon: Any, lat: Any, crs: Any) -> tuple[Any, Any, Any]:
    from geobatch.readers.columns import names
    from geobatch.readers.table import memory, source

    if is_layer(frame) and lon is None:
        return *_point_coordinates(np.asarray(frame.geometry)), crs_of_shapes(frame, crs)
    if needs_reading(frame):
        table = source.read_points(frame, lon=lon, lat=lat, crs=crs, keep=())
        return table["lon"], table["lat"], WGS84
    if not hasattr(frame, "columns") or not hasattr(frame, "iloc"):
        raise InputError(
            f"Points cannot come from a {type(frame).__name__}. "
            "Give a data frame, a path, or arrays as lon= and lat=."
        )
    columns = [str(column) for column in frame.columns]
    if lon is None:
        pairs = names.coordinate_pairs(columns, projected=crs_or_wgs84(crs) != WGS84)
        if len(pairs) != 1:
            found = "several pairs of" if pairs else "no"
            raise InputError(f"The frame has {found} coordinate columns. Name them as lon and lat.")
        [(lon, lat)] = pairs
    elif not (isinstance(lon, str) and isinstance(lat, str)):
        raise InputError("With a DataFrame, lon and lat are the names of its columns.")
    lon, lat = (names.find(name, columns, file="The frame") for name in (lon, lat))
    x, y = (frame.iloc[:, columns.index(name)] for name in (lon, lat))
    if names.hemisphere_columns((lon, lat), columns) and whole_turn(crs_or_wgs84(crs)):
        x, y = memory.signed_pair(columns, (lon, lat), lambda n: frame.iloc[:, columns.index(n)])
    return x, y, crs


def _point_coordinates(shapes: Any) -> tuple[Floats, Floats]:
    import shapely

    shapes = np.where(shapely.is_empty(shapes), None, shapes)
    if (others := shapely.get_type_id(shapes) > shapely.GeometryType.POINT).any():
        raise InputError(
            f"Geometry {others.argmax()} is a {shapes[others][0].geom_type}, not a point. "
            "Take centroids first, or use geobatch.zonal_mean for polygons."
        )
    return shapely.get_x(shapes), shapely.get_y(shapes)
