"""Workbooks. A sheet has a million rows at most, and is read whole."""

import datetime
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
import python_calamine as calamine

from geobatch.errors import InputError, suggest
from geobatch.io import Location
from geobatch.readers import base, properties
from geobatch.readers.base import FileError, Reader, RowBatch
from geobatch.readers.columns import spellings
from geobatch.readers.columns.names import distinct, find
from geobatch.readers.header import SEARCHED_ROWS, find_header, names_coordinates
from geobatch.readers.options import TableOptions


@dataclass(kw_only=True)
class SheetReader(Reader):
    """Positions count the sheet's own rows."""

    rows: dict[int, list[Any]]
    blank_rows: int
    text: tuple[str, ...]

    @classmethod
    def open(cls, file: Location, options: TableOptions) -> Self:
        try:
            with file.open() as raw, calamine.CalamineWorkbook.from_filelike(raw) as book:
                sheet = _choose_sheet(book, options, file)
                rows = sheet.to_python(skip_empty_area=False)
        except calamine.CalamineError as error:
            raise FileError(
                f"It does not open as a workbook: {error}. Save it again, or as CSV."
            ) from None
        first, is_header = find_header(map(_spell_row, rows[:SEARCHED_ROWS]), options)
        header = _spell_row(rows[first]) if is_header else [""] * len(rows[first])
        below = enumerate(rows[first + is_header :], first + is_header)
        filled = {number: row for number, row in below if not all(map(_is_blank, row))}
        used = [
            column
            for column, name in enumerate(header)
            if name.strip() or not all(_is_blank(row[column]) for row in filled.values())
        ]
        return cls(
            names=distinct(header[: used[-1] + 1]),
            rows=filled,
            blank_rows=len(rows) - first - is_header - len(filled),
            text=options.text,
            decimal_marks=".,",
            notes={"sheet": sheet.name},
        )

    def batches(
        self, file: Location, names: Sequence[str], start: int, stop: int
    ) -> Iterator[RowBatch]:
        numbers, rows = list(self.rows), self.rows.values()
        text = {find(name, self.names, file=self.label(file)) for name in self.text}
        columns, merged = [], []
        for name, at in zip(names, map(self.names.index, names), strict=True):
            cells = [row[at] for row in rows]
            words = _words(cells)
            # Cells that are all text stay text. Others take the one type that loses nothing.
            is_text = name in text or all(isinstance(cell, str) for cell in cells)
            columns.append(words if is_text else properties.typed(words))
            if pa.types.is_floating(columns[-1].type) and (two := spellings.merged([words])):
                merged.append(f"{name} ({two})")
        if merged:
            self.notes[spellings.MERGED] = ", ".join(merged)
        yield from base.slices(pa.Table.from_arrays(columns, names), position=numbers.__getitem__)
        yield RowBatch(0, {}, int, blank_rows=self.blank_rows)

    def label(self, file: Location) -> str:
        return f"{file}, sheet {self.notes['sheet']!r}"


def _choose_sheet(book: Any, options: TableOptions, file: Location) -> Any:
    if options.layer is not None:
        if options.layer not in book.sheet_names:
            hint = suggest(options.layer, book.sheet_names)
            raise InputError(f"{file} has no sheet {options.layer!r}. {hint}")
        return book.get_sheet_by_name(options.layer, load_merged_cells=False)
    sheets = [
        book.get_sheet_by_name(sheet.name, load_merged_cells=False)
        for sheet in book.sheets_metadata
        if sheet.typ == calamine.SheetTypeEnum.WorkSheet
        and sheet.visible == calamine.SheetVisibleEnum.Visible
    ]
    if not (sheets := [sheet for sheet in sheets if sheet.height]):
        raise FileError("It is empty.")

    def has_places(sheet: Any) -> bool:
        rows = list(map(_spell_row, sheet.to_python(skip_empty_area=False, nrows=SEARCHED_ROWS)))
        if not any(cell.strip() for row in rows for cell in row):
            return False
        first, is_header = find_header(rows, options.model_copy(update={"header": None}))
        return is_header and names_coordinates(rows[first], options)

    if len(sheets) > 1 and len(sheets := list(filter(has_places, sheets)) or sheets) > 1:
        listed = ", ".join(repr(sheet.name) for sheet in sheets)
        raise InputError(f"{file} has several sheets: {listed}. Choose one with `layer`.")
    return sheets[0]


def _is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip()


def _spell_row(row: list[Any]) -> list[str]:
    return list(map(_spell, row))


def _spell(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) <= 2**53:
        return str(int(cell))
    return cell.isoformat() if isinstance(cell, datetime.date | datetime.time) else str(cell)


def _words(cells: list[Any]) -> pa.Array:
    return pa.array([None if _is_blank(cell) else _spell(cell) for cell in cells], pa.string())
