"""The predictions of a user's own fitted model."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    Field,
    PlainSerializer,
    PlainValidator,
    SerializationInfo,
    TypeAdapter,
    model_validator,
)

from geobatch.encoders.base import NARROW_HELP, NarrowDtype
from geobatch.encoders.learned.onnx import read_graph
from geobatch.encoders.learned.weights import WeightsPath
from geobatch.encoders.state import Array
from geobatch.encoders.vectors.base import VectorEncoder, Vectors
from geobatch.encoders.vectors.models import PythonModel
from geobatch.encoders.vectors.onnx_model import OnnxModel
from geobatch.encoders.vectors.threads import loaded_libraries, one_thread
from geobatch.errors import GeobatchError, InputError, SettingsError
from geobatch.io import StorageOptions

_VALUES_AT_ONCE = 2**20
_ROWS_AT_ONCE = 2**15
_FOR_EACH_CLASS = ("predict_proba", "predict_log_proba", "decision_function")


def _as_model(value: Any) -> str | PythonModel | None:
    if isinstance(value, str | os.PathLike):
        return TypeAdapter(WeightsPath).validate_python(value)
    return None if value is None else PythonModel.of(value)


def _as_setting(value: Any, info: SerializationInfo) -> Any:
    return value.recipe() if isinstance(value, PythonModel) and info.mode != "python" else value


class Predict(VectorEncoder):
    """What a fitted scikit-learn, LightGBM or XGBoost model, or an ONNX file, predicts."""

    name = "predict"

    model: Annotated[Any, PlainValidator(_as_model), PlainSerializer(_as_setting)] = Field(
        default=None, description="A fitted model, or the path of an .onnx file."
    )
    method: str = Field(
        default="predict",
        description="The model's method to call, such as predict_proba or transform. For an ONNX "
        "file it may also be the name of an output.",
    )
    classes: tuple[str, ...] | None = Field(
        default=None, description="Names for the model's classes, in its order. Default: its own."
    )
    dtype: NarrowDtype = Field(default="float32", description=f"{NARROW_HELP} Classes are int32.")
    graph: Array | None = Field(
        default=None, repr=False, description="An ONNX model's bytes, which a store keeps."
    )
    names: tuple[str, ...] | None = Field(
        default=None, repr=False, description="Of the outputs. Fitting sets it."
    )
    codes: tuple[int, ...] | None = Field(
        default=None, repr=False, description="The integer for each class. Fitting sets it."
    )

    @model_validator(mode="after")
    def _check_model(self) -> Self:
        if (self.model is None) == (self.graph is None):
            raise ValueError("give model, which is a fitted model or the path of an .onnx file.")
        is_new = isinstance(self.model, PythonModel) and self.model.pickled and not self.names
        if is_new and not callable(getattr(self.model.model, self.method, None)):
            raise ValueError(f"this {self.model.kind} has no method {self.method!r}.")
        return self

    @property
    def feature_names(self) -> list[str]:
        return list(self._described.names or ())

    @property
    def class_names(self) -> dict[int, str]:
        known = self._described
        return dict(zip(known.codes, known.classes or (), strict=True)) if known.codes else {}

    @property
    def output_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.int32) if self._described.codes else super().output_dtype

    @property
    def needs_fit(self) -> bool:
        return self.names is None and self._values_needed is None

    def replace(self, **changes: Any) -> Self:
        if changes.keys() & {"model", "method", "classes"}:  # what a trial showed holds no longer
            changes = {"names": None, "codes": None} | changes
        return super().replace(**changes)

    def resolved(self, storage_options: StorageOptions = None) -> Self:
        if not isinstance(self.model, str):
            return self
        graph = read_graph(self.model, storage_options, "an ONNX model")
        return self.replace(model=None, graph=graph)

    def reading(self, widths: Mapping[str, int]) -> Self:
        encoder = super().reading(widths)
        return encoder if encoder.names else encoder._probed(sum(encoder.widths or ()))

    @cached_property
    def _described(self) -> Self:
        """The encoder with the names of its outputs, which a trial of the model shows."""
        if self.names:
            return self
        self.require_fitted()
        return self._probed(self._values_needed or 0)

    @cached_property
    def _model(self) -> Any:
        if isinstance(self.model, PythonModel):
            return self.model.model
        graph = self.resolved().graph
        assert graph is not None
        return OnnxModel(graph.tobytes())

    @property
    def _values_needed(self) -> int | None:
        for name in ("n_features_in_", "num_feature", "num_features"):  # the boosters have methods
            if count := getattr(self._model, name, None):
                return int(count() if callable(count) else count)
        return None

    @cached_property
    def _labels(self) -> NDArray[Any]:
        """What the model calls its classes or clusters, if it has any."""
        model = self._model
        if (labels := getattr(model, "classes_", None)) is not None:
            # A model with several targets has a list of classes for each.
            return np.empty(0) if len(labels) and np.ndim(labels[0]) else np.asarray(labels)
        last = model.steps[-1][1] if hasattr(model, "steps") else model
        for centres in ("cluster_centers_", "means_"):
            if hasattr(last, centres):
                return np.arange(len(getattr(last, centres)))
        return np.arange(len(self.classes or ()))

    def _probed(self, width: int) -> Self:
        self._check_order()
        values, labels = self._call(np.ones((2, width), np.float32)), self._labels
        classes = self.classes or tuple(map(str, labels.tolist()))
        if len(classes) != len(labels) or len(set(classes)) < len(classes):
            raise SettingsError(
                f"classes must be {len(labels)} different names, one for each class of the model."
            )
        count = values.shape[1]
        is_label = self.method not in (*_FOR_EACH_CLASS, "transform") and count == 1
        if len(labels) and is_label and np.isin(values, labels).all():
            whole = labels.dtype.kind in "biuf" and all(
                0 <= x < 2**31 and x % 1 == 0 for x in labels
            )
            codes = labels.astype(np.int64).tolist() if whole else range(len(labels))
            return self.replace(names=["class"], classes=classes, codes=codes)
        if values.dtype.kind not in "biuf":
            raise SettingsError(
                f"The model's {self.method} gives {values.item(0)!r:.40}, which is no number, and "
                "the model does not list its classes in classes_."
            )
        names = [self.method] if count == 1 else [f"e{index}" for index in range(count)]
        by_class = count == len(classes) and (self.method in _FOR_EACH_CLASS or self.classes)
        return self.replace(names=classes if by_class else names)

    def _check_order(self) -> None:
        """A model that was fitted to a frame knows its columns, and so which input comes first."""
        longest_first = sorted(self.inputs, key=len, reverse=True)
        owners = [
            next((own for own in longest_first if f"{column}_".startswith(f"{own}_")), None)
            for column in getattr(self._model, "feature_names_in_", ())
        ]
        order = tuple(dict.fromkeys(owners))
        if set(order) == set(self.inputs) and order != self.inputs:
            raise SettingsError(
                f"The model was fitted to its columns in another order. Give input={list(order)}."
            )

    def _call(self, vectors: Vectors) -> NDArray[Any]:
        model, table = self._model, vectors
        if (columns := getattr(model, "feature_names_in_", None)) is not None:
            import pandas as pd

            table = pd.DataFrame(vectors, columns=columns, copy=False)
        # XGBoost's own booster takes an array only through this method.
        in_place = self.method == "predict" and hasattr(model, "inplace_predict")
        try:
            found = getattr(model, "inplace_predict" if in_place else self.method)(table)
            values = np.asarray(found.toarray() if hasattr(found, "toarray") else found)
        except GeobatchError:
            raise
        except Exception as error:  # the model's own code runs here
            raise InputError(f"The model's {self.method} failed: {error}") from error
        if values.ndim not in (1, 2) or len(values) != len(vectors):
            raise InputError(
                f"The model's {self.method} must give a value or a row for each place, but for "
                f"{len(vectors):,} places it gave the shape {values.shape}."
            )
        return values.reshape(len(vectors), -1)

    def _fill(self, out: NDArray[Any], /, **inputs: NDArray[Any]) -> None:
        vectors, codes = self._joined(inputs), self._described.codes
        step = min(max(_VALUES_AT_ONCE // vectors.shape[1], 1), _ROWS_AT_ONCE)
        with one_thread(self._libraries):
            for start in range(0, len(out), step):
                values = self._call(vectors[start : start + step])
                out[start : start + step] = self._coded(values, codes) if codes else values

    @cached_property
    def _libraries(self) -> Any:
        _ = self._model  # unpickling it loads them
        return loaded_libraries()

    def _coded(self, values: NDArray[Any], codes: tuple[int, ...]) -> NDArray[Any]:
        order = np.argsort(labels := self._labels)
        found = order[labels.searchsorted(values, sorter=order).clip(max=len(labels) - 1)]
        if (unknown := values[labels[found] != values]).size:
            raise InputError(
                f"The model predicts {unknown.item(0)!r:.40}, which is no class of it."
            )
        return np.asarray(np.take(codes, found))
