"""Any encoder as a scikit-learn transformer."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, Self, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted, validate_data

from geobatch.encoders import Encoder
from geobatch.encoders.recipes import from_recipe
from geobatch.errors import InputError, SettingsError
from geobatch.interop.expansion import index_encoder, one_hot
from geobatch.readers.columns import names
from geobatch.readers.table import memory

ColumnKey = str | int
_NESTED = "encoder__"


class EncoderTransformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Encode columns of a data frame or an array.

    Parameters
    ----------
    encoder
        An encoder, its name, or a table of `encoder` and parameters. A search reaches its
        parameters as `encoder__degrees` and so on.
    columns
        The column behind each input, by name or by position from 0, or a list of them for
        `coordinates` or `vectors`. By default a frame's columns are found by name, and an array's
        are taken in the order of `encoder.inputs`: longitude, then latitude.
    one_hot
        Expand ids into a "sparse" or a "dense" matrix.
    time_unit
        The unit of a column of times that holds plain numbers: "s", "ms", "us" or "ns".

    Attributes
    ----------
    encoder_
        The fitted encoder, with its weights or auxiliary data read in.
    """

    def __init__(
        self,
        encoder: Encoder | str | Mapping[str, Any] = "wrap",
        *,
        columns: Mapping[str, ColumnKey | Sequence[ColumnKey]] | None = None,
        one_hot: Literal["sparse", "dense"] | None = None,
        time_unit: Literal["s", "ms", "us", "ns"] | None = None,
    ) -> None:
        self.encoder = encoder
        self.columns = columns
        self.one_hot = one_hot
        self.time_unit = time_unit

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        own: dict[str, Any] = super().get_params(deep=False)
        if not (deep and isinstance(self.encoder, Encoder)):
            return own
        fields = (name for name, field in type(self.encoder).model_fields.items() if field.repr)
        return own | {_NESTED + name: getattr(self.encoder, name) for name in fields}

    def set_params(self, **parameters: Any) -> Self:
        nested = [key for key in parameters if key.startswith(_NESTED)]
        changes = {key.removeprefix(_NESTED): parameters.pop(key) for key in nested}
        super().set_params(**parameters)
        if changes:
            self.encoder = from_recipe(self.encoder).replace(**changes)
        return self

    def fit(self, X: Any, y: Any = None) -> Self:  # noqa: N803
        if self.one_hot not in (None, "sparse", "dense"):
            raise SettingsError(f"one_hot cannot be {self.one_hot!r}. Give 'sparse' or 'dense'.")
        encoder = from_recipe(self.encoder).resolved()
        if self.one_hot:
            index_encoder(encoder)
        table = self._validated(X, reset=True)
        target = {"target": y} if getattr(encoder, "target", False) and encoder.needs_fit else {}
        if target and y is None:
            raise InputError(f"{encoder.label()} summarises the target, so fit needs y.")
        inputs = [name for name in encoder.inputs if name not in target]
        self.positions_ = self._find_columns(inputs, self._header)
        self.encoder_ = encoder.fit(**self._inputs(table, list(self.positions_)), **target)
        return self

    def transform(self, X: Any) -> Any:  # noqa: N803
        check_is_fitted(self, "encoder_")
        table = self._validated(X)
        self._check_order(table)
        inputs = self._inputs(table, self.encoder_.inputs)
        return self._expanded(self.encoder_.encode(**inputs))

    def fit_transform(self, X: Any, y: Any = None) -> Any:  # noqa: N803
        """Fit and transform. Unlike in `transform`, a row is not its own neighbour."""
        encoder = self.fit(X, y).encoder_
        inputs = self._inputs(self._validated(X), encoder.inputs)
        return self._expanded(encoder.encode_rows(0, **inputs))

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        check_is_fitted(self, "encoder_")
        encoder = self.encoder_
        labels = index_encoder(encoder).one_hot_names if self.one_hot else encoder.feature_names
        return np.array(labels, object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _validated(self, table: Any, *, reset: bool = False) -> Any:
        # A frame stays one, because its other columns may hold anything.
        is_frame = hasattr(table, "columns")
        options = {} if is_frame else {"dtype": None, "ensure_all_finite": False}
        return validate_data(self, table, reset=reset, skip_check_array=is_frame, **options)

    @property
    def _header(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", []))

    def _check_order(self, table: Any) -> None:
        """Refuse an array after fitting to a frame, or the reverse, if their orders differ."""
        header = [name for name in getattr(table, "columns", ()) if isinstance(name, str)]
        if bool(header) == bool(self._header):
            return  # scikit-learn has compared the names
        inputs, given = self.encoder_.inputs, self.columns or {}
        if all(name in given and not isinstance(given[name], str) for name in inputs):
            return
        own: Mapping[str, Any] = {name: position for position, name in enumerate(inputs)}
        if header:
            with suppress(InputError):  # its names do not tell, so positions must
                own = self._find_columns(inputs, header)
        unclear = self.n_features_in_ == len(inputs)
        if unclear and any(np.any(np.ravel(own[name]) != self.positions_[name]) for name in inputs):
            raise InputError(
                f"An array's columns are {', '.join(inputs)}, in that order, but the frame's are "
                f"{', '.join(header or self._header)}. Fit and transform the same kind of table, "
                "or give `columns` by position."
            )

    def _find_columns(self, inputs: Sequence[str], header: list[str]) -> dict[str, int | list[int]]:
        given: dict[str, Any] = dict(self.columns or {})
        lacking = [name for name in inputs if name not in given]
        if header:
            pairs = names.coordinate_pairs(header)
            usual = dict(zip(("lon", "lat"), pairs[0], strict=True)) if len(pairs) == 1 else {}
            found = {name: names.match(name, header) or usual.get(name) for name in lacking}
            given |= {name: column for name, column in found.items() if column}
        elif not given and self.n_features_in_ == len(inputs):
            given = {name: position for position, name in enumerate(inputs)}
        positions = {name: self._position(column, header) for name, column in given.items()}
        lacking = [name for name in inputs if name not in positions]
        taken = np.hstack([[], *positions.values()])
        rest = [position for position in range(self.n_features_in_) if position not in taken]
        if lacking in (["coordinates"], ["vectors"]) and rest:
            return positions | {lacking[0]: rest}
        if len(inputs) == len(lacking) == len(rest) == 1:
            return positions | {lacking[0]: rest[0]}
        if lacking:
            raise InputError(
                f"Cannot tell which of {header or f'{self.n_features_in_} columns'!s:.200} holds "
                f"{lacking[0]}. Say so, as in columns={{{lacking[0]!r}: ...}}."
            )
        return positions

    def _position(self, column: Any, header: list[str]) -> Any:
        if isinstance(column, list | tuple):
            return [self._position(one, header) for one in column]
        if column in header:
            return header.index(column)
        if column not in range(self.n_features_in_):
            raise InputError(f"There is no column {column!r}. Give a name, or a position from 0.")
        return int(column)

    def _inputs(self, table: Any, wanted: Sequence[str]) -> dict[str, Any]:
        header = self._header
        inputs = {name: _safe_indexing(table, self.positions_[name], axis=1) for name in wanted}
        if header and {"lon", "lat"} <= set(inputs):
            lon, lat = (header[cast(int, self.positions_[name])] for name in ("lon", "lat"))
            if names.hemisphere_columns((lon, lat), header):
                inputs["lon"], inputs["lat"] = memory.signed_pair(
                    header, (lon, lat), lambda n: _safe_indexing(table, header.index(n), axis=1)
                )
        return memory.with_time_unit(inputs, self.time_unit) if self.time_unit else inputs

    def _expanded(self, values: NDArray[Any]) -> Any:
        if not self.one_hot:
            return values
        return one_hot(self.encoder_, values, sparse=self.one_hot == "sparse")
