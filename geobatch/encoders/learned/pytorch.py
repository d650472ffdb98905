"""The forward pass on a PyTorch device."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import Floats
from geobatch.encoders.base import Encoder
from geobatch.encoders.learned.layers import Dense, Fourier, Layer, widest
from geobatch.encoders.learned.precision import full_precision
from geobatch.encoders.position.harmonics import SphericalHarmonics
from geobatch.errors import ResourceError, import_extra

_BATCH_VALUES = 2**25
_SERIES_DEGREES = range(2, 129)  # the series of harmonics take degrees³ memory

Tensor = Any


def torch_device(name: str) -> Any:
    """Return the `torch.device`, or explain that this machine has none such."""
    torch = import_extra("torch", extra="torch")
    device = torch.device(name.removeprefix("torch:"))
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ResourceError(
            f"PyTorch {torch.__version__} finds no device {name} on this machine. Use "
            'device = "cpu", or a machine that has a GPU and a CUDA build of PyTorch.'
        )
    return device


class TorchPass:
    def __init__(
        self,
        position: Encoder | int,
        layers: Sequence[Layer],
        dtype: np.dtype[Any],
        *,
        normalize: bool,
        device: str,
    ) -> None:
        """In place of a position encoder, it takes the width of vectors that are given."""
        self._torch = import_extra("torch", extra="torch")
        self._device, self._dtype, self._normalize = torch_device(device), dtype, normalize
        self._features, self._forward = self._position(position), self._chain(layers)
        width = position if isinstance(position, int) else position.width
        self._batch = max(_BATCH_VALUES // max(widest(layers, width), 1024), 1)

    def fill(self, out: NDArray[Any], *inputs: NDArray[Any]) -> None:
        with full_precision(self._device.type):
            self._fill(out, inputs)

    def _fill(self, out: NDArray[Any], inputs: Sequence[NDArray[Any]]) -> None:
        rows, waiting = self._torch.from_numpy(out), None
        for start in range(0, len(out), self._batch):
            part = slice(start, start + self._batch)
            batch = self._forward(self._features(*(column[part] for column in inputs)))
            if self._normalize:
                batch = self._torch.nn.functional.normalize(batch)
            # The device computes this batch while the last one is copied into `out`.
            if waiting:
                waiting()
            waiting = self._send(batch, rows[part])
        if waiting:
            waiting()

    def fill_grid(self, out: NDArray[Any], lon: Floats, lat: Floats) -> None:
        self.fill(out.reshape(len(out), -1).T, np.tile(lon, len(lat)), lat.repeat(len(lon)))

    def _send(self, batch: Tensor, rows: Tensor) -> Callable[[], None]:
        """Start moving a batch to the host. The function that is returned completes the move."""
        # Rounding and transposing cost the device next to nothing.
        batch = self._torch.empty_like(rows, device=self._device).copy_(batch)
        if self._device.type != "cuda":
            return lambda: rows.copy_(batch)
        pinned = batch.to("cpu", non_blocking=True)
        arrived = self._torch.cuda.current_stream(self._device).record_event()

        def complete() -> None:
            arrived.synchronize()
            rows.copy_(pinned)

        return complete

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return self._torch.from_numpy(array).to(self._device)

    def _position(self, position: Encoder | int) -> Callable[..., Tensor]:
        if isinstance(position, int):
            return lambda vectors: self._tensor(vectors.copy())  # PyTorch wants it writable
        if isinstance(position, SphericalHarmonics) and position.degrees in _SERIES_DEGREES:
            return self._harmonics(position)
        return lambda lon, lat: self._tensor(position.encode(lon=lon, lat=lat))

    def _harmonics(self, position: SphericalHarmonics) -> Callable[[Floats, Floats], Tensor]:
        """Compute harmonics on the device: they are too many to send.

        Round a whole meridian, each one's latitude factor is a sum of the same waves that make up
        the longitude terms. So all the factors are one matrix product.
        """
        exact, degrees = position.replace(dtype="float64"), position.degrees
        circle = np.arange(2 * degrees - 1) * (360 / (2 * degrees - 1)) - 180
        terms, [factors] = exact.longitude_terms(circle), exact.latitude_factors(circle)
        series = self._tensor(np.linalg.solve(terms.T, factors.T).astype(self._dtype))
        orders = np.arange(1 - degrees, degrees)
        speeds = self._tensor(np.radians(np.abs(orders)))
        phases = self._tensor(np.where(orders < 0, 0, math.pi / 2))
        pairing = self._tensor(position.pairing[0])

        def features(lon: Floats, lat: Floats) -> Tensor:
            angles = self._tensor(np.stack([lon, lat]))[..., None] * speeds + phases
            along_lon, along_lat = angles.sin_().to(series.dtype)
            return (along_lat @ series).mul_(along_lon[:, pairing])

        return features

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
