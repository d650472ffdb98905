"""Commands that ask a finished store for values, pictures and files."""

import sys
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from geobatch.cli.fields import with_options
from geobatch.cli.options import Flag, StorePath
from geobatch.errors import SettingsError, import_extra
from geobatch.io import locate
from geobatch.readers.options import ENCODER_OPTIONS, TableOptions

if TYPE_CHECKING:
    import pyarrow as pa
    import xarray as xr

OutputFile = Annotated[str, Parameter(alias="-o")]
Several = Annotated[list[str] | None, Parameter(consume_multiple=True, negative="")]
Variables = Annotated[Several, Parameter(alias="--variable")]
BoundsOption = Annotated[
    tuple[float, float, float, float] | None,
    Parameter(help="Only this box: west, south, east and north, in degrees."),
]
OverwriteFile = Annotated[Flag, Parameter(help="Replace the output if it exists.")]

_PICTURE_SUFFIXES = (".png", ".jpg", ".pdf", ".svg")
_BATCH_VALUES = 2**27


@with_options(TableOptions.model_fields, omit=ENCODER_OPTIONS)
def sample(
    store: StorePath,
    points: str,
    /,
    *,
    output: Annotated[str | None, Parameter(alias="-o")] = None,
    method: Literal["nearest", "bilinear", "exact"] = "nearest",
    variables: Variables = None,
    overwrite: OverwriteFile = False,
    **options: Any,
) -> None:
    """Add a raster's features, and a status, to each row of a table of points.

    Parameters
    ----------
    points
        Any file that the table command reads.
    output
        A .parquet or .csv file. By default, CSV goes to standard output.
    method
        Read each point's cell, blend the four nearest, or run the stored encoder at the point.
    variables
        The variables to read. By default, all.
    """
    from geobatch.query import open
    from geobatch.query.output import TABLE_SUFFIXES, check_output, write_csv, write_tables
    from geobatch.readers.table.source import read_points

    if output:
        check_output(locate(output), TABLE_SUFFIXES, overwrite=overwrite)
    dataset = open(store)
    dataset.geobatch.sample(lon=[], lat=[], variables=variables)  # refuse before a long read
    table = read_points(points, **options)
    tables = _sampled(dataset, table, method, variables)
    if output:
        write_tables(tables, locate(output), overwrite=overwrite)
    else:
        write_csv(tables, sys.stdout.buffer)


def _sampled(
    dataset: "xr.Dataset", table: "pa.Table", method: str, variables: list[str] | None
) -> Iterator["pa.Table"]:
    import numpy as np

    from geobatch.query.tabulating import beside, tables

    width = sum(size for dim, size in dataset.sizes.items() if str(dim).endswith("_feature"))
    step, counts = max(_BATCH_VALUES // max(width, 1), 1), Counter[str]()
    for start in range(0, max(len(table), 1), step):
        rows = table.slice(start, step)
        place = {name: rows[name].to_numpy() for name in ("lon", "lat")}
        found = dataset.geobatch.sample(**place, method=method, variables=variables)
        counts.update(dict(zip(*np.unique(found["status"], return_counts=True), strict=True)))
        yield from beside(rows.drop_columns(["lon", "lat", "valid"]), tables(found))
    tally = "".join(f", {count:,} {status}" for status, count in counts.most_common())
    print(f"{len(table):,} points{tally}.", file=sys.stderr)


def plot(
    store: StorePath,
    /,
    *,
    output: OutputFile,
    variable: str | None = None,
    feature: str | None = None,
    like: tuple[float, float] | None = None,
    bounds: BoundsOption = None,
    tile: str | None = None,
    entity: int | None = None,
    reads: int | None = None,
    overwrite: OverwriteFile = False,
) -> None:
    """Draw a store as a map: an embedding's principal components, one feature, or a similarity.

    Parameters
    ----------
    output
        A .png, .jpg, .pdf or .svg file.
    variable
        By default the first embedding, or else a tile store's entities per tile.
    feature
        Draw one feature, given by name or position.
    like
        Draw the similarity to the place at this longitude and latitude.
    tile
        Draw the entities of one tile, given by position or id.
    entity
        With --tile, also draw the encoding of the entity at this position.
    reads
        The most chunks to read: 32,768 by default, or 4,096 from a remote store.
    """
    from geobatch.query.output import check_output, new_file

    check_output(target := locate(output), _PICTURE_SUFFIXES, overwrite=overwrite)
    if entity is not None and tile is None:
        raise SettingsError("An entity belongs to a tile. Give --tile too.")
    import_extra("matplotlib", extra="plot").use("agg")
    queries = _opened(store, bounds).geobatch
    if tile is not None:
        figure = queries.plot_tile(_position_or_name(tile), entity=entity)
    else:
        lon, lat = like or (None, None)
        chosen = None if feature is None else _position_or_name(feature)
        figure = queries.plot(variable, feature=chosen, lon=lon, lat=lat, reads=reads).figure
    with new_file(target) as file:
        figure.savefig(file, dpi=150, bbox_inches="tight")


def export(
    store: StorePath,
    /,
    *,
    output: OutputFile,
    variables: Variables = None,
    bounds: BoundsOption = None,
    overwrite: OverwriteFile = False,
) -> None:
    """Write a raster as a Cloud-Optimised GeoTIFF, or a table or tiles as Parquet or CSV.

    Parameters
    ----------
    output
        A .tif, .parquet or .csv file.
    variables
        The variables to write. By default, all; a GeoTIFF holds one.
    """
    _opened(store, bounds).geobatch.export(output, variables=variables, overwrite=overwrite)


def _opened(store: str, bounds: tuple[float, ...] | None) -> "xr.Dataset":
    from geobatch.query import open

    dataset = open(store)
    return dataset.geobatch.clip(bounds) if bounds else dataset


def _position_or_name(text: str) -> int | str:
    return int(text) if text.isdecimal() else text
