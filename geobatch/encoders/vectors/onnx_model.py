"""An ONNX file that answers as a scikit-learn model does."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.encoders.learned.onnx import Session
from geobatch.errors import SettingsError, import_extra

# A classifier that was exported from scikit-learn, LightGBM or XGBoost has these two outputs.
_CLASSIFIER_OUTPUTS = ("predict", "predict_proba")


class OnnxModel:
    def __init__(self, graph: bytes) -> None:
        self._session = Session(graph)
        self.n_features_in_ = self._session.values_needed
        self.classes_ = _classes(graph)

    def __getattr__(self, method: str) -> Callable[[NDArray[Any]], NDArray[Any]]:
        outputs = vars(self)["_session"].outputs
        named = dict(zip(_CLASSIFIER_OUTPUTS, outputs, strict=False))
        named |= {name: name for name in outputs}
        if method in named:
            return partial(self._run, named[method])
        raise AttributeError(f"it has no output {method!r}, but only {', '.join(outputs)}.")

    def _run(self, output: str, vectors: NDArray[Any]) -> NDArray[Any]:
        values = self._session.run(output, vectors)
        if isinstance(values.flat[0], dict):  # each row's probabilities, by class
            if self.classes_ is None:
                raise SettingsError(f"The output {output} of the ONNX model is no array.")
            return np.array([[row[label] for label in self.classes_] for row in values])
        return values


def _classes(graph: bytes) -> list[Any] | None:
    """Find the labels where ONNX's classifiers keep them, or else its lookup of the winner."""
    onnx = import_extra("onnx", extra="onnx")
    model = onnx.load_from_string(graph).graph
    for node in reversed(model.node):
        for attribute in node.attribute:
            if attribute.name.startswith("classlabels_") and (attribute.ints or attribute.strings):
                return [*attribute.ints] or [text.decode() for text in attribute.strings]
    tables = (table for table in model.initializer if table.name == "classes")
    return next((onnx.numpy_helper.to_array(table).ravel().tolist() for table in tables), None)
