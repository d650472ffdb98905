"""Encoders of points, lines and polygons."""
