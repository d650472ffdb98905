"""The caller's PyTorch settings change no value, and are as they were afterwards."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import geobatch as gb
from geobatch.encoders import Dense, Network
from geobatch.encoders.learned.precision import full_precision

BACKENDS = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)


@pytest.fixture(autouse=True)
def defaults_afterwards():
    yield
    torch.set_default_dtype(torch.float32)
    torch.set_float32_matmul_precision("highest")
    for backend in (torch.backends, *BACKENDS):
        backend.fp32_precision = "none"


@pytest.mark.parametrize("device", ["torch:cpu", *["cuda"] * torch.cuda.is_available()])
def test_values_do_not_depend_on_the_caller(device):
    random = np.random.default_rng(0)
    position, weight = gb.encoder("spherical_harmonics"), random.normal(size=(64, 100))
    points = dict(zip(("lon", "lat"), random.uniform(-90, 90, (2, 256)), strict=True))

    def encode():
        network = Network(position=position, layers=[Dense(weight=weight)], device=device)
        return network.encode(**points)

    expected = encode()
    torch.set_default_dtype(torch.float16)
    torch.set_float32_matmul_precision("medium")
    with torch.autocast(device.removeprefix("torch:")):
        np.testing.assert_array_equal(encode(), expected)
    with ThreadPoolExecutor(4) as threads:
        for found in [threads.submit(encode) for _ in range(8)]:
            np.testing.assert_array_equal(found.result(), expected)
    assert torch.get_float32_matmul_precision() == "medium"


def test_tf32_is_off_meanwhile_and_is_still_inherited_afterwards():
    torch.backends.fp32_precision = "tf32"
    with full_precision("cpu"):
        assert [backend.fp32_precision for backend in BACKENDS] == ["ieee", "ieee"]
        assert not torch.backends.cuda.matmul.allow_tf32
    assert [backend.fp32_precision for backend in BACKENDS] == ["tf32", "tf32"]
    torch.backends.fp32_precision = "ieee"
    assert [backend.fp32_precision for backend in BACKENDS] == ["ieee", "ieee"]
