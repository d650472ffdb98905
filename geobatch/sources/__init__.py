"""Grids, tables and shapes: input that is read and validated a block at a time."""
