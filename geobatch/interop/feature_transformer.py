"""Several encoders as one scikit-learn transformer, with the values of a table job."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from geobatch.encoders import Encoder, IndexEncoder
from geobatch.encoders.recipes import named_encoders
from geobatch.interop.frame_features import TARGET, FrameFeatures, require_y
from geobatch.interop.serving import Step
from geobatch.readers.options import TableOptions
from geobatch.readers.table.frames import FRAME_OPTIONS, FrameColumns, frame_options, is_pandas


class FeatureTransformer(Step):
    """Encode the rows of a data frame as a table job does.

    The result is an array with the columns `<name>_<feature>`. If that would put 64-bit ids, such
    as those of h3, among floats, it is a pandas frame instead.

    Parameters
    ----------
    features
        The encoders by name, or one or a list of them.
    lon, lat, geometry, crs, override_crs, centroids, on_invalid, columns, time, time_unit, track
        As in a table job.

    Attributes
    ----------
    encoders_
        The fitted encoders, by name.
    """

    def __init__(
        self,
        features: Any = "wrap",
        *,
        lon: str | None = None,
        lat: str | None = None,
        geometry: str | None = None,
        crs: Any = None,
        override_crs: bool = False,
        centroids: bool = False,
        on_invalid: Literal["raise", "mask"] = "raise",
        columns: Mapping[str, str | Sequence[str]] | None = None,
        time: str | None = None,
        time_unit: Literal["s", "ms", "us", "ns"] | None = None,
        track: str | Sequence[str] | None = None,
    ) -> None:
        self.features = features
        self.lon = lon
        self.lat = lat
        self.geometry = geometry
        self.crs = crs
        self.override_crs = override_crs
        self.centroids = centroids
        self.on_invalid = on_invalid
        self.columns = columns
        self.time = time
        self.time_unit = time_unit
        self.track = track

    @classmethod
    def of_fitted(
        cls, encoders: Mapping[str, Encoder], options: Mapping[str, Any], signed_axes: int = 0
    ) -> Self:
        """Return one that is ready to transform, without having seen a frame."""
        fitted = FrameFeatures.of(encoders, frame_options(options), signed_axes)
        step = cls(dict(encoders), **{**options, "columns": fitted.reader.options.columns or None})
        return step._adopt(fitted)

    def fit(self, X: Any, y: Any = None) -> Self:  # noqa: N803
        self._fit(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:  # noqa: N803
        """Fit and transform. Unlike in `transform`, a row is not its own neighbour."""
        inputs = self._fit(X, y)
        return self._joined(self._fitted.encode_rows(inputs), X)

    def transform(self, X: Any) -> Any:  # noqa: N803
        return self._joined(self._fitted.encode(X), X)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        return np.array(self._fitted.names, object)

    @property
    def _fitted(self) -> FrameFeatures:
        self._require_fitted()
        return FrameFeatures(self.encoders_, self.reader_, self._sources)

    @property
    def _options(self) -> TableOptions:
        return frame_options({name: getattr(self, name) for name in FRAME_OPTIONS})

    def _fit(self, frame: Any, y: Any) -> dict[str, Any]:
        encoders = {name: one.resolved() for name, one in named_encoders(self.features).items()}
        for encoder in encoders.values() if TARGET not in (self.columns or ()) else ():
            require_y(encoder, y)
        columns = FrameColumns.of(frame)
        fitted, inputs = FrameFeatures.fit(encoders, columns, self._options, y)
        self._adopt(fitted)
        self.feature_names_in_ = np.array(columns.own_names, object)
        self.n_features_in_ = len(columns.own_names)
        return inputs

    def _adopt(self, fitted: FrameFeatures) -> Self:
        self.encoders_, self.reader_ = dict(fitted.encoders), fitted.reader
        self._sources = fitted.sources
        encoders = fitted.encoders.values()
        has_floats = any(one.output_dtype.kind == "f" for one in encoders)
        self._frame_names = fitted.names if has_floats and any(map(_has_long_ids, encoders)) else []
        self._note_maps(*fitted.encoders.values())
        return self

    def _joined(self, blocks: list[NDArray[Any]], given: Any) -> Any:
        if not self._frame_names:
            return np.concatenate(blocks, axis=1)
        import pandas as pd

        frame = pd.concat([pd.DataFrame(block, copy=False) for block in blocks], axis=1)
        frame.columns, frame.index = (
            self._frame_names,
            given.index if is_pandas(given) else frame.index,
        )
        return frame


def _has_long_ids(encoder: Encoder) -> bool:
    """Tell whether float64 might round its values."""
    is_short = isinstance(encoder, IndexEncoder) and max(encoder.vocabularies.values()) <= 2**53
    return encoder.output_dtype == np.int64 and not is_short
