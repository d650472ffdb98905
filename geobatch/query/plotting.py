"""Maps of rasters, tables and tiles. Names come from the data, so none is parsed as mathtext."""

import math
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pyproj
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter
from numpy.typing import NDArray

from geobatch.coordinates import WGS84, Floats, from_lonlat
from geobatch.errors import InputError, SettingsError, suggest
from geobatch.places.tiles import tile_outlines
from geobatch.query.classes import palette
from geobatch.query.fields import Field
from geobatch.query.pictures import Colours, Thinned, classes_of
from geobatch.query.similarity import Query
from geobatch.query.view import View, feature_labels
from geobatch.readers.rasters.grids import time_dim

_BACKGROUND = "#e4e4e4"
_CHANNELS = {"red": "#e03030", "green": "#30b040", "blue": "#3050e0"}
_FOOTPRINT = ("tile_crs", "tile_x0", "tile_y0")
_MAP_INCHES = (8.5, 6.5)
_MOST_CLASSES_NAMED = 30


def default_field(view: View, name: str | None) -> Field:
    fields = view.fields(name)
    return min(
        fields,
        key=lambda f: (not (f.others or classes_of(f)), not _is_count(view, f), f.discrete),
    )


def plot(
    view: View,
    field: Field,
    feature: str | int | None,
    query: Query | None,
    reads: int | None,
    axes: Axes | None,
) -> Axes:
    names = view.feature_names(field)
    column = None if feature is None else _column(feature, names)
    thinned = Thinned.of(field, reads)
    values: NDArray[Any]
    style: dict[str, Any] = {}
    handles, classes = [], classes_of(field)
    if query:
        values, subject, key = query.scores(thinned.vectors), query.title, "cosine similarity"
        style = {"cmap": "magma"}
    elif column is None and len(names) > 1 and not field.discrete:
        colours = Colours.of(view, thinned)
        values, subject, key = colours.rgba, f"principal components of {len(names)} features", ""
        handles = _legend(colours)
    elif classes:
        positions, labels = classes.found_in(thinned.vectors[..., column or 0])
        values, key = palette(len(labels))[positions], field.name
        subject = names[column or 0] if len(names) > 1 else ""
        handles = _class_legend(positions, labels)
    else:
        values = thinned.vectors[..., column or 0].astype(np.float64)
        if field.dtype.kind == "i" and names:
            values[values == field.missing] = np.nan
        subject = _feature_title(view, field, column or 0)
        key = subject or ("entities in the tile" if _is_count(view, field) else field.name)
        style = _scale(values, ids=field.discrete and bool(names))

    own_figure = axes is None
    axes = axes or plt.figure(layout="compressed").add_subplot()
    axes.set_facecolor(_BACKGROUND)
    drawn = (_image if view.is_raster else _markers)(axes, view, thinned, values, style)
    heading = f"{field.name}: {subject}" if subject else key
    axes.set_title(f"{heading}\n{_describe(view, thinned)}", parse_math=False, fontsize=11)
    is_rgba = values.dtype == np.uint8
    blank = values[..., 3] == 0 if is_rgba else np.isnan(values)
    if view.is_raster and blank.any():
        handles.append(Patch(facecolor=_BACKGROUND, edgecolor="grey", label="no data"))
    if query and query.place:
        handles.append(_mark(axes, view, query.place, query.label))
    if not is_rgba:
        extend = _beyond(values, style)
        bar = axes.figure.colorbar(drawn, ax=axes, fraction=0.04, pad=0.02, extend=extend)
        bar.set_label(key, parse_math=False)
    labels = [str(handle.get_label()) for handle in handles]
    if handles and not own_figure:  # below, it would run into the next panel
        axes.legend(handles, labels, loc="lower left", fontsize="xx-small")
    elif handles and classes:
        place: Any = {"loc": "center left", "bbox_to_anchor": (1.01, 0.5)}
        columns = -(-len(handles) // 16)
        axes.legend(handles, labels, ncols=columns, frameon=False, fontsize=9, **place)
    elif handles:
        axes.legend(
            handles,
            labels,
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            borderaxespad=4.2,
            ncols=2,
            frameon=False,
            fontsize=9,
        )
    for text in legend.get_texts() if handles and (legend := axes.get_legend()) else ():
        text.set_parse_math(False)
    if own_figure:
        _fit_figure(axes)
    return axes


def _is_count(view: View, field: Field) -> bool:
    return view.members is not None and field.name == view.members[1]


def _column(feature: str | int, names: list[str]) -> int:
    # Years label a feature too, and are never positions.
    if feature in names or (str(feature) in names and int(feature) >= len(names)):
        return names.index(str(feature))
    if isinstance(feature, str) or not -len(names) <= feature < len(names):
        hint = suggest(feature, names) if isinstance(feature, str) else f"There are {len(names)}."
        raise SettingsError(f"There is no feature {feature!r}. {hint:.300}")
    return feature % len(names)


def _feature_title(view: View, field: Field, column: int) -> str:
    """A bare number, as a GeoTIFF has for a band, says too little by itself."""
    if not field.others:
        return ""
    name = view.feature_names(field)[column]
    return f"{field.others[0]} {name}" if view.dataset[field.others[0]].dtype.kind == "i" else name


def _scale(values: Floats, *, ids: bool) -> dict[str, Any]:
    """Keep outliers from taking the whole scale, and put zero in the middle of signed values."""
    finite = values[np.isfinite(values)]
    if ids or not finite.size:
        return {"cmap": "turbo"}
    low, high = np.percentile(finite, (1, 99))
    if low == high:
        low, high = finite.min(), finite.max()
    if min(-low, high) > max(-low, high) / 4:
        return {"cmap": "RdBu_r", "vmin": -max(-low, high), "vmax": max(-low, high)}
    return {"cmap": "viridis", "vmin": low, "vmax": high}


def _beyond(values: NDArray[Any], style: dict[str, Any]) -> Any:
    below = (values < style.get("vmin", -np.inf)).any()
    above = (values > style.get("vmax", np.inf)).any()
    return ("neither", "min", "max", "both")[int(below) + 2 * int(above)]


def _describe(view: View, thinned: Thinned) -> str:
    sizes = " × ".join(f"{view.dataset.sizes[dim]:,}" for dim in view.places)
    whole = f"{sizes} {'cell' if view.is_raster else view.places[0]}s"
    chosen = [name for name, label in view.dataset.coords.items() if not label.ndim]
    steps = xr.Dataset(coords={name: [view.dataset[name].values[()]] for name in chosen})
    if time := time_dim(steps):
        whole = f"{time} {feature_labels(steps, [time])[0]}, {whole}"
    if thinned.step == 1:
        return whole
    return f"{whole}, one drawn in every {' × '.join([f'{thinned.step:,}'] * len(view.places))}"


def _legend(colours: Colours) -> list[Any]:
    shares = zip(_CHANNELS.items(), colours.variances, strict=False)
    return [
        Patch(color=colour, label=f"{name}: component {number}, {share:.0%} of the variance")
        for number, ((name, colour), share) in enumerate(shares, 1)
    ]


def _class_legend(positions: NDArray[np.intp], names: list[str]) -> list[Any]:
    """Name the classes that are in view: the commonest, if there are too many."""
    counts, colours = np.bincount(positions[positions >= 0]), palette(len(names)) / 255
    commonest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    shown = sorted(commonest[:_MOST_CLASSES_NAMED])
    handles = [Patch(color=tuple(colours[n]), label=f"{names[n]:.60}") for n in shown]
    if rarer := len(commonest) - len(shown):
        handles.append(Patch(color="none", label=f"and {rarer:,} rarer"))
    return handles


def _image(axes: Axes, view: View, thinned: Thinned, values: Any, style: dict[str, Any]) -> Any:
    raster = view.raster
    (top, bottom), (left, right) = (
        (axis.start, axis.start + len(index) * thinned.step * axis.step)
        for axis, index in zip((raster.y, raster.x), thinned.indices, strict=True)
    )
    image = axes.imshow(values, extent=(left, right, bottom, top), interpolation="nearest", **style)
    axes.set(xlim=raster.x.extent, ylim=raster.y.extent)
    if raster.in_degrees:
        _label_degrees(axes)
    else:
        crs = pyproj.CRS(raster.crs)
        unit = crs.axis_info[0].unit_name
        axes.set_xlabel(f"x ({unit}), {crs.name}", parse_math=False)
        axes.set_ylabel(f"y ({unit})", parse_math=False)
        axes.locator_params(nbins=5)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:,.10g}")
    return image


def _markers(axes: Axes, view: View, thinned: Thinned, values: Any, style: dict[str, Any]) -> Any:
    [rows] = thinned.indices
    lon, lat = (view.field(name).take(rows).astype(np.float64) for name in view.kind.lonlat)
    is_rgba = values.ndim == 2
    shown = np.isfinite(lon + lat) & (values[:, 3] > 0 if is_rgba else np.isfinite(values))
    if not shown.any():
        raise InputError(f"None of the sampled {view.places[0]}s has both a place and a value.")
    lon, lat, values = _unwrapped(lon[shown]), lat[shown], values[shown]
    size = view.dataset.attrs.get("geobatch:tile_size")
    drawn: Any
    if size and thinned.step == 1 and all(name in view.dataset for name in _FOOTPRINT):
        squares = (view.field(name).take(rows[shown]) for name in _FOOTPRINT)
        corners = np.stack(tile_outlines(size, *squares), axis=-1)[:, ::2]
        corners[..., 0] += 360 * np.round((lon[:, None] - corners[..., 0]) / 360)
        paint = {"facecolors": values / 255} if is_rgba else {"array": values}
        drawn = PolyCollection(list(corners), edgecolors="face", linewidths=0.3, **paint)
        drawn.set(cmap=style.get("cmap"), clim=(style.get("vmin"), style.get("vmax")))
        axes.add_collection(drawn)
        axes.autoscale_view()
    else:
        area = float(np.clip(60_000 / len(lon), 2, 30))
        paint = values / 255 if is_rgba else values
        drawn = axes.scatter(lon, lat, s=area, c=paint, linewidths=0, **style)
    _label_degrees(axes)
    return drawn


def _unwrapped(lon: Floats) -> Floats:
    """Draw what lies around the antimeridian in one piece."""
    return lon % 360 if np.ptp(lon % 360) < np.ptp(lon) - 90 else lon


def _mark(axes: Axes, view: View, place: tuple[float, float], label: str) -> Any:
    x, y = place
    if view.is_raster and view.raster.crs != WGS84:
        x, y = map(float, from_lonlat(view.raster.crs, lon=x, lat=y))
    else:
        x += 360 * round((sum(axes.get_xlim()) / 2 - x) / 360)
    [star] = axes.plot(x, y, "*", ms=13, mfc="cyan", mec="black", scalex=False, scaley=False)
    star.set_label(label)
    return star


def _label_degrees(axes: Axes) -> None:
    def spell(value: float, sides: str) -> str:
        value = round(float(value), 9)
        return f"{abs(value):.9g}°{sides[value > 0] if value % 180 else ''}"

    south, north = np.clip(axes.get_ylim(), -90, 90)
    # As wide as it is on the ground at the middle latitude, short of the poles.
    aspect = 1 / max(math.cos(math.radians((south + north) / 2)), 0.25)
    axes.set(xlabel="longitude", ylabel="latitude", aspect=aspect, ylim=(south, north))
    axes.locator_params(nbins=6, steps=[1, 2, 3, 5, 6, 10])
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: spell((x + 180) % 360 - 180, "WE")))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda y, _: spell(y, "SN")))


def _fit_figure(axes: Axes) -> None:
    shape = axes.get_data_ratio() * float(axes.get_aspect())
    width = min(_MAP_INCHES[0], _MAP_INCHES[1] / shape)
    figure: Any = axes.figure
    figure.set_size_inches(max(width + 1.8, 7), max(width * shape, 1) + 1.9)
