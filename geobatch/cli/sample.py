"""The command that adds a raster's features to a table of points."""

import sys
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from geobatch.cli.fields import with_options
from geobatch.cli.query import AnyRaster, DecodeOption, OverwriteFile, Variables
from geobatch.io import locate
from geobatch.readers.options import ENCODER_OPTIONS, TableOptions

if TYPE_CHECKING:
    import pyarrow as pa
    import xarray as xr


@with_options(TableOptions.model_fields, omit=ENCODER_OPTIONS)
def sample(
    store: AnyRaster,
    points: str,
    /,
    *,
    output: Annotated[str | None, Parameter(alias="-o")] = None,
    method: Literal["nearest", "bilinear", "exact"] = "nearest",
    variables: Variables = None,
    decode: DecodeOption = None,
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
    from geobatch.query.streaming import sampled
    from geobatch.query.view import View
    from geobatch.readers.table.source import staged_points

    if output:
        check_output(locate(output), TABLE_SUFFIXES, overwrite=overwrite)
    dataset = open(store, decode=decode)
    dataset.geobatch.sample(lon=[], lat=[], variables=variables)  # refuse before a long read
    with staged_points(points, **options) as staged:
        tables = _joined(sampled(View(dataset), staged, method, variables))
        if output:
            write_tables(tables, locate(output), overwrite=overwrite)
        else:
            write_csv(tables, sys.stdout.buffer)


def _joined(batches: Iterator[tuple["pa.Table", "xr.Dataset"]]) -> Iterator["pa.Table"]:
    import numpy as np

    from geobatch.query.tabulating import beside, tables

    counts = Counter[str]()
    for rows, found in batches:
        counts.update(dict(zip(*np.unique(found["status"], return_counts=True), strict=True)))
        yield from beside(rows.drop_columns(["lon", "lat", "valid"]), tables(found))
    tally = "".join(f", {count:,} {status}" for status, count in counts.most_common())
    print(f"{counts.total():,} points{tally}.", file=sys.stderr)
