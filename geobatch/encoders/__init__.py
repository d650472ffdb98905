"""Encoders: frozen values, made of parameters and state arrays, that call kernels."""

from geobatch.encoders.base import Encoder
from geobatch.encoders.recipes import AnyEncoder, encoder, encoder_class, encoder_names
from geobatch.encoders.state import Array

__all__ = [
    "AnyEncoder",
    "Array",
    "Encoder",
    "encoder",
    "encoder_class",
    "encoder_names",
]
