"""Streams an extract's classed objects to standard output. It runs as a process of its own.

osmium holds the GIL, and maps its index of nodes into memory. In a Dask worker the first would
stall every other task, and the second would count against the memory limit.

The file is read three times, so that its order never matters: for nodes and relations, for the
relations' ways, and for tagged ways. What must be kept in between goes on the disk.
"""

import json
import pickle
import sqlite3
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import osmium
from osmium.filter import IdFilter, KeyFilter, TagFilter
from osmium.osm import NODE, RELATION, WAY

from geobatch.readers.osm import wkb
from geobatch.readers.osm.matching import Matcher
from geobatch.readers.osm.xml_files import bzip2_to_gzip, survey

Row = tuple[int, str, bool, bytes, bytes | None]
"""Label, id, whether part of it is missing, WKB, and for a relation the WKB of its inner rings."""

_BATCH_BYTES = 2**21
_ROW_BYTES = 100
_HISTORY_SAMPLE = 10**5
_ALL_NODES = osmium.geom.use_nodes.ALL
_NEAR_BOX = 0.003
"""Degrees: about a city block, which is how far apart the nodes of an area's way can be."""
_FROM_WAYS = -2
"""The label of a multipolygon in the style used until 2017, whose tags are on its outer ways."""
_NEUTRAL_KEYS = {"type", "name", "source", "created_by", "note", "fixme", "FIXME"}
"""OpenStreetMap tag keys that say nothing about what an object is."""
_TABLES = """
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    CREATE TABLE members (relation, label, way, inner, PRIMARY KEY (relation, way)) WITHOUT ROWID;
    CREATE TABLE ways (id INTEGER PRIMARY KEY, first, last, vertices, partial, label);
"""


class Scan:
    def __init__(self, path: str, file_format: str, classes: Any, folder: str) -> None:
        if file_format == "osm.bz2":
            path, file_format = bzip2_to_gzip(path, folder), "osm.gz"
        self.file = osmium.io.File(path, file_format)
        self.points = Matcher(classes, "point")
        self.ways = Matcher(classes, "polygon", "line")
        self.lines = Matcher(classes, "line")
        self.areas = Matcher(classes, "polygon")
        self.index = osmium.index.create_map(f"sparse_file_array,{Path(folder, 'nodes')}")
        with suppress(PermissionError):  # where an open file can be removed, no kill leaves it
            Path(folder, "nodes").unlink()
        self.locations = osmium.NodeLocationsForWays(self.index)
        self.locations.ignore_errors()
        self.database = sqlite3.connect("")  # a temporary file
        self.database.executescript(_TABLES)
        self.factory = osmium.geom.WKBFactory()
        with osmium.io.Reader(self.file, osmium.osm.NOTHING) as reader:
            self.header = reader.header()
        self.is_xml = file_format != "pbf"
        self.deleted = survey(path, gzipped=file_format == "osm.gz") if self.is_xml else set()
        self.locations.apply_nodes_to_ways = not self._ways_have_locations()
        box = self.header.box()
        # JOSM declares a box for each download, and osmium gives only the first.
        declared = box.valid() and box.size() > 0 and self.header.get("generator") != "JOSM"
        corners = (box.bottom_left, box.top_right) if declared else ()
        self.box = [value for corner in corners for value in (corner.lon, corner.lat)] or None
        self.new_nodes: dict[int, bytes] | None = None
        self.superseded: set[tuple[int, int]] = set()
        """Ways, with their label, that only repeat the tags of their multipolygon."""
        self.counts = Counter({"dropped: objects deleted in an editor": len(self.deleted)})
        self.coastline = False

    def rows(self) -> Iterator[Row]:
        if self.header.has_multiple_object_versions or (self.is_xml and self._has_history()):
            raise ValueError("it is a history or change file, not a map at one time")
        yield from self._nodes_and_members()
        self._keep_member_ways()
        yield from self._multipolygons()
        yield from self._tagged_ways()

    def findings(self) -> dict[str, Any]:
        return {"coastline": self.coastline, "counts": dict(+self.counts)}

    def _read(self, entities: Any, *handlers: Any) -> Iterator[Any]:
        with osmium.io.Reader(self.file, entities) as reader:
            items: Iterator[Any] = osmium.OsmFileIterator(reader, *handlers)
            if self.deleted:
                items = (item for item in items if (item.type_str(), item.id) not in self.deleted)
            yield from items

    def _ways_have_locations(self) -> bool:
        """`osmium add-locations-to-ways` and Overpass's `out geom` leave the nodes out."""
        if not self.is_xml:
            features = (self.header.get(f"pbf_optional_feature_{n}") for n in range(8))
            return "LocationsOnWays" in features
        lists = (way.nodes for way in self._read(WAY) if len(way.nodes))
        return all(any(node.location.valid() for node in nodes) for nodes in lists)

    def _has_history(self) -> bool:
        """XML has no flag for it, but gives an object's versions one after another."""
        before = None
        for item in islice(self._read(NODE | WAY), _HISTORY_SAMPLE):
            now = item.type_str(), item.id, item.version
            if not item.visible or (before and before[:2] == now[:2] and before != now):
                return True
            before = now
        return False

    def _nodes_and_members(self) -> Iterator[Row]:
        tagged = KeyFilter(*self.points.required_keys or [""])
        tagged.enable_for(NODE)
        areas = TagFilter(("type", "multipolygon"), ("type", "boundary"))
        areas.enable_for(RELATION)
        for item in self._read(NODE | RELATION, self.locations, tagged, areas):
            if item.is_relation():
                self._keep_members(item)
            elif (label := self.points.match(item.tags)[0]) >= 0:
                if (place := item.location).valid():
                    yield label, f"node/{item.id}", False, wkb.point(place.lon, place.lat), None
                else:
                    self.counts["dropped: nodes without a position"] += 1

    def _keep_members(self, relation: Any) -> None:
        label = self.areas.match(relation.tags)[0]
        if label < 0:
            if len(relation.tags) > 3 or any(tag.k not in _NEUTRAL_KEYS for tag in relation.tags):
                return
            label = _FROM_WAYS
        number = relation.id
        members = [
            (number, label, member.ref, member.role == "inner")
            for member in relation.members
            if member.type == "w" and member.role in ("outer", "inner", "")
        ]
        self.database.executemany("INSERT OR IGNORE INTO members VALUES (?, ?, ?, ?)", members)
        if not members and label >= 0:
            self.counts["dropped: multipolygons without a closed outer ring"] += 1

    def _keep_member_ways(self) -> None:
        [(lowest,)] = self.database.execute("SELECT min(way) FROM members")
        if lowest is None:
            return
        wanted = (way for (way,) in self.database.execute("SELECT way FROM members"))
        filters = [IdFilter(wanted)] if lowest >= 0 else []  # it takes no negative id
        for way in self._read(WAY, *filters, self.locations):
            if len(nodes := way.nodes):
                runs, partial = self._runs(way)
                label = self.areas.match(way.tags)[0]
                row = way.id, nodes[0].ref, nodes[len(nodes) - 1].ref, b"".join(runs), partial
                self.database.execute(
                    "INSERT OR REPLACE INTO ways VALUES (?, ?, ?, ?, ?, ?)", (*row, label)
                )

    def _multipolygons(self) -> Iterator[Row]:
        joined = self.database.execute(
            "SELECT relation, members.label, way, ways.label, partial, first, last, vertices, inner"
            " FROM members LEFT JOIN ways ON way = id ORDER BY relation, way"
        )
        for (relation, label), group in groupby(joined, key=lambda row: row[:2]):
            listed: list[Any] = [(*row[2:5], wkb.Member(*row[5:])) for row in group]
            present = [row for row in listed if row[3].vertices is not None]
            old_style = label == _FROM_WAYS
            if old_style:
                labels = {own for _, own, _, member in present if not member.inner}
                if (label := labels.pop() if len(labels) == 1 else -1) < 0:
                    continue
            outers, inners, whole = wkb.join_rings([member for *_, member in present])
            if not outers:
                self.counts["dropped: multipolygons without a closed outer ring"] += 1
                continue
            self.superseded.update(
                (way, label)
                for way, own, _, member in present
                if own == label and (old_style or not member.inner)
            )
            partial = not whole or len(present) < len(listed) or any(row[2] for row in present)
            self.counts["repaired: multipolygons with missing ways or nodes"] += partial
            outer, inner = map(wkb.multipolygon, (outers, inners))
            yield label, f"relation/{relation}", partial, outer, inner

    def _tagged_ways(self) -> Iterator[Row]:
        match = self.ways.match
        for way in self._read(WAY, KeyFilter("natural", *self.ways.required_keys), self.locations):
            label, shape, coastline = match(way.tags)
            self.coastline |= coastline
            if label < 0 or (shape == "polygon" and (way.id, label) in self.superseded):
                continue
            runs, partial = self._runs(way)
            if shape == "polygon" and runs and not way.is_closed():
                if (as_line := self.lines.match(way.tags)[0]) >= 0:
                    label, shape = as_line, "line"
                elif partial or self._ends_at_box(way):
                    partial = True
                else:
                    self.counts["dropped: areas whose way is not closed"] += 1
                    continue
            # A line stops at a gap. A ring can only be closed across it.
            built = wkb.lines(runs) if shape == "line" else wkb.polygon(b"".join(runs))
            if built is None:
                self.counts["dropped: ways with too few nodes in the extract"] += 1
                continue
            if partial:
                self.counts["repaired: ways with missing nodes"] += 1
            yield label, f"way/{way.id}", partial, built, None

    def _ends_at_box(self, way: Any) -> bool:
        """Some tools cut a way by leaving the outside nodes off its list, which opens a ring."""
        if not self.box:
            return False
        west, south, east, north = self.box
        ends = (end.location for end in (way.nodes[0], way.nodes[len(way.nodes) - 1]))
        return all(
            end.valid()
            and min(end.lon - west, east - end.lon, end.lat - south, north - end.lat) < _NEAR_BOX
            for end in ends
        )

    def _runs(self, way: Any) -> tuple[list[bytes], bool]:
        """Return the stretches between the way's missing nodes, and whether it has any."""
        try:
            # Not the default, UNIQUE, which skips missing nodes at the start without a word.
            line = self.factory.create_linestring(way, _ALL_NODES)
            return [bytes.fromhex(line)[wkb.LINE_HEAD :]], False
        except osmium.InvalidLocationError, RuntimeError:
            vertices = [self._vertex(node) for node in way.nodes]
        stretches = (run for found, run in groupby(vertices, key=bool) if found)
        runs = [b"".join(vertex for vertex, _ in groupby(run)) for run in stretches]
        return runs, not all(vertices)

    def _vertex(self, node: Any) -> bytes:
        if node.location.valid():
            return wkb.pack_vertex(node.lon, node.lat)
        if node.ref >= 0:
            return b""
        # Editors and converters number new objects below zero, which osmium's index leaves out.
        if self.new_nodes is None:
            self.new_nodes = {
                new.id: wkb.pack_vertex(new.lon, new.lat)
                for new in self._read(NODE)
                if new.id < 0 and new.location.valid()
            }
        return self.new_nodes.get(node.ref, b"")


def main() -> None:
    """Read `Scan`'s arguments as JSON. Write the box, lists of rows, and findings or a fault."""
    out = sys.stdout.buffer
    batch, size = [], 0
    try:
        scan = Scan(**json.load(sys.stdin))
        pickle.dump(scan.box, out)
        for row in scan.rows():
            batch.append(row)
            size += len(row[3]) + _ROW_BYTES
            if size > _BATCH_BYTES:
                pickle.dump(batch, out)
                batch, size = [], 0
    except (RuntimeError, ValueError, osmium.InvalidLocationError) as error:
        pickle.dump({"fault": str(error)}, out)
    else:
        pickle.dump(batch, out)
        pickle.dump(scan.findings(), out)


if __name__ == "__main__":
    main()
