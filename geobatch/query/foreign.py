"""Anyone's raster or table of vectors as a Dataset, with Dask chunks of whole blocks."""

import logging
import math
from typing import Any
from uuid import uuid4

import numpy as np
import xarray as xr

from geobatch.errors import InputError
from geobatch.io import Location
from geobatch.query.direct import FileArray, block_shape, grown
from geobatch.query.origin import Origin
from geobatch.readers.rasters.decoding import is_alphaearth_codes
from geobatch.readers.rasters.grids import raster_dims, time_dim
from geobatch.readers.rasters.lazy import Variable, mapped
from geobatch.readers.rasters.opening import open_dataset
from geobatch.readers.rasters.values import WHOLE_ATTRIBUTE, is_discrete
from geobatch.store.layout import BLOCK_BYTES

_MANY_CHUNKS = 100_000
"""Beyond this, Dask is slow to slice an array, so the chunks are made larger."""
_MOST_BYTES = 8 * BLOCK_BYTES
"""One of AlphaEarth's blocks, decoded. A larger block is cut up, and so read more than once."""


def open_foreign(location: Location, **options: Any) -> xr.Dataset:
    lazy = open_dataset(location, **options)
    if not options["decode"] and is_alphaearth_codes(lazy):
        logging.getLogger("geobatch").warning(
            '%s looks like AlphaEarth, whose numbers are only codes without decode="alphaearth".',
            location,
        )
    if dims := raster_dims(lazy):
        maps = (item for item in lazy.data_vars.variables.items() if {*dims} <= {*item[1].dims})
        lazy = lazy.assign({name: _as_measures(variable) for name, variable in maps})
    places = dims or _rows(lazy, location)
    placed = {str(k): one for k, one in lazy.variables.items() if {*places} <= {*one.dims}}
    numeric = {name: one for name, one in placed.items() if one.dtype.kind in "biuf"}
    widest = max(numeric.values(), key=lambda one: one.nbytes, default=None)
    chunks = {} if widest is None else _chunks(widest, places, time_dim(lazy))
    opened = lazy.chunk({dim: chunks.get(str(dim), -1) for dim in lazy.dims}, token=uuid4().hex)
    arrays = {name: FileArray(one, location) for name, one in numeric.items()}
    return Origin(opened, arrays, {}, {}).dataset()


def _rows(dataset: xr.Dataset, location: Location) -> tuple[str]:
    for pair in (("lon", "lat"), ("tile_lon", "tile_lat")):
        lon, lat = map(dataset.variables.get, pair)
        if lon is not None and lat is not None and lon.ndim == 1 and lon.dims == lat.dims:
            return (str(lon.dims[0]),)
    raise InputError(
        f"{location} has no places. A raster needs the coordinates x and y, or lon and lat, along "
        f"a dimension each. Its dimensions are: {', '.join(map(str, dataset.dims)) or 'none'}."
    )


def _as_measures(variable: Variable) -> Variable:
    """Make integers floats, as those with nodata are, or queries would take them for ids."""
    if variable.dtype.kind not in "iu" or variable.dtype.itemsize > 4 or is_discrete(variable):
        return variable
    dtype = np.result_type(variable.dtype, np.float32)
    floats = mapped(dtype.type, dtype, variable)
    floats.attrs[WHOLE_ATTRIBUTE] = 1
    return floats


def _chunks(variable: Variable, places: tuple[str, ...], time: str | None) -> dict[str, int]:
    """A chunk has whole vectors. It grows over places first, and then over time steps."""
    blocks = block_shape(variable)
    steps = {time: blocks[time]} if time in blocks else {}
    vector = [size for dim, size in variable.sizes.items() if dim not in (*places, *steps)]
    item = max(math.prod([*vector, *steps.values(), variable.dtype.itemsize]), 1)
    wanted = min(max(BLOCK_BYTES, variable.nbytes // _MANY_CHUNKS), _MOST_BYTES)
    extents = grown({dim: blocks[dim] for dim in places}, variable.sizes, wanted // item)
    while item * math.prod(extents.values()) > _MOST_BYTES and max(extents.values()) > 1:
        dim = next(dim for dim in places if extents[dim] > 1)
        extents[dim] = -(-extents[dim] // 2)
    room = BLOCK_BYTES * math.prod(steps.values()) // (item * math.prod(extents.values()))
    return extents | grown(steps, variable.sizes, room)
