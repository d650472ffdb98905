"""The stages in order: read the inputs, cut them into pieces, and gather each tile's pieces."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from geobatch.coordinates import ordered
from geobatch.errors import InputError, SettingsError
from geobatch.places.tiling.cutting import Cutter, Portion, ranges_of
from geobatch.places.tiling.gathering import Coverage, Gatherer
from geobatch.places.tiling.lattice import TileLattice
from geobatch.places.tiling.reading import (
    LAND_AREA,
    MOST_CLASSES,
    Contents,
    MapFile,
    MapReader,
    map_files,
)
from geobatch.places.tiling.settings import TileSettings
from geobatch.readers.formats import natural
from geobatch.readers.osm.rules import Classes, read_classes
from geobatch.readers.spill import BATCH_BYTES
from geobatch.workspace import Workspace

# Every gathering task may read from every file of pieces. So tasks stay few while the input is
# small enough, and then grow to these limits, which bound their memory.
_TASKS = 32
_MOST_PARTS = 3
_RANGE_BYTES = (8 * 2**20, 32 * 2**20)


@dataclass(frozen=True)
class Partition:
    """What the scratch folder holds: a file of entities and one of tiles for each range."""

    class_names: list[str]
    entities: list[int]
    tiles: list[int]
    id_bytes: int
    geometry_bytes: int
    has_osm: bool
    summary: dict[str, Any]


def partition(settings: TileSettings, classes: Classes, workspace: Workspace) -> Partition:
    sources = map_files(settings, workspace)
    _refuse_unused_settings(settings, classes, [one for one in sources if not one.is_land])
    options = settings.options | ({"layer": settings.layer} if settings.layer else {})
    reader = MapReader(
        workspace.folder,
        classes,
        settings.class_column,
        settings.id_column,
        options,
        settings.land_options,
    )
    lattice = TileLattice(settings.tile_size, settings.stride or settings.tile_size, settings.crs)
    bounds, min_entities = settings.bounds, settings.min_entities
    receipts = workspace.map("reading", reader, sources)
    inputs = {one: Contents(**found) for one, found in zip(sources, receipts, strict=True)}
    shore = {one: inputs.pop(one) for one in sources if one.is_land}
    _check_contents(inputs, shore)
    names, water, land = _classes(inputs, reader, has_land_polygons=bool(shore))

    cutter = Cutter(workspace.folder, lattice, bounds and ordered(bounds), list_blocks=bool(shore))
    cut = workspace.map("clipping", cutter, _portions(inputs, names))
    counts = _total(found["counts"] for found in [*receipts, *cut])
    files = {name: keys for found in cut for name, keys in found["files"].items()}
    if not files:
        raise _no_tiles(counts)
    if shore:
        blocks = sorted({block for found in cut for block in found["blocks"]})
        cutter = replace(cutter, list_blocks=False, blocks=blocks)
        for found in workspace.map("clipping land", cutter, _portions(shore, names)):
            files |= found["files"]

    coverage = [
        Coverage(one.number, one.is_osm, found.box and ordered(found.box), found.coastline)
        for one, found in inputs.items()
    ]
    gatherer = Gatherer(
        workspace.folder, lattice, coverage, min_entities, len(names), water, land, bool(shore)
    )
    size = np.clip(BATCH_BYTES * sum(map(len, files.values())) // _TASKS, *_RANGE_BYTES)
    ranges = ranges_of(files, int(size) // BATCH_BYTES)
    gathered = workspace.map("gathering", gatherer, list(enumerate(ranges)))
    counts += _total(found["counts"] for found in gathered)
    entities, tiles = ([found[key] for found in gathered] for key in ("entities", "tiles"))
    if not any(tiles):
        raise _no_tiles(counts)

    by_class = np.sum([found["classes"] for found in gathered], axis=0).tolist()
    summary: dict[str, Any] = {
        "shapes": sum(found.shapes for found in inputs.values()),
        "tiles": sum(tiles),
        "entities": sum(entities),
        "classes": dict(zip(names, by_class, strict=True)) if len(names) <= 50 else len(names),
    } | dict(sorted(counts.items()))
    coastal = [one.file.name for one, found in inputs.items() if found.coastline]
    if coastal and land is not None and not shore:
        summary["no land"] = (
            f"there is coastline in {', '.join(coastal)}, so those tiles have no land entities. "
            "To get them, give land polygons as `land`"
        )
    elif shore and not by_class[land or 0]:
        summary["no land"] = "the land polygons meet none of the tiles"
    sizes = np.sum([found["bytes"] for found in gathered], axis=0) // sum(entities) + 1
    has_osm = any(one.is_osm for one in inputs)
    return Partition(names, entities, tiles, int(sizes[0]), int(sizes[1]), has_osm, summary)


def _refuse_unused_settings(settings: TileSettings, classes: Classes, maps: list[MapFile]) -> None:
    for_layers = ("class_column", "id_column", "layer", "options")
    given = [name for name in for_layers if getattr(settings, name)]
    if given and all(one.is_osm for one in maps):
        raise SettingsError(
            f"{given[0]} is only for vector layers. Leave it out: a rule file in classes decides "
            "an extract's classes."
        )
    if not any(one.is_osm for one in maps) and classes != read_classes(None):
        raise SettingsError(
            "classes is only for OpenStreetMap extracts. Leave it out: class_column gives a "
            "layer's classes."
        )


def _check_contents(inputs: dict[MapFile, Contents], shore: dict[MapFile, Contents]) -> None:
    for one, found in shore.items():
        if not found.shapes:
            raise InputError(f"{one.file} has no land polygons.")
    if any(found.shapes for found in inputs.values()):
        return
    first = next(iter(inputs))
    where = f"any of the {len(inputs)} inputs" if len(inputs) > 1 else first.file.name
    if counts := _total(found.counts for found in inputs.values()):
        raise _no_tiles(counts)
    if first.is_osm:
        raise InputError(
            f"Nothing in {where} matches a class rule. Check the rule file's tags, and that the "
            "extract was not filtered down to other objects."
        )
    raise InputError(f"There are no shapes in {where}.")


def _classes(
    inputs: dict[MapFile, Contents], reader: MapReader, *, has_land_polygons: bool
) -> tuple[list[str], list[int], int | None]:
    """Return the store's class names, the labels of water, and that of land."""
    ruled = reader.classes if any(one.is_osm for one in inputs) else {}
    others = {name for found in inputs.values() for name in found.classes} - set(ruled)
    names = [*ruled, *sorted(others, key=natural)]
    if len(names) > MOST_CLASSES:
        raise InputError(
            f"The inputs have over {MOST_CLASSES:,} classes. Use another class_column."
        )
    roles = {name: value.role for name, value in reader.classes.items()}
    land = next((name for name, value in ruled.items() if value.role == "land"), None)
    if has_land_polygons and land is None:
        land = "land"
        names += [] if land in names else [land]
    water = [label for label, name in enumerate(names) if roles.get(name) == "water"]
    return names, water, None if land is None else names.index(land)


def _portions(inputs: dict[MapFile, Contents], names: list[str]) -> list[Portion]:
    labels = {name: label for label, name in enumerate(names)}
    step = int(np.clip(sum(found.parts for found in inputs.values()) // _TASKS, 1, _MOST_PARTS))
    return [
        Portion(
            one,
            found.crs,
            range(first, min(first + step, found.parts)),
            (LAND_AREA,) if one.is_land else tuple(labels[name] for name in found.classes),
        )
        for one, found in inputs.items()
        for first in range(0, found.parts, step)
    ]


def _total(counts: Iterable[dict[str, int]]) -> Counter[str]:
    return sum(map(Counter, counts), Counter())


def _no_tiles(counts: Counter[str]) -> InputError:
    lost = (
        f"{count:,} {reason.removeprefix('dropped: ')}"
        for reason, count in counts.items()
        if reason.startswith("dropped")
    )
    return InputError(
        f"No tile is left. Dropped: {'; '.join(lost)}. Check the input, bounds and min_entities."
    )
