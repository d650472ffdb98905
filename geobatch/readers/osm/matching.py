"""Applying class rules to an object's tags."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

Match = tuple[int, str, bool]
"""The label or -1, the kind of shape that the rule takes it for, and whether it is coastline."""
_Question = tuple[str, dict[str | None, Any]]
"""A key to look up, and the next question or the match for each value met so far."""

_ANY = "*"
_MOST_ANSWERS = 2**14


class Matcher:
    """Finds the first rule that fits. `classes` holds each class's rules, as JSON.

    Each look at a tag is a slow call into osmium. So the looks that decided an object are kept as
    a tree of questions, and the next object like it takes only those.
    """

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
        self._tree: _Question = ("natural", {})
        self._answers = 0

    def match(self, tags: Any) -> Match:
        get, node = tags.get, self._tree
        while found := node[1].get(get(node[0])):
            if len(found) == 3:
                return found  # type: ignore[no-any-return]
            node = found
        return self._learn(tags)

    def _learn(self, tags: Any) -> Match:
        seen: dict[str, str | None] = {}
        coastline = seen.setdefault("natural", tags.get("natural")) == "coastline"
        match = *self._first_match(lambda key: seen.setdefault(key, tags.get(key))), coastline
        if self._answers < _MOST_ANSWERS:  # a rule may ask about names, which never repeat
            self._answers += 1
            node, later = self._tree, list(seen)[1:]
            for key in later:
                node = node[1].setdefault(seen[node[0]], (key, {}))
            node[1][seen[node[0]]] = match
        return match

    def _first_match(self, get: Callable[[str], str | None]) -> tuple[int, str]:
        for label, rule, shape in self._rules:
            if (
                all(_has(get(key), wanted) for key, wanted in rule["tags"].items())
                and not any(_has(get(key), wanted) for key, wanted in rule["unless"].items())
                and (shape == "point" or get("area") != ("yes" if shape == "line" else "no"))
            ):
                return label, shape
        return -1, ""


def _has(value: str | None, wanted: Sequence[str]) -> bool:
    if value is None:
        return False
    return (_ANY in wanted and value != "no") or any(
        part.strip() in wanted for part in value.split(";")
    )
