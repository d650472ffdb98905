"""Any location encoder that has been exported to ONNX."""

import os
from collections.abc import Callable
from functools import cached_property, partial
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
        return numbered_features(self.resolved()._outputs)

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
        check = partial(_width, output=self.output)
        graph = read_graph(self.weights, storage_options, "an ONNX location encoder", check)
        return self.replace(weights=None, graph=graph)

    def _fill(self, out: NDArray[Any], /, *, lon: Floats, lat: Floats) -> None:
        session = self.resolved()._session
        points = np.column_stack((lon, lat) if self.order == "lonlat" else (lat, lon))
        for start in range(0, len(out), _BATCH):
            part = slice(start, start + _BATCH)
            out[part] = session.run(self.output or session.outputs[0], points[part])
            if self.normalize:
                scale_to_unit_length(out[part])

    @cached_property
    def _session(self) -> "Session":
        assert self.graph is not None
        return Session(self.graph.tobytes())

    @cached_property
    def _outputs(self) -> int:
        return _width(self._session, self.output)


def read_graph(
    address: str,
    storage_options: StorageOptions,
    holds: str,
    check: Callable[["Session"], Any] = bool,
) -> NDArray[np.uint8]:
    """Return a model's bytes. One that does not run, or that `check` raises for, is refused now."""
    onnx = import_extra("onnx", extra="onnx")
    with open_weights(address, storage_options, holds=holds) as path:
        # This takes in the file of weights that an exporter may have put beside the model.
        graph = onnx.load(path, format="protobuf").SerializeToString(deterministic=True)
        check(Session(graph))
        return np.frombuffer(graph, np.uint8)


def _width(session: "Session", output: str | None) -> int:
    if output not in session.outputs and (output or len(session.outputs) > 1):
        raise ValueError(
            f"set output to one of its outputs, which are {', '.join(session.outputs)}."
        )
    values = session.run(output or session.outputs[0], np.zeros((3, 2)))
    if values.ndim != 2 or values.dtype.kind != "f":
        raise ValueError(
            "it must give (points, features) floats, but for 3 points it gave "
            f"{values.dtype} of shape {values.shape}."
        )
    return int(values.shape[1])


class Session:
    """A model that takes one table of floats, with a row for each point."""

    def __init__(self, graph: bytes) -> None:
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
            raise ValueError(
                f"it must take one (points, values) array of floats, but takes {found}."
            )
        self.outputs: list[str] = [each.name for each in self._session.get_outputs()]
        # An export without dynamic axes takes only the number of points that it was traced with.
        self._points, self.values_needed = (
            size if isinstance(size, int) else None for size in self._input.shape
        )

    def run(self, output: str, rows: NDArray[Any]) -> NDArray[Any]:
        size, parts = self._points or len(rows), []
        for start in range(0, len(rows), size):
            batch = np.resize(rows[start : start + size], (size, rows.shape[1]))
            feed = {self._input.name: batch.astype(_INPUT_TYPES[self._input.type])}
            values = self._session.run([output], feed)[0]
            if np.shape(values)[:1] != (size,):
                raise ValueError(
                    f"it must give (points, features) floats, but for {size} points it gave the "
                    f"shape {np.shape(values)}."
                )
            parts.append(values)
        return np.concatenate(parts)[: len(rows)]
