"""Many shapes as flat arrays of coordinates and offsets, with no Python object for each."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from geobatch.coordinates import Floats
from geobatch.errors import InputError
from geobatch.kernels import shapes_wkb
from geobatch.kernels.shapes_wkb import OPEN, SHELL, VERTEX_BYTES, Bytes, Integers

Geometries = NDArray[np.object_]
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Flat:
    """Each shape is a run of paths, and each path a run of vertices."""

    xy: Floats
    first_vertex: Integers
    kinds: Integers
    first_path: Integers
    missing: Flags

    def __len__(self) -> int:
        return len(self.missing)

    @property
    def shape_offsets(self) -> Integers:
        """Each shape's first vertex, then the number of vertices."""
        return self.first_vertex[self.first_path]

    @property
    def has_area(self) -> Flags:
        return np.diff(offsets_of(self.kinds != OPEN)[self.first_path]) > 0

    @property
    def paths(self) -> tuple[Floats, Integers, Integers, Integers]:
        """The arrays as the kernels take them."""
        return self.xy, self.first_vertex, self.kinds, self.first_path

    def bounds(self) -> Floats:
        """Return west, south, east and north for each shape; NaN if it is empty or not finite."""
        return measure(self.xy, self.shape_offsets)[:, :4]


def offsets_of(counts: NDArray[Any]) -> Integers:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def ranks_within(counts: Integers) -> Integers:
    """Count from 0 within each of several runs: [2, 3] gives [0, 1, 0, 1, 2]."""
    offsets = offsets_of(counts)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], counts)


def measure(xy: Floats, offsets: Integers) -> Floats:
    """Return west, south, east, north and the longest step, for each run of vertices."""
    out = np.empty((len(offsets) - 1, 5))
    shapes_wkb.measure(xy, offsets, out)
    return out


def flatten(values: Any) -> Flat:
    """Flatten shapely objects or WKB, alone or in a list, an array, a Series or an Arrow column."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _from_wkb(plain_wkb(values))[0]
    objects = np.atleast_1d(np.asarray(values, dtype=object))
    if objects.ndim != 1:
        raise InputError(f"geometry must have one dimension, but its shape is {objects.shape}.")
    if not shapely.is_valid_input(objects).all():
        return _from_wkb(plain_wkb(_as_arrow(objects)))[0]
    return _from_shapely(objects)


def plain_wkb(column: pa.Array | pa.ChunkedArray) -> pa.LargeBinaryArray:
    """Return WKB in the one dialect that the kernels read: little-endian, with no Z, M or SRID."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        raise _not_shapes("text")
    try:
        wkb = column.cast(pa.large_binary())
    except pa.ArrowNotImplementedError:
        raise _not_shapes(column.type) from None
    odd = np.flatnonzero(~_find_paths(wkb)[2] & ~_nulls(wkb))
    if not len(odd):
        return wkb
    shapes = to_shapely(wkb.take(odd))
    if len(broken := odd[shapely.is_missing(shapes)]):
        raise InputError(
            f"The geometry {wkb[broken[0]].as_py()!r:.60} is not WKB, or is cut short. "
            "Export the shapes again."
        )
    return replace(wkb, odd, to_wkb(shapes))


def to_shapely(wkb: pa.Array) -> Geometries:
    try:
        return np.asarray(shapely.from_wkb(wkb.to_numpy(zero_copy_only=False), on_invalid="fix"))
    except NotImplementedError as error:
        raise InputError(f"{error}. Convert curves to straight segments first.") from None


def to_wkb(geometries: Geometries) -> pa.LargeBinaryArray:
    return pa.array(shapely.to_wkb(geometries, output_dimension=2, byte_order=1), pa.large_binary())


def replace(column: pa.Array, positions: Integers, values: pa.Array) -> pa.Array:
    if not len(positions):
        return column
    order = np.arange(len(column))
    order[positions] = len(column) + np.arange(len(positions))
    return pa.concat_arrays([column, values]).take(order)


class Wkb:
    """A column of plain WKB whose vertices can be read and swapped for others."""

    def __init__(self, column: pa.LargeBinaryArray) -> None:
        self.column = column
        self.flat, self._positions = _from_wkb(column)

    def headers(self, rows: Integers | slice = slice(None)) -> tuple[Bytes, NDArray[np.uint32]]:
        """Return the WKB type of shapes that are not missing, and the count that follows it."""
        data, starts = _buffers(self.column)
        heads = data[starts[:-1][rows, None] + np.array([1, 5, 6, 7, 8])]
        return heads[:, 0].copy(), heads[:, 1:].copy().view("<u4").ravel()

    def moved_to(self, xy: Floats) -> pa.LargeBinaryArray:
        data = _buffers(self.column)[0].copy()
        raw = np.ascontiguousarray(xy).reshape(-1).view(np.uint8)
        starts = VERTEX_BYTES * self.flat.first_vertex
        shapes_wkb.copy_runs(raw, starts, data, self._positions, np.diff(starts))
        buffers = [*self.column.buffers()[:2], pa.py_buffer(data)]
        return pa.Array.from_buffers(
            pa.large_binary(), len(self.column), buffers, offset=self.column.offset
        )


def _not_shapes(found: object) -> InputError:
    return InputError(f"geometry must be shapely objects or WKB bytes, but it holds {found}.")


def _as_arrow(objects: Geometries) -> pa.Array:
    objects = objects.copy()
    shapes = shapely.is_geometry(objects)
    objects[shapes] = shapely.to_wkb(objects[shapes])
    try:
        return pa.array(objects, from_pandas=True)
    except pa.ArrowInvalid, pa.ArrowTypeError:
        raise _not_shapes("other values") from None


def _nulls(column: pa.Array) -> Flags:
    return np.asarray(column.is_null())


def _buffers(wkb: pa.LargeBinaryArray) -> tuple[Bytes, Integers]:
    _, offsets, data = wkb.buffers()
    starts = np.frombuffer(offsets or bytes(8), np.int64)[wkb.offset : wkb.offset + len(wkb) + 1]
    raw = np.frombuffer(data or b"", np.uint8)
    raw.flags.writeable = False  # one signature for the kernels, whoever owns the buffer
    return raw, starts.copy()


def _find_paths(wkb: pa.LargeBinaryArray) -> tuple[Integers, Integers, Flags]:
    first_path, plain = np.empty(len(wkb) + 1, np.int64), np.empty(len(wkb), bool)
    room = 2 * len(wkb)
    while True:
        paths = np.empty((room, 3), np.int64)
        shapes_wkb.find_paths(*_buffers(wkb), first_path, paths, plain)
        if first_path[-1] <= room:
            return first_path, paths[: first_path[-1]], plain
        room = first_path[-1]


def _from_wkb(wkb: pa.LargeBinaryArray) -> tuple[Flat, Integers]:
    first_path, paths, plain = _find_paths(wkb)
    positions, first_vertex = paths[:, 0].copy(), offsets_of(paths[:, 1])
    xy = np.empty((first_vertex[-1], 2))
    raw, starts = xy.reshape(-1).view(np.uint8), VERTEX_BYTES * first_vertex
    shapes_wkb.copy_runs(_buffers(wkb)[0], positions, raw, starts, np.diff(starts))
    return Flat(xy, first_vertex, paths[:, 2].copy(), first_path, ~plain | _nulls(wkb)), positions


def _from_shapely(geometries: Geometries) -> Flat:
    # Most shapes are one path, and asking shapely for parts and rings would copy every one.
    types, vertices = shapely.get_type_id(geometries), shapely.get_num_coordinates(geometries)
    several = (types > shapely.GeometryType.POLYGON) | (
        shapely.get_num_interior_rings(geometries) > 0
    )
    others = _from_wkb(to_wkb(geometries[several]))[0]
    if not np.array_equal(np.diff(others.shape_offsets), vertices[several]):
        return _from_wkb(to_wkb(geometries))[0]  # a member is a point at NaN
    counts = (vertices > 0).astype(np.int64)
    counts[several] = np.diff(others.first_path)
    lengths = np.repeat(vertices, counts)
    kinds = np.repeat(np.where(types == shapely.GeometryType.POLYGON, SHELL, OPEN), counts)
    theirs = np.repeat(several, counts)
    lengths[theirs], kinds[theirs] = np.diff(others.first_vertex), others.kinds
    xy = shapely.get_coordinates(geometries)
    return Flat(xy, offsets_of(lengths), kinds, offsets_of(counts), types < 0)
