from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(scope="session")
def reference():
    return Path(__file__).parents[2] / "reference"


@pytest.fixture(scope="session")
def geoclip_weights():
    """The real pretrained weights."""
    if not (package := find_spec("geoclip")):
        pytest.skip("needs the weights: pip install --no-deps geoclip==1.3.0")
    return Path(package.origin).parent / "model/weights/location_encoder_weights.pth"


@pytest.fixture
def small_geoclip():
    """Random weights with GeoCLIP's names, at a fraction of its widths."""
    random = np.random.default_rng(0)
    shapes = {"capsule.0.b": (4, 2)}
    for name in ("capsule.1", "capsule.3", "capsule.5", "head.0"):
        shapes |= {f"{name}.weight": (8, 8), f"{name}.bias": (8,)}
    return {
        f"LocEnc{branch}.{name}": random.normal(size=shape).astype(np.float32)
        for branch in range(3)
        for name, shape in shapes.items()
    }
