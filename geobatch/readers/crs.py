"""The one meaning of the option `crs`, for every kind of input."""

from typing import Any

from geobatch.coordinates import crs_text
from geobatch.errors import InputError, SettingsError

OVERRIDE_HELP = "Use crs even where the data declares another CRS."


def settled_crs(
    declared: Any, given: Any, override: bool | None, source: object = "The data"
) -> str | None:
    """Return the CRS that data is in, or None if neither the data nor the user says.

    `given` states the CRS of data that has none. If the data has `declared` another, that is an
    error, unless `override` lets `given` win. It is None where there is no such option.
    Errors call the data `source`.
    """
    stated = crs_text(given) if given else None
    if not declared or (stated and override):
        return stated
    try:
        own = crs_text(declared)
    except SettingsError as error:
        raise InputError(f"{source}: {error}") from None
    if stated and not same_crs(own, stated):
        remedy = "correct its label" if override is None else "set `override_crs`"
        raise InputError(
            f"{source} declares the CRS {own:.60}, but `crs` is {stated:.60}. Leave `crs` out or, "
            f"if the data is wrongly labelled, {remedy}."
        )
    return stated or own


def same_crs(one: str, other: str) -> bool:
    """Compare two CRSs, whatever their heights and the order of their axes."""
    if one == other:
        return True
    from pyproj import CRS

    return CRS(one).to_2d().equals(CRS(other).to_2d(), ignore_axis_order=True)
