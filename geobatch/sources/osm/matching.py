"""Applying class rules to an object's tags."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

ANY = "*"
NO_MATCH = (-1, "")


class Matcher:
    """Finds the first rule that fits. `classes` holds each class's rules, as JSON."""

    def __init__(self, classes: Sequence[Sequence[Mapping[str, Any]]], *shapes: str) -> None:
        self._rules = [
            (label, rule, shape)
            for label, rules in enumerate(classes)
            for rule in rules
            for shape in shapes
            if shape in rule["shapes"]
        ]
        self.required_keys = sorted({next(iter(rule["tags"])) for _, rule, _ in self._rules})
        """An object with none of these keys matches nothing."""
        used = (key for _, rule, _ in self._rules for key in (*rule["tags"], *rule["unless"]))
        self._keys = sorted({"area", *used})
        # Few combinations of values occur, and listing all of an object's tags is slow.
        self._decide = lru_cache(maxsize=2**16)(self._first_match)

    def match(self, tags: Any, closed: bool = True) -> tuple[int, str]:
        """Return the label, and the kind of shape that the rule reads the object as."""
        return self._decide(closed, *map(tags.get, self._keys))

    def _first_match(self, closed: bool, *values: str | None) -> tuple[int, str]:
        tags = {
            key: {part.strip() for part in value.split(";")}
            for key, value in zip(self._keys, values, strict=True)
            if value is not None
        }
        area = tags.get("area", set())
        matches = [
            (label, shape)
            for label, rule, shape in self._rules
            if not (shape == "polygon" and "no" in area)
            and not (shape == "line" and closed and "yes" in area)
            and all(_has(tags.get(key), wanted) for key, wanted in rule["tags"].items())
            and not any(_has(tags.get(key), wanted) for key, wanted in rule["unless"].items())
        ]
        # An open way that only a polygon's rule fits is still returned, to be counted as broken.
        possible = [match for match in matches if closed or match[1] != "polygon"]
        return (possible or matches or [NO_MATCH])[0]


def _has(values: set[str] | None, wanted: Sequence[str]) -> bool:
    if values is None:
        return False
    return not values.isdisjoint(wanted) or (ANY in wanted and values != {"no"})
