"""Encoders that take the vectors of a store or a raster, and not a place."""
