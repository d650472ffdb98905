"""Format 1 as today's format. No other code knows the old form, and no old store is rewritten."""

from collections.abc import Mapping
from typing import Any

from geobatch.io import Location
from geobatch.io.location import NO_VERSION
from geobatch.store.documents import read_json
from geobatch.store.metadata import MANIFEST, RECIPE, Root, job_folder


def manifest_file(folder: Location) -> Location:
    """Return where the job in this folder has its manifest, or will write it."""
    file, earlier = folder / MANIFEST, folder / "plan.json"
    return earlier if not file.stat() and earlier.stat() else file


def replacement_left_behind(target: Location) -> tuple[Location, str] | None:
    """Find the unfinished replacement that format 1 built beside a store, and its build.

    A user's own store may have the same name, so the name alone does not tell.
    """
    store = target.at(f"{target.url}.partial")
    if not (root := Root.read(store)):
        return None
    folder = job_folder(store, root.fingerprint)
    if not ((folder / "work").children() and (folder / RECIPE).stat()):
        return None
    return (store, root.fingerprint) if read_json(folder / RECIPE)["format_version"] == 1 else None


def upgrade(document: dict[str, Any]) -> dict[str, Any]:
    """Return a recipe or a manifest in today's form. It keeps its `format_version`."""
    if document.get("format_version", 1) > 1:
        return document
    return _recipe(document) if "job" in document else _manifest(document)


def _recipe(recipe: dict[str, Any]) -> dict[str, Any]:
    inputs = {
        url: file | {"version": None} if file["version"] == NO_VERSION else file
        for url, file in recipe["inputs"].items()
    }
    settings = dict(recipe["settings"])
    if recipe["job"] == "table":  # `crs` used to win over whatever the data declared
        settings["override_crs"] = bool(settings.get("crs"))
    elif recipe["job"] == "tiles":
        settings["path"] = [
            {"data_frame": item["digest"]} if isinstance(item, dict) else item
            for item in settings["path"]
        ]
    elif isinstance(mask := settings.get("mask"), dict):  # it used to keep its heights
        import shapely

        flat = shapely.force_2d(shapely.from_wkb(mask["hex_wkb"]))
        settings["mask"] = mask | {"hex_wkb": flat.wkb_hex}
    return recipe | {"revision": 1, "code": {}, "inputs": inputs, "settings": settings}


def _manifest(plan: Mapping[str, Any]) -> dict[str, Any]:
    layout = plan["layout"]
    return {
        "format_version": 1,
        "layout": {"attributes": layout["attributes"], "groups": layout["sweeps"]},
        "places": _places(plan),
        "features": plan["features"],
        "lattices": {},
        "summary": plan["summary"],
    }


def _places(plan: Mapping[str, Any]) -> dict[str, Any]:
    if grid := plan.get("grid"):
        step = grid["resolution"]
        return {
            "kind": "grid",
            "transform": [step, 0.0, grid["west"], 0.0, -step, grid["north"]],
            **{key: grid[key] for key in ("crs", "height", "width")},
            **{key: plan[key] for key in ("mask", "mask_buffer")},
        }
    if table := plan.get("table"):
        return {"kind": "table", "rows": sum(table["parts"].values()), "columns": table["inputs"]}
    attributes = plan["layout"]["attributes"]
    return {
        "kind": "tiles",
        "entities": sum(plan["entities"]),
        "tiles": sum(plan["tiles"]),
        "class_names": plan["class_names"],
        "tile_size": attributes["geobatch:tile_size"],
        "stride": attributes["geobatch:stride"],
        "resolution": plan["features"]["mpp"]["resolution"],
    }
