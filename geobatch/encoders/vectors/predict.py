"""The predictions of a user's own fitted model."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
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
from geobatch.encoders.vectors.fitting import VectorData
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
            raise ValueError(
                f"this {self.model.kind} has no method {self.method!r}. Give `method`, or wrap the "
                "model in a class whose predict takes and gives NumPy arrays."
            )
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
        return self.names is None and self._tried is None

    def replace(self, **changes: Any) -> Self:
        if changes.get("model") is not None:
            own = {"classes": None} if self.names else {}  # they may be the first model's
            changes = own | {"graph": None, "widths": None} | changes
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
        return encoder if encoder.names else encoder._tried or encoder

    def fitted_to(self, data: VectorData) -> Self:
        return self._probed(data.sample(2, 0)[0]) if self.needs_fit else self

    def check_labels(self, labels: Mapping[str, Sequence[str]]) -> None:
        if self.graph is not None or not (columns := _column_names(self._model)):
            return
        pairs = [(name, label) for name in self.inputs for label in labels.get(name) or [""]]
        # As `to_frame` names them, or as xarray's `to_pandas` does.
        for names in ([f"{a}_{b}" if b else a for a, b in pairs], [b or a for a, b in pairs]):
            if names != columns and sorted(names) == sorted(columns):
                ours, theirs = next(
                    pair for pair in zip(names, columns, strict=True) if len({*pair}) > 1
                )
                raise SettingsError(
                    f"The model was fitted to its columns in another order: it has {theirs!r} "
                    f"where the source has {ours!r}. Fit it to them in the order of the source."
                )

    @property
    def _described(self) -> Self:
        """The encoder with the names of its outputs, which a trial of the model shows."""
        self.require_fitted()
        return self if self.names else self._tried or self

    @cached_property
    def _tried(self) -> Self | None:
        """A model that refuses made-up values, as one with categories may, must see real ones."""
        if width := sum(self.widths or ()) or self._values_needed:
            with suppress(InputError):
                return self._probed(np.ones((2, width), np.float32))
        return None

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
        if (labels := getattr(self._model, "classes_", None)) is not None:
            if not (len(labels) and np.ndim(labels[0])):
                return np.asarray(labels)
            if self.method in _FOR_EACH_CLASS or np.hstack(labels).dtype.kind not in "biuf":
                raise SettingsError(
                    "The model has classes for several targets, but a feature holds those of one. "
                    "Fit a model for each target."
                )
            return np.empty(0)
        last = _last_step(self._model)
        for centres in ("cluster_centers_", "means_"):
            if hasattr(last, centres):
                return np.arange(len(getattr(last, centres)))
        return np.arange(len(self.classes or ()))

    def _probed(self, vectors: Vectors) -> Self:
        self._check_columns()
        labels, values = self._labels, self._call(vectors)
        classes = self.classes or tuple(map(str, labels.tolist()))
        if len(classes) != len(labels) or len(set(classes)) < len(classes):
            raise SettingsError(
                f"classes must be {len(labels)} different names, one for each class of the model."
            )
        count = values.shape[1]
        is_label = count == 1 and (self.method == "predict" or values.dtype.kind != "f")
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

    def _check_columns(self) -> None:
        """A model that was fitted to a frame knows its columns, and so which input comes first."""
        if _has_categories(self._model):
            raise SettingsError(
                "The model was fitted to a column of pandas categories, and would misread the "
                "numbers that it gets here. Fit it to that column as plain numbers."
            )
        longest_first = sorted(self.inputs, key=len, reverse=True)
        owners = [
            next((own for own in longest_first if f"{column}_".startswith(f"{own}_")), None)
            for column in _column_names(self._model)
        ]
        order = tuple(dict.fromkeys(owners))
        if set(order) == set(self.inputs) and order != self.inputs:
            raise SettingsError(
                f"The model was fitted to its columns in another order. Give input={list(order)}."
            )

    def _call(self, vectors: Vectors) -> NDArray[Any]:
        # scikit-learn's KMeans takes only the type that it was fitted to.
        centres = getattr(_last_step(model := self._model), "cluster_centers_", None)
        is_typed = isinstance(centres, np.ndarray) and centres.dtype.kind == "f"
        table = np.asarray(vectors, centres.dtype if is_typed else None)  # type: ignore[union-attr]
        if (columns := getattr(model, "feature_names_in_", None)) is not None:
            import pandas as pd

            table = pd.DataFrame(table, columns=columns, copy=False)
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
        # Gaussian processes and kernel ridge hold each place's distance to every example.
        examples = (
            len(getattr(_last_step(self._model), own, ())) for own in ("X_train_", "X_fit_")
        )
        widest = max(vectors.shape[1] // 4, out.shape[1], *examples)
        step = min(max(_VALUES_AT_ONCE // widest, 1), _ROWS_AT_ONCE)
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


def _last_step(model: Any) -> Any:
    """Look inside scikit-learn's searches and pipelines."""
    model = getattr(model, "best_estimator_", model)
    return _last_step(model.steps[-1][1]) if hasattr(model, "named_steps") else model


def _column_names(model: Any) -> list[str]:
    for attribute in ("feature_names_in_", "feature_name", "feature_names"):  # then the boosters'
        if (names := getattr(model, attribute, None)) is not None:
            return [*map(str, names() if callable(names) else names)]
    return []


def _has_categories(model: Any) -> bool:
    """Tell whether LightGBM or XGBoost has numbered a frame's categories in a way of its own."""
    if hasattr(model, "get_categories"):
        return not model.get_categories().empty()
    return bool(getattr(getattr(model, "booster_", model), "pandas_categorical", None))
