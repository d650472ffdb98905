"""GeoJSON and sequences of it, streamed. GDAL would invent ids and alter properties."""

import io
import json
import re
import struct
from array import array
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO, Any, Self

import pyarrow as pa

from geobatch.coordinates import WGS84, crs_text
from geobatch.readers import properties

SUFFIXES = (".geojson", ".json", ".geojsonl", ".geojsons", ".jsonl", ".ndjson")
_BATCH_ROWS = 2**14
_READ_CHARACTERS = 2**20
_TOKEN = re.compile(r"[^\s,:\x1e]")
_FEATURE = re.compile(r'{\s*"type"\s*:\s*"Feature"')
_DECODE = json.JSONDecoder(strict=False).raw_decode
_POINT = struct.Struct("<BIdd").pack
_TYPES = ("point", "linestring", "polygon")
_WKB_CODES = {
    name: code
    for code, name in enumerate([*_TYPES, *(f"multi{t}" for t in _TYPES), "geometrycollection"], 1)
}
_ID = None  # stands for a feature's id among its properties, whose names are all text

Opener = Callable[[], AbstractContextManager[IO[bytes]]]
_Properties = dict[str | None, Any]


class _OtherFormatError(Exception):
    """The file is JSON of another kind, such as TopoJSON or Esri's."""


@dataclass(frozen=True)
class GeoJson:
    """What a first reading found out."""

    encoding: str
    crs: str
    names: dict[str | None, str]
    """The name of each property's column."""
    kinds: dict[str | None, list[pa.DataType]]

    @classmethod
    def survey(cls, opener: Opener, encoding: str | None, *, keep_id: bool) -> Self | None:
        """Read the file once for its CRS and the types of its columns."""
        encoding = "utf-8-sig" if encoding in (None, "utf-8") else str(encoding)
        declared: set[str] = set()
        kinds: dict[str | None, list[pa.DataType]] = {}
        filled: set[str | None] = set()
        rows = (row for row, _ in _features(opener, encoding, declared))
        count, ids_count_rows, ids_repeat_property = 0, True, True
        try:
            while batch := list(islice(rows, _BATCH_ROWS)):
                for key in dict.fromkeys(chain([_ID], *batch)):
                    values = [row.get(key) for row in batch]
                    kinds[key] = properties.fitting(kinds.get(key, properties.ANY), values)
                    filled |= {key} if values.count(None) < len(values) else set()
                ids = [row[_ID] for row in batch]
                ids_count_rows &= ids == list(range(count, count + len(ids)))
                ids_repeat_property &= ids == [row.get("id") for row in batch]
                count += len(batch)
        except _OtherFormatError:
            return None
        if len(systems := sorted(set(map(crs_text, declared)))) > 1:
            raise ValueError(f"it declares several CRSs, {systems[0]:.60} and {systems[1]:.60}")

        names = {key: key or "" for key in kinds}
        names[_ID] = "feature_id" if "id" in kinds else "id"
        is_redundant = ids_count_rows or ids_repeat_property
        if _ID not in filled or (is_redundant and not keep_id):
            del names[_ID]
        else:  # even ids that look like dates are labels
            kinds[_ID] = [kind for kind in kinds[_ID] if kind in properties.NUMBERS[1:]]
        kinds = {key: kinds[key] if key in filled else [] for key in names}
        return cls(encoding, systems[0] if systems else WGS84, names, kinds)

    def batches(self, opener: Opener, wanted: Mapping[int, str]) -> Iterator[pa.RecordBatch]:
        """Yield the columns at these positions, under these names. The shapes are the last."""
        keys = list(self.kinds)
        features = _features(opener, self.encoding, set())
        rows = ((row, _wkb(shape) if shape else None) for row, shape in features)
        while batch := list(islice(rows, _BATCH_ROWS)):
            columns = [
                properties.column([row.get(keys[at]) for row, _ in batch], self.kinds[keys[at]])
                if at < len(keys)
                else pa.array([shape for _, shape in batch], pa.binary())
                for at in wanted
            ]
            yield pa.record_batch(columns, list(wanted.values()))


def _features(
    opener: Opener, encoding: str, declared: set[str]
) -> Iterator[tuple[_Properties, Any]]:
    """Yield each feature's properties and geometry, and add every CRS to `declared`."""
    with opener() as raw:
        for item in _Scanner(io.TextIOWrapper(raw, encoding, "surrogateescape")).objects():
            kind = str(item.get("type")).lower()
            if kind == "topology" or not item.keys().isdisjoint(("attributes", "coordRefSys")):
                raise _OtherFormatError
            shape = item if kind in _WKB_CODES else item.get("geometry")
            for crs in filter(None, (item.get("crs"), shape and shape.get("crs"))):
                declared.add(_crs_name(crs))
            if shape or kind == "feature" or "geometry" in item:
                yield {_ID: item.get("id"), **(item.get("properties") or {})}, shape
            elif "features" not in item:
                raise _OtherFormatError


def _crs_name(crs: Any) -> str:
    facts = crs["properties"] if isinstance(crs, dict) else {"name": crs}
    if "code" in facts:
        return f"EPSG:{facts['code']}"
    return str(facts.get("name") or facts.get("urn") or facts.get("href"))


class _Scanner:
    """Parses a collection's features one at a time, so that its size does not matter."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream, self._text, self._at = stream, "", 0

    def objects(self) -> Iterator[dict[str, Any]]:
        """Yield each outermost object, after the features that it holds."""
        if not self._peek():
            raise ValueError("it is empty")
        while self._peek():
            if self._peek() != "{":
                raise _OtherFormatError
            if _FEATURE.match(self._text, self._at):  # a sequence is quicker read whole
                yield self._value()
                continue
            self._take("{")
            members: dict[str, Any] = {}
            while not self._take("}"):
                if (key := self._value()) == "features" and self._take("["):
                    members[key] = None
                    while not self._take("]"):
                        yield self._value()
                else:
                    members[key] = self._value()
            yield members

    def _read_more(self) -> bool:
        if more := self._stream.read(max(_READ_CHARACTERS, len(self._text) - self._at)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _peek(self) -> str:
        while not (token := _TOKEN.search(self._text, self._at)):
            if not self._read_more():
                return ""
        self._at = token.start()
        return token[0]

    def _take(self, bracket: str) -> bool:
        found = self._peek() == bracket
        self._at += found
        return found

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = _DECODE(self._text, self._at)
            except json.JSONDecodeError as error:
                if self._read_more():
                    continue
                near = self._text[max(error.pos - 30, 0) : error.pos + 30]
                raise ValueError(f"its JSON is broken or cut short near {near!r}") from None
            # A number may go on in the text that is still unread, as 1 does in 1e-5.
            if end + 2 < len(self._text) or not self._read_more():
                self._at = end
                return value


def _wkb(shape: dict[str, Any]) -> bytes | None:
    try:
        if shape["type"] == "Point" and len(position := shape["coordinates"] or ()) == 2:
            return _POINT(1, 1, *position)
        return _encode(shape, 3 if _has_heights(shape) else 2)
    except LookupError, TypeError, ValueError, AttributeError, struct.error:
        if shape.get("coordinates", 0) in (None, [], [None, None]):  # written for "no place"
            return None
        raise ValueError(f"{json.dumps(shape):.100} is no GeoJSON geometry") from None


def _has_heights(shape: dict[str, Any]) -> bool:
    position = shape.get("coordinates") or []
    while position and isinstance(position[0], list):
        position = position[0]
    return len(position) > 2 or any(map(_has_heights, shape.get("geometries", ())))


def _encode(shape: dict[str, Any], dimensions: int) -> bytes:
    def positions(points: list[list[float]]) -> bytes:
        if set(map(len, points)) != {dimensions}:  # heights on some only, or further values
            points = [[x, y, *rest, 0][:dimensions] for x, y, *rest in points]
        return array("d", chain.from_iterable(points)).tobytes()

    def counted(parts: list[Any], content: bytes) -> bytes:
        return struct.pack("<I", len(parts)) + content

    code = _WKB_CODES[kind := shape["type"].lower()]
    parts = shape["geometries" if kind == "geometrycollection" else "coordinates"]
    if kind == "point":
        body = positions([parts])
    elif kind == "linestring":
        body = counted(parts, positions(parts))
    elif kind == "polygon":
        body = counted(parts, b"".join(counted(ring, positions(ring)) for ring in parts))
    else:
        if kind.startswith("multi"):
            parts = [{"type": kind.removeprefix("multi"), "coordinates": part} for part in parts]
        body = counted(parts, b"".join(_encode(part, dimensions) for part in parts))
    return struct.pack("<BI", 1, code + 1000 * (dimensions - 2)) + body
