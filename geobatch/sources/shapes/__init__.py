"""Shapes from OpenStreetMap and vector layers: read, classed, and cut into tiles."""
