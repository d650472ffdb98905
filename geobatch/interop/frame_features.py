"""Several named encoders over the rows of a frame, with the values of a table job."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from geobatch.encoders import Encoder
from geobatch.encoders.blockwise import BlockwiseEncoder
from geobatch.errors import InputError, SettingsError
from geobatch.io.ahead import map_all
from geobatch.quantise import dequantise, is_quantised, quantise
from geobatch.readers.columns import names
from geobatch.readers.options import TableOptions
from geobatch.readers.table.frames import FrameColumns, FrameInputs

TARGET = "target"
_BLOCK_VALUES = 2**22
_BLOCK_ROWS = 2**16


@dataclass(frozen=True)
class FrameFeatures:
    encoders: Mapping[str, Encoder]
    reader: FrameInputs
    sources: tuple[str, ...]
    """The features that others take as their vectors, each after those that it takes itself."""

    @classmethod
    def of(
        cls, encoders: Mapping[str, Encoder], options: TableOptions, signed_axes: int = 0
    ) -> Self:
        """Take encoders as they are. The options may name columns that only fitting needed."""
        sources = _sources(encoders, options)
        needs = _needs(encoders, sources)
        columns = {need: own for need, own in options.columns.items() if need in needs}
        options = options.model_copy(update={"columns": columns})
        return cls(encoders, FrameInputs(options, needs, signed_axes), sources)

    @classmethod
    def fit(
        cls,
        encoders: Mapping[str, Encoder],
        columns: FrameColumns,
        options: TableOptions,
        y: Any = None,
    ) -> tuple[Self, dict[str, Any]]:
        """Fit to a frame, and also return that frame's inputs. `y` is for those with a target."""
        held = {one: one for one in _sources(encoders, options) if names.match(one, columns.names)}
        options = options.model_copy(update={"columns": options.columns | held})
        sources, given = _sources(encoders, options), {}
        if y is not None and TARGET not in options.columns and any(map(takes_y, encoders.values())):
            given[TARGET] = y
        reader = FrameInputs(options, _needs(encoders, [*sources, *given]))
        found = reader.read(columns)
        inputs, fitted = found.values | given, dict(encoders)
        for name in dict.fromkeys([*sources, *encoders]):
            fitted[name] = fitted[name].fit(**{need: inputs[need] for need in fitted[name].inputs})
            if name in sources:
                inputs[name] = _values(fitted[name], inputs, 0)
        return cls(fitted, reader.like(found, _needs(fitted, sources)), sources), inputs

    @property
    def names(self) -> list[str]:
        """The name of each column of the output."""
        encoders = self.encoders.items()
        made = [f"{name}_{label}" for name, one in encoders for label in one.feature_names]
        if len(set(made)) < len(made):
            twice = next(name for name in made if made.count(name) > 1)
            raise SettingsError(f"Two features have a column {twice!r}. Rename one of them.")
        return made

    def encode(self, frame: Any) -> list[NDArray[Any]]:
        """Return each feature of a frame of new rows."""
        inputs, *_ = found = self.reader.read(FrameColumns.of(frame))
        if found.placed and not self.sources:
            return [_rounded(one, one.encode_placed(**inputs)) for one in self.encoders.values()]
        for name in self.sources:
            inputs[name] = _values(self.encoders[name], inputs)
        return [
            inputs[name] if name in self.sources else _values(encoder, inputs)
            for name, encoder in self.encoders.items()
        ]

    def encode_rows(self, inputs: Mapping[str, Any], threads: int = 1) -> list[NDArray[Any]]:
        """Return each feature of the rows that `fit` has read."""
        return [
            inputs[name] if name in self.sources else _in_blocks(encoder, inputs, threads)
            for name, encoder in self.encoders.items()
        ]


def takes_y(encoder: Encoder) -> bool:
    return bool(getattr(encoder, TARGET, False)) and encoder.needs_fit


def require_y(encoder: Encoder, y: Any) -> None:
    if y is None and takes_y(encoder):
        raise InputError(f"{encoder.label()} summarises the target, so fit needs y.")


def _sources(encoders: Mapping[str, Encoder], options: TableOptions) -> tuple[str, ...]:
    vectors = {name for name, one in encoders.items() if not one.discrete} - options.columns.keys()
    taken = {
        name: [need for need in one.inputs if need in vectors and need != name]
        for name, one in encoders.items()
        if one.takes_vectors
    }
    try:
        order = TopologicalSorter(taken).static_order()
        return tuple(name for name in order if any(name in own for own in taken.values()))
    except CycleError as error:
        circle = " and ".join(error.args[1][1:])
        raise SettingsError(f"The features {circle} take each other as input.") from None


def _needs(encoders: Mapping[str, Encoder], given: Iterable[str]) -> list[str]:
    needs = dict.fromkeys(need for one in encoders.values() for need in one.inputs)
    return [need for need in needs if need not in given]


def _values(encoder: Encoder, inputs: Mapping[str, Any], first_row: int | None = None) -> Any:
    """Encode new rows, or the fitted table's from `first_row`."""
    own = {name: inputs[name] for name in encoder.inputs}
    values = encoder.encode(**own) if first_row is None else encoder.encode_rows(first_row, **own)
    return _rounded(encoder, values)


def _rounded(encoder: Encoder, values: NDArray[Any]) -> Any:
    """Give the values that a store would."""
    return dequantise(*quantise(values, axis=-1)) if is_quantised(encoder) else dequantise(values)


def _in_blocks(encoder: Encoder, inputs: Mapping[str, Any], threads: int) -> NDArray[Any]:
    rows, step = len(inputs[encoder.inputs[0]]), min(_BLOCK_VALUES // encoder.width, _BLOCK_ROWS)
    # Each block would read all of a large map.
    if rows <= step or (isinstance(encoder, BlockwiseEncoder) and encoder.blocks):
        return np.asarray(_values(encoder, inputs, 0))
    out = np.empty((rows, encoder.width), dequantise(np.empty(0, encoder.output_dtype)).dtype)

    def fill(start: int) -> None:
        some = {name: inputs[name][start : start + step] for name in encoder.inputs}
        out[start : start + step] = _values(encoder, some, start)

    fill(0)  # alone, so that an index or a kernel is made only once
    map_all(fill, range(step, rows, step), threads)
    return out
