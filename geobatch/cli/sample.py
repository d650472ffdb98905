"""The command that adds a raster's features to a table of points."""

import sys
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from geobatch.cli.fields import with_options
from geobatch.cli.options import StorePath
from geobatch.cli.query import OverwriteFile, Variables
from geobatch.io import locate
from geobatch.readers.options import ENCODER_OPTIONS, TableOptions

if TYPE_CHECKING:
    import pyarrow as pa
    import xarray as xr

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
