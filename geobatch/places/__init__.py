"""What a job encodes: the cells of a grid, the rows of a table, or the entities of map tiles."""

from geobatch.places.base import Places
from geobatch.places.derived import DerivedCells, DerivedRows
from geobatch.places.grid import GridCells
from geobatch.places.table import TableRows
from geobatch.places.tiles import TileEntities

__all__ = ["DerivedCells", "DerivedRows", "GridCells", "Places", "TableRows", "TileEntities"]
