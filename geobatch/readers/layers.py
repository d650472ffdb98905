"""The shapes of any table, in their own CRS: for masks, tiles, lookups and areas."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from geobatch.coordinates import WGS84
from geobatch.errors import InputError
from geobatch.geometry.antimeridian import rings_of, unwrapped_wkb
from geobatch.geometry.flat import Geometries, Wkb, plain_wkb, to_shapely, to_wkb
from geobatch.io import Location, StorageOptions
from geobatch.readers import formats, inputs, properties
from geobatch.readers.base import Reader, RowBatch, RowError, reading
from geobatch.readers.columns import arrays, geometry, names, srids
from geobatch.readers.columns.values import RowFaults
from geobatch.readers.geoparquet import check_edges
from geobatch.readers.options import TableOptions
from geobatch.readers.partitions import partition_values
from geobatch.readers.table.checking import check
from geobatch.readers.table.roles import Roles, assign_roles


@dataclass(frozen=True)
class VectorLayer:
    """Rows of a table, in order."""

    wkb: pa.LargeBinaryArray
    """Two-dimensional WKB, and null where a row has no shape."""
    columns: dict[str, pa.Array]
    """Those that the option `keep` names."""
    crs: str
    file: Location
    decimal_marks: str | None
    """Set if the file is text, where a column has a type only once it is whole."""

    @property
    def shapes(self) -> Geometries:
        return to_shapely(self.wkb)


def read_layer(
    data: Any, *, storage_options: StorageOptions = None, unwrap: bool = True, **options: Any
) -> VectorLayer:
    """Read a whole layer, with the options of a table job.

    Shapes that cross the antimeridian come back unwrapped, unless `unwrap` is false.
    """
    chosen = TableOptions(**options)
    if not (chosen.geometry or chosen.lon):
        data = inputs.narrowed(data, chosen.keep or ())
    data = inputs.as_data(data)
    with inputs.spilled(data) as scratch:
        parts = list(stream_layer(inputs.roots(data, scratch, storage_options), chosen))
    if not parts:
        raise InputError(f"There are no rows in {data}.")
    first = parts[0]
    columns = {}
    for name in first.columns:
        tables = [pa.table({name: part.columns[name]}) for part in parts]
        try:
            column = pa.concat_tables(tables, promote_options="permissive")[name].combine_chunks()
        except pa.ArrowException:
            raise InputError(f"The files of {data} give {name!r} different types.") from None
        marks = name not in chosen.text and first.decimal_marks
        columns[name] = properties.typed(column, marks) if marks else column
    shapes = [
        unwrapped_wkb(Wkb(part.wkb), part.crs, rings_of(part.file.url)).column
        if unwrap
        else part.wkb
        for part in parts
    ]
    return replace(first, wkb=pa.concat_arrays(shapes), columns=columns)


def stream_layer(roots: Sequence[Location], options: TableOptions) -> Iterator[VectorLayer]:
    """Yield the rows of files, or of the parts in folders, a batch at a time."""
    crs = None
    for root in roots:
        files = [root.at(file.url) for file in formats.layer_files(root)]
        if len(files) > 1 and not all(map(formats.may_be_a_part, files)):
            raise InputError(f"{root} holds {len(files)} layers. Name one, such as {files[0]}.")
        for part in (part for file in files for part in _file_parts(file, options)):
            if (crs := crs or part.crs) != part.crs:
                raise InputError(
                    f"{part.file} has shapes in {part.crs:.60}, but those before them are in "
                    f"{crs:.60}. Save them in one CRS."
                )
            yield part


def _file_parts(file: Location, options: TableOptions) -> Iterator[VectorLayer]:
    with reading(file):
        _, reader = formats.open_reader(file, options)
        label, folders = reader.label(file), partition_values(file.url)
        header = list(dict.fromkeys([*reader.names, *folders]))
        kept = {name: names.find(name, header, file=label) for name in options.keep or ()}
        roles = _roles(reader, options, label)
        wanted = dict.fromkeys([*roles.columns, *kept.values()])
        stored = [name for name in wanted if name in reader.names]
        marks = None if reader.typed else reader.decimal_marks
        try:
            for batch in reader.batches(file, stored, reader.cuts[0], reader.cuts[-1]):
                if not batch.rows:
                    continue
                wkb, crs = _shapes(batch, reader, roles, options, label)
                columns = {
                    name: batch.columns[own]
                    if own in batch.columns
                    else pa.repeat(pa.scalar(folders[own] or None, pa.string()), batch.rows)
                    for name, own in kept.items()
                }
                yield VectorLayer(wkb, columns, crs, file, marks)
        except RowError as error:
            raise reader.error_at(file, error.position, error.cause) from None


def _roles(reader: Reader, options: TableOptions, label: str) -> Roles:
    """Take the column of shapes or, if there is none, the points that a table job would."""
    usual = reader.geometry or next(iter(names.geometry_names(reader.names)), None)
    name = options.geometry or usual
    if name in reader.shapes and not (reader.shapes[name]["crs"] or options.crs):
        raise InputError(
            f"{label} has no CRS, so its coordinates cannot be placed on Earth. Save it with one "
            "(a shapefile keeps it in the .prj file), as in GeoDataFrame.set_crs, or give `crs`."
        )
    if not name and not options.lon and len(names.coordinate_pairs(reader.names)) != 1:
        raise InputError(
            f"{label} holds no shapes. It needs a column named geometry or wkt, or one pair such "
            f"as lon and lat. Its columns are: {', '.join(reader.names):.400}."
        )
    options = options.model_copy(update={"geometry": name, "keep": ()})
    return assign_roles(reader, reader.names, options, ("lon", "lat"), label)


def _shapes(
    batch: RowBatch, reader: Reader, roles: Roles, options: TableOptions, label: str
) -> tuple[pa.LargeBinaryArray, str]:
    if not (name := roles.geometry):
        places = check(batch, reader, roles, options).columns
        points = shapely.points(places["lon"], places["lat"])
        return arrays.nullify(to_wkb(points), ~np.asarray(places["valid"])), WGS84
    faults, cells = RowFaults(batch.rows), batch.columns[name]
    declared = reader.shapes.get(name, {})
    wkb = geometry.as_wkb(cells, name, declared.get("encoding"), faults)
    crs = srids.crs_of_cells(cells, wkb, name, roles, faults) or WGS84
    if faults.first and options.on_invalid == "raise":
        raise RowError(batch.position(faults.first[0]), faults.first[1])
    if declared.get("edges", "planar") == "planar":
        return plain_wkb(wkb), crs
    check_edges(wkb, declared, label)
    # A great circle always takes the short way, whichever way its ring runs.
    return unwrapped_wkb(Wkb(plain_wkb(wkb)), WGS84, "short").column, crs
