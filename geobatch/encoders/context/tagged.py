"""Shapes with a category each, from any table or from an OpenStreetMap extract."""

from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, JsonValue, model_validator

from geobatch.encoders.context.base import ContextEncoder, Distinct
from geobatch.encoders.context.points import OPTIONS_HELP
from geobatch.errors import InputError, suggest
from geobatch.io import InputPath, StorageOptions, locate
from geobatch.readers.inputs import Data
from geobatch.readers.osm.rules import OSM_SUFFIXES, Classes, classes_of, parse_classes
from geobatch.settings import Value

if TYPE_CHECKING:
    import pyarrow as pa

Tags = tuple[NDArray[np.str_], NDArray[np.int32]]
"""The names of categories, and each row's position among them or else -1."""


def _as_classes(given: Any) -> Any:
    return parse_classes(given) if isinstance(given, dict) else given


class TaggedEncoder[Content: Value](ContextEncoder[Content]):
    path: Data | None = None
    category: str | None = Field(None, description="The column that tags each row.")
    categories: Distinct[Annotated[str, BeforeValidator(str)]] | None = Field(
        None, min_length=1, description="The tags or classes to use, in order. Default: all."
    )
    classes: Annotated[InputPath | Classes | None, BeforeValidator(_as_classes)] = Field(
        None, description="For an OpenStreetMap extract, a rule file as in a tile job."
    )
    options: dict[str, JsonValue] = Field({}, description=OPTIONS_HELP)

    @model_validator(mode="after")
    def _check_table(self) -> Self:
        if self.path is None and (self.category or self.options):
            raise ValueError("category and options describe a file. Give its path too.")
        if self._is_extract and (self.category or self.options):
            raise ValueError("an extract has classes, and takes no category and no options.")
        if self.classes and not self._is_extract:
            raise ValueError("classes are for an OpenStreetMap extract. Give its path.")
        if self.path and self.categories and not (self.category or self._is_extract):
            raise ValueError("categories are the values of a column. Name it in category.")
        return self

    @property
    def _is_extract(self) -> bool:
        return isinstance(self.path, str) and self.path.lower().endswith(OSM_SUFFIXES)

    def _read_extract(self, storage_options: StorageOptions) -> tuple["pa.LargeBinaryArray", Tags]:
        """Return the WKB of each object that has a class. Land is left out, as no rule finds it."""
        import pyarrow as pa

        from geobatch.readers.osm.extract import Extract

        classes = classes_of(self.classes, storage_options)
        file = locate(str(self.path), storage_options)
        if not file.stat():
            raise InputError(f"There is no file at {file}. Check the path.")
        classes = {name: one for name, one in classes.items() if one.rules}
        if not (tables := list(Extract(file, classes))):
            raise InputError(f"{file} has no object of any class. Check the classes.")
        table = pa.concat_tables(tables)
        labels = np.asarray(table["label"], np.int32)
        return table["geometry"].combine_chunks(), (np.array(list(classes)), labels)

    def _tags(self, column: Any, rows: int, untagged: str) -> Tags:
        if column is None:
            return np.array([untagged]), np.zeros(rows, np.int32)
        from geobatch.readers.columns.attributes import as_categories

        names, codes = as_categories(self.category or "category", column)
        if len(codes) != rows:
            raise InputError(f"category has {len(codes)} values for {rows} points.")
        return names, codes

    def _chosen(self, names: NDArray[np.str_], codes: NDArray[np.int32]) -> Tags:
        if not (wanted := self.categories):
            return names, codes
        positions = {name: position for position, name in enumerate(wanted)}
        if absent := sorted(set(wanted) - set(names)):
            hint = suggest(absent[0], names[:50].tolist())
            raise InputError(f"{self.label()}: no point has the category {absent[0]!r}. {hint}")
        renumbered = np.array([*(positions.get(name, -1) for name in names), -1], np.int32)
        return np.array(wanted), renumbered[codes]
