"""Learned location encoders: a position encoder followed by a network."""
