"""Commands that ask a finished store for pictures and files."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from geobatch.cli.options import Flag
from geobatch.errors import InputError, SettingsError, import_extra
from geobatch.io import locate

if TYPE_CHECKING:
    import xarray as xr

OutputFile = Annotated[str, Parameter(alias="-o")]
Several = Annotated[list[str] | None, Parameter(consume_multiple=True, negative="")]
Variables = Annotated[Several, Parameter(alias="--variable")]
BoundsOption = Annotated[
    tuple[float, float, float, float] | None,
    Parameter(help="Only this box: west, south, east and north, in degrees."),
]
AnyRaster = Annotated[
    str, Parameter(help="A store, or anyone's raster or table of vectors: a path or a URL.")
]
More = Annotated[str, Parameter(help="Further stores to join to it.")]
TimeOption = Annotated[
    str | None, Parameter(help="Only the time steps of this date, month or year, as in 2024-07.")
]
DecodeOption = Annotated[
    Literal["alphaearth", "tessera"] | None,
    Parameter(help="How a file is quantised, if its attributes do not say."),
]
CrsOption = Annotated[str | None, Parameter(help="The CRS of a file that declares none.")]
OverrideCrs = Annotated[Flag, Parameter(help="Use --crs even where the file declares another.")]
OverwriteFile = Annotated[Flag, Parameter(help="Replace the output if it exists.")]

_PICTURE_SUFFIXES = (".png", ".jpg", ".pdf", ".svg")


def plot(
    store: AnyRaster,
    /,
    *more: More,
    output: OutputFile,
    variable: str | None = None,
    feature: str | None = None,
    like: tuple[float, float] | None = None,
    bounds: BoundsOption = None,
    time: TimeOption = None,
    tile: str | None = None,
    entity: int | None = None,
    reads: int | None = None,
    decode: DecodeOption = None,
    crs: CrsOption = None,
    override_crs: OverrideCrs = False,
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
    reading = {"decode": decode, "crs": crs, "override_crs": override_crs}
    queries = _opened([store, *more], bounds, time, reading).geobatch
    if tile is not None:
        figure = queries.plot_tile(_position_or_name(tile), entity=entity)
    else:
        lon, lat = like or (None, None)
        chosen = None if feature is None else _position_or_name(feature)
        figure = queries.plot(variable, feature=chosen, lon=lon, lat=lat, reads=reads).figure
    with new_file(target, overwrite=overwrite) as file:
        figure.savefig(file, dpi=150, bbox_inches="tight")


def export(
    store: AnyRaster,
    /,
    *more: More,
    output: OutputFile,
    variables: Variables = None,
    bounds: BoundsOption = None,
    time: TimeOption = None,
    decode: DecodeOption = None,
    crs: CrsOption = None,
    override_crs: OverrideCrs = False,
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
    reading = {"decode": decode, "crs": crs, "override_crs": override_crs}
    dataset = _opened([store, *more], bounds, time, reading)
    dataset.geobatch.export(output, variables=variables, overwrite=overwrite)


def _opened(
    paths: list[str], bounds: tuple[float, ...] | None, time: str | None, reading: dict[str, Any]
) -> "xr.Dataset":
    from geobatch.query import open

    dataset = open(paths, **reading)
    dataset = dataset if time is None else _during(dataset, time)
    return dataset.geobatch.clip(bounds) if bounds else dataset


def _during(dataset: "xr.Dataset", time: str) -> "xr.Dataset":
    from geobatch.query.view import feature_labels
    from geobatch.readers.rasters.grids import time_dim

    if not (dim := time_dim(dataset)):
        raise InputError("It has no time axis. Leave --time out.")
    labels, start = feature_labels(dataset, [dim]), time.replace("T", " ")
    steps = [
        step
        for step, label in enumerate(labels)
        if label.startswith(start) and not label[len(start) :][:1].isdigit()
    ]
    if not steps:
        raise InputError(f"No step is in {time}. They run from {labels[0]} to {labels[-1]}.")
    return dataset.isel({dim: slice(steps[0], steps[-1] + 1) if steps[1:] else steps[0]})


def _position_or_name(text: str) -> int | str:
    return int(text) if text.isdecimal() else text
