"""A Dataset's stored numbers as values, worked out only for what is read."""

import json
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from geobatch.errors import InputError, SettingsError, suggest
from geobatch.quantise import SCALE_ATTRIBUTE, SCALE_OF_ATTRIBUTE, dequantise, value_attributes
from geobatch.readers.rasters.grids import raster_dims, time_dim
from geobatch.readers.rasters.lazy import Variable, mapped
from geobatch.readers.rasters.values import CODING, WHOLE_ATTRIBUTE, decoded, is_discrete, with_gaps

QUANTISATION = "geoemb:quantization"
PRODUCTS: dict[str, dict[str, Any]] = {
    "alphaearth": {"method": "signed_square", "quantized_dtype": "int8"},
    "tessera": {"quantized_dtype": "int8", "scale": {"type": "array", "array_name": "scales"}},
}
"""What each product's `geoemb:quantization` would say."""

_LEAST_FOR_KERNEL = 2**16
"""Fewer values than this are not worth loading compiled code for."""


class Tabulated:
    """An elementwise function. Of 8- and 16-bit integers, each value is worked out only once."""

    def __init__(self, function: Callable[[NDArray[Any]], NDArray[Any]], stored: Any) -> None:
        self.function, self.stored = function, np.dtype(stored).newbyteorder("=")

    @cached_property
    def _table(self) -> NDArray[Any]:
        size = self.stored.itemsize
        return self.function(np.arange(256**size, dtype=f"u{size}").view(self.stored))

    def __call__(self, stored: NDArray[Any]) -> NDArray[Any]:
        if self.stored.kind not in "iu" or self.stored.itemsize > 2:
            return self.function(stored)
        codes = np.asarray(stored, self.stored, order="C").view(f"u{self.stored.itemsize}")
        if codes.size < _LEAST_FOR_KERNEL:
            return np.asarray(self._table[codes])
        from geobatch.kernels.lookup import look_up

        values = np.empty(codes.shape, self._table.dtype)
        look_up(self._table, codes.reshape(-1), values.reshape(-1))
        return values


class Unpacking:
    """Makes nodata NaN, and applies the scale and offset, as a variable's attributes say."""

    def __init__(self, attributes: Mapping[Any, Any], encoding: Mapping[Any, Any]) -> None:
        self.attributes, self.encoding = dict(attributes), dict(encoding)

    def variable(self, stored: NDArray[Any]) -> Variable:
        return xr.Variable(("value",), stored.reshape(-1), self.attributes, self.encoding)

    def __call__(self, stored: NDArray[Any]) -> NDArray[Any]:
        values: NDArray[Any] = dequantise(decoded(self.variable(stored)).values)
        return values.reshape(stored.shape)


def unpacked(variable: Variable) -> Variable:
    """Return the variable with NaN for its nodata, scaled, and no narrower than float32."""
    if variable.dtype.kind not in "iuf":
        return variable
    unpack = Unpacking(variable.attrs, variable.encoding)
    example = unpack.variable(np.zeros(1, variable.dtype))
    # Only ids are too long for a float.
    result = with_gaps(example, keep_ids=variable.dtype.itemsize == 8)
    if result is example and variable.dtype != np.float16:
        return variable
    values = mapped(Tabulated(unpack, variable.dtype), dequantise(result.values).dtype, variable)
    values.attrs = result.attrs
    return values


def dequantised(dataset: xr.Dataset, decode: str | None = None) -> xr.Dataset:
    """Turn the integer levels of geobatch's stores, and of other products, into float32 vectors."""
    for name, levels in list(dataset.data_vars.variables.items()):
        scales = levels.attrs.get(SCALE_ATTRIBUTE)
        if not scales or SCALE_OF_ATTRIBUTE in levels.attrs:  # the user has multiplied them
            continue
        vectors = mapped(_scaled, np.float32, levels, _scales(dataset, name, scales))
        vectors.attrs = value_attributes(levels.attrs)
        dataset = dataset.assign({name: vectors}).drop_vars(scales)
    return _dequantised_product(dataset, decode)


def is_alphaearth_codes(dataset: xr.Dataset) -> bool:
    named = list(dataset.indexes.get("band", ())) == [f"A{band:02}" for band in range(64)]
    return named and all(WHOLE_ATTRIBUTE in variable.attrs for variable in dataset.values())


def _dequantised_product(dataset: xr.Dataset, decode: str | None) -> xr.Dataset:
    if decode is not None and decode not in PRODUCTS:
        raise SettingsError(f"decode cannot be {decode!r}. {suggest(str(decode), PRODUCTS)}")
    vectors, used = {}, set()
    # A geobatch store marks its own levels, and its root says nothing of any other variable.
    shared = {} if "geobatch:fingerprint" in dataset.attrs else dataset.attrs
    places = {*(raster_dims(dataset) or ["row"]), time_dim(dataset)}
    for name, levels in dataset.data_vars.variables.items():
        attributes = shared | levels.attrs
        rule = PRODUCTS[decode] if decode else attributes.get(QUANTISATION)
        rule = json.loads(rule) if isinstance(rule, str) else rule  # NetCDF and TIFF hold only text
        if rule and set(levels.dims) - places and _holds_levels(levels, rule, attributes):
            vectors[name] = values = _product(dataset, name, rule)
            dropped = (*CODING, QUANTISATION, "geoemb:data_type")
            values.attrs = {key: one for key, one in levels.attrs.items() if key not in dropped}
            used.add((rule.get("scale") or {}).get("array_name"))
    if decode and not vectors:
        found = ", ".join(f"{name} is {one.dtype}" for name, one in dataset.data_vars.items())
        raise InputError(
            f"decode={decode!r} is for vectors of int8 levels, but {found}. If the values are "
            "decoded already, leave decode out."
        )
    if not vectors:
        return dataset
    dataset = dataset.assign(vectors).drop_vars(used - {None})
    dataset.attrs = {key: one for key, one in dataset.attrs.items() if key != QUANTISATION}
    if "geoemb:data_type" in dataset.attrs:
        dataset.attrs["geoemb:data_type"] = "float32"
    return dataset


def _holds_levels(variable: Variable, rule: Mapping[str, Any], about: Mapping[Any, Any]) -> bool:
    # To mask them, xarray makes levels floats. Any arithmetic then drops the encoding.
    stored = np.dtype(variable.encoding.get("dtype", variable.dtype))
    stated = rule.get("quantized_dtype") or about.get("geoemb:data_type")
    if stored.kind not in "iu" or "scale_factor" in variable.encoding:
        return False
    if variable.ndim < 2 or is_discrete(variable):
        return False
    return stored.name == stated or "int" not in str(stated)


def _product(dataset: xr.Dataset, name: Hashable, rule: Mapping[str, Any]) -> Variable:
    levels, scale = dataset.variables[name], rule.get("scale") or {}
    function: Callable[[NDArray[Any]], NDArray[Any]]
    if scale.get("type") == "array":
        scales = unpacked(_scales(dataset, name, scale["array_name"]))
        return mapped(_scaled, np.float32, levels, scales)
    if scale.get("type") == "scalar":
        packing = {
            "scale_factor": float(scale["scale"]),
            "add_offset": float(scale.get("offset", 0)),
        }
        function = _Linear(levels.attrs | packing, levels.encoding)
    elif rule.get("method") == "signed_square":
        function = _signed_square
    else:
        raise InputError(
            f"{name} is quantised by the method {rule.get('method')!r}, with no scale that says "
            f"how to undo it. If it is one of {' and '.join(PRODUCTS)}, give that name as decode."
        )
    return mapped(Tabulated(function, levels.dtype), np.float32, levels)


def _scales(dataset: xr.Dataset, name: Hashable, scales: str) -> Variable:
    found = dataset.variables.get(scales)
    if found is None or not set(found.dims) <= set(dataset.variables[name].dims):
        raise InputError(
            f"{name} holds int8 levels, which mean nothing without {scales}. "
            "Keep that variable too, or open the store with geobatch.open."
        )
    return found


def _scaled(levels: NDArray[Any], scales: NDArray[Any]) -> NDArray[Any]:
    """Tessera marks water with a scale of NaN, and what is not yet written with infinity."""
    scales = np.where(np.isfinite(scales), scales, np.nan)
    return np.asarray(np.multiply(levels, scales, dtype=np.float32))


def _signed_square(levels: NDArray[Any]) -> NDArray[Any]:
    share = levels / 127.5
    return np.where(levels == -128, np.nan, share * np.abs(share)).astype(np.float32)


class _Linear(Unpacking):
    def __call__(self, stored: NDArray[Any]) -> NDArray[Any]:
        return super().__call__(stored).astype(np.float32)
