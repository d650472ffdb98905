"""Grids and shapes on the globe. Nothing here reads a file."""
