"""Any location encoder that has been exported to ONNX."""

import os
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from geobatch.coordinates import Floats
from geobatch.encoders.learned.base import LearnedEncoder, Part, numbered_features
from geobatch.encoders.learned.cpu import scale_to_unit_length
from geobatch.encoders.learned.weights import WeightsPath, open_weights
from geobatch.encoders.state import Array
from geobatch.errors import import_extra
from geobatch.io import StorageOptions

_BATCH = 1024
_INPUT_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64}


class Onnx(LearnedEncoder):
    """An ONNX model that takes (points, 2) degrees and gives (points, features)."""

    name = "onnx"

    weights: WeightsPath | None = Field(default=None, description="The .onnx file.")
    order: Literal["lonlat", "latlon"] = Field(
        description="Which coordinate the model takes first: lonlat or latlon. Models differ, and "
        "their files do not say."
    )
    output: str | None = Field(
        default=None, description="The output to keep, if there are several."
    )
    resolves_km: float | None = Field(
        default=None,
        gt=0,
        description="The finest length that the model resolves. Give it to let a fine grid be "
        "interpolated.",
    )
    graph: Array | None = Field(
        default=None,
        repr=False,
        description="The model's bytes, which a store keeps in place of weights.",
    )

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if (self.weights is None) == (self.graph is None):
            raise ValueError("give weights, the path of an .onnx file.")
        return self

    @property
    def feature_names(self) -> list[str]:
        return numbered_features(self.resolved()._session.width)

    @property
    def feature_lengths_km(self) -> Floats | None:
        return None if self.resolves_km is None else np.full(self.width, self.resolves_km)

    def _parts(self) -> tuple[Part, ...]:
        assert self.resolves_km
        model: Onnx = self.resolved()
        return (Part(model._unrounded(), self.resolves_km, taps=4, cost=1, cost_on_a_grid=1),)

    def _read(self, storage_options: StorageOptions) -> "Onnx":
        if self.weights is None:
            return self
        onnx = import_extra("onnx", extra="onnx")
        with open_weights(self.weights, storage_options, holds="an ONNX location encoder") as path:
            # This takes in the file of weights that an exporter may have put beside the model.
            graph = onnx.load(path, format="protobuf").SerializeToString(deterministic=True)
            resolved = self.replace(weights=None, graph=np.frombuffer(graph, np.uint8))
            resolved._session  # noqa: B018  # a model that does not run is refused now
            return resolved

    def _fill(self, out: NDArray[Any], /, *, lon: Floats, lat: Floats) -> None:
        session = self.resolved()._session
        points = np.column_stack((lon, lat) if self.order == "lonlat" else (lat, lon))
        for start in range(0, len(out), session.batch):
            part = slice(start, start + session.batch)
            out[part] = session.run(points[part])
            if self.normalize:
                scale_to_unit_length(out[part])

    @cached_property
    def _session(self) -> "_Session":
        assert self.graph is not None
        return _Session(self.graph.tobytes(), self.output)


class _Session:
    def __init__(self, graph: bytes, output: str | None) -> None:
        # Its official builds report usage to Microsoft unless this is set before the import.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        runtime = import_extra("onnxruntime", extra="onnx")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1  # Dask owns the threads
        options.log_severity_level = 4  # failures are raised, and need not be printed too
        self._session = runtime.InferenceSession(graph, options, ["CPUExecutionProvider"])

        self._input, *others = inputs = self._session.get_inputs()
        if others or self._input.type not in _INPUT_TYPES or len(self._input.shape) != 2:
            found = ", ".join(f"{each.type} {each.shape}" for each in inputs)
            raise ValueError(f"it must take one (points, 2) array of floats, but takes {found}.")
        names = [each.name for each in self._session.get_outputs()]
        if output not in names and (output or len(names) > 1):
            raise ValueError(f"set output to one of its outputs, which are {', '.join(names)}.")
        self._output = output or names[0]
        # An export without dynamic axes takes only the number of points that it was traced with.
        self._fixed = isinstance(self._input.shape[0], int)
        self.batch: int = self._input.shape[0] if self._fixed else _BATCH
        self.width = self.run(np.zeros((min(self.batch, 3), 2))).shape[1]

    def run(self, points: Floats) -> NDArray[Any]:
        batch = np.resize(points, (self.batch, 2)) if self._fixed else points
        feed = {self._input.name: batch.astype(_INPUT_TYPES[self._input.type])}
        values: NDArray[Any] = self._session.run([self._output], feed)[0]
        if values.ndim != 2 or len(values) != len(batch) or values.dtype.kind != "f":
            raise ValueError(
                f"it must give (points, features) floats, but for {len(batch)} points it gave "
                f"{values.dtype} of shape {values.shape}."
            )
        return values[: len(points)]
