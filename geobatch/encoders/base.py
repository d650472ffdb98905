"""The contract that every encoder keeps."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self, final

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from geobatch.coordinates import Floats, all_within, check_lonlat, wrap_longitudes
from geobatch.encoders.fitting import Block, FitData
from geobatch.encoders.inputs import as_numbers, common_length, in_seconds, read_only
from geobatch.encoders.narrowing import narrowed
from geobatch.encoders.state import StatefulSettings
from geobatch.errors import InputError, SettingsError
from geobatch.io import FileInfo, StorageOptions
from geobatch.kernels.lanes import WRITES_HALF
from geobatch.kernels.packing import set_columns

MAX_WIDTH = 2**20
"""Features per encoder: room for harmonics up to degree 1023."""

FloatDtype = Literal["float32", "float16", "float64"]
ExactDtype = Literal["float32", "float64"]
"""For counts and looked-up attributes, which float16 would destroy."""
NarrowDtype = Literal["float32", "float16", "float64", "int8"]
DTYPE_HELP = "Type of the values."
NARROW_HELP = (
    "Type of the values. A store keeps int8 with a scale for each vector, while encode still gives "
    "float32."
)

_FEW_GAPS = 1 / 16

registry: dict[str, type["Encoder"]] = {}


class Encoder(StatefulSettings):
    """A frozen value that turns inputs, by default `lon` and `lat`, into one vector each.

    A subclass sets `name`, declares its parameters as fields, and implements `feature_names` and
    `_fill`. It never sees a missing or out-of-range coordinate: this class deals with those.
    """

    name: ClassVar[str]
    """What pipelines, the command line and stores call it. Setting it registers the class."""

    revision: ClassVar[int] = 1
    """Raised whenever the values change, so that no store mixes old and new ones."""

    fills_float16: ClassVar[bool] = False
    """Whether its kernels round to float16 themselves, ten times as fast as NumPy does."""

    always_fits: ClassVar[bool] = False
    """Whether every value is sure to fit its dtype, which spares a look at each one."""

    instead_of_fitting: ClassVar[str] = "give its state as parameters"
    """Ends the error of an encoder that `needs_fit`."""
    settled_by_fitting: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """Each field that fitting sets, and the parameters that have no say once it is set."""

    dtype: str = Field(default="float32", description=DTYPE_HELP)

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        if "name" in vars(cls):
            registry[cls.name] = cls
        if "always_fits" not in vars(cls) and not cls.__module__.startswith("geobatch."):
            cls.always_fits = False  # a user's subclass may give other values than its parent

    @classmethod
    def label(cls) -> str:
        return getattr(cls, "name", cls.__name__)

    def replace(self, **changes: Any) -> Self:
        """Return an encoder like this one, with some parameters changed."""
        for state, settled in self.settled_by_fitting.items():
            moot = [key for key in settled if key in changes and changes[key] != getattr(self, key)]
            if moot and getattr(self, state) is not None and state not in changes:
                raise SettingsError(
                    f"{self.label()} has its {state} already, so {moot[0]} would change nothing. "
                    "Start from an encoder that is not fitted."
                )
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(**given | changes)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The keywords that `encode` takes."""
        return ("lon", "lat")

    @property
    @abstractmethod
    def feature_names(self) -> Sequence[str]:
        """One distinct name for each column of the output."""

    @property
    def width(self) -> int:
        return len(self.feature_names)

    @property
    def feature_lengths_km(self) -> Floats | None:
        """Each feature's shortest half wavelength at the equator, if it has one."""
        return None

    @property
    def finest_km(self) -> float | None:
        """The finest length that the encoder resolves. Coarser cells alias its features."""
        lengths = self.feature_lengths_km
        return float(lengths.min()) if lengths is not None and np.isfinite(lengths).any() else None

    @property
    def tolerance(self) -> float:
        """How far grids, points and CPU types may disagree, as a share of the largest value.

        For classes it is the share of places that may have another, since some lie on a border.
        """
        return {"float64": 1e-7, "float32": 2e-6, "float16": 1e-3}.get(self.dtype, 0.0)

    @property
    def output_dtype(self) -> np.dtype[Any]:
        """The type that `encode` returns."""
        return np.dtype(self.dtype)

    @property
    def discrete(self) -> bool:
        """Whether values are ids, codes or looked-up facts, which must never be interpolated."""
        return self.output_dtype.kind != "f"

    @property
    def class_names(self) -> Mapping[int, str]:
        """If the values are classes, the name of each."""
        return {}

    @property
    def takes_vectors(self) -> bool:
        """Whether it is a `VectorEncoder` whose inputs are variables, with any number of values."""
        return False

    @property
    def missing_value(self) -> float:
        return np.nan if self.output_dtype.kind == "f" else -1

    @property
    def working_bytes(self) -> int:
        """The memory that a thread needs for it, beyond a few copies of its output."""
        return 0

    def input_files(self, storage_options: StorageOptions = None) -> list[FileInfo]:
        """List the auxiliary files that it reads, so that a job notices when they change."""
        return []

    def resolved(self, storage_options: StorageOptions = None) -> "Encoder":
        """Return the encoder as a store keeps it: its weights read, its random numbers drawn."""
        return self

    def bound(self, storage_options: StorageOptions) -> Self:
        """Return an encoder that opens with these options the files that it reads as it encodes."""
        return self

    @final
    def loaded(self, storage_options: StorageOptions = None) -> "Encoder":
        """Return the encoder ready to use on remote files: `resolved`, and then `bound`."""
        return self.resolved(storage_options).bound(storage_options)

    @property
    def needs_fit(self) -> bool:
        """Whether it must see data before it can name its features or encode."""
        return False

    def require_fitted(self) -> None:
        if self.needs_fit:
            raise SettingsError(
                f"{self.label()} has to learn from data first. Use it in a table job, use the "
                f"encoder that its fit(lon=..., lat=...) returns, or {self.instead_of_fitting}."
            )

    def fit(self, **inputs: ArrayLike) -> "Encoder":
        """Return a new encoder that has learned what it lacks. What it has already, it keeps."""
        inputs = in_seconds(inputs)
        self._check_names(set(inputs))
        if not {"lon", "lat"} <= set(inputs):
            return self
        count, columns, _ = self._columns(inputs)
        block = Block.of(lon=columns["lon"], lat=columns["lat"], read=columns.__getitem__)
        return self.fitted(FitData(count, lambda _, summarise: [summarise(block)]))

    def fitted(self, data: FitData) -> "Encoder":
        """Like `fit`, for a table of any size. A table job calls it on every encoder."""
        return self

    def encode(self, **inputs: ArrayLike) -> NDArray[Any]:
        """Return a `(points, width)` array. A point with a missing input gets a missing row.

        Datetimes and ISO 8601 text count as seconds since 1970 in UTC. So do numbers, if the
        keyword `time_unit` says that they count "s", "ms", "us" or "ns".
        """
        self.require_fitted()
        return self._encode_columns(*self._columns(inputs))

    def encode_placed(self, lon: Floats, lat: Floats) -> NDArray[Any]:
        """Like `encode` once fitted, for contiguous degrees that are all within ±180 and ±90."""
        own, columns = type(self), {"lon": lon, "lat": lat}
        if (own.encode, own._column, own._missing) != _USUAL_CHECKS:
            return self.encode(**columns)
        return self._encode_present(len(lon), columns)

    def _encode_columns(
        self, count: int, columns: dict[str, NDArray[Any]], missing: NDArray[np.bool_] | None
    ) -> NDArray[Any]:
        if missing is None:
            return self._encode_present(count, columns)
        gaps = np.flatnonzero(missing)
        if len(gaps) <= count * _FEW_GAPS:
            # Encoding a stand-in for each costs less than moving all the other rows.
            columns = {name: column.copy() for name, column in columns.items()}
            for column in columns.values():
                column[gaps] = column[[missing.argmin()]]
            out = self._encode_present(count, columns)
        else:
            present = np.flatnonzero(~missing)
            out = np.empty((count, self.width), self.output_dtype)
            out[present] = self._encode_present(
                len(present), {name: column[present] for name, column in columns.items()}
            )
        out[gaps] = self.missing_value
        return out

    def encode_rows(self, first_row: int, /, **inputs: ArrayLike) -> NDArray[Any]:
        """Encode consecutive rows of the very table that it was last fitted to.

        This differs from `encode` only where a row must not see itself.
        """
        return self.encode(**inputs)

    def fit_encode(self, **inputs: ArrayLike) -> NDArray[Any]:
        """Fit to a whole table and encode it, as a table job does."""
        inputs = in_seconds(inputs)
        fitted = self.fit(**inputs)
        return fitted.encode_rows(0, **{name: inputs[name] for name in fitted.inputs})

    def encode_grid(self, *, lon: ArrayLike, lat: ArrayLike) -> NDArray[Any]:
        """Return a `(width, len(lat), len(lon))` array for every pair of the two axes."""
        self._check_names({"lon", "lat"})
        self.require_fitted()
        xs, ys = self._column("lon", lon), self._column("lat", lat)
        check_lonlat(lon=xs, lat=np.zeros_like(xs))
        check_lonlat(lon=np.zeros_like(ys), lat=ys)
        out = np.empty((self.width, len(ys), len(xs)), self._working_dtype)
        if out.size:
            self._fill_grid(out, lon=np.nan_to_num(wrap_longitudes(xs)), lat=np.nan_to_num(ys))
        out[:, np.isnan(ys), :] = self.missing_value
        out[:, :, np.isnan(xs)] = self.missing_value
        return narrowed(self, out, lambda wide: wide.encode_grid(lon=xs, lat=ys))

    @abstractmethod
    def _fill(self, out: NDArray[Any], /, *args: Any, **inputs: Any) -> None:
        """Write one row of `out` for each point. Takes the inputs as keywords; never none."""

    def _fill_grid(self, out: NDArray[Any], /, *, lon: Floats, lat: Floats) -> None:
        """Write every cell of `out`. Override it where a grid is cheaper than its points."""
        xs, ys = (axis.ravel() for axis in np.meshgrid(lon, lat))
        rows = self._filled(len(xs), {"lon": xs, "lat": ys})
        set_columns(out.reshape(self.width, -1), np.arange(len(xs)), rows)

    def _column(self, name: str, values: ArrayLike) -> NDArray[Any]:
        """Convert one input. Override it, and `_missing`, for inputs that are not numbers."""
        column = as_numbers(name, values)
        if column.ndim != 1:
            raise InputError(
                f"{name} must have one dimension, but its shape is {column.shape}. "
                "Flatten it, or give the two axes of a grid to encode_grid."
            )
        return column

    def _missing(self, name: str, column: NDArray[Any]) -> NDArray[np.bool_]:
        return np.asarray(np.isnan(column))

    @property
    def _working_dtype(self) -> np.dtype[Any]:
        dtype = self.output_dtype
        if dtype == np.float16 and not (self.fills_float16 and WRITES_HALF):
            return np.dtype(np.float32)  # Numba has no float16
        if dtype.kind in "iu" and dtype.itemsize < 8 and not self.always_fits:
            return np.dtype(np.int64)  # a narrow integer would wrap round unseen
        return dtype

    def _check_names(self, given: set[str]) -> None:
        if given != set(self.inputs):
            raise InputError(
                f"{self.label()} takes {', '.join(self.inputs)}, "
                f"but was given {', '.join(sorted(given)) or 'nothing'}."
            )

    def _columns(
        self, inputs: Mapping[str, ArrayLike]
    ) -> tuple[int, dict[str, NDArray[Any]], NDArray[np.bool_] | None]:
        """Return the number of points, the checked inputs, and flags if any point is missing."""
        inputs = in_seconds(inputs)
        self._check_names(set(inputs))
        columns = {name: self._column(name, values) for name, values in inputs.items()}
        count = common_length(columns)
        doubtful = set(columns)
        if {"lon", "lat"} <= doubtful:
            if all_within(columns["lon"], 180) and all_within(columns["lat"], 90):
                doubtful -= {"lon", "lat"}
            else:
                check_lonlat(lon=columns["lon"], lat=columns["lat"])
                columns["lon"] = wrap_longitudes(columns["lon"])
        if not doubtful:
            return count, columns, None
        missing = np.logical_or.reduce([self._missing(name, columns[name]) for name in doubtful])
        return count, columns, missing if missing.any() else None

    def _encode_present(self, count: int, columns: dict[str, NDArray[Any]]) -> NDArray[Any]:
        out = self._filled(count, columns)
        return narrowed(self, out, lambda wide: wide._filled(count, columns))

    def _filled(self, count: int, columns: dict[str, NDArray[Any]]) -> NDArray[Any]:
        out = np.empty((count, self.width), self._working_dtype)
        if count:
            self._fill(out, **{name: read_only(column) for name, column in columns.items()})
        return out


_USUAL_CHECKS = Encoder.encode, Encoder._column, Encoder._missing
