"""A tile as a small map."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import shapely
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.path import Path

from geobatch.geometry.repair import simple_parts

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


def draw_tile(tile: xr.Dataset, size: float, entity: int | None) -> Figure:
    """Draw a Dataset that is loaded, and cut down to one tile and its entities."""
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
    by_dimension: dict[int, list[tuple[Any, Any]]] = {0: [], 1: [], 2: []}
    # Large areas first, so that none hides a smaller one.
    for index in np.argsort(-shapely.area(shapes), kind="stable"):
        for part in simple_parts(shapes[index]):
            by_dimension[int(shapely.get_dimensions(part))].append((part, colours[index]))
    if by_dimension[2]:
        polygons, fills = zip(*by_dimension[2], strict=True)
        faces, edges = (fills, "#00000030") if filled else ("none", fills)
        outlines = [_outline(polygon) for polygon in shapely.orient_polygons(polygons)]
        axes.add_collection(PathCollection(outlines, facecolors=faces, edgecolors=edges, lw=0.7))
    if by_dimension[1]:
        lines, strokes = zip(*by_dimension[1], strict=True)
        axes.add_collection(
            LineCollection(list(map(shapely.get_coordinates, lines)), colors=strokes)
        )
    if by_dimension[0]:
        points, dots = zip(*by_dimension[0], strict=True)
        x, y = shapely.get_coordinates(points).T
        axes.scatter(x, y, s=12, color=dots, zorder=3)


def _outline(polygon: Any) -> Path:
    rings = shapely.get_rings(polygon)
    return Path.make_compound_path(*(Path(shapely.get_coordinates(r), closed=True) for r in rings))
