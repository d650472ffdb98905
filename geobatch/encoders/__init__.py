"""Encoders: frozen values, made of parameters and state arrays, that call kernels."""

from geobatch.encoders.base import Encoder
from geobatch.encoders.harmonics import SphericalHarmonics
from geobatch.encoders.multiscale import (
    DFS,
    Space2VecGrid,
    Space2VecTheory,
    SphereC,
    SphereCPlus,
    SphereM,
    SphereMPlus,
)
from geobatch.encoders.recipes import AnyEncoder, encoder, encoder_class, encoder_names
from geobatch.encoders.shapes import DiscreteIndicator, MultiPointProximity
from geobatch.encoders.simple import Cartesian3D, Direct, Wrap
from geobatch.encoders.state import Array

__all__ = [
    "DFS",
    "AnyEncoder",
    "Array",
    "Cartesian3D",
    "Direct",
    "DiscreteIndicator",
    "Encoder",
    "MultiPointProximity",
    "Space2VecGrid",
    "Space2VecTheory",
    "SphereC",
    "SphereCPlus",
    "SphereM",
    "SphereMPlus",
    "SphericalHarmonics",
    "Wrap",
    "encoder",
    "encoder_class",
    "encoder_names",
]
