"""Encoders: frozen values, made of parameters and state arrays, that call kernels."""

from geobatch.encoders.base import Encoder
from geobatch.encoders.recipes import AnyEncoder, encoder, encoder_class, encoder_names
from geobatch.encoders.shapes import DiscreteIndicator, MultiPointProximity
from geobatch.encoders.state import Array

__all__ = [
    "AnyEncoder",
    "Array",
    "DiscreteIndicator",
    "Encoder",
    "MultiPointProximity",
    "encoder",
    "encoder_class",
    "encoder_names",
]
