"""Commands that ask a finished store for pictures and files."""

from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from geobatch.cli.options import Flag, StorePath
from geobatch.errors import SettingsError, import_extra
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
OverwriteFile = Annotated[Flag, Parameter(help="Replace the output if it exists.")]

_PICTURE_SUFFIXES = (".png", ".jpg", ".pdf", ".svg")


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
