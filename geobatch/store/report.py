"""A store in a few lines, for a terminal, a notebook or a script."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import timedelta
from html import escape
from typing import Any

from dask.utils import format_bytes

from geobatch.store.layout import Layout

_HEADINGS = ("variable", "dimensions", "type", "size")


@dataclass(frozen=True)
class Estimate:
    """What a sample of blocks suggests for the whole job."""

    stored_bytes: int
    cpu_seconds: float
    """The time that one core would spend computing."""
    seconds: float
    """The time from start to finish on this machine's `cores`, with the writing to a local disk."""
    cores: int


@dataclass(frozen=True, repr=False)
class Report:
    """The shapes, bytes and tasks of a store, planned or written, and what its input held."""

    job: str
    layout: Layout
    summary: Mapping[str, Any]
    task_bytes: int | None = None
    """The most memory that one task takes."""
    estimate: Estimate | None = None
    stored_bytes: int | None = None
    shared_bytes: int = 0
    """The most memory that a worker process keeps besides, for repeated places."""

    @property
    def tasks(self) -> int:
        return self.layout.tasks

    @property
    def nbytes(self) -> int:
        """The size of the arrays before compression."""
        return self.layout.nbytes

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: array.shape for name, array in self.layout.arrays.items()}

    def to_dict(self) -> dict[str, Any]:
        described = {"dims", "shape", "dtype", "chunks", "shards"}
        return {
            "job": self.job,
            "variables": {
                name: array.model_dump(mode="json", include=described)
                for name, array in self.layout.arrays.items()
            },
            "nbytes": self.nbytes,
            "stored_bytes": self.stored_bytes,
            "tasks": self.tasks,
            "task_bytes": self.task_bytes,
            "shared_bytes": self.shared_bytes,
            "estimate": self.estimate and asdict(self.estimate),
            "summary": dict(self.summary),
        }

    def __repr__(self) -> str:
        rows = [_HEADINGS, *self._variables()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
        return "\n".join([*table, "", *self.facts()])

    def _repr_html_(self) -> str:
        def row(cells: tuple[str, ...], tag: str) -> str:
            return "".join(f'<{tag} style="text-align:left">{escape(c)}</{tag}>' for c in cells)

        rows = [row(_HEADINGS, "th"), *(row(cells, "td") for cells in self._variables())]
        facts = "".join(f"<li>{escape(fact)}</li>" for fact in self.facts())
        return f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table><ul>{facts}</ul>"

    def facts(self) -> list[str]:
        """Return the summary and the totals, a line for each."""
        facts = dict(self.summary)
        facts["size"] = f"{format_bytes(self.nbytes)} uncompressed"
        if self.stored_bytes is not None:
            facts["size"] += f", {format_bytes(self.stored_bytes)} stored"
        if self.task_bytes:
            facts["tasks"] = f"{self.tasks:,}, each in at most {format_bytes(self.task_bytes)}"
        if self.shared_bytes:
            facts["repeated places"] = f"up to {format_bytes(self.shared_bytes)} in each process"
        if self.estimate:
            facts["size"] += f", about {format_bytes(self.estimate.stored_bytes)} stored"
            cores = f"{self.estimate.cores} core{'s' * (self.estimate.cores > 1)}"
            facts["time"] = (
                f"about {duration(self.estimate.seconds)} on this machine's {cores}, writing to a "
                f"local disk; the computing alone is {duration(self.estimate.cpu_seconds)} on one"
            )
        return [_printable(f"{name}: {_spell(value)}") for name, value in facts.items()]

    def _variables(self) -> list[tuple[str, ...]]:
        return [
            (
                _printable(array.name),
                ", ".join(map("{}: {:,}".format, array.dims, array.shape, strict=True)),
                array.dtype,
                format_bytes(array.nbytes),
            )
            for array in self.layout.arrays.values()
            if array.origin != "constant"
        ]


def duration(seconds: float) -> str:
    return str(timedelta(seconds=max(round(seconds), 1)))


def describe_missing(missing: Mapping[str, tuple[int, int]]) -> dict[str, str]:
    return {
        f"missing in {feature}": f"{count:,} of {total:,} ({count / max(total, 1):.1%})"
        for feature, (count, total) in missing.items()
    }


def describe_lattices(lattices: Mapping[str, Any], errors: Mapping[str, float]) -> dict[str, str]:
    """Return a line of the summary for each feature in a manifest's `lattices`."""
    lines = {}
    for feature, lattice in lattices.items():
        strides = " and ".join(str(stride) for stride in lattice["strides"] if stride > 1)
        lines[name := f"interpolated {feature}"] = f"from nodes up to {strides} cells apart"
        if feature in errors:
            lines[name] += f", with errors up to {errors[feature]:.2g} of a vector's largest value"
    return lines


def _spell(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {_spell(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_spell, value))
    if isinstance(value, float):
        return f"{value:.8g}"
    return f"{value:,}" if type(value) is int else str(value)


def _printable(text: str) -> str:
    """Keep a column's name from steering the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
