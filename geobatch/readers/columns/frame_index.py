"""The attributes that mark a stored column as a level of a data frame's index."""

from collections.abc import Hashable, Mapping
from typing import Any

LEVEL, NAME = "frame_index_level", "frame_index_name"


def level_attributes(level: int, name: Any) -> dict[str, Any]:
    if name in (None, "__null_dask_index__"):
        return {LEVEL: level}
    return {LEVEL: level, NAME: name if isinstance(name, int) else str(name)}


def columns(attributes: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Name the columns that make up the index, given a reader's attributes."""
    return [name for name, own in attributes.items() if LEVEL in own]


def levels(variables: Mapping[Hashable, Any]) -> list[str]:
    """Name the xarray variables that make up the index, in the order of its levels."""
    # What is computed from a level inherits its attributes, and comes after it.
    found = {v.attrs[LEVEL]: str(k) for k, v in reversed([*variables.items()]) if LEVEL in v.attrs}
    return [found[level] for level in sorted(found)]
