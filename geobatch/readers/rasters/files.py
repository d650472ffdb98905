"""One variable of a raster file, read a block at a time for sampling."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from geobatch.errors import InputError, suggest
from geobatch.geometry.grid import Grid
from geobatch.io import Location
from geobatch.quantise import SCALE_ATTRIBUTE
from geobatch.readers.rasters.decoding import QUANTISATION, Tabulated, dequantised, unpacked
from geobatch.readers.rasters.geotiff import HEADER
from geobatch.readers.rasters.grids import grid_of, raster_dims, time_dim
from geobatch.readers.rasters.lazy import Variable
from geobatch.readers.rasters.opening import open_stored
from geobatch.readers.rasters.periods import Step, steps_of
from geobatch.readers.rasters.values import CF_NODATA, nodata_values, numbers, valid_range


class Raster:
    """Safe to read from several threads."""

    def __init__(
        self,
        location: Location,
        *,
        variable: str | None,
        decode: str | None,
        crs: str | None,
        override_crs: bool,
        by_time: bool,
    ) -> None:
        stored = open_stored(location)
        self._header, decoded = stored.encoding.get(HEADER), dequantised(stored, decode)
        if variable and self._header and variable not in stored:
            raise InputError(
                f"{location} is a GeoTIFF or VRT, so it has no variables. Choose bands."
            )
        self.location, self._name = location, (name := _chosen_map(decoded, variable, location))
        self._stored, self._decode = stored, decode
        is_own = SCALE_ATTRIBUTE in stored[name].attrs
        self._is_product = decoded[name].dtype != stored[name].dtype and not is_own
        self._alone = stored.drop_vars([other for other in _maps(stored) if other != name])
        self.grid = self._grid(crs, override_crs)
        self._time = time_dim(stored[name]) if by_time else None
        if by_time and not self._time:
            raise InputError(
                f"{location} has no time axis. Say which time it shows with periods, or leave "
                "by_time off."
            )
        self._band = self._band_dim(stored[name])
        # Where a value depends on its stored number alone, only the sampled ones are decoded.
        self._is_raw = len(stored.data_vars) == 1 and set(stored.variables) == set(
            decoded.variables
        )
        self._values = stored.variables[name] if self._is_raw else unpacked(decoded.variables[name])
        self.dtype = self._values.dtype.newbyteorder("=")
        self._decoded = Tabulated(self._floats, self.dtype)

    @property
    def band_names(self) -> list[str]:
        if not self._band:
            labels = self._stored["band"].values if self._header else [self._name]
        else:
            axis = xr.Dataset(coords={self._band: self._stored[self._band].variable})
            labels = xr.decode_cf(axis)[self._band].values
            labels = labels if self._header else [f"{self._name}_{label}" for label in labels]
        if all(isinstance(label, str) for label in labels) and len(set(labels)) == len(labels):
            return list(map(str, labels))
        return [f"band_{number}" for number in range(1, len(labels) + 1)]

    @property
    def steps(self) -> list[Step]:
        return steps_of(self._stored, self._time, self.location) if self._time else []

    @property
    def chunks(self) -> dict[Any, int]:
        """How much of each dimension the file decodes at once."""
        variable = self._stored.variables[self._name]
        return {**variable.sizes, **variable.encoding.get("preferred_chunks", {})}

    @property
    def chunk_shape(self) -> tuple[int, int, int]:
        """The same for time steps, rows and columns."""
        y, x = self.grid.dims
        return self.chunks.get(self._time, 1), self.chunks[y], self.chunks[x]

    @property
    def chunk_bytes(self) -> int:
        return math.prod([*self.chunks.values(), int(self.dtype.itemsize)])

    @property
    def metadata(self) -> str:
        """What decides the values and may lie outside the file. Stores hold its digest."""
        stored = self._stored.variables[self._name]
        rule = str((self._stored.attrs | stored.attrs).get(QUANTISATION, "")) * self._is_product
        if self._header:
            return f"{self._header}{rule}"
        nodata = nodata_values(stored)
        is_usual = set(nodata) == set(numbers(*map(stored.attrs.get, CF_NODATA)))
        unusual = "" if is_usual else list(map(float, nodata))
        limits = valid_range(stored.attrs, stored.dtype) or ""
        return f"{self.grid.transform} {unusual}{limits}{rule}"

    def read(self, bands: Sequence[int], steps: slice, rows: slice, columns: slice) -> NDArray[Any]:
        """Return `(steps, bands, rows, columns)` values that have yet to go through `decode`."""
        is_run = list(bands) == list(range(bands[0], bands[-1] + 1))
        chosen = slice(bands[0], bands[-1] + 1) if is_run else list(bands)
        y, x = self.grid.dims
        window: dict[Any, Any] = {self._time: steps, self._band: chosen, y: rows, x: columns}
        part = self._values[tuple(window.get(dim, 0) for dim in self._values.dims)]
        values = part.values.transpose(part.get_axis_num([dim for dim in window if dim]))
        values = values[:, None] if self._time and not self._band else values
        values = values[(None,) * (4 - values.ndim)]
        # They keep their order in memory, but must lie there without gaps.
        axes = np.argsort(values.strides)[::-1]
        return np.ascontiguousarray(values.transpose(axes), self.dtype).transpose(axes.argsort())

    def decode(self, values: NDArray[Any]) -> NDArray[Any]:
        """Turn values into floats, scaled as the file says, with NaN for nodata."""
        return self._decoded(values)

    @cached_property
    def _needs_decoding(self) -> bool:
        return self._is_raw and (self._is_product or unpacked(self._values) is not self._values)

    def _floats(self, values: NDArray[Any]) -> NDArray[Any]:
        if self._needs_decoding:
            like = self._values
            flat = values.reshape(-1, *[1] * (like.ndim - 1))
            picked: Variable = xr.Variable(like.dims, flat, like.attrs, like.encoding)
            if self._is_product:
                alone = xr.Dataset({"_": picked}, attrs=self._stored.attrs)
                picked = dequantised(alone, self._decode).variables["_"]
            values = unpacked(picked).values.reshape(values.shape)
        return values.astype(np.promote_types(values.dtype, np.float32), copy=False)

    def _grid(self, crs: str | None, override_crs: bool) -> Grid:
        # A store's cells are where its coordinates say, whatever transform it has as well.
        return grid_of(
            self._alone,
            crs,
            override_crs=override_crs,
            rotated=True,
            measured=not self._header,
            source=self.location,
        )

    def _band_dim(self, array: xr.DataArray) -> Any:
        placed = (*self.grid.dims, self._time)
        others = [dim for dim, size in array.sizes.items() if size > 1 and dim not in placed]
        if len(others) > 1 or array.dtype.kind not in "biuf":
            timed = time_dim(array) in others
            raise InputError(
                f"{self._name} in {self.location} is {array.dtype} over {array.dims}. A map is "
                "numbers, with at most one more dimension for bands."
                + " To read the time step of each row, set by_time."
                * timed
            )
        return others[0] if others else None


def _maps(dataset: xr.Dataset) -> list[str]:
    return [str(name) for name in dataset.data_vars if raster_dims(dataset[name])]


def _chosen_map(dataset: xr.Dataset, variable: str | None, location: Location) -> str:
    if not (maps := _maps(dataset)):
        raise InputError(f"{location} has no variable with coordinates x and y, or lon and lat.")
    if variable is None and len(maps) > 1:
        raise InputError(f"{location} has several maps: {', '.join(maps)}. Choose a variable.")
    if (variable := variable or maps[0]) not in maps:
        raise InputError(f"{location} has no map {variable!r}. {suggest(variable, maps)}")
    return variable
