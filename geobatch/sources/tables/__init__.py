"""Geotagged tables: read once, checked, and spilled in parts that tasks read by row range."""

from geobatch.sources.tables.source import TableSource, read_points
from geobatch.sources.tables.staged import StagedTable
from geobatch.sources.tables.stored import Column

__all__ = ["Column", "StagedTable", "TableSource", "read_points"]
