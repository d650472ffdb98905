"""The rows of a table as places."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from geobatch.encoders import Encoder
from geobatch.io import Location
from geobatch.places.base import Places, Read
from geobatch.store.layout import VARIABLE_LENGTH, Region, Variable
from geobatch.store.shards import Values

if TYPE_CHECKING:
    from geobatch.readers.table.staged import StagedTable

ROW = "row"


class TableRows(Places):
    kind: ClassVar[str] = "table"
    noun: ClassVar[str] = "rows"

    rows: int
    columns: dict[str, tuple[str, ...]]
    """The stored columns that make up each encoder input."""

    @classmethod
    def staged_as(cls, table: "StagedTable") -> Self:
        return cls(rows=table.rows, columns=table.inputs, staged=table.model_dump(mode="json"))

    @cached_property
    def _table(self) -> "StagedTable":
        from geobatch.readers.table.staged import StagedTable

        return StagedTable(**self.staged)

    @property
    def sizes(self) -> dict[str, int]:
        return {ROW: self.rows}

    def variables(self) -> list[Variable]:
        return [
            Variable(
                name=name,
                dims=(ROW,),
                dtype=column.dtype,
                attributes=column.attributes,
                value_bytes=column.item_bytes if column.dtype in VARIABLE_LENGTH else None,
            )
            for name, column in self._table.columns.items()
        ]

    def summary(self, features: Mapping[str, Encoder]) -> dict[str, Any]:
        return self._table.summary

    def read(self, scratch: Location, names: Sequence[str], region: Region) -> Mapping[str, Values]:
        return self._table.read_stored(scratch, names, region[ROW].start, region[ROW].stop)

    def needs(self, inputs: Sequence[str]) -> Sequence[str]:
        return [column for name in inputs for column in self.columns[name]]

    def inputs(self, names: Sequence[str], arrays: Mapping[str, Values]) -> dict[str, Any]:
        from geobatch.readers.columns.stored import as_input

        return {name: as_input([arrays[own] for own in self.columns[name]]) for name in names}

    def valid(self, read: Read, region: Region) -> NDArray[np.bool_]:
        return np.asarray(read(["valid"], region)["valid"])
