"""Encoders that give ids or sets of bits."""
