"""A batch of a file's rows becomes a part: checked encoder inputs, and the kept columns."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geobatch import coordinates
from geobatch.coordinates import WGS84, Floats
from geobatch.readers.base import Reader, RowBatch
from geobatch.readers.columns import arrays, geometry, hemispheres, srids, values
from geobatch.readers.options import TableOptions
from geobatch.readers.table.roles import Roles


def kept_key(column: str) -> str:
    return f"kept:{column}"


def input_key(name: str, position: int = 0) -> str:
    return f"input:{position}:{name}"


@dataclass(frozen=True)
class Checked:
    columns: dict[str, pa.Array]
    """Under the keys lon, lat, valid, time and track, and those of `kept_key` and `input_key`."""
    counts: dict[str, int]
    bounds: list[float] | None


def check(batch: RowBatch, reader: Reader, roles: Roles, options: TableOptions) -> Checked:
    faults, marks = values.RowFaults(batch.rows), reader.decimal_marks
    columns = dict(batch.columns)
    out: dict[str, pa.Array] = {}

    x = y = np.broadcast_to(np.nan, batch.rows)
    crs, signed = roles.crs, 0
    for name, shape in reader.shapes.items():
        if name in columns:
            columns[name] = geometry.as_wkb(columns[name], name, shape.get("encoding"), faults)
    if name := roles.geometry or "":
        wkb = geometry.as_wkb(columns[name], name, None, faults)
        centroids = options.centroids or not roles.located or bool(roles.pair)
        if not roles.pair:
            crs = srids.crs_of_cells(batch.columns[name], wkb, name, roles, faults)
        own_crs = None if roles.pair else crs
        x, y = geometry.positions(
            wkb, name, faults, batch, crs=own_crs, rings=roles.rings, centroids=centroids
        )
        if (
            options.centroids
            and not roles.pair
            and "edges" in (shape := reader.shapes.get(name, {}))
        ):
            from geobatch.readers.geoparquet import check_edges

            check_edges(arrays.nullify(wkb, faults.rows), shape, f"the column {name!r}")
    if roles.pair:
        x, y = (values.numbers(columns[name], name, faults, marks=marks) for name in roles.pair)
        if not reader.typed:  # spares a second parse
            columns |= zip(roles.pair, map(pa.array, (x, y)), strict=True)
        axes = [x, y]
        for axis, name, tied in roles.hemispheres:
            written = axes[axis]
            axes[axis] = hemispheres.signed(written, axis, columns[name], name, faults, tied=tied)
            signed += int(np.count_nonzero(axes[axis] < written))
        x, y = axes
    lon, lat = _degrees(x, y, crs, faults, located=roles.located)

    numbers = {"lon": lon, "lat": lat}
    for need, sources in roles.inputs.items():
        for position, name in enumerate(sources):
            unit = options.time_unit if name in roles.counted else None
            column = _finite(batch.columns[name], name, faults, marks, unit)
            numbers[input_key(need, position)] = column
    if name := roles.time or "":
        unit = options.time_unit
        numbers["time"] = values.seconds(batch.columns[name], name, faults, marks=marks, unit=unit)
    if roles.track:
        out["track"] = _track_ids([batch.columns[name] for name in roles.track])

    if options.on_invalid == "raise":
        faults.raise_first(batch)
    if masked := int(np.count_nonzero(faults.rows)):
        numbers = {key: np.where(faults.rows, np.nan, column) for key, column in numbers.items()}
    lon, lat = numbers["lon"], numbers["lat"]
    numbers["lon"] = wrapped = coordinates.wrap_longitudes(lon)
    valid = placed = ~(np.isnan(lon) | np.isnan(lat))
    if roles.geometry:
        out[input_key("geometry")] = wkb = arrays.nullify(wkb, faults.rows)
    if not roles.located:
        gaps = [np.isnan(column) for key, column in numbers.items() if key not in ("lon", "lat")]
        valid = ~np.logical_or.reduce(gaps or [arrays.is_null(wkb)])
    out |= {key: pa.array(column) for key, column in numbers.items()}
    out |= {kept_key(name): arrays.plain(columns[name]) for name in roles.keep}
    out["valid"] = pa.array(valid)
    counts = {
        "missing": batch.rows - int(np.count_nonzero(valid)) - masked,
        "masked": masked,
        "zero": int(np.count_nonzero((lon == 0) & (lat == 0))),
        "wrapped": int(np.count_nonzero(np.abs(lon) > 180)) if wrapped is not lon else 0,
        "blank": batch.blank_rows,
        "signed": signed,
        **faults.kinds,
    }
    xs, ys = (wrapped, lat) if placed.all() else (wrapped[placed], lat[placed])
    bounds = [float(edge) for edge in (xs.min(), ys.min(), xs.max(), ys.max())] if len(xs) else None
    return Checked(out, counts, bounds)


def _degrees(
    x: Floats, y: Floats, crs: str | None, faults: values.RowFaults, *, located: bool
) -> tuple[Floats, Floats]:
    if crs is None:
        return np.full_like(x, np.nan), np.full_like(y, np.nan)
    if crs == WGS84 and located:
        faults.add(coordinates.out_of_range(lon=x, lat=y), lambda row: _explain(x[row], y[row]))
        return x, y
    lon, lat = coordinates.to_lonlat(crs, x=x, y=y)
    if located:
        faults.add(
            np.isnan(lon) & ~(np.isnan(x) | np.isnan(y)),
            lambda row: f"({x[row]:.12g}, {y[row]:.12g}) is no place in {crs:.60}. Check `crs`.",
        )
    return lon, lat


def _explain(lon: float, lat: float) -> str:
    cause = coordinates.explain_out_of_range(lon=lon, lat=lat)
    if "swapped" in cause:
        return f"{cause} If so, name them with `lon` and `lat`."
    return f"{cause} If so, give their `crs`." if "projected" in cause else cause


def _finite(
    column: pa.Array, name: str, faults: values.RowFaults, marks: str, unit: str | None
) -> Floats:
    numbers = values.encoder_input(column, name, faults, marks=marks, unit=unit)
    faults.add(np.isinf(numbers), lambda row: f"{name} is infinite.")
    return numbers


def _track_ids(columns: list[pa.Array]) -> pa.Array:
    texts = [arrays.plain(column).cast(pa.string()) for column in columns]
    return pc.binary_join_element_wise(*texts, "\0", null_handling="replace")
