"""Encoders: frozen values, made of parameters and state arrays, that call kernels."""

from geobatch.encoders.base import Encoder
from geobatch.encoders.context.counts import RadialCounts
from geobatch.encoders.context.distance import Distance
from geobatch.encoders.context.neighbours import Neighbours
from geobatch.encoders.context.raster import RasterSample
from geobatch.encoders.context.regions import RegionLookup
from geobatch.encoders.cyclic import Cyclic
from geobatch.encoders.discrete.buckets import BucketCross, Buckets
from geobatch.encoders.discrete.hexagons import H3
from geobatch.encoders.discrete.indices import IndexEncoder
from geobatch.encoders.discrete.sdr import CoordinateSDR, GeospatialSDR, overlap
from geobatch.encoders.learned.geoclip import GeoCLIP
from geobatch.encoders.learned.layers import Dense, Fourier, Sum, residual
from geobatch.encoders.learned.network import Network
from geobatch.encoders.learned.onnx import Onnx
from geobatch.encoders.learned.satclip import SatCLIP
from geobatch.encoders.position.equal_earth import EqualEarth
from geobatch.encoders.position.harmonics import SphericalHarmonics
from geobatch.encoders.position.multiscale import (
    DFS,
    Space2VecGrid,
    Space2VecTheory,
    SphereC,
    SphereCPlus,
    SphereM,
    SphereMPlus,
)
from geobatch.encoders.position.rbf import RadialBasis
from geobatch.encoders.position.rotations import Rotations
from geobatch.encoders.position.simple import Cartesian3D, Direct, Wrap
from geobatch.encoders.position.waves import NeRF, RandomFourier, Sinusoidal
from geobatch.encoders.recipes import AnyEncoder, encoder, encoder_class, encoder_names
from geobatch.encoders.shapes.planar import DiscreteIndicator, MultiPointProximity
from geobatch.encoders.state import Array
from geobatch.encoders.vectors.kmeans import KMeans
from geobatch.encoders.vectors.pca import PrincipalComponents
from geobatch.encoders.vectors.predict import Predict

__all__ = [
    "DFS",
    "H3",
    "AnyEncoder",
    "Array",
    "BucketCross",
    "Buckets",
    "Cartesian3D",
    "CoordinateSDR",
    "Cyclic",
    "Dense",
    "Direct",
    "DiscreteIndicator",
    "Distance",
    "Encoder",
    "EqualEarth",
    "Fourier",
    "GeoCLIP",
    "GeospatialSDR",
    "IndexEncoder",
    "KMeans",
    "MultiPointProximity",
    "NeRF",
    "Neighbours",
    "Network",
    "Onnx",
    "Predict",
    "PrincipalComponents",
    "RadialBasis",
    "RadialCounts",
    "RandomFourier",
    "RasterSample",
    "RegionLookup",
    "Rotations",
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
