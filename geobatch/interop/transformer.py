"""Any encoder as a scikit-learn transformer."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import validate_data

from geobatch.coordinates import WGS84, crs_text
from geobatch.encoders import Encoder
from geobatch.encoders.recipes import from_recipe
from geobatch.errors import InputError, SettingsError
from geobatch.interop.expansion import index_encoder, one_hot
from geobatch.interop.frame_features import TARGET, require_y, takes_y
from geobatch.interop.serving import Step
from geobatch.readers.columns import names
from geobatch.readers.table import memory
from geobatch.readers.table.frames import FrameColumns, FrameInputs, Inputs, frame_options

ColumnKey = str | int
_NESTED = "encoder__"
_PLACE = ("lon", "lat")


class EncoderTransformer(Step):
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
    geometry
        The column of shapes to take the places from, by name or by position from 0. By default a
        frame's own geometry is used if it has no columns of coordinates.
    crs, centroids, on_invalid
        As in a table job.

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
        geometry: ColumnKey | None = None,
        crs: Any = None,
        centroids: bool = False,
        on_invalid: Literal["raise", "mask"] = "raise",
    ) -> None:
        self.encoder = encoder
        self.columns = columns
        self.one_hot = one_hot
        self.time_unit = time_unit
        self.geometry = geometry
        self.crs = crs
        self.centroids = centroids
        self.on_invalid = on_invalid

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
        self._fit(X, y)
        return self

    def transform(self, X: Any) -> Any:  # noqa: N803
        self._require_fitted()
        if self._header and (header := _header_of(X)):
            inputs = self._inputs(X, header, self.encoder_.inputs, self.reader_)[0]
        else:
            self._check_order(table := self._validated(X))
            inputs = self._inputs(table, [], self.encoder_.inputs, self.reader_)[0]
        return self._expanded(self.encoder_.encode(**inputs))

    def fit_transform(self, X: Any, y: Any = None) -> Any:  # noqa: N803
        """Fit and transform. Unlike in `transform`, a row is not its own neighbour."""
        inputs, encoder = self._fit(X, y), self.encoder_
        return self._expanded(encoder.encode_rows(0, **{n: inputs[n] for n in encoder.inputs}))

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        self._require_fitted()
        encoder = self.encoder_
        labels = index_encoder(encoder).one_hot_names if self.one_hot else encoder.feature_names
        return np.array(labels, object)

    def _fit(self, table: Any, y: Any) -> dict[str, Any]:
        if self.one_hot not in (None, "sparse", "dense"):
            raise SettingsError(f"one_hot cannot be {self.one_hot!r}. Give 'sparse' or 'dense'.")
        encoder = from_recipe(self.encoder).resolved()
        if self.one_hot:
            index_encoder(encoder)
        require_y(encoder, y)
        table, target = self._validated(table, reset=True), {TARGET: y} if takes_y(encoder) else {}
        needs = [name for name in encoder.inputs if name not in target]
        self.positions_ = self._find_columns(needs, self._header, table)
        reader = self._reader(needs)
        tags = [name for name in self.positions_ if name not in (*needs, "geometry")]
        inputs, found = self._inputs(table, self._header, [*needs, *tags], reader)
        self.encoder_ = encoder.fit(**inputs, **target)
        self._note_maps(self.encoder_)
        kept = [name for name in reader.needs if name in self.encoder_.inputs]
        self.reader_ = reader.like(found, kept) if found else reader
        return inputs

    def _reader(self, needs: Sequence[str]) -> FrameInputs:
        """A table job's code reads the places, and the other numbers if their faults are masked."""
        labels = np.array(names.distinct(self._labels), object)
        named = {name: labels[positions] for name, positions in self.positions_.items()}
        checked = [name for name in needs if name in _PLACE and set(_PLACE) <= set(needs)]
        others = [name for name in needs if name not in (*_PLACE, "geometry")]
        columns = {name: np.ravel(named[name]).tolist() for name in others}
        columns = columns if self.on_invalid == "mask" else {}
        options = {name: getattr(self, name) for name in ("crs", "centroids", "on_invalid")}
        options |= {"columns": columns, "time_unit": self.time_unit}
        options |= {name: named.get(name) for name in (*_PLACE, "geometry") if checked}
        return FrameInputs(frame_options(options), [*checked, *columns])

    def _validated(self, table: Any, *, reset: bool = False) -> Any:
        # A frame stays one, because its other columns may hold anything.
        is_frame = hasattr(table, "columns")
        options = {} if is_frame else {"dtype": None, "ensure_all_finite": False}
        return validate_data(self, table, reset=reset, skip_check_array=is_frame, **options)

    @property
    def _header(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", []))

    @property
    def _labels(self) -> list[str]:
        return self._header or [f"x{position}" for position in range(self.n_features_in_)]

    def _check_order(self, table: Any) -> None:
        """Refuse an array after fitting to a frame, or the reverse, if their orders differ."""
        if not ((header := _header_of(table)) or self._header):
            return
        inputs, given = self.encoder_.inputs, self.columns or {}
        if not self.positions_.keys() >= set(inputs):
            return  # the places are shapes, which cannot be swapped
        if all(name in given and not isinstance(given[name], str) for name in inputs):
            return
        own: Mapping[str, Any] = {name: position for position, name in enumerate(inputs)}
        if header:
            with suppress(InputError):  # its names do not tell, so positions must
                own = self._find_columns(inputs, header, table)
        swapped = (np.any(np.ravel(own.get(name, -1)) != self.positions_[name]) for name in inputs)
        if self.n_features_in_ == len(inputs) and any(swapped):
            raise InputError(
                f"An array's columns are {', '.join(inputs)}, in that order, but the frame's are "
                f"{', '.join(header or self._header)}. Fit and transform the same kind of table, "
                "or give `columns` by position."
            )

    def _find_columns(
        self, inputs: Sequence[str], header: list[str], table: Any
    ) -> dict[str, int | list[int]]:
        given: dict[str, Any] = dict(self.columns or {})
        lacking = [name for name in inputs if name not in given]
        if self.geometry is not None:
            given["geometry"] = self.geometry
        elif header:
            pairs = names.coordinate_pairs(header, projected=crs_text(self.crs or WGS84) != WGS84)
            usual = dict(zip(_PLACE, pairs[0], strict=True)) if len(pairs) == 1 else {}
            given |= _by_name([name for name in lacking if name in _PLACE], header, usual)
            if "geometry" in lacking or (set(_PLACE) <= set(lacking) - set(given) and not pairs):
                shapes = [*FrameColumns.of(table).shapes, *names.geometry_names(header)]
                given = ({"geometry": shapes[0]} if shapes else {}) | given
        if "geometry" in given and set(_PLACE) <= set(inputs) - set(given):
            inputs = [name for name in inputs if name not in _PLACE]
        if header:
            given |= _by_name([name for name in inputs if name not in given], header, {})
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

    def _inputs(
        self, table: Any, header: list[str], wanted: Sequence[str], reader: FrameInputs
    ) -> tuple[dict[str, Any], Inputs | None]:
        """Without a `header`, the columns lie where they did in `fit`."""
        labels, found = self._labels, None
        if reader.needs:
            frame = table if hasattr(table, "columns") else pd.DataFrame(table, copy=False)
            found = reader.read(FrameColumns.of(frame, None if header else labels))

        def position(fitted: Any) -> Any:
            if isinstance(fitted, list):
                return list(map(position, fitted))
            if header and labels[fitted] not in header:
                raise InputError(f"The data frame has no column {labels[fitted]!r}.")
            return header.index(labels[fitted]) if header else fitted

        inputs = {
            name: _safe_indexing(table, position(self.positions_[name]), axis=1)
            for name in wanted
            if name not in reader.needs
        }
        if self.time_unit:
            inputs = memory.with_time_unit(inputs, self.time_unit)
        return inputs | (found.values if found else {}), found

    def _expanded(self, values: NDArray[Any]) -> Any:
        if not self.one_hot:
            return values
        return one_hot(self.encoder_, values, sparse=self.one_hot == "sparse")


def _header_of(table: Any) -> list[str]:
    labels = table.column_names if isinstance(table, pa.Table) else getattr(table, "columns", ())
    return list(labels) if all(isinstance(label, str) for label in labels) else []


def _by_name(inputs: Sequence[str], header: list[str], usual: Mapping[str, str]) -> dict[str, str]:
    found = {name: names.match(name, header) or usual.get(name) for name in inputs}
    return {name: column for name, column in found.items() if column}
