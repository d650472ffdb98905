"""Several stores as one Dataset: their rows in order, or their variables side by side."""

import json
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import xarray as xr

from geobatch.encoders.recipes import to_recipe
from geobatch.errors import InputError
from geobatch.io import Location
from geobatch.places.georeference import GRID_MAPPING
from geobatch.query.direct import StackedArray
from geobatch.query.opening import with_positions
from geobatch.query.origin import Origin
from geobatch.query.view import View
from geobatch.readers.columns import frame_index
from geobatch.readers.crs import same_crs
from geobatch.readers.rasters.geotiff import BANDS
from geobatch.readers.rasters.lazy import Variable

_ENTITIES = "geobatch:entities"
_OF_ONE_STORE = ("geobatch:fingerprint", "geobatch:version", "geobatch:format_version", "geoemb:")
_KINDS = {"b": "numbers", "i": "numbers", "u": "numbers", "f": "numbers", "M": "times"}


@dataclass(frozen=True)
class _Part:
    label: str
    dataset: xr.Dataset
    origin: Origin

    @cached_property
    def view(self) -> View:
        return View(self.dataset)

    @cached_property
    def features(self) -> frozenset[str]:
        """What its job encoded, or else its maps or vectors."""
        fields = self.view.numeric_names
        own = (name for name in fields if self.dataset.variables[name].ndim > 1)
        return frozenset(self.origin.features or own)

    def renamed(self, names: dict[str, str]) -> "_Part":
        if not (names := {old: new for old, new in names.items() if old != new}):
            return self
        dataset, origin = self.dataset.rename(names), self.origin
        arrays = {
            names.get(name, name): array.renamed(names) for name, array in origin.arrays.items()
        }
        stores = {name: own for name, own in origin.stores.items() if name not in names}
        return _Part(self.label, dataset, Origin(dataset, arrays, stores, origin.features))


def join(locations: Sequence[Location], datasets: Sequence[xr.Dataset]) -> xr.Dataset:
    """Stores with the same features follow one another, and such runs are put side by side."""
    runs: dict[frozenset[str], list[_Part]] = {}
    for number, (location, dataset) in enumerate(zip(locations, datasets, strict=True)):
        if location.resolved().url in (other.resolved().url for other in locations[:number]):
            raise InputError(f"{location} is listed twice. Give each store once.")
        origin = Origin.of(dataset)
        assert origin
        part = _Part(str(location), dataset.drop_vars(_positions(dataset)), origin)
        if (
            BANDS in dataset and sum(BANDS in one for one in datasets) > 1
        ):  # every GeoTIFF calls its variable this
            stem = PurePosixPath(location.name).stem
            part = part.renamed({BANDS: stem, "band": f"{stem}_band"})
        runs.setdefault(part.features, []).append(part)
    stacked = sorted(map(_by_rows, runs.values()), key=lambda part: not part.view.members)
    whole = reduce(_side_by_side, stacked)
    about = whole.dataset.attrs.items()
    opened = with_positions(whole.dataset).copy()
    opened.attrs = {key: value for key, value in about if not str(key).startswith(_OF_ONE_STORE)}
    opened.encoding = {}
    return Origin(opened, whole.origin.arrays, whole.origin.stores, whole.origin.features).dataset()


def _positions(dataset: xr.Dataset) -> list[str]:
    return [dim for dim in ("entity", "category") if _ENTITIES in dataset.attrs and dim in dataset]


def _refusal(one: _Part, other: _Part, how: str, reason: str) -> InputError:
    return InputError(f"{one.label} and {other.label} cannot be joined {how}: {reason}")


def _equal(one: Any, other: Any) -> bool:
    return bool(one.equals(other))


def _listed(names: Iterable[Hashable]) -> str:
    return f"{', '.join(sorted(map(str, names))):.200}"


def _by_rows(parts: list[_Part]) -> _Part:
    first = parts[0]
    if len(parts) == 1:
        return first
    for other in parts[1:]:
        if reason := _why_not_by_rows(first, other):
            raise _refusal(first, other, "by rows", reason)
    dims = (*first.view.places, *(["entity"] if first.view.members else []))
    variables = {}
    for name in dict.fromkeys(name for part in parts for name in part.dataset.variables):
        model = next(part for part in parts if name in part.dataset.variables)
        own = model.dataset.variables[name]
        if not (along := [dim for dim in own.dims if dim in dims]):
            for other in (
                part for part in parts if not _equal(own, part.dataset.variables.get(name))
            ):
                raise _refusal(model, other, "by rows", f"their {name} differs.")
            variables[name] = own
        else:
            variables[name] = _stacked(parts, model, str(name), str(along[0]))
    dataset = xr.Dataset(variables, attrs=first.dataset.attrs)
    dataset = dataset.set_coords({name for part in parts for name in part.dataset.coords})
    if _ENTITIES in dataset.attrs:
        dataset.attrs[_ENTITIES] = dataset.sizes["entity"]
    arrays, stores = {}, {}
    shifted = (first.view.members or ())[:1]
    for name in dict.fromkeys([*first.origin.stores, *first.origin.arrays]):
        if (
            name in shifted
            or name not in dataset.variables
            or not {*dataset.variables[name].dims[:1]} & {*dims}
        ):
            continue
        found = [part.origin.arrays.get(name) for part in parts]
        if all(array and array.dtype == dataset.variables[name].dtype for array in found):
            arrays[name] = StackedArray([array for array in found if array])
        if all(name in part.origin.stores for part in parts):
            stores[name] = [store for part in parts for store in part.origin.stores[name]]
    label = " + ".join(part.label for part in parts)
    return _Part(f"{label:.300}", dataset, Origin(dataset, arrays, stores, first.origin.features))


def _why_not_by_rows(one: _Part, other: _Part) -> str | None:
    if one.view.is_raster or other.view.is_raster:
        return (
            f"both hold {_listed(one.features)}, and a raster has no rows to follow another's. "
            "Give the features other names, or combine the Datasets with xarray."
        )
    if (one.view.places, one.view.members) != (other.view.places, other.view.members):
        return f"one has {one.view.places[0]}s, and the other {other.view.places[0]}s."
    if bool(one.origin.features) != bool(other.origin.features):
        return "only one of them says which encoder made its vectors."
    for name in one.origin.features:
        if difference := _encoder_difference(one.origin, other.origin, name):
            return (
                f"their encoders of {name} differ in {difference}, so equal values would not mean "
                "the same. Encode the later rows with the first store's, which "
                "geobatch.open(first).geobatch.encoders() gives."
            )
    for name in sorted(one.features):
        widths = [part.dataset.variables[name].shape[1:] for part in (one, other)]
        if widths[0] != widths[1]:
            return (
                f"{name} has {widths[0][0]:,} features in one, and {widths[1][0]:,} in the other."
            )
    if one.dataset.attrs.get("geobatch:tile_size") != other.dataset.attrs.get("geobatch:tile_size"):
        return "their tiles differ in size."
    return None


def _encoder_difference(one: Origin, other: Origin, name: str) -> str | None:
    origins = one, other
    mine, theirs = (origin.features[name].manifest["features"][name] for origin in origins)
    if mine == theirs:
        return None
    if (mine["encoder"], mine.get("revision")) == (theirs["encoder"], theirs.get("revision")):
        # An older store does not list the options that have been added since.
        mine, theirs = (to_recipe(origin.encoder(name)) for origin in origins)
        for recipe in (mine, theirs):
            # The same points are the first table's own rows, and not those of a later one.
            if isinstance(content := recipe.get("content"), dict):
                content.pop("is_own_table", None)
    for key in dict.fromkeys(["encoder", "revision", *mine, *theirs]):
        if mine.get(key) != theirs.get(key):
            shown = [json.dumps(recipe.get(key)) for recipe in (mine, theirs)]
            if "$array" in "".join(shown) or max(map(len, shown)) > 60:
                return f"what was fitted or loaded ({key})"
            return f"{'kind' if key == 'encoder' else key} ({shown[0]} and {shown[1]})"
    return None


def _stacked(parts: list[_Part], model: _Part, name: str, dim: str) -> Variable:
    """Put one variable's rows in order. A column's type may depend on the gaps that it has."""
    holders = [part for part in parts if name in part.dataset.variables]
    typed = [part for part in holders if not _is_empty(part.dataset.variables[name])] or holders
    like = typed[0].dataset.variables[name]
    pieces, entities = [], 0
    for part in parts:
        size, own = part.dataset.sizes[dim], part.dataset.variables.get(name)
        if own is None:
            own = _stand_in(model, part, name, dim)
        elif _is_empty(own) and like.dtype != object:
            gap = like.dtype.type("NaT", "s") if like.dtype.kind in "Mm" else np.float32("nan")
            own = xr.Variable((dim,), np.broadcast_to(gap, size)).chunk(own.chunksizes)
        elif _kind(own) != _kind(like) and not _is_empty(own):
            reason = (
                f"{name} holds {_kind(like)} in the first, and {_kind(own)} in the second. Read it "
                f"in the same way, as with text=[{name!r}], or leave it out of `keep`."
            )
            raise _refusal(typed[0], part, "by rows", reason)
        if part.view.members and name == part.view.members[0]:
            own, entities = own + entities, entities + part.dataset.sizes["entity"]
        pieces.append(own)
    joined: Variable = xr.Variable.concat(pieces, dim, combine_attrs="drop")  # type: ignore[no-untyped-call]
    for part in (*holders, *reversed(typed)):
        joined.attrs |= part.dataset.variables[name].attrs
    if len({part.dataset.variables[name].attrs.get("arrow_type") for part in typed}) > 1:
        joined.attrs["arrow_type"] = (
            str(joined.dtype) if joined.dtype.kind in "iuf" else like.attrs["arrow_type"]
        )
    return joined


def _stand_in(model: _Part, part: _Part, name: str, dim: str) -> Variable:
    """Return a variable that a store lacks only because it had no need of it."""
    size, variables = part.dataset.sizes[dim], model.dataset.variables
    if any(one.attrs.get("missing_flags") == name for one in variables.values()):
        [column] = (k for k, one in variables.items() if one.attrs.get("missing_flags") == name)
        if (own := part.dataset.variables.get(column)) is not None:
            gaps = own == "" if "missing_as" in own.attrs else own.isnull()
            return xr.Variable((dim,), gaps.data)
    is_input = variables[name].attrs.get("long_name", "").startswith("encoder input ")
    if is_input and variables[name].dtype.kind == "f":  # such as one that only fitting read
        return xr.Variable((dim,), np.broadcast_to(np.nan, size)).chunk()
    is_index = frame_index.levels(variables) == [name]
    if (
        is_index
        and frame_index.NAME not in variables[name].attrs
        and variables[name].dtype.kind == "i"
    ):
        return xr.Variable((dim,), np.arange(size)).chunk()  # a frame's default index is not kept
    reason = f"only the first has the column {name}. Give both jobs the same `keep`."
    raise _refusal(model, part, "by rows", reason)


def _is_empty(variable: Variable) -> bool:
    return bool(variable.attrs.get("arrow_type") == "null")


def _kind(variable: Variable) -> str:
    is_bytes = "binary" in str(variable.attrs.get("arrow_type"))
    others = "durations" if variable.dtype.kind == "m" else "bytes" if is_bytes else "text"
    return _KINDS.get(variable.dtype.kind, others)


def _side_by_side(one: _Part, other: _Part) -> _Part:
    def refuse(reason: str) -> InputError:
        return _refusal(one, other, "side by side", reason)

    if shared := one.features & other.features:
        raise InputError(
            f"{one.label} has the features {_listed(one.features)}, and {other.label} has "
            f"{_listed(other.features)}. To be joined by rows they must have the same ones, and to "
            f"be joined side by side they cannot share {_listed(shared)}."
        )
    if reason := _why_other_places(one.view, other.view):
        raise refuse(
            f"{reason} Their features differ too ({_listed(one.features)}, and "
            f"{_listed(other.features)}), so they cannot be joined by rows either."
        )
    first, places, features = one.dataset, one.view.places, one.features | other.features
    own = other.view.places if one.view.is_raster else other.view.kind.lonlat
    # A store of tile embeddings has each tile's position in a variable called tile.
    repeated = {*own, GRID_MAPPING, *places} & {*other.dataset.variables}
    other = _Part(other.label, other.dataset.drop_vars(repeated), other.origin).renamed(
        dict(zip(other.view.places, places, strict=True))
    )
    second = other.dataset
    for dim in (
        dim for dim in second.dims if first.sizes.get(dim, second.sizes[dim]) != second.sizes[dim]
    ):
        raise refuse(
            f"{dim} has {first.sizes[dim]:,} values in one, and {second.sizes[dim]:,} in the other."
        )
    both = [name for name in second.variables if name in first.variables]
    for name in both:
        if name in features or not _equal(first.variables[name], second.variables[name]):
            raise refuse(f"both have a variable {name}, and its values differ.")
    added = {
        name: variable.copy(deep=False)
        for name, variable in second.drop_vars(both).variables.items()
    }
    for variable in added.values() if one.view.is_raster else ():
        variable.attrs = {
            k: v for k, v in variable.attrs.items() if not str(k).startswith("spatial:")
        }
    dataset = first.assign(added).set_coords({*second.coords} - {*both})
    a, b = one.origin, other.origin
    arrays = {name: array for name, array in b.arrays.items() if name in added} | {**a.arrays}
    stores = {**a.stores} | {name: own for name, own in b.stores.items() if name in added}
    return _Part(one.label, dataset, Origin(dataset, arrays, stores, {**a.features, **b.features}))


def _why_other_places(one: View, other: View) -> str | None:
    if one.is_raster != other.is_raster:
        return "one is a raster, and the other a list of places. Sample the raster at those places."
    if one.is_raster:
        a, b = one.raster, other.raster
        if not same_crs(a.crs, b.crs):
            return f"one is in the CRS {a.crs:.60}, and the other in {b.crs:.60}."
        if a.shape != b.shape:
            return "one has {:,} × {:,} cells, and the other {:,} × {:,}.".format(
                *a.shape, *b.shape
            )
        for mine, theirs in ((a.y, b.y), (a.x, b.x)):
            ends = mine.edges[[0, -1]], theirs.edges[[0, -1]]
            if np.abs(ends[0] - ends[1]).max() > abs(mine.step) / 100:
                spans = ("from {:.10g} to {:.10g}".format(*pair) for pair in ends)
                return "{} runs {} in one, and {} in the other.".format(mine.dim, *spans)
        return None
    counts = [view.dataset.sizes[view.places[0]] for view in (one, other)]
    if counts[0] != counts[1]:
        return f"one has {counts[0]:,} {one.places[0]}s, and the other {counts[1]:,}."
    apart: Any = False
    for names in zip(one.kind.lonlat, other.kind.lonlat, strict=True):
        mine, theirs = (
            view.dataset.variables[n].data for view, n in zip((one, other), names, strict=True)
        )
        apart = apart | ((mine != theirs) & ~(np.isnan(mine) & np.isnan(theirs)))
    if counts[0] and apart.any():
        return f"{one.places[0]} {int(apart.argmax()):,} lies at another place in each."
    return None
