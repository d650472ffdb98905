"""The rules for longitudes and latitudes, shared by sources, encoders and queries."""

from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator

from geobatch.errors import InputError, SettingsError

if TYPE_CHECKING:
    import pyproj

Floats = NDArray[np.float64]
Box = tuple[float, float, float, float]
"""West, south, east and north."""

EARTH_RADIUS_KM = 6371.0088
WGS84 = "EPSG:4326"
LIMITS = {"lon": 360.0, "lat": 90.0}


def out_of_range(*, lon: Floats, lat: Floats) -> NDArray[np.bool_]:
    """Flag the points that cannot be degrees. A missing coordinate (NaN) is not flagged."""
    return (np.abs(lon) > LIMITS["lon"]) | (np.abs(lat) > LIMITS["lat"])


def all_within(values: Floats, limit: float) -> bool:
    """Tell, without a temporary array, that no value is NaN or beyond the limit."""
    if values.size == 1:  # as a server sends it
        return bool(abs(values.item()) <= limit)
    return bool(-limit <= values.min(initial=0) and values.max(initial=0) <= limit)


def explain_out_of_range(*, lon: float, lat: float) -> str:
    """Say which coordinate of a flagged point is wrong, and the likely cause."""
    axis, value = ("latitude", lat) if abs(lat) > LIMITS["lat"] else ("longitude", lon)
    fault = f"{axis} {value:.12g} is beyond ±{LIMITS[axis[:3]]:.0f} degrees."
    if abs(lon) <= LIMITS["lat"] and abs(lat) <= 180:
        return f"{fault} Longitude and latitude look swapped."
    if all(LIMITS["lon"] < size < np.inf for size in (abs(lon), abs(lat))):
        return f"{fault} The coordinates look projected (metres or feet)."
    return fault


def wrap_longitudes(lon: Floats) -> Floats:
    """Bring longitudes within ±360 into [-180, 180]. Those already there keep every bit."""
    beyond = np.abs(lon) > 180
    return np.where(beyond, lon - np.copysign(360.0, lon), lon) if beyond.any() else lon


def arc_radians(lon: Any, lat: Any, to_lon: Any, to_lat: Any) -> Floats:
    """Return the angles along great circles between places in degrees, by the haversine formula."""
    lon, lat, to_lon, to_lat = map(np.radians, (lon, lat, to_lon, to_lat))
    across = np.cos(lat) * np.cos(to_lat) * np.sin((to_lon - lon) / 2) ** 2
    haversine = np.minimum(np.sin((to_lat - lat) / 2) ** 2 + across, 1)
    return np.asarray(2 * np.arcsin(np.sqrt(haversine)))


def check_lonlat(*, lon: Floats, lat: Floats) -> None:
    """Raise for the first point that cannot be degrees."""
    invalid = out_of_range(lon=lon, lat=lat)
    if invalid.any():
        first = int(invalid.argmax())
        cause = explain_out_of_range(lon=lon[first], lat=lat[first])
        raise InputError(f"Point {first} ({invalid.sum()} of {invalid.size} are wrong): {cause}")


def check_degrees(xy: Floats, source: object, *, turn: float, slack: float = 10) -> None:
    """Refuse `(vertices, 2)` that are labelled as angles, of which `turn` make a circle, but cannot
    be. Buffered shapes may reach `slack` degrees beyond the poles."""
    limits = np.array([LIMITS["lon"] + slack, LIMITS["lat"] + slack]) * (turn / 360)
    if turn and (wrong := np.abs(xy) > limits).any():
        for lon, lat in xy[wrong.any(axis=1) & np.isfinite(xy).all(axis=1)][:1]:
            cause = explain_out_of_range(lon=lon, lat=lat)
            raise InputError(f"The CRS of {source} is in degrees, but {cause} Correct its CRS.")


def ordered(box: Any, turn: float = 360) -> Box:
    """Take an east that is less than west as across the antimeridian, and so beyond 180."""
    west, south, east, north = box
    return west, south, east + turn if east < west else east, north


def checked_box(box: Box, *, turn: float, takes_crs: bool = True) -> Box:
    """Refuse bounds that are empty or in another unit. Angles come back `ordered`.

    `turn` is the `whole_turn` of their CRS.
    """
    west, south, east, north = box
    if turn:
        if max(abs(south), abs(north)) > turn / 4 or max(abs(west), abs(east), east - west) > turn:
            raise InputError(
                f"bounds {box} are not degrees in the order west, south, east, north."
                + " For metres or feet, give the crs too." * takes_crs
            )
        west, south, east, north = ordered(box, turn)
    if west >= east or south >= north:
        raise InputError(f"bounds {box} are empty. Give west, south, east, north.")
    return west, south, east, north


def as_floats(name: str, values: Any) -> Floats:
    """Convert to a contiguous float64 array of one dimension or more, with NaN where missing."""
    try:
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        return np.ascontiguousarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers: {error}.") from None


def crs_text(crs: Any) -> str:
    """Spell anything that pyproj understands as its authority code, or else as WKT."""
    if isinstance(crs, str) and crs == WGS84:  # the usual case, spared the import
        return WGS84
    import pyproj

    try:
        parsed = pyproj.CRS.from_user_input(crs)
    except pyproj.exceptions.CRSError:
        raise SettingsError(
            f"{crs!r:.80} is not a known CRS. Give a code such as 'EPSG:3857', or WKT."
        ) from None
    if not (parsed.is_geographic or parsed.is_projected):
        raise SettingsError(f"{parsed.name} is a {parsed.type_name}. Give a map CRS.")
    if parsed.equals(WGS84, ignore_axis_order=True):
        return WGS84
    authority = parsed.to_authority(min_confidence=100)
    return ":".join(authority) if authority else parsed.to_wkt()


Crs = Annotated[str, BeforeValidator(crs_text)]


@lru_cache(maxsize=256)
def transformer(source: str, target: str) -> "pyproj.Transformer":
    """Return the transformer between two CRSs, with x (or longitude) first in both."""
    import pyproj

    return pyproj.Transformer.from_crs(source, target, always_xy=True)


def to_lonlat(crs: str, *, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Transform to WGS84 degrees. A point that has no such position becomes NaN."""
    lon, lat = (x, y) if crs == WGS84 else transformer(crs, WGS84).transform(x, y)
    lost = out_of_range(lon=lon, lat=lat)
    return np.where(lost, np.nan, lon), np.where(lost, np.nan, lat)


def from_lonlat(crs: str, *, lon: Any, lat: Any) -> tuple[Floats, Floats]:
    """Transform places into a map's CRS. One that has no position there becomes infinite."""
    return (lon, lat) if crs == WGS84 else transformer(WGS84, crs).transform(lon, lat)


@lru_cache(maxsize=256)
def whole_turn(crs: str) -> float:
    """Return a whole turn of longitude in the unit of a CRS, or 0 if it is projected."""
    if crs == WGS84:
        return 360.0
    from pyproj import CRS

    parsed = CRS(crs)
    radians = parsed.axis_info[0].unit_conversion_factor
    return round(2 * np.pi / radians, 9) if parsed.is_geographic else 0.0
