"""An extract as batches of classed shapes in longitude and latitude."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import shapely

from geobatch.coordinates import WGS84
from geobatch.errors import InputError, ResourceError
from geobatch.geometry.antimeridian import shifted, unwrapped
from geobatch.geometry.flat import Wkb
from geobatch.geometry.repair import repair, simple_parts
from geobatch.io import Location
from geobatch.readers.osm.rules import FORMATS, Classes


class Extract:
    """Iterate over it for tables of `label`, `source_id`, `partial` and `geometry`."""

    def __init__(self, file: Location, classes: Classes) -> None:
        self.file = file
        self.classes = classes
        self.findings: dict[str, Any] = {}
        """Once it is read: its declared `box`, whether it has `coastline`, and `counts`."""

    def __iter__(self) -> Iterator[pa.Table]:
        shapes = beyond = 0
        with self._scan() as stream, suppress(EOFError, pickle.UnpicklingError):
            box = message = pickle.load(stream)
            while not isinstance(message, dict):
                if isinstance(message := pickle.load(stream), list) and message:
                    yield (table := _table(message))
                    shapes, beyond = shapes + len(table), beyond + _count_beyond(table, box)
            self.findings = message
        if fault := self.findings.get("fault"):
            raise InputError(
                f"{self.file} cannot be read as OpenStreetMap data: {fault}. "
                "If it is cut short or damaged, download it again."
            )
        # Merging files can leave the first one's box in the header, and osmium turns one across
        # the antimeridian inside out. A true box has only a few whole shapes beyond it.
        if beyond > max(100, shapes // 5):
            self.findings["counts"]["ignored: declared boxes that leave out much of the data"] = 1
        else:
            self.findings["box"] = box

    @contextmanager
    def _scan(self) -> Iterator[IO[bytes]]:
        [suffix] = (suffix for suffix in FORMATS if self.file.url.lower().endswith(suffix))
        rules = [value.model_dump()["rules"] for value in self.classes.values()]
        # It imports from where this process does, and not from the working folder.
        command = [sys.executable, "-P", "-m", "geobatch.readers.osm.scan"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        with self.file.as_path() as path, tempfile.TemporaryDirectory(prefix="geobatch-") as folder:
            request = {"path": str(path), "file_format": FORMATS[suffix], "classes": rules}
            log = Path(folder, "log")
            with (
                log.open("wb") as errors,
                subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    env=environment,
                ) as child,
            ):
                assert child.stdin
                assert child.stdout
                try:
                    with suppress(BrokenPipeError), child.stdin:
                        child.stdin.write(json.dumps(request | {"folder": folder}).encode())
                    yield child.stdout
                finally:
                    child.kill()
            if not self.findings:
                last = log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise ResourceError(
                    f"osmium stopped while reading {self.file} ({last or child.returncode}). It "
                    f"needs 16 bytes for each node in {tempfile.gettempdir()}, which TMPDIR moves."
                )


def _count_beyond(table: pa.Table, box: Sequence[float] | None) -> int:
    if box is None:
        return 0
    bounds = Wkb(table["geometry"].chunk(0)).flat.bounds()
    return int(((bounds[:, 2:] < box[:2]) | (bounds[:, :2] > box[2:])).any(axis=1).sum())


def _table(rows: list[Any]) -> pa.Table:
    labels, ids, partial, shapes, inners = map(list, zip(*rows, strict=True))
    for index in (index for index, rings in enumerate(inners) if rings):
        shapes[index] = _assemble(shapes[index], inners[index], partial[index]).wkb
    return pa.table(
        {
            "label": pa.array(labels, pa.int16()),
            "source_id": pa.array(ids, pa.large_string()),
            "partial": pa.array(partial, pa.bool_()),
            "geometry": pa.array(shapes, pa.large_binary()),
        }
    )


def _assemble(outer_rings: bytes, inner_rings: bytes, partial: bool) -> Any:
    """Return what lies inside an odd number of rings. Mappers' roles are often wrong."""
    outers, inners = (shapely.get_parts(shapely.from_wkb(x)) for x in (outer_rings, inner_rings))
    areas = np.concatenate([outers, inners])
    if np.ptp(shapely.total_bounds(areas)[::2]) > 180:
        # Rings can be compared only once they are all on the same side of the antimeridian.
        areas = unwrapped(areas, WGS84, "short")
        middles = shapely.bounds(areas)[:, ::2].mean(axis=1)
        areas[:] = list(
            map(shifted, areas, 360 * np.round((middles[0] - middles) / 360), strict=True)
        )
        outers, areas = areas[: len(outers)], simple_parts(areas)
    rings = shapely.get_exterior_ring(areas)
    if len(outers) == 1 and (area := shapely.polygons(rings[0], list(rings[1:]) or None)).is_valid:
        return area
    if (lines := shapely.multilinestrings(rings)).is_simple:
        area = shapely.build_area(lines)
    else:
        crossed = shapely.make_valid(shapely.multipolygons(shapely.polygons(rings)))
        area = repair(np.array([crossed]), dimensions=np.array([2]))[0]
    # An island whose lake is missing must not become a lake.
    return area & shapely.union_all(repair(outers)) if partial else area
