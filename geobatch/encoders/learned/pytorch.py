"""The forward pass on a PyTorch device. The position encoder still runs on the CPU."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import Floats
from geobatch.encoders.base import Encoder
from geobatch.encoders.learned.layers import Dense, Fourier, Layer
from geobatch.errors import ResourceError, import_extra

_BATCH_VALUES = 2**24

Tensor = Any


class TorchPass:
    def __init__(
        self,
        position: Encoder,
        layers: Sequence[Layer],
        dtype: np.dtype[Any],
        *,
        normalize: bool,
        device: str,
    ) -> None:
        self._torch = torch = import_extra("torch", extra="torch")
        self._device = torch.device(device.removeprefix("torch:"))
        if self._device.type == "cuda" and (self._device.index or 0) >= torch.cuda.device_count():
            raise ResourceError(
                f"PyTorch {torch.__version__} finds no device {device} on this machine. Use "
                'device = "cpu", or workers that have a GPU and a CUDA build of PyTorch.'
            )
        self._position, self._dtype, self._normalize = position, dtype, normalize
        self._forward = self._chain(layers)

    def fill(self, out: NDArray[Any], lon: Floats, lat: Floats) -> None:
        size = max(_BATCH_VALUES // max(self._position.width, 1024), 1)
        for start in range(0, len(lon), size):
            part = slice(start, start + size)
            batch = self._forward(self._tensor(self._position.encode(lon=lon[part], lat=lat[part])))
            if self._normalize:
                batch = self._torch.nn.functional.normalize(batch)
            # PyTorch's copy is threaded, and transposes faster than NumPy's.
            self._torch.from_numpy(out[part]).copy_(batch)

    def fill_grid(self, out: NDArray[Any], lon: Floats, lat: Floats) -> None:
        self.fill(out.reshape(len(out), -1).T, np.tile(lon, len(lat)), lat.repeat(len(lon)))

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return self._torch.from_numpy(array).to(self._device)

    def _chain(self, layers: Sequence[Layer]) -> Callable[[Tensor], Tensor]:
        steps = [self._step(layer) for layer in layers]
        dtype = getattr(self._torch, self._dtype.name)
        return lambda batch: reduce(lambda x, step: step(x).to(dtype), steps, batch)

    def _step(self, layer: Layer) -> Callable[[Tensor], Tensor]:
        torch = self._torch
        if isinstance(layer, Dense):
            weight, bias = map(self._tensor, layer.scaled(1, self._dtype))
            activate = {"relu": torch.relu_, "sine": torch.sin_}.get(layer.activation, lambda x: x)
            return lambda x: activate(torch.addmm(bias, x.to(weight.dtype), weight.T))
        if isinstance(layer, Fourier):
            radians = self._tensor(math.tau * layer.cycles.T.astype(np.float64))

            def waves(x: Tensor) -> Tensor:
                angles = x.double() @ radians
                return torch.cat([angles.cos(), angles.sin()], dim=1)

            return waves
        branches = [self._chain(branch) for branch in layer.branches]
        return lambda x: sum(branch(x) for branch in branches)
