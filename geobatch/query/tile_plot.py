"""A tile as a small map."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import shapely
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PatchCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from shapely.plotting import patch_from_polygon

from geobatch.errors import InputError
from geobatch.geometry.repair import traced_parts

_COLOURS = {
    "motorway": "#c2185b",
    "primary_road": "#e65100",
    "secondary_road": "#f9a825",
    "tertiary_road": "#8d6e63",
    "residential_road": "#757575",
    "river": "#1e88e5",
    "lake": "#64b5f6",
    "land": "#f3efe4",
    "residential": "#d9d4d0",
    "commercial": "#f2c4c8",
    "retail": "#ffab91",
    "recreation": "#9be3b4",
    "industrial": "#d5c2e0",
    "forest": "#6fa764",
    "meadow": "#cbe6a3",
    "agricultural": "#ece3a1",
    "rail": "#212121",
    "rail_stop": "#1a237e",
    "parking": "#90a4ae",
    "food_and_drink": "#e53935",
    "recreation_amenity": "#00a693",
    "commercial_amenity": "#8e24aa",
}
_MOST_IN_LEGEND = 24


def draw_tile(tile: xr.Dataset, entity: int | None) -> Figure:
    """Draw a Dataset that is loaded, and cut down to one tile and its entities."""
    if entity is not None and not -tile.sizes["entity"] <= entity < tile.sizes["entity"]:
        raise InputError(f"There is no entity {entity}: the tile has {tile.sizes['entity']}.")
    size = tile.attrs["geobatch:tile_size"]
    names = [str(name) for name in tile["class_name"].values]
    labels, shapes = tile["label"].values, shapely.from_wkb(tile["geometry"].values)
    others = plt.get_cmap("tab20")
    colours = [_COLOURS.get(name) or others(label % others.N) for label, name in enumerate(names)]
    panels = 1 if entity is None else 2
    figure = plt.figure(figsize=(6.5 * panels + 2, 6.5), layout="constrained")
    axes = figure.subplots(1, panels, squeeze=False)[0]
    _draw_shapes(axes[0], shapes, [colours[label] for label in labels])
    place = f"{tile['tile_lon'].item():.4f}°, {tile['tile_lat'].item():.4f}°"
    axes[0].set_title(f"{tile['tile_id'].item()} at {place}: {len(shapes):,} entities")
    commonest = np.argsort(-np.bincount(labels), kind="stable")[: len(set(labels))]
    shown = sorted(commonest[:_MOST_IN_LEGEND])
    legend = figure.legend(
        [Patch(color=colours[label]) for label in shown],
        [names[label] for label in shown],
        loc="outside left center",
        frameon=False,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    if entity is not None:
        x, y = (np.unique(tile[name]) for name in ("reference_x", "reference_y"))
        values = tile["mpp"].values[entity].reshape(len(y), len(x))
        mesh = axes[1].pcolormesh(x, y, values, vmin=0, vmax=1, cmap="Blues")
        figure.colorbar(mesh, ax=axes[1], label="MPP", shrink=0.8)
        _draw_shapes(axes[1], shapes[[entity]], ["#d81b60"], filled=False)
        title = f"{tile['source_id'].values[entity]} ({names[labels[entity]]})"
        axes[1].set_title(title, parse_math=False)
    for panel in axes:
        panel.set(xlim=(0, size), ylim=(0, size), aspect="equal", xlabel="metres")
    return figure


def _draw_shapes(axes: Axes, shapes: Any, colours: list[Any], *, filled: bool = True) -> None:
    parts, owners = traced_parts(shapes)
    order = np.argsort(-shapely.area(parts), kind="stable")  # so that no area hides a smaller one
    parts, paints = parts[order], to_rgba_array(colours)[owners[order]]
    points, lines, areas = (shapely.get_dimensions(parts) == dimension for dimension in range(3))
    outlines = map(patch_from_polygon, shapely.orient_polygons(parts[areas]))
    faces, edges = (paints[areas], "#00000030") if filled else ("none", paints[areas])
    axes.add_collection(PatchCollection(outlines, facecolors=faces, edgecolors=edges, lw=0.7))
    strokes = list(map(shapely.get_coordinates, parts[lines]))
    axes.add_collection(LineCollection(strokes, colors=paints[lines]))
    x, y = shapely.get_coordinates(parts[points]).T
    axes.scatter(x, y, s=12, color=paints[points], zorder=3)
