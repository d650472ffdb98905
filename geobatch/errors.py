"""The errors that a user can act on. Each message gives the cause, then the remedy."""

import os
import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from types import ModuleType


class GeobatchError(Exception):
    """Base of every error that the command line shows without a traceback. Never retried."""


class SettingsError(GeobatchError, ValueError):
    """A parameter, option or pipeline file is wrong."""


class InputError(GeobatchError, ValueError):
    """The data to encode is missing, unreadable or invalid."""


class StoreError(GeobatchError):
    """A path does not hold the store that was expected, or cannot take one."""


class NotAStoreError(StoreError):
    """What lies at a path, if anything, was not written by geobatch."""


class DamagedStoreError(StoreError):
    """Part of a store is lost or altered."""


class ResourceError(GeobatchError):
    """A job does not fit on the disk or in memory, or lacks a cluster or a package."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that names the known word nearest to `word`, or else all of them."""
    choices = sorted(known)
    nearest = get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Known: {', '.join(choices)}."


def warn_of_empty_feature(feature: str) -> None:
    warnings.warn(
        f"Every value of {feature} is missing. Check that the places lie where its data does, and "
        "that lon and lat are not swapped.",
        skip_file_prefixes=(f"{Path(__file__).parent}{os.sep}",),
    )


def import_extra(module: str, *, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ResourceError(
            f"This needs the package {error.name}. "
            f"Install it from a checkout of geobatch with: pip install '.[{extra}]'"
        ) from error
