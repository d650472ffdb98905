"""A store's encoders as one transformer, which reads a frame as their table job read its input."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from geobatch import interop
from geobatch.encoders import Encoder
from geobatch.errors import SettingsError
from geobatch.readers.options import TableOptions
from geobatch.readers.table.frames import FRAME_OPTIONS, PLACE_OPTIONS
from geobatch.readers.table.summary import SIGNED, coordinate_columns
from geobatch.store.reading import Store

if TYPE_CHECKING:
    from geobatch.interop import FeatureTransformer


def transformer(
    encoders: Mapping[str, Encoder], stores: Mapping[str, Store], given: Mapping[str, Any]
) -> "FeatureTransformer":
    # Other columns, or another CRS, have nothing to do with the job's.
    is_placed = not given.keys().isdisjoint({"lon", "lat", "geometry"})
    options: dict[str, Any] = {}
    columns: dict[str, Any] = {}
    signed = False
    for name, encoder in encoders.items():
        if stores[name].recipe["job"] != "table":
            continue
        own = _job_options(stores[name])
        named = own.pop("columns", {})
        named |= {need: need for need in encoder.inputs if need in encoders and need not in named}
        replaced = {*given, *PLACE_OPTIONS * is_placed}
        _merge(options, {key: one for key, one in own.items() if key not in replaced})
        wanted = {*encoder.inputs} - {*(given.get("columns") or ())}
        _merge(columns, {need: one for need, one in named.items() if need in wanted})
        signed |= SIGNED in stores[name].manifest["summary"] and "lon" in encoder.inputs
    options |= {**given, "columns": columns | dict(given.get("columns") or {})}
    return interop.FeatureTransformer.of_fitted(encoders, options, int(signed and not is_placed))


def _job_options(store: Store) -> dict[str, Any]:
    # `override_crs` was about one wrongly labelled file, and must not silence the next frame.
    kept = set(FRAME_OPTIONS) - {"override_crs"}
    settings = {key: one for key, one in store.recipe["settings"].items() if key in kept}
    options = TableOptions(**settings).model_dump(exclude_defaults=True)
    if options.keys() & set(PLACE_OPTIONS):
        # By their names, so that the CRS is never applied to other columns.
        found = coordinate_columns(store.manifest["summary"])
        keys = {1: ["geometry"], 2: ["lon", "lat"]}.get(len(found), [])
        options |= zip(keys, found, strict=False)
    return options


def _merge(options: dict[str, Any], more: Mapping[str, Any]) -> None:
    for key, value in more.items():
        if options.setdefault(key, value) != value:
            raise SettingsError(
                f"The stores' jobs differ in their {key}. Give it to transformer()."
            )
        names = value if isinstance(value, tuple) else [value]
        if any(isinstance(name, str) and name.isdecimal() for name in names):
            raise SettingsError(
                f"The job took its {key} from a position in a file, which says nothing of a frame. "
                "Give the column's name to transformer()."
            )
