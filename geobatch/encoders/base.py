"""The contract that every encoder keeps."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from geobatch.coordinates import Floats, as_floats, check_lonlat, wrap_longitudes
from geobatch.errors import InputError
from geobatch.io import FileInfo, StorageOptions
from geobatch.settings import Settings

MAX_WIDTH = 2**20
"""Features per encoder: room for harmonics up to degree 1023."""

FloatDtype = Literal["float32", "float16", "float64"]
DTYPE_HELP = "Type of the values."

registry: dict[str, type["Encoder"]] = {}


class Encoder(Settings):
    """A frozen value that turns inputs, by default `lon` and `lat`, into one vector each.

    A subclass sets `name`, declares its parameters as fields, and implements `feature_names` and
    `_fill`. It never sees a missing or out-of-range coordinate: this class deals with those.
    """

    name: ClassVar[str]
    """What pipelines, the command line and stores call it. Setting it registers the class."""

    revision: ClassVar[int] = 1
    """Raised whenever the values change, so that no store mixes old and new ones."""

    dtype: str = Field("float32", description=DTYPE_HELP)

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        if "name" in vars(cls):
            registry[cls.name] = cls

    @classmethod
    def label(cls) -> str:
        return getattr(cls, "name", cls.__name__)

    def __eq__(self, other: object) -> bool:
        # Compared as JSON, where state arrays are digests and cached tables are absent.
        return type(other) is type(self) and other.model_dump_json() == self.model_dump_json()

    def __hash__(self) -> int:
        return hash((type(self), self.model_dump_json()))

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
        """How far grids, points and CPU types may disagree, as a share of the largest value."""
        return {"float64": 1e-7, "float32": 2e-6, "float16": 1e-3}.get(self.dtype, 0.0)

    @property
    def output_dtype(self) -> np.dtype[Any]:
        """The type that `encode` returns."""
        return np.dtype(self.dtype)

    @property
    def missing_value(self) -> float:
        return np.nan if self.output_dtype.kind == "f" else -1

    def input_files(self, storage_options: StorageOptions = None) -> list[FileInfo]:
        """List the auxiliary files that it reads, so that a job notices when they change."""
        return []

    def loaded(self, storage_options: StorageOptions = None) -> "Encoder":
        """Return the encoder as a store keeps it, with the weights that it names read in."""
        return self

    def encode(self, **inputs: ArrayLike) -> NDArray[Any]:
        """Return a `(points, width)` array. A point with a missing input gets a missing row."""
        columns = self._columns(inputs)
        missing = np.logical_or.reduce([self._missing(*column) for column in columns.items()])
        if not missing.any():
            return self._encode_present(len(missing), columns)
        present = np.flatnonzero(~missing)
        out = np.full((len(missing), self.width), self.missing_value, self.output_dtype)
        out[present] = self._encode_present(
            len(present), {name: column[present] for name, column in columns.items()}
        )
        return out

    def encode_grid(self, *, lon: ArrayLike, lat: ArrayLike) -> NDArray[Any]:
        """Return a `(width, len(lat), len(lon))` array for every pair of the two axes."""
        self._check_names({"lon", "lat"})
        xs, ys = self._column("lon", lon), self._column("lat", lat)
        check_lonlat(lon=xs, lat=np.zeros_like(xs))
        check_lonlat(lon=np.zeros_like(ys), lat=ys)
        out = np.empty((self.width, len(ys), len(xs)), self._working_dtype)
        if out.size:
            self._fill_grid(out, lon=np.nan_to_num(wrap_longitudes(xs)), lat=np.nan_to_num(ys))
        out[:, np.isnan(ys), :] = self.missing_value
        out[:, :, np.isnan(xs)] = self.missing_value
        return out.astype(self.output_dtype, copy=False)

    @abstractmethod
    def _fill(self, out: NDArray[Any], /, *args: Any, **inputs: Any) -> None:
        """Write one row of `out` for each point. Takes the inputs as keywords; never none."""

    def _fill_grid(self, out: NDArray[Any], /, *, lon: Floats, lat: Floats) -> None:
        """Write every cell of `out`. Override it where a grid is cheaper than its points."""
        xs, ys = (axis.ravel() for axis in np.meshgrid(lon, lat))
        out.reshape(self.width, -1)[:] = self._encode_present(len(xs), {"lon": xs, "lat": ys}).T

    def _column(self, name: str, values: ArrayLike) -> NDArray[Any]:
        """Convert one input. Override it, and `_missing`, for inputs that are not numbers."""
        column = as_floats(name, values)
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
        # Numba has no float16.
        return np.dtype(np.float32) if self.output_dtype == np.float16 else self.output_dtype

    def _check_names(self, given: set[str]) -> None:
        if given != set(self.inputs):
            raise InputError(
                f"{self.label()} takes {', '.join(self.inputs)}, "
                f"but was given {', '.join(sorted(given)) or 'nothing'}."
            )

    def _columns(self, inputs: dict[str, ArrayLike]) -> dict[str, NDArray[Any]]:
        self._check_names(set(inputs))
        columns = {name: self._column(name, values) for name, values in inputs.items()}
        if len({len(column) for column in columns.values()}) > 1:
            lengths = ", ".join(f"{name} has {len(column)}" for name, column in columns.items())
            raise InputError(f"Every input must have one value for each point, but {lengths}.")
        if "lon" in columns:
            check_lonlat(lon=columns["lon"], lat=columns["lat"])
            columns["lon"] = wrap_longitudes(columns["lon"])
        return columns

    def _encode_present(self, count: int, columns: dict[str, NDArray[Any]]) -> NDArray[Any]:
        out = np.empty((count, self.width), self._working_dtype)
        if count:
            self._fill(out, **{name: read_only(column) for name, column in columns.items()})
        return out.astype(self.output_dtype, copy=False)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Guard the caller's array, and spare Numba a second signature."""
    view = array.view()
    view.flags.writeable = False
    return view
