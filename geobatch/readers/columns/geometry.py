"""A geometry column in any of its spellings, as WKB and as one position for each row."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geobatch.coordinates import Floats
from geobatch.readers.base import FileError, RowBatch, RowError
from geobatch.readers.columns import arrays, facts
from geobatch.readers.columns.values import RowFaults, numbers

if TYPE_CHECKING:
    from geobatch.geometry.antimeridian import Rings

_WKB_POINT = np.dtype([("order", "u1"), ("type", "<u4"), ("x", "<f8"), ("y", "<f8")])
_WKB_POINT_Z = np.dtype([*_WKB_POINT.descr, ("z", "<f8")])


def as_wkb(values: pa.Array, name: str, encoding: str | None, faults: RowFaults) -> pa.Array:
    """Return WKB as it is, unchecked, and convert GeoArrow, WKT, hex WKB and GeoJSON."""
    values = arrays.plain(values)
    if arrays.is_bytes(values.type) or pa.types.is_null(values.type):
        return values.cast(pa.binary())
    if arrays.is_text(values.type):
        return _from_text(facts.tidy(values), name, faults)
    if pa.types.is_fixed_size_list(values.type) and values.type.list_size >= 2:
        has_z = values.type.list_size > 2 and values.type.value_field.name != "xym"
        axes = (pc.list_element(values, at) for at in pa.array(np.arange(2 + has_z)))
        return _points(values, *(numbers(axis, name, faults) for axis in axes))
    if pa.types.is_struct(values.type) and {"x", "y"} <= set(values.type.names):
        axes = (values.field(axis) for axis in "xyz" if axis in values.type.names)
        return _points(values, *(numbers(axis, name, faults) for axis in axes))
    if not (encoding and pa.types.is_nested(values.type)):
        raise FileError(f"Its column {name!r} holds {values.type}, which is not geometry.")
    from geobatch.readers.geoparquet import geoarrow_to_wkb

    return geoarrow_to_wkb(values, encoding).cast(pa.binary())


def _points(values: pa.Array, *axes: Floats) -> pa.Array:
    points = np.ones(len(values), _WKB_POINT_Z if axes[2:] else _WKB_POINT)
    points["type"] = 1001 if axes[2:] else 1
    for name, axis in zip("xyz", axes, strict=False):
        points[name] = axis
    kind, data = pa.binary(points.itemsize), pa.py_buffer(points.view(np.uint8))
    wkb = pa.Array.from_buffers(kind, len(points), [None, data]).cast(pa.binary())
    return arrays.nullify(wkb, arrays.is_null(values))


def _from_text(cells: pa.Array, name: str, faults: RowFaults) -> pa.Array:
    import shapely

    # PostGIS writes SRID=4326;POINT(...) and \x0101...
    text = np.asarray(pc.replace_substring_regex(cells, r"^((?i:SRID)=\d+;|\\x|0x)", ""))
    in_hex = arrays.flags(pc.match_substring_regex(cells, r"^(\\x|0)"))
    shapes = np.full(len(text), None)
    shapes[in_hex] = _parsed(shapely.from_wkb, text[in_hex])
    in_json = arrays.flags(pc.starts_with(cells, "{"))
    shapes[in_json] = shapely.from_geojson(text[in_json], on_invalid="ignore")
    shapes[~in_hex & ~in_json] = _parsed(shapely.from_wkt, text[~in_hex & ~in_json])
    faults.add(
        shapely.is_missing(shapes) & ~arrays.is_null(cells),
        lambda row: f"{name} is {cells[row].as_py()!r:.60}, which is not WKT or hex WKB.",
    )
    return pa.array(shapely.to_wkb(shapes, byte_order=1, flavor="iso"), pa.binary())


def _parsed(parse: Any, values: Any) -> Any:
    try:
        return parse(values, on_invalid="fix")
    except NotImplementedError as error:
        raise FileError(f"{error}. Convert curves to straight segments first.") from None


def positions(
    wkb: pa.Array,
    name: str,
    faults: RowFaults,
    batch: RowBatch,
    *,
    crs: str | None,
    rings: "Rings",
    centroids: bool,
) -> tuple[Floats, Floats]:
    """Return the x and y of each point, or of each shape's centroid. An empty shape has none."""
    x, y = np.full((2, len(wkb)), np.nan)
    present = ~arrays.is_null(wkb)
    offsets, data = arrays.text_buffers(wkb)
    if np.array_equal(np.diff(offsets), present * _WKB_POINT.itemsize):
        points = data[offsets[0] : offsets[-1]].view(_WKB_POINT)
        if (points["order"] == 1).all() and (points["type"] == 1).all():
            x[present], y[present] = points["x"], points["y"]
            return x, y
    import shapely

    from geobatch.geometry import antimeridian

    shapes = _parsed(shapely.from_wkb, np.asarray(wkb))
    faults.add(
        shapely.is_missing(shapes) & present,
        lambda row: f"{name} is {wkb[row].as_py()!r:.60}, which is not WKB.",
    )
    if (larger := shapely.get_num_coordinates(shapes) > 1).any():
        if not centroids:
            row = int(larger.argmax())
            raise RowError(
                batch.position(row),
                f"{name} is a {shapes[row].geom_type}, not a point. Set `centroids` to place "
                "each shape at its centre, or name the `lon` and `lat` columns.",
            )
        # Without a CRS the shapes are on a plane of their own, and have no place.
        shapes[larger] = antimeridian.centroids(shapes[larger], crs, rings) if crs else None
    x, y, _, _ = shapely.bounds(shapes).T
    return np.ascontiguousarray(x), np.ascontiguousarray(y)
