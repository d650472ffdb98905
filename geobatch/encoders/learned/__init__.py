"""Learned location encoders: a position encoder followed by a network."""

from geobatch.encoders.learned.geoclip import EqualEarth, GeoCLIP
from geobatch.encoders.learned.layers import Dense, Fourier, Sum, residual
from geobatch.encoders.learned.network import Network
from geobatch.encoders.learned.onnx import Onnx
from geobatch.encoders.learned.satclip import SatCLIP

__all__ = [
    "Dense",
    "EqualEarth",
    "Fourier",
    "GeoCLIP",
    "Network",
    "Onnx",
    "SatCLIP",
    "Sum",
    "residual",
]
