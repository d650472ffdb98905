"""Building WKB from runs of packed vertices, and joining a multipolygon's ways into rings."""

import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

pack_vertex = struct.Struct("<dd").pack
_head = struct.Struct("<BII").pack
_VERTEX = 16
LINE_HEAD = 9
"""The bytes of a line's WKB before its vertices."""


class Member(NamedTuple):
    first_node: int
    last_node: int
    vertices: bytes
    inner: bool


def point(lon: float, lat: float) -> bytes:
    return b"\x01\x01\x00\x00\x00" + pack_vertex(lon, lat)


def lines(runs: Sequence[bytes]) -> bytes | None:
    """Return the runs that have a length, as one shape."""
    if len(runs) == 1 and len(runs[0]) > _VERTEX:  # nearly always
        return _head(1, 2, len(runs[0]) // _VERTEX) + runs[0]
    parts = [_head(1, 2, len(run) // _VERTEX) + run for run in runs if len(run) > _VERTEX]
    if len(parts) > 1:
        return _head(1, 5, len(parts)) + b"".join(parts)
    return parts[0] if parts else None


def polygon(ring: bytes) -> bytes | None:
    """Return a polygon, closing its ring if an end is missing."""
    if ring[:_VERTEX] != ring[-_VERTEX:]:
        ring += ring[:_VERTEX]
    count = len(ring) // _VERTEX
    return _head(1, 3, 1) + count.to_bytes(4, "little") + ring if count >= 4 else None


def multipolygon(polygons: Sequence[bytes]) -> bytes:
    return _head(1, 6, len(polygons)) + b"".join(polygons)


def join_rings(members: Sequence[Member]) -> tuple[list[bytes], list[bytes], bool]:
    """Return the outer and the inner rings, as polygons, and whether every way found its ring."""
    touching = defaultdict(list)
    for index, way in enumerate(members):
        if way.first_node != way.last_node:
            touching[way.first_node].append(index)
            touching[way.last_node].append(index)
    outers: list[bytes] = []
    inners: list[bytes] = []
    used, whole = set(), True
    for index, first in enumerate(members):
        if index in used:
            continue
        used.add(index)
        runs, end = [first.vertices], first.last_node
        while end != first.first_node:
            following = next((other for other in touching[end] if other not in used), None)
            if following is None:
                break
            used.add(following)
            way = members[following]
            forward = way.first_node == end
            run = way.vertices if forward else _reversed(way.vertices)
            runs.append(run.removeprefix(runs[-1][-_VERTEX:]))
            end = way.last_node if forward else way.first_node
        if end == first.first_node and (ring := polygon(b"".join(runs))):
            (inners if first.inner else outers).append(ring)
        else:
            whole = False
    return outers, inners, whole


def _reversed(run: bytes) -> bytes:
    return b"".join(run[at : at + _VERTEX] for at in range(len(run) - _VERTEX, -1, -_VERTEX))
