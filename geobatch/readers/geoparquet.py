"""What a table says about its shapes: as GeoParquet, as GeoArrow, or in Parquet's own types."""

import json
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from geobatch.coordinates import WGS84
from geobatch.errors import InputError

_STRAIGHT_DEGREES = 0.25
"""A great circle of this length stays within about 15 m of the straight line, at mid-latitudes."""


def shape_columns(
    schema: pa.Schema, file: object, parquet: pq.ParquetFile | None = None
) -> dict[str, dict[str, Any]]:
    """Describe each geometry column in GeoParquet's words, the primary one first.

    Each has a `crs`, which is None if unknown, and perhaps `encoding`, `edges` and `epoch`.
    """
    metadata = (parquet.metadata if parquet else schema).metadata or {}
    try:
        shapes = _geoarrow_columns(schema)
        shapes |= _native_columns(parquet.schema, metadata) if parquet else {}
        geo = json.loads(metadata.get(b"geo", "{}"))
        for name, column in geo.get("columns", {}).items():
            known = {key: column[key] for key in ("encoding", "edges", "epoch") if key in column}
            shapes[name] = {"crs": column.get("crs", WGS84), **known}
    except ValueError, AttributeError, TypeError:
        raise InputError(
            f"The GeoParquet metadata of {file} is damaged. Export it again."
        ) from None
    # Tools that select or rename columns leave the metadata as it was.
    names = [name for name in shapes if name in schema.names]
    return {
        name: shapes[name] for name in sorted(names, key=lambda n: n != geo.get("primary_column"))
    }


def _geoarrow_columns(schema: pa.Schema) -> dict[str, Any]:
    shapes = {}
    for field in schema:
        notes = field.metadata or {}
        kind, facts = (notes.get(b"ARROW:extension:" + key, b"") for key in (b"name", b"metadata"))
        if isinstance(field.type, pa.ExtensionType):  # a library has registered the type
            kind, facts = field.type.extension_name.encode(), field.type.__arrow_ext_serialize__()
        encoding = kind.decode().removeprefix("geoarrow.")
        if kind.startswith(b"geoarrow.") and encoding != "box":
            known = json.loads(facts or "{}")
            edges = {"edges": known["edges"]} if known.get("edges") else {}
            shapes[field.name] = {"crs": known.get("crs"), "encoding": encoding, **edges}
    return shapes


def _native_columns(schema: pq.ParquetSchema, metadata: dict[bytes, bytes]) -> dict[str, Any]:
    shapes = {}
    for column in schema:
        kind = json.loads(column.logical_type.to_json())
        if kind["Type"] not in ("Geometry", "Geography"):
            continue
        crs: Any = kind.get("crs") or WGS84
        if str(crs).startswith("projjson:"):
            crs = metadata.get(crs.removeprefix("projjson:").encode(), b"").decode()
        elif srid := re.fullmatch(r"srid:([0-9]+)", str(crs), re.IGNORECASE):
            crs = f"EPSG:{srid[1]}" if int(srid[1]) else None
        edges = {"edges": "spherical"} if kind["Type"] == "Geography" else {}
        shapes[column.path] = {"crs": crs, **edges}
    return shapes


def check_edges(wkb: pa.Array, shape: dict[str, Any], file: object) -> None:
    """Refuse great circles that are too long to be taken for straight lines."""
    if shape.get("edges", "planar") == "planar":
        return
    from geobatch.geometry.flat import flatten

    flat = flatten(wkb)
    paths = np.repeat(np.arange(len(flat.kinds)), np.diff(flat.first_vertex))
    steps = np.diff(flat.xy, axis=0)[np.diff(paths) == 0]
    longest = np.fmax.reduce(np.abs((steps + 180) % 360 - 180), axis=None, initial=0)
    if longest > _STRAIGHT_DEGREES:
        raise InputError(
            f"The edges in {file} are great circles, and one spans {longest:.3g} degrees. Add "
            f"vertices until none spans more than {_STRAIGHT_DEGREES}, or declare the edges planar."
        )


def geoarrow_to_wkb(column: pa.Array, encoding: str) -> pa.Array:
    """Convert GeoArrow's nested lists of points."""
    import shapely

    values = column
    offsets: list[Any] = []
    while pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
        offsets.insert(0, np.asarray(values.offsets))
        values = values.values
    if pa.types.is_struct(values.type):
        axes = (values.field(axis) for axis in "xyz" if axis in values.type.names)
        points = np.column_stack([axis.to_numpy(zero_copy_only=False) for axis in axes])
    else:  # x, y and any others are interleaved
        has_z = values.type.list_size > 2 and values.type.value_field.name != "xym"
        points = np.asarray(values.values).reshape(-1, values.type.list_size)[:, : 2 + has_z]
        points = points[values.offset :]
    kind = shapely.GeometryType[encoding.upper()]
    shapes = shapely.from_ragged_array(kind, points, offsets or None)
    shapes[np.asarray(column.is_null())] = None
    return pa.array(shapely.to_wkb(shapes, byte_order=1, flavor="iso"), pa.large_binary())
