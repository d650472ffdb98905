"""Time NuPIC's geospatial encoder. It runs on Python 2.7: `python2.7 nupic_sdr.py POINTS.json`.

pip install --no-deps nupic==1.0.5 nupic.bindings==1.0.6 numpy==1.12.1 pyproj==1.9.6
"""

import json
import sys
import time

import numpy as np
from nupic.encoders.geospatial_coordinate import GeospatialCoordinateEncoder

with open(sys.argv[1]) as file:  # noqa: PTH123
    points = json.load(file)
encoder = GeospatialCoordinateEncoder(scale=30, timestep=60, w=21, n=1000)
start = time.time()
codes = [encoder.encode(tuple(point)) for point in points]
seconds = time.time() - start
json.dump(
    {"seconds": seconds, "bits": [np.flatnonzero(code).tolist() for code in codes]}, sys.stdout
)
