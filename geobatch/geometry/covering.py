"""The north-up grid of square cells that covers some bounds."""

import math

import pyproj

from geobatch.coordinates import WGS84, Box, checked_box, transformer, whole_turn
from geobatch.geometry.grid import Grid

MAX_CELLS_PER_SIDE = 2**24
"""Enough for the globe at 2.4 m. Readers hold each axis in memory."""


def covering(bounds: Box | None, resolution: float, crs_name: str) -> Grid:
    """Cover the bounds with whole cells, starting from their north-west corner."""
    crs, turn = pyproj.CRS(crs_name), whole_turn(crs_name)
    west, south, east, north = checked_box(bounds or _area_of_use(crs_name), turn=turn)
    most_rows = most_columns = math.inf
    if turn:
        if east + resolution > turn and west > 0:
            west, east = west - turn, east - turn
        # A last cell may overhang, but its centre stays short of the pole and of a full turn.
        most_rows = (north + turn / 4) / resolution + 0.5
        most_columns = turn / resolution + 0.5
    elif max(map(abs, (west, south, east, north))) <= 360 and north - south < resolution:
        raise ValueError(
            f"bounds {bounds} look like degrees, but must be in the unit of the CRS, the "
            f"{crs.axis_info[0].unit_name}. Convert them, as with pyproj's transform_bounds."
        )
    rows = min((north - south) / resolution + 1 - 1e-6, most_rows)
    columns = min((east - west) / resolution + 1 - 1e-6, most_columns)
    if not 1 <= min(rows, columns) <= max(rows, columns) < MAX_CELLS_PER_SIDE + 1:
        raise ValueError(
            f"resolution {resolution:g} gives {rows // 1:,.0f} × {columns // 1:,.0f} "
            f"cells, and a side must have 1 to {MAX_CELLS_PER_SIDE:,}. "
            f"The unit of this CRS is the {crs.axis_info[0].unit_name}."
        )
    return Grid(
        crs_name, (resolution, 0.0, west, 0.0, -resolution, north), (int(rows), int(columns))
    )


def _area_of_use(crs_name: str) -> Box:
    crs = pyproj.CRS(crs_name)
    if crs.area_of_use is None:
        raise ValueError("This CRS does not say what area it covers. Give bounds.")
    if whole_turn(crs_name) == 360:
        return crs.area_of_use.bounds
    bounds = crs.area_of_use.bounds
    return transformer(WGS84, crs_name).transform_bounds(*bounds, densify_pts=999)
