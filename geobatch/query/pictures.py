"""What a plot shows: a bounded sample of a Dataset, and colours for its vectors."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from geobatch.coordinates import Floats
from geobatch.errors import InputError, SettingsError
from geobatch.geometry.grid import Indices
from geobatch.io.local import LocalLocation
from geobatch.places.georeference import GRID_MAPPING
from geobatch.query.classes import Classes, palette
from geobatch.query.fields import Field, StoredField
from geobatch.query.view import View, only

_LOCAL_READS, _REMOTE_READS = 32_768, 4096
_MAX_SIDE = 1200
_MAX_ROWS = 50_000
_MAX_VALUES = 2**26
_FIT_VALUES = 2**22
_STRETCH = (1, 99)  # percentiles


@dataclass(frozen=True)
class Thinned:
    """Every `step`-th cell along both axes, or every `step`-th row."""

    step: int
    indices: tuple[Indices, ...]
    vectors: NDArray[Any]
    """`(*places, feature)`."""

    @classmethod
    def of(cls, field: Field, reads: int | None) -> Self:
        sizes = [field.variable.sizes[dim] for dim in field.places]
        if not all(sizes):
            raise InputError("This Dataset is empty, so there is nothing to draw.")
        step = _step(field, sizes, reads)
        indices = tuple(np.arange(min(step // 2, (size - 1) // 2), size, step) for size in sizes)
        points = (axis.ravel() for axis in np.meshgrid(*indices, indexing="ij"))
        return cls(step, indices, field.take(*points).reshape(*map(len, indices), field.width))


@dataclass(frozen=True)
class Colours:
    """The first three principal components as red, green and blue."""

    rgba: NDArray[np.uint8]
    """Transparent where a vector has a missing value."""
    variances: list[float]
    """Each component's share."""

    @classmethod
    def of(cls, view: View, thinned: Thinned) -> Self:
        vectors = thinned.vectors
        table = vectors.reshape(-1, vectors.shape[-1])
        present = np.isfinite(table).all(axis=1)
        rgba = np.zeros((len(table), 4), np.uint8)
        if not present.any():
            raise InputError(
                "None of the sampled places has data. Clip to where the data is, or raise reads."
            )
        rows = np.flatnonzero(present)
        chances = np.ones(len(rows))
        if view.is_raster and view.raster.in_degrees:  # or the poles would choose the colours
            lat = view.raster.y.centres(thinned.indices[0])
            chances = np.cos(np.radians(lat))[rows // vectors.shape[1]].clip(1e-9)
        chosen, count = rows, max(_FIT_VALUES // table.shape[1], 100)
        if len(rows) > count or np.ptp(chances) > 0.1:
            chosen = np.sort(
                np.random.default_rng(0).choice(rows, count, p=chances / chances.sum())
            )
        mean, axes, variances = _principal_axes(table[chosen].astype(np.float64))
        working = np.result_type(table, np.float32)
        low, high = np.percentile((table[chosen] - mean) @ axes, _STRETCH, axis=0)
        for part in np.array_split(rows, -(-len(rows) * table.shape[1] // 2**22)):
            components = (table[part] - mean.astype(working)) @ axes.astype(working)
            shares = (components - low) / np.maximum(high - low, np.finfo(np.float32).tiny)
            rgba[part, : len(variances)] = np.rint(255 * np.clip(shares, 0, 1))
        rgba[present, 3] = 255
        return cls(rgba.reshape(*vectors.shape[:-1], 4), variances)


def coloured_field(view: View, name: str | None) -> Field:
    """Return the named variable, or else the only embedding, or the only map of classes."""
    fields = view.fields(name)
    classes = [field for field in fields if classes_of(field)]
    is_embedded = any(field.others and not field.discrete for field in fields)
    return only(classes) if classes and not is_embedded else view.embedding(name)


def classes_of(field: Field) -> Classes | None:
    return Classes.of(field.variable.attrs)


def colour_map(view: View, field: Field, reads: int | None) -> xr.DataArray:
    from geobatch.query.clipping import georeferenced

    classes = classes_of(field) if field.width == 1 else None
    if field.discrete and not classes:
        raise InputError(f"{field.name} holds ids or codes, which have no principal components.")
    thinned = Thinned.of(field, reads)
    attributes: dict[str, Any] = {"grid_mapping": GRID_MAPPING}
    if classes:
        positions, names = classes.found_in(thinned.vectors[..., 0])
        rgba = palette(len(names))[positions]
    else:
        colours = Colours.of(view, thinned)
        rgba, attributes["explained_variance"] = colours.rgba, colours.variances
    dataset, dims = view.dataset, view.raster.dims
    coordinates: dict[str, Any] = {"band": ["red", "green", "blue", "alpha"]}
    for dim, index in zip(dims, thinned.indices, strict=True):
        coordinates[dim] = dataset.variables[dim][index]
    if GRID_MAPPING in dataset.variables:
        coordinates[GRID_MAPPING] = dataset.variables[GRID_MAPPING]
    picture = xr.Dataset({field.name: ((*dims, "band"), rgba, attributes)}, coordinates)
    return georeferenced(picture)[field.name]


def _step(field: Field, sizes: list[int], reads: int | None) -> int:
    """Thin until the sample suits a screen and memory, and takes at most `reads` chunks."""
    if reads is None:
        stored = field.array.location if isinstance(field, StoredField) else None
        reads = _LOCAL_READS if isinstance(stored, LocalLocation | None) else _REMOTE_READS
    if reads < 1:
        raise SettingsError(f"reads must be 1 or more, but is {reads}.")
    extents = [field.chunk_extent(dim) for dim in field.places]
    step = math.ceil(max(sizes) / (_MAX_SIDE if len(sizes) == 2 else _MAX_ROWS))

    def count(*at_least: int) -> int:
        pairs = zip(sizes, at_least or [1] * len(sizes), strict=True)
        return math.prod(-(-size // max(step, extent)) for size, extent in pairs)

    while count() > 1 and (count() * field.width > _MAX_VALUES or count(*extents) > reads):
        step += 1 + step // 20
    return step


def _principal_axes(vectors: Floats) -> tuple[Floats, Floats, list[float]]:
    mean = vectors.mean(axis=0)
    centred = vectors - mean
    # Subspace iteration finds the leading directions alone, however many features there are.
    basis = np.random.default_rng(0).normal(size=(centred.shape[1], 32))
    for _ in range(6):
        basis = np.linalg.qr(centred.T @ (centred @ basis)).Q
    squares, rotation = np.linalg.eigh((reduced := centred @ basis).T @ reduced)
    squares, axes = squares[:-4:-1], basis @ rotation[:, :-4:-1]
    # An axis may point either way. Settling that keeps the colours the same from run to run.
    axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    total = max(float(np.vdot(centred, centred)), np.finfo(np.float64).tiny)
    return mean, axes, (np.maximum(squares, 0) / total).tolist()
