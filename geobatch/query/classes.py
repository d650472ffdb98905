"""Variables whose numbers stand for named classes: geobatch's own, and anyone's CF flags."""

import colorsys
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from geobatch.geometry.grid import Indices
from geobatch.readers.rasters.values import NAMES_ATTRIBUTE, NAMES_TAG, numbers

_GOLDEN = (5**0.5 - 1) / 2
_SHADES = ((0.45, 0.65), (0.68, 0.75), (0.3, 0.6))  # lightness and saturation


@dataclass(frozen=True)
class Classes:
    """A class keeps its position, and so its colour, whichever others are in view."""

    values: tuple[float, ...]
    names: tuple[str, ...]

    @classmethod
    def of(cls, attributes: Mapping[Any, Any]) -> Self | None:
        if "flag_masks" in attributes:  # bits, of which a cell may have several
            return None
        values = [float(value) for value in numbers(attributes.get("flag_values"))]
        names = attributes.get(NAMES_ATTRIBUTE)
        names = [names] if isinstance(names, str) else names  # NetCDF unwraps a list of one
        if names is None:
            meanings = attributes.get("flag_meanings", ())
            names = meanings.split() if isinstance(meanings, str) else meanings
        if len(names) != len(values):
            names = [f"{value:.15g}" for value in values]
        return cls(tuple(values), tuple(map(str, names))) if values else None

    def found_in(self, cells: NDArray[Any]) -> tuple[Indices, list[str]]:
        """Return each cell's position among the names, or -1 if it is missing, and the names.

        A number that the attributes do not list is named after itself.
        """
        distinct, which = np.unique(cells, return_inverse=True)
        known = dict(zip(self.values, self.names, strict=True))
        order = {name: position for position, name in enumerate(dict.fromkeys(self.names))}

        def position(value: float) -> int:
            if value not in known and (value == -1 or np.isnan(value)):
                return -1
            return order.setdefault(known.get(value, f"{value:.15g}"), len(order))

        positions = np.array(list(map(position, distinct.tolist())), np.intp)
        return positions[which].reshape(cells.shape), list(order)

    @property
    def tags(self) -> dict[str, str]:
        """Its attributes as text, for a GeoTIFF."""
        return {
            "flag_values": " ".join(f"{value:.15g}" for value in self.values),
            "flag_meanings": " ".join("_".join(name.split()) or "_" for name in self.names),
            NAMES_TAG: json.dumps(self.names),
        }


def palette(count: int) -> NDArray[np.uint8]:
    """Return RGBA bytes for so many classes, and then a transparent row for position -1."""
    hues = ((0.58 + position * _GOLDEN) % 1 for position in range(count))
    colours = [(*colorsys.hls_to_rgb(hue, *_SHADES[n % 3]), 1) for n, hue in enumerate(hues)]
    return np.asarray(np.rint(255 * np.array([*colours, (0, 0, 0, 0)])), np.uint8)
