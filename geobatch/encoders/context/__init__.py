"""Encoders that look a place up in other data."""
