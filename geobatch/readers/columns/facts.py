"""A column's type, settled from facts about all its parts, so that their order cannot matter."""

from enum import IntFlag, auto

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geobatch.readers.columns import arrays

# How R, pandas, spreadsheets and databases write a missing value.
MISSING = (
    "", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "None", r"\N"
)  # fmt: skip
_INFINITE = ("inf", "-inf", "Inf", "-Inf", "Infinity", "-Infinity")
_BOOLEANS = ("true", "false")
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_FORMATTED = r"^[\s\p{Sc}(−-]*([1-9]|0\D|0\d[./-])(\d|[\pZ.,/:'-]|[A-Z][a-z]{2} )*[\p{Sc}%)]?$"
_TRIAL_CELLS = 64
# Codes only look like numbers: 007, +4420 and the hexadecimal 12e345 are text.
_WHOLE, _EXPONENT = r"(0|[1-9]\d*)", r"([eE]([+-]\d{1,3}|\d{1,2}))"
_NUMBER = rf"-?{_WHOLE}|[+-]?({_WHOLE}{_EXPONENT}|({_WHOLE}[.,]\d*|[.,]\d+){_EXPONENT}?)"


class Facts(IntFlag):
    """What some cell of a column holds. The facts of two parts combine with `|`."""

    NONE = 0
    NUMBER = auto()
    TEXT = auto()
    NEGATIVE = auto()
    FRACTION = auto()
    POINT = auto()
    COMMA = auto()
    UNGROUPED = auto()  # a decimal mark that cannot be a thousands mark
    BEYOND_FLOAT = auto()  # an integer that float64 would round
    BEYOND_INT64 = auto()
    UNSIGNED_EXPONENT = auto()  # as in 12E3
    BOOLEAN = auto()
    DATE = auto()
    LOCAL_TIME = auto()
    ZONED_TIME = auto()
    NANOSECONDS = auto()
    FAR_TIME = auto()  # outside the years 1678 to 2261, which are all that xarray decodes
    UNTIDY = auto()  # spaces around a value, or a word for a missing one
    FORMATTED = auto()  # text that looks like numbers or dates, such as 1,234.5 or 01/02/2024
    GAP = auto()
    EMPTY = auto()  # text of no length that is not missing


MARKS = Facts.POINT | Facts.COMMA
_INFINITY = Facts.NUMBER | Facts.FRACTION
# How each fact shows in numbers that stand between semicolons.
_SIGNS = {
    Facts.NEGATIVE: ";-",
    Facts.FRACTION: "[.,eE]|;-0;",  # no integer keeps the sign of -0
    Facts.POINT: r"\.",
    Facts.COMMA: ",",
    Facts.UNGROUPED: r";[+-]?(0?|\d{4,})[.,]|[.,](\d{0,2};|\d{4}|\d*[eE])",
    Facts.UNSIGNED_EXPONENT: r"E\d",  # R and Julia write a thousand as 1e3
}
_TIMES = {
    Facts.DATE: pa.date32(),
    Facts.LOCAL_TIME: pa.timestamp("us"),
    Facts.ZONED_TIME: pa.timestamp("us", "UTC"),
    Facts.LOCAL_TIME | Facts.NANOSECONDS: pa.timestamp("ns"),
    Facts.ZONED_TIME | Facts.NANOSECONDS: pa.timestamp("ns", "UTC"),
}


def describe(values: pa.Array) -> Facts:
    """Return the facts about values that have a type already."""
    kind = values.type
    facts = Facts.GAP if values.null_count else Facts.NONE
    if values.null_count == len(values):
        return facts
    if arrays.is_text(kind) or arrays.is_bytes(kind):
        return facts if pc.min(pc.binary_length(values)).as_py() else facts | Facts.EMPTY
    if pa.types.is_integer(kind):
        facts |= Facts.BEYOND_INT64 if pc.max(values).as_py() >= 2**63 else 0
        return facts | (Facts.BEYOND_FLOAT if _largest(values) > 2**53 else 0)
    if pa.types.is_date(kind):
        return describe(values.cast(pa.timestamp("s")))
    if (pa.types.is_timestamp(kind) or pa.types.is_duration(kind)) and kind.unit != "ns":
        seconds = _largest(values.view(pa.int64())) / PER_SECOND[kind.unit]
        return facts | (Facts.FAR_TIME if seconds > 9.2e9 else 0)
    return facts


def _largest(integers: pa.Array) -> int:
    return int(max(map(abs, pc.min_max(integers).as_py().values())))


def marks_of(marks: str) -> Facts:
    return Facts(Facts.POINT * ("." in marks) | Facts.COMMA * ("," in marks))


def describe_cells(cells: pa.Array, *, marks: str) -> tuple[Facts, pa.Array]:
    """Return the facts about a file's cells, where numbers may use these decimal `marks`.

    The cells come back as integers if they are all counts, since those can be spelt again exactly.
    """
    gaps = Facts.GAP if cells.null_count else Facts.NONE
    if (integers := try_cast(cells, pa.int64())) and integers.cast(pa.string()).equals(cells):
        least = pc.min(integers).as_py()
        if least is not None and least >= 0:
            return Facts.NUMBER | describe(integers), integers
    facts = describe_numbers(cells)
    # Most text is known by its first cells, and Arrow is slow to fail on a whole column.
    if facts == Facts.TEXT and (facts := _describe_cells(cells[:_TRIAL_CELLS])) != Facts.TEXT:
        facts = _describe_cells(cells)
    if facts & (Facts.TEXT | MARKS & ~marks_of(marks)):
        facts = Facts.TEXT | formatted(cells)
    return facts | gaps, cells


def formatted(cells: pa.Array) -> Facts:
    """Tell whether text mostly looks like numbers or dates."""
    trial = cells[:_TRIAL_CELLS].drop_null()
    alike = arrays.flags(pc.match_substring_regex(trial, _FORMATTED))
    return Facts.FORMATTED if 2 * alike.sum() > len(trial) else Facts.NONE


def describe_numbers(cells: pa.Array) -> Facts:
    """Return the facts about cells that spell plain numbers, or TEXT if any does not."""
    if not len(cells := cells.drop_null()):
        return Facts.NONE
    if len(cells) > _TRIAL_CELLS and describe_numbers(cells[:_TRIAL_CELLS]) == Facts.TEXT:
        return Facts.TEXT
    # One search of all the cells together is several times quicker than a search of each.
    [joined] = pc.binary_join(pa.ListArray.from_arrays([0, len(cells)], cells), ";")
    together = pa.array([text := b";%b;" % joined.as_buffer()])

    def has(pattern: str) -> bool:
        return bool(pc.match_substring_regex(together, pattern)[0].as_py())

    if np.count_nonzero(np.frombuffer(text, np.uint8) == ord(";")) > len(cells) + 1:
        return Facts.TEXT
    if not has(rf"^;(({_NUMBER});)*$"):
        return Facts.TEXT
    facts = Facts.NUMBER | sum(fact for fact, sign in _SIGNS.items() if has(sign))
    if not has(r";[+-]?\d{16}"):
        return facts
    wholes = pc.ascii_ltrim(cells, "+-")
    if facts & Facts.FRACTION:
        wholes = pc.replace_substring_regex(wholes, r"^(\d*).*", r"0\1")
    sizes = try_cast(wholes, pa.uint64())
    return Facts.TEXT if sizes is None else facts | describe(sizes)


def _describe_cells(cells: pa.Array) -> Facts:
    tidied = tidy(cells)
    facts = Facts.NONE if tidied.equals(cells) else Facts.UNTIDY
    if tidied.null_count:
        facts |= Facts.GAP
    present = tidied.drop_null()
    finite = present.filter(pc.invert(pc.is_in(present, value_set=pa.array(_INFINITE))))
    if (numbers := describe_numbers(finite)) != Facts.TEXT:
        return facts | numbers | (_INFINITY if len(finite) < len(present) else 0)
    if pc.all(pc.is_in(pc.ascii_lower(present), value_set=pa.array(_BOOLEANS))).as_py():
        return facts | Facts.BOOLEAN
    for fact, kind in _TIMES.items():
        if (times := try_cast(present, kind)) is not None:
            return facts | fact | describe(times)
    return Facts.TEXT


def try_cast(cells: pa.Array, kind: pa.DataType) -> pa.Array | None:
    try:
        cells[:_TRIAL_CELLS].cast(kind)
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None


def tidy(cells: pa.Array) -> pa.Array:
    """Trim the cells, and make null those that are blank or say that they are missing."""
    trimmed = pc.utf8_trim_whitespace(cells)
    return arrays.nullify(trimmed, np.asarray(pc.is_in(trimmed, value_set=pa.array(MISSING))))


def settle(facts: Facts, *, mark: Facts) -> pa.DataType:
    """Return the type that loses nothing of these cells. `mark` is the table's decimal mark."""
    if facts & Facts.TEXT:
        return pa.string()
    times = facts & (Facts.DATE | Facts.LOCAL_TIME | Facts.ZONED_TIME | Facts.NANOSECONDS)
    kinds = times | facts & (Facts.NUMBER | Facts.BOOLEAN)
    if kinds == Facts.NUMBER:
        return _settle_number(facts, mark)
    if kinds == Facts.BOOLEAN:
        return pa.bool_()
    if facts & Facts.FAR_TIME:
        return pa.string()
    return _TIMES.get(kinds & ~Facts.DATE if kinds & Facts.LOCAL_TIME else kinds, pa.string())


def _settle_number(facts: Facts, mark: Facts) -> pa.DataType:
    if facts & Facts.FRACTION:
        maybe_thousands = facts & MARKS & ~mark and not facts & Facts.UNGROUPED
        # Programs write a capital E with a sign, or among decimals. 12E3 is far likelier an id.
        maybe_ids = facts & Facts.UNSIGNED_EXPONENT and not facts & MARKS
        if maybe_thousands or maybe_ids or MARKS in facts or facts & Facts.BEYOND_FLOAT:
            return pa.string()
        return pa.float64()
    if facts & Facts.BEYOND_INT64:
        return pa.string() if facts & Facts.NEGATIVE else pa.uint64()
    return pa.int64()


def parse(cells: pa.Array, kind: pa.DataType, facts: Facts) -> pa.Array:
    """Convert cells to the type that was settled for them."""
    if arrays.is_text(kind) or not arrays.is_text(cells.type):
        return cells.cast(kind)
    if facts & Facts.UNTIDY:
        cells = tidy(cells)
    return (with_decimal_points(cells) if facts & Facts.COMMA else cells).cast(kind)


def with_decimal_points(cells: pa.Array) -> pa.Array:
    return pc.replace_substring(cells, ",", ".")
