"""Encoders that compute features from the position alone."""
