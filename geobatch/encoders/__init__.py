"""Encoders: frozen values, made of parameters and state arrays, that call kernels."""

from geobatch.encoders.base import Encoder
from geobatch.encoders.buckets import BucketCross, Buckets
from geobatch.encoders.counts import RadialCounts
from geobatch.encoders.harmonics import SphericalHarmonics
from geobatch.encoders.indices import IndexEncoder
from geobatch.encoders.learned import (
    Dense,
    EqualEarth,
    Fourier,
    GeoCLIP,
    Network,
    Onnx,
    SatCLIP,
    Sum,
    residual,
)
from geobatch.encoders.multiscale import (
    DFS,
    Space2VecGrid,
    Space2VecTheory,
    SphereC,
    SphereCPlus,
    SphereM,
    SphereMPlus,
)
from geobatch.encoders.raster import RasterSample
from geobatch.encoders.rbf import RadialBasis
from geobatch.encoders.recipes import AnyEncoder, encoder, encoder_class, encoder_names
from geobatch.encoders.regions import RegionLookup
from geobatch.encoders.sdr import CoordinateSDR, GeospatialSDR, overlap
from geobatch.encoders.shapes import DiscreteIndicator, MultiPointProximity
from geobatch.encoders.simple import Cartesian3D, Direct, Wrap
from geobatch.encoders.state import Array
from geobatch.encoders.waves import NeRF, RandomFourier, Sinusoidal

__all__ = [
    "DFS",
    "AnyEncoder",
    "Array",
    "BucketCross",
    "Buckets",
    "Cartesian3D",
    "CoordinateSDR",
    "Dense",
    "Direct",
    "DiscreteIndicator",
    "Encoder",
    "EqualEarth",
    "Fourier",
    "GeoCLIP",
    "GeospatialSDR",
    "IndexEncoder",
    "MultiPointProximity",
    "NeRF",
    "Network",
    "Onnx",
    "RadialBasis",
    "RadialCounts",
    "RandomFourier",
    "RasterSample",
    "RegionLookup",
    "SatCLIP",
    "Sinusoidal",
    "Space2VecGrid",
    "Space2VecTheory",
    "SphereC",
    "SphereCPlus",
    "SphereM",
    "SphereMPlus",
    "SphericalHarmonics",
    "Sum",
    "Wrap",
    "encoder",
    "encoder_class",
    "encoder_names",
    "overlap",
    "residual",
]
